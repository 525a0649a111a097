package scenarios

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// countMoments returns at how many different times the calls were made.
func countMoments(calls []fake.Result) int {
	moments := map[time.Time]bool{}
	for _, call := range calls {
		moments[call.Time] = true
	}
	return len(moments)
}

func TestAnEmptyShardIsScannedLessOftenUntilItHasARecord(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Start("a", kinlease.WithMaxScanInterval(2*time.Second))
		time.Sleep(10 * time.Second)
		calls := r.CallsMatching(rig.IsFetch)
		time.Sleep(20 * time.Second)
		assert.InDelta(t, 10, len(calls()), 1)
		r.Put(1)
		assert.LessOrEqual(t, r.AwaitDeliveries(1, 3*time.Second), 2*time.Second+20*time.Millisecond)
		r.Put(1)
		assert.LessOrEqual(t, r.AwaitDeliveries(2, 3*time.Second), rig.Scan+20*time.Millisecond)

		_, err := kinlease.New(rig.App, rig.Stream, kinlease.WithMaxScanInterval(time.Second), kinlease.WithScanInterval(2*time.Second))
		assert.ErrorContains(t, err, "WithMaxScanInterval: must be at least the scan interval")
	})
}

func TestAClientsScansFallDueTogetherAtTheirUsualRate(t *testing.T) {
	rig.Scenario(t, 8, func(t *testing.T, r *rig.Rig) {
		var claims atomic.Int64
		r.Inject(func(c fake.Call) (f fake.Fault) {
			if rig.Purpose(c) == "claim" {
				f.Delay = time.Duration(claims.Add(1)) * 31 * time.Millisecond
			}
			return f
		})
		r.Start("a")
		time.Sleep(5 * time.Second)
		calls := r.CallsMatching(rig.IsFetch)
		time.Sleep(5 * time.Second)
		assert.InDelta(t, 8*20, len(calls()), 8)
		assert.LessOrEqual(t, countMoments(calls()), 21)
	})
}

func TestShardsThatFallQuietAtDifferentTimesComeToBeScannedTogether(t *testing.T) {
	const shards, longestWait, scans = 8, 2 * time.Second, 10
	rig.Scenario(t, shards, func(t *testing.T, r *rig.Rig) {
		r.Start("a", kinlease.WithMaxScanInterval(longestWait))
		for shard := range shards {
			r.PutBytes(kinesis.ShardID(shard), []byte("last"))
			time.Sleep(rig.Scan)
		}
		time.Sleep(4 * longestWait)

		calls := r.CallsMatching(rig.IsFetch)
		time.Sleep(scans * longestWait)
		assert.InDelta(t, shards*scans, len(calls()), shards)
		assert.InDelta(t, scans, countMoments(calls()), 1)
	})
}

func TestIdleShardsCheckForProgressAtAFewMomentsAndNoneIsLate(t *testing.T) {
	const shards, period = 100, 5 * time.Second
	rig.Scenario(t, shards, func(t *testing.T, r *rig.Rig) {
		r.Start("a", kinlease.WithCommitFrequency(period))
		time.Sleep(2 * period)

		writes := r.CallsMatching(rig.Calling("checkpoint"))
		for shard := range shards {
			r.PutBytes(kinesis.ShardID(shard), []byte("first"))
		}
		time.Sleep(rig.Scan + period + time.Millisecond)
		assert.Len(t, writes(), shards)
		moments := countMoments(writes())
		assert.LessOrEqual(t, moments, 20, "the process wakes once for many shards")
		assert.Greater(t, moments, 5, "the table is not written to all at once")
	})
}
