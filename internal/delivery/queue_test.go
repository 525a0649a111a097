package delivery_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/outcome"
)

// pulled is a Queue that never stops.
type pulled struct {
	*delivery.Queue[*record]
	t *testing.T
}

func newPulled(t *testing.T) pulled { return pulled{delivery.NewQueue[*record](), t} }

func (q pulled) addShard(batch int) *shard {
	return start(q.t, config{Queue: q.Queue, Manual: true, Batch: batchesOf(batch), AckTimeout: time.Hour})
}

// pull returns nil if nothing comes within a second.
func (q pulled) pull(single bool) []*record {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	records, _ := q.Pull(ctx, context.Background(), single)
	return records
}

func TestSinglePullsTakeTheShardsInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newPulled(t)
		q.addShard(3).offer("aaa")
		q.addShard(2).offer("bb")
		keys := ""
		for range 5 {
			keys += q.pull(true)[0].key
		}
		assert.Equal(t, "ababa", keys)
	})
}

func TestAPulledRecordLeavesTheBudgetAndAwaitsItsAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newPulled(t)
		s := q.addShard(2)
		s.offer("ab")
		time.Sleep(2 * time.Hour) // the ack timeout has not begun
		assert.Equal(t, 2, s.held())
		records := q.pull(false)
		require.Equal(t, []int{1, 2}, ids(records))
		assert.Zero(t, s.held())
		assert.Zero(t, s.checkpoint())
		records[0].ack()
		assert.Equal(t, 1, s.checkpoint())
	})
}

func TestOnlyAPullOfABatchWaitsForItToFill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newPulled(t)
		q.addShard(2).offer("a")
		assert.Empty(t, q.pull(false))
		assert.Equal(t, []int{1}, ids(q.pull(true)))
	})
}

func TestAQuietShardHasATurnBesideABusyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newPulled(t)
		q.addShard(4).offer("aaaa")
		quiet := q.addShard(4)
		q.pull(true)
		quiet.offer("b")
		q.pull(true)
		assert.Equal(t, "b", q.pull(true)[0].key)
	})
}

func TestNothingIsPulledFromAShardThatIsPausedOrMayHaveAnotherOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newPulled(t)
		s := q.addShard(2)
		s.offer("ab")
		s.pause.Close()
		assert.Empty(t, q.pull(true))
		s.pause.Open()
		assert.Equal(t, []int{1}, ids(q.pull(true)))
		s.distrusted.Store(true)
		assert.Empty(t, q.pull(true))
	})
}

func TestADrainWaitsOnlyForWhatWasPulled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newPulled(t)
		s := q.addShard(2)
		s.offer("ab")
		time.AfterFunc(3*time.Second, q.pull(true)[0].ack)
		s.drain()
		end, took := s.wait()
		assert.Equal(t, outcome.HandedOver, end)
		assert.Equal(t, 3*time.Second, took)
		assert.Equal(t, 1, s.checkpoint())
		assert.Empty(t, q.pull(true))
	})
}

func TestAPullEndsWithItsContextOrTheStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newPulled(t)
		ending, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := q.Pull(ending, t.Context(), true)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = q.Pull(t.Context(), ending, false)
		assert.ErrorIs(t, err, io.EOF)
	})
}
