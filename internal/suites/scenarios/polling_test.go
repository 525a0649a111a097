package scenarios

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestTheFirstScanIsImmediateAndTheNextWaits(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for range 6 {
			r.Put(1)
			time.Sleep(time.Minute)
		}
		r.Start("a", append(rig.SlowScans(), kinlease.WithMaxRecords(2))...)
		assert.Less(t, r.AwaitDeliveries(1, 30*time.Second), 200*time.Millisecond)
		time.Sleep(9 * time.Second)
		assert.Len(t, r.Deliveries(), 2)
		r.AwaitAll(12 * time.Second)
		assert.InDelta(t, 5*time.Minute.Milliseconds(), r.Deliveries()[0].MillisBehindLatest, 61_000)
		assert.Zero(t, r.Deliveries()[5].MillisBehindLatest)
	})
}

func TestImmediateRescanAppliesOnlyWhileBehind(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for range 40 {
			r.Put(1)
			time.Sleep(time.Minute)
		}
		fetches := r.CallsMatching(rig.Calling("GetRecords"))
		r.Start("a", append(rig.SlowScans(), kinlease.WithMaxRecords(2), kinlease.WithImmediateRescan())...)
		r.AwaitAll(5 * time.Second)
		calls := fetches()
		for i := 5; i < len(calls); i++ {
			assert.GreaterOrEqual(t, calls[i].Time.Sub(calls[i-5].Time), time.Second)
		}
		assert.False(t, slices.ContainsFunc(calls, fake.Result.Throttled))
		time.Sleep(35 * time.Second)
		assert.InDelta(t, 3, len(fetches())-len(calls), 1)
	})
}
