package delivery_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/delivery"
)

const plenty = 1000

func batchesOf(records int) *delivery.BatchLimits {
	return &delivery.BatchLimits{Records: records, Bytes: plenty * recordSize, Wait: time.Minute}
}

func TestABatchSpansPagesUntilItIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Batch: batchesOf(3)})
		s.offer("ab")
		assert.Empty(t, s.handled())
		s.offer("cdefg")
		assert.Equal(t, [][]int{{1, 2, 3}, {4, 5, 6}}, s.calls.all())
		assert.Equal(t, 6, s.checkpoint())
		assert.Equal(t, 5, s.held(), "the page of the record that waits")
	})
}

func TestABatchStaysWithinItsBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Batch: &delivery.BatchLimits{Records: plenty, Bytes: 2*recordSize + 1, Wait: time.Minute}})
		s.offer("abcde")
		assert.Equal(t, [][]int{{1, 2}, {3, 4}}, s.calls.all())
	})
}

func TestABatchWaitsFromItsFirstRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Batch: batchesOf(plenty)})
		time.Sleep(time.Hour)
		s.offer("a")
		time.Sleep(59 * time.Second)
		s.offer("b")
		assert.Empty(t, s.handled())
		time.Sleep(time.Second)
		assert.Equal(t, [][]int{{1, 2}}, s.calls.all())
		assert.Zero(t, s.held())
	})
}

func TestABatchGoesEarlyWhenItsShardWaitsForBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Batch: batchesOf(plenty)})
		s.offer("a")
		began := time.Now()
		_, err := s.account.Reserve(t.Context(), budgetLimit)
		require.NoError(t, err)
		assert.Zero(t, time.Since(began))
		assert.Equal(t, []int{1}, s.handled())
	})
}

func TestABatchGoesEarlyAtADrainAndAtTheShardsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		drained := start(t, config{Batch: batchesOf(plenty)})
		drained.offer("ab")
		drained.drain()
		assert.Equal(t, 2, drained.checkpoint())

		ended := start(t, config{Batch: batchesOf(plenty)})
		ended.offerLast("ab")
		assert.Equal(t, 2, ended.checkpoint())
	})
}

func TestARetryGetsTheBatchAsItWasBeforeTheHandlerChangedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{
			Batch: batchesOf(2), Retries: delivery.Retries{Count: 1, Backoff: time.Second},
			Handler: func(_ context.Context, records []*record) error {
				slices.Reverse(records)
				return errBoom
			},
		})
		s.offer("ab")
		time.Sleep(time.Second)
		assert.Equal(t, [][]int{{1, 2}, {1, 2}}, s.calls.all())
	})
}
