package features

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// exclusive wraps h, and fails the test if two calls for one key overlap.
func exclusive(t *testing.T, h kinlease.Handler) kinlease.Handler {
	var busy sync.Map
	return func(ctx context.Context, record *kinlease.Record) error {
		_, overlap := busy.LoadOrStore(record.PartitionKey, true)
		assert.False(t, overlap, "two calls for %s", record.PartitionKey)
		defer busy.Delete(record.PartitionKey)
		return h(ctx, record)
	}
}

// unevenly takes up to 90 ms, so that calls end in another order than they began.
func unevenly(_ context.Context, record *kinlease.Record) error {
	time.Sleep(time.Duration(rig.ID(record)*7%10) * 10 * ms)
	return nil
}

func idsByKey(r *rig.Rig) map[string][]int {
	ids := map[string][]int{}
	for _, d := range r.Deliveries() {
		ids[d.PartitionKey] = append(ids[d.PartitionKey], rig.ID(d.Record))
	}
	return ids
}

func TestKeyConcurrencyKeepsItsLimitAndEachKeysOrder(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var calls gauge
		putData(r, shard0, aggregate(span(0, 200))) // the keys inside count, not the aggregate's
		c := r.New("a", kinlease.WithKeyConcurrency(4)).Go(exclusive(t, func(ctx context.Context, record *kinlease.Record) error {
			defer calls.enter()()
			return unevenly(ctx, record)
		}))
		assert.Less(t, awaitDeliveries(r, 200), 3*second, "in sequence they take 9 s")
		require.NoError(t, c.Stop())
		assert.Equal(t, 4, calls.peak())
		for _, ids := range idsByKey(r) {
			assert.IsIncreasing(t, ids)
		}
	})
}

func TestRecordsWithoutAKeyRunSideBySide(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for id := range 4 {
			put(r, rig.Stream, "", id)
		}
		r.New("a", kinlease.WithKeyConcurrency(4)).Go(taking(second))
		assert.Less(t, awaitDeliveries(r, 4), second)
	})
}

func TestADrainDeliversEverythingBelowTheHighestRecordStarted(t *testing.T) {
	scenarios(t, 1, map[string]bool{"running": false, "paused": true}, func(t *testing.T, r *rig.Rig, pause bool) {
		for id, key := range []string{"slow", "slow", "quick", "slow", "slow"} {
			put(r, rig.Stream, key, id)
		}
		c := r.New("a", kinlease.WithKeyConcurrency(2)).Go(taking(second))
		awaitDeliveries(r, 2)
		require.ElementsMatch(t, []int{0, 2}, r.IDs())
		if pause {
			c.Pause()
			time.Sleep(2 * second)
			require.Len(t, r.IDs(), 2)
		}
		require.NoError(t, c.Stop())
		assert.ElementsMatch(t, span(0, 3), r.IDs())
		assert.Equal(t, []int{3, 4}, leftOver(r))
	})
}

func TestARetryHoldsUpOnlyItsKey(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead deadLetters
		for id, key := range []string{"bad", "bad", "good", "good"} {
			put(r, rig.Stream, key, id)
		}
		r.New("a", kinlease.WithKeyConcurrency(2), kinlease.WithRetries(1, second), dead.option()).Go(failing(0))
		time.Sleep(500 * ms)
		assert.Equal(t, map[string][]int{"bad": {0}, "good": {2, 3}}, idsByKey(r))
		time.Sleep(second)
		assert.Equal(t, []int{0, 0, 1}, idsByKey(r)["bad"])
		assert.Equal(t, []int{0}, dead.ids.all())
	})
}

func TestNoRecordOvertakesAFailedOneOfItsKey(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for id, key := range []string{"good", "bad", "bad", "good", "other"} {
			put(r, rig.Stream, key, id)
		}
		c := r.New("a", kinlease.WithKeyConcurrency(4)).Go(func(ctx context.Context, record *kinlease.Record) error {
			time.Sleep(100 * ms)
			return failing(1)(ctx, record)
		})
		require.ErrorIs(t, c.Wait(second), errBoom)
		assert.Equal(t, []int{1}, idsByKey(r)["bad"])
		assert.Equal(t, span(1, 5), leftOver(r))
	})
}

func TestAHotKeyDoesNotMakeTheDrainTimeOut(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for id := range 400 {
			key := "hot"
			if id%50 == 49 {
				key = fmt.Sprint("cold-", id)
			}
			put(r, rig.Stream, key, id)
		}
		c := r.New("a", kinlease.WithKeyConcurrency(8), kinlease.WithDrainTimeout(2*second)).Go(taking(100 * ms))
		time.Sleep(5 * second)
		require.NoError(t, c.Stop())
		leftOver(r)
		assert.ElementsMatch(t, span(0, 400), r.IDs())
	})
}
