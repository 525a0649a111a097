package scenarios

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
	time.Sleep(time.Duration(rig.ID(record)*7%10) * 10 * time.Millisecond)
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
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var calls rig.Gauge
		r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(0, 200))) // the keys inside count, not the aggregate's
		c := r.New("a", kinlease.WithKeyConcurrency(4)).Go(exclusive(t, func(ctx context.Context, record *kinlease.Record) error {
			defer calls.Enter()()
			return unevenly(ctx, record)
		}))
		assert.Less(t, r.AwaitDeliveries(200, 30*time.Second), 3*time.Second, "in sequence they take 9 s")
		require.NoError(t, c.Stop())
		assert.Equal(t, 4, calls.Peak())
		for _, ids := range idsByKey(r) {
			assert.IsIncreasing(t, ids)
		}
	})
}

func TestRecordsWithoutAKeyRunSideBySide(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for id := range 4 {
			r.PutKeyed(rig.Stream, "", id)
		}
		r.New("a", kinlease.WithKeyConcurrency(4)).Go(rig.Taking(time.Second))
		assert.Less(t, r.AwaitDeliveries(4, 30*time.Second), time.Second)
	})
}

func TestADrainDeliversEverythingBelowTheHighestRecordStarted(t *testing.T) {
	rig.Each(t, map[string]bool{"running": false, "paused": true}, func(t *testing.T, pause bool) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			for id, key := range []string{"slow", "slow", "quick", "slow", "slow"} {
				r.PutKeyed(rig.Stream, key, id)
			}
			c := r.New("a", kinlease.WithKeyConcurrency(2)).Go(rig.Taking(time.Second))
			r.AwaitDeliveries(2, 30*time.Second)
			require.ElementsMatch(t, []int{0, 2}, r.IDs())
			if pause {
				c.Pause()
				time.Sleep(2 * time.Second)
				require.Len(t, r.IDs(), 2)
			}
			require.NoError(t, c.Stop())
			assert.ElementsMatch(t, rig.Span(0, 3), r.IDs())
			assert.Equal(t, []int{3, 4}, r.RunSuccessor())
		})
	})
}

func TestARetryHoldsUpOnlyItsKey(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead rig.DeadLetters
		for id, key := range []string{"bad", "bad", "good", "good"} {
			r.PutKeyed(rig.Stream, key, id)
		}
		r.New("a", kinlease.WithKeyConcurrency(2), kinlease.WithRetries(1, time.Second), dead.Option()).Go(rig.Failing(0))
		time.Sleep(500 * time.Millisecond)
		assert.Equal(t, map[string][]int{"bad": {0}, "good": {2, 3}}, idsByKey(r))
		time.Sleep(time.Second)
		assert.Equal(t, []int{0, 0, 1}, idsByKey(r)["bad"])
		assert.Equal(t, []int{0}, dead.IDs.All())
	})
}

func TestNoRecordOvertakesAFailedOneOfItsKey(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for id, key := range []string{"good", "bad", "bad", "good", "other"} {
			r.PutKeyed(rig.Stream, key, id)
		}
		c := r.New("a", kinlease.WithKeyConcurrency(4)).Go(func(ctx context.Context, record *kinlease.Record) error {
			time.Sleep(100 * time.Millisecond)
			return rig.Failing(1)(ctx, record)
		})
		require.ErrorIs(t, c.Wait(time.Second), rig.ErrBoom)
		assert.Equal(t, []int{1}, idsByKey(r)["bad"])
		assert.Equal(t, rig.Span(1, 5), r.RunSuccessor())
	})
}

func TestAHotKeyDoesNotMakeTheDrainTimeOut(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for id := range 400 {
			key := "hot"
			if id%50 == 49 {
				key = fmt.Sprint("cold-", id)
			}
			r.PutKeyed(rig.Stream, key, id)
		}
		c := r.New("a", kinlease.WithKeyConcurrency(8), kinlease.WithDrainTimeout(2*time.Second)).Go(rig.Taking(100 * time.Millisecond))
		time.Sleep(5 * time.Second)
		require.NoError(t, c.Stop())
		r.RunSuccessor()
		assert.ElementsMatch(t, rig.Span(0, 400), r.IDs())
	})
}

func TestSlowCallsKeepEveryKeyBusy(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		const concurrency, call = 50, 3 * time.Second
		r.Put(2000)
		r.New("a", append(rig.SlowTimers(time.Minute), kinlease.WithKeyConcurrency(concurrency), kinlease.WithScanInterval(rig.Scan))...).
			Go(rig.Taking(call))
		time.Sleep(10 * call)
		before := len(r.Deliveries())
		time.Sleep(10 * call)
		assert.GreaterOrEqual(t, len(r.Deliveries())-before, 9*concurrency)
	})
}
