package scenarios

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestAtScaleTwoHundredClientsStartWithinTheDescribeQuota(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		throttled := r.Calls(fake.Result.Throttled)
		clients := 200
		if rig.RaceDetector() {
			clients = 40 // still twice the quota
		}
		t.Log(startTogether(r, clients, 5*time.Second, rig.SlowTimers(time.Minute)...))
		assert.NotEmpty(t, throttled(), "the quota was never met")
		r.AwaitAll(time.Second)
	})
}

// peakInWindow returns the greatest weight of the results within any window.
func peakInWindow(results []fake.Result, window time.Duration, weight func(fake.Result) float64) (most float64) {
	first, sum := 0, 0.0
	for _, result := range results {
		for sum += weight(result); result.Time.Sub(results[first].Time) >= window; first++ {
			sum -= weight(results[first])
		}
		most = max(most, sum)
	}
	return most
}

func TestTwoReadersOfAQuietShardStayInsideTheCallQuota(t *testing.T) {
	rig.Each(t, map[string][]kinlease.Option{
		"default":            nil,
		"as fast as allowed": {kinlease.WithScanInterval(200 * time.Millisecond), kinlease.WithImmediateRescan()},
	}, func(t *testing.T, options []kinlease.Option) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			calls := r.CallsMatching(rig.IsFetch)
			callsASecond := func(client string) float64 {
				return peakInWindow(calls(), time.Second, func(result fake.Result) float64 {
					if result.Caller == client {
						return 1
					}
					return 0
				})
			}
			options = append(rig.SlowTimers(time.Minute), append([]kinlease.Option{kinlease.WithScanInterval(rig.Scan)}, options...)...)
			stop := r.Produce(1, 50*time.Millisecond)
			r.Start("a", options...)
			time.Sleep(5 * time.Second)
			assert.Empty(t, r.ErrorsContaining(""))
			r.NewOf("other", rig.Stream, "b", options...).Go(nil)
			shared := time.Now()
			time.Sleep(15 * time.Second)
			stop()
			time.Sleep(2 * time.Second)

			assert.LessOrEqual(t, callsASecond("a"), 5.0)
			assert.LessOrEqual(t, callsASecond("b"), 5.0)
			assert.Len(t, r.Payloads("a"), len(r.Records(rig.Shard0)))
			assert.Equal(t, r.Payloads("a"), r.Payloads("b"))
			var lag time.Duration
			for _, d := range r.Deliveries() {
				if d.ArrivalTime.After(shared) {
					lag = max(lag, d.At.Sub(d.ArrivalTime))
				}
			}
			t.Logf("greatest lag: %s", lag)
			assert.Less(t, lag, 3*time.Second)
		})
	})
}

func TestAThrottledLeaseTableDelaysOnlyCheckpoints(t *testing.T) {
	const shards = 100
	rig.Scenario(t, shards, func(t *testing.T, r *rig.Rig) {
		var mu sync.Mutex
		admitted := map[int64]int{} // by second
		putToAll := func() {
			for i := range shards {
				r.PutTo(kinesis.ShardID(i), "record")
			}
		}
		behind := func() (n int) {
			for i := range shards {
				if id := kinesis.ShardID(i); r.Checkpointed(id) < len(r.DeliveredFrom(id)) {
					n++
				}
			}
			return n
		}
		r.Options = []kinlease.Option{kinlease.WithScanInterval(3 * time.Second)}
		putToAll()
		r.Start("a")
		r.Start("b")
		r.Settle(shards)
		from := time.Now().Add(time.Millisecond)
		r.Break(rig.Refusal("ProvisionedThroughputExceededException"), func(c fake.Call) bool {
			if c.Table != rig.LeasesTable || !rig.IsWrite(c) {
				return false
			}
			mu.Lock()
			defer mu.Unlock()
			admitted[time.Now().Unix()]++
			return admitted[time.Now().Unix()] > 10
		})
		for range 2 {
			putToAll()
			time.Sleep(3100 * time.Millisecond)
		}
		assert.Len(t, r.Deliveries(), 3*shards)
		assert.Greater(t, behind(), shards/3)
		time.Sleep(40 * time.Second) // checkpoints slow down to leave room for claims and releases
		assert.Zero(t, behind(), "ten writes a second must store them all in the end")
		assert.Empty(t, r.Moves(from))
		assert.Empty(t, r.DeletedRows(""))
		require.NotEmpty(t, r.ErrorsContaining("throttled: raise the table's capacity"))
		assert.Contains(t, r.ErrorsContaining("throttled: raise")[0], rig.LeasesTable)
	})
}

func TestAtScaleIdleShardsCostUnder120WriteUnitsAMinute(t *testing.T) {
	const shards = 1000
	rig.SkipUnderRaceDetector(t)
	rig.Scenario(t, shards, func(t *testing.T, r *rig.Rig) {
		for _, name := range []string{"a", "b", "c", "d"} {
			r.NewOf(rig.App, rig.Stream, name, kinlease.WithScanInterval(35*time.Minute),
				kinlease.WithShardCheckFrequency(5*time.Minute), kinlease.WithCommitFrequency(time.Minute)).Go(nil)
		}
		time.Sleep(10 * time.Minute)
		require.Len(t, r.Rows("lease"), shards)
		writes, checkpoints := r.CallsMatching(rig.IsWrite), r.CallsMatching(rig.Calling("checkpoint"))
		time.Sleep(55 * time.Minute)
		worst := peakInWindow(writes(), time.Minute, func(result fake.Result) float64 { return result.WriteUnits })
		t.Logf("%.0f write units in the worst minute; %d checkpoint writes", worst, len(checkpoints()))
		assert.Less(t, worst, 120.0)
		assert.Greater(t, len(checkpoints()), 40)
	})
}

func TestReadersMakeFewDescribeCalls(t *testing.T) {
	t.Parallel()
	t.Run("an expired iterator does not wait for it", func(t *testing.T) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			a := r.Start("a", append(rig.SlowTimers(time.Minute), kinlease.WithScanInterval(rig.Scan))...)
			time.Sleep(time.Second)
			a.Pause()
			time.Sleep(6 * time.Minute)
			r.Break(fake.Fault{Error: fake.Error{Code: "LimitExceededException"}}, rig.Calling("DescribeStreamSummary"))
			r.Put(10)
			a.Resume()
			assert.Zero(t, r.AwaitAll(2*time.Second))
		})
	})
	t.Run("a deleted stream's shards share one call", func(t *testing.T) {
		rig.Scenario(t, 16, func(t *testing.T, r *rig.Rig) {
			a := r.Start("a")
			r.Settle(16)
			describes := r.Calls(func(c fake.Result) bool { return c.Operation == "DescribeStreamSummary" })
			require.NoError(t, r.Kinesis.DeleteStream(rig.Stream))
			time.Sleep(5 * time.Second)
			assert.LessOrEqual(t, len(describes()), 6)
			assert.True(t, slices.ContainsFunc(a.Events("Error"), func(e rig.Event) bool { return e.ShardID != "" }))
		})
	})
}
