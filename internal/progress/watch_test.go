package progress

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
)

var (
	orders = []string{"orders"}
	first  = model.LeaseKey{StreamID: "orders@1", ShardID: "0"}
	joined = Surroundings{Joined: true}
)

func TestAClientStopsVouchingForAShardThatStandsStill(t *testing.T) {
	w := NewWatch(10*time.Second, orders)
	w.Follow(map[model.LeaseKey]Assignment{first: {Stream: "orders"}})
	w.Look(joined, 0, time.Now())
	w.watched[first].clock.Proven = true

	w.Look(joined, 9*time.Second, time.Now())
	require.Empty(t, w.Summary().Unproven)
	w.Look(joined, time.Second, time.Now())
	require.Equal(t, []string{"orders/0"}, w.Summary().Unproven)
}

func TestTheWaitForAPlanCountsForAShardThatNeverHadRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := NewWatch(10*time.Second, orders)
		w.Look(joined, 0, time.Now())
		w.Look(joined, 30*time.Second, time.Now())
		planned := time.Now()
		w.Follow(nil)

		waits := []plan.Wait{{LeaseKey: first, Stream: "orders", Since: planned, Cause: model.ErrNoRoom}}
		for _, c := range []struct {
			after  time.Duration
			stalls int
		}{{9 * time.Second, 0}, {10 * time.Second, 1}} {
			w.Lead(waits, w.StallAfter(), planned.Add(c.after))
			report, _ := w.Look(joined, 0, planned.Add(c.after))
			require.Len(t, report, c.stalls, c.after)
		}
	})
}
