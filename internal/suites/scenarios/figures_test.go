package scenarios

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// These tests check the figures of docs/performance.md, and log them under -v.

const busyShards = 16

// steadyPause is the gap on a shard that nothing disturbs.
const steadyPause = rig.Scan + 10*time.Millisecond

// atEveryPhase runs a busy fleet, and disturbs it at different points of its
// tickers. It logs the worst of each figure that test reports.
func atEveryPhase(t *testing.T, clients int, start func(r *rig.Rig, name string) *rig.Client,
	test func(t *testing.T, r *rig.Rig, fleet []*rig.Client, report func(string, time.Duration)),
) {
	worst := map[string]time.Duration{}
	for phase := range 5 {
		rig.Run(t, busyShards, func(t *testing.T, r *rig.Rig) {
			r.Put(1000)
			stop := r.Produce(100, 50*time.Millisecond)
			var fleet []*rig.Client
			for i := range clients {
				fleet = append(fleet, start(r, fmt.Sprint("client-", i)))
				time.Sleep(time.Duration(phase*(i+1)) * 83 * time.Millisecond)
			}
			r.Settle(busyShards)
			time.Sleep(1500*time.Millisecond + time.Duration(phase)*157*time.Millisecond)
			test(t, r, fleet, func(figure string, d time.Duration) { worst[figure] = max(worst[figure], d) })
			stop()
			if repeated := r.AwaitAll(10 * time.Second); !slices.ContainsFunc(fleet, (*rig.Client).Killed) {
				assert.Zero(t, repeated, "repeated records")
			}
		})
	}
	t.Log(worst)
}

func startPlain(r *rig.Rig, name string) *rig.Client { return r.Start(name) }

// checkPauses returns the longest pause of a shard that moved since from.
func checkPauses(t *testing.T, r *rig.Rig, from time.Time, limit time.Duration) (longest time.Duration) {
	t.Helper()
	time.Sleep(time.Second)
	moves := r.Moves(from)
	for shard, pause := range r.Pauses(from) {
		if moves[shard] == 0 {
			assert.LessOrEqual(t, pause, steadyPause, "%s did not move", shard)
		} else {
			assert.LessOrEqual(t, pause, limit, "%s moved", shard)
			longest = max(longest, pause)
		}
	}
	return longest
}

func TestFigureStart(t *testing.T) {
	t.Parallel()
	for _, clients := range []int{1, 2, 4} {
		rig.Run(t, busyShards, func(t *testing.T, r *rig.Rig) {
			r.Put(1000)
			for i := range clients {
				r.Start(fmt.Sprint("client-", i))
			}
			took := r.Until(500*time.Millisecond, "every shard delivers", func() bool {
				shards := map[string]bool{}
				for _, d := range r.Deliveries() {
					shards[d.ShardID] = true
				}
				return len(shards) == busyShards
			})
			t.Logf("%d clients: %s", clients, took)
			assert.Zero(t, r.AwaitAll(5*time.Second))
		})
	}
}

func TestFigureJoin(t *testing.T) {
	t.Parallel()
	atEveryPhase(t, 2, startPlain, func(t *testing.T, r *rig.Rig, _ []*rig.Client, report func(string, time.Duration)) {
		from := time.Now()
		r.Start("third")
		took := r.Settle(busyShards)
		assert.LessOrEqual(t, took, 2500*time.Millisecond)
		report("done", took)
		report("pause", checkPauses(t, r, from, 500*time.Millisecond))
		assert.Equal(t, []int{1, 1, 1, 1, 1}, slices.Collect(maps.Values(r.Moves(from))))
	})
}

func TestFigureShutdown(t *testing.T) {
	t.Parallel()
	for role, index := range map[string]int{"leader": 0, "follower": 2} {
		t.Run(role, func(t *testing.T) {
			atEveryPhase(t, 3, startPlain, func(t *testing.T, r *rig.Rig, fleet []*rig.Client, report func(string, time.Duration)) {
				leaver := leaderFirst(fleet)[index]
				from, held := time.Now(), leaver.Holds()
				require.NoError(t, leaver.Shutdown(t.Context()))
				assert.LessOrEqual(t, time.Since(from), 3*time.Second)
				report("returned", time.Since(from))
				require.NoError(t, leaver.Wait(time.Millisecond))
				report("pause", checkPauses(t, r, from, 500*time.Millisecond))
				assert.Len(t, r.Moves(from), held)
			})
		})
	}
}

func leaderFirst(fleet []*rig.Client) []*rig.Client {
	i := slices.IndexFunc(fleet, func(c *rig.Client) bool { return c.Status().Leader })
	return append(slices.Clone(fleet[i:]), fleet[:i]...)
}

func TestFigureRollingDeploy(t *testing.T) {
	t.Parallel()
	lateAcks := func(r *rig.Rig, name string) *rig.Client {
		return r.New(name, rig.Manual).Go(func(_ context.Context, record *kinlease.Record) error {
			time.AfterFunc(300*time.Millisecond, record.Ack)
			return nil
		})
	}
	// The old client stops after its replacement has settled, just after it has started, or before.
	for _, overlap := range []time.Duration{2 * time.Second, 300 * time.Millisecond, -1} {
		atEveryPhase(t, 3, lateAcks, func(t *testing.T, r *rig.Rig, fleet []*rig.Client, report func(string, time.Duration)) {
			from := time.Now()
			for i, old := range fleet {
				if overlap >= 0 {
					fleet[i] = lateAcks(r, "new-"+old.Name)
					time.Sleep(overlap)
				}
				require.NoError(t, old.Shutdown(t.Context()))
				if overlap < 0 {
					fleet[i] = lateAcks(r, "new-"+old.Name)
				}
			}
			r.Settle(busyShards)
			report("pause", checkPauses(t, r, from, 850*time.Millisecond))
		})
	}
}

func TestFigureLeaderKilled(t *testing.T) {
	t.Parallel()
	atEveryPhase(t, 3, startPlain, func(t *testing.T, r *rig.Rig, fleet []*rig.Client, report func(string, time.Duration)) {
		from := time.Now()
		leaderFirst(fleet)[0].Kill()
		took := r.Settle(busyShards)
		assert.Greater(t, took, rig.MaxAge*3/4+rig.Check, "taken while its last heartbeat was still good")
		assert.LessOrEqual(t, took, 5*time.Second)
		report("taken over", took)
		report("pause", checkPauses(t, r, from, 5*time.Second))
	})
}

func TestFigureSplitMergeSplit(t *testing.T) {
	t.Parallel()
	atEveryPhase(t, 3, startPlain, func(t *testing.T, r *rig.Rig, fleet []*rig.Client, report func(string, time.Duration)) {
		await := func(parents []string, children ...string) {
			time.Sleep(2500 * time.Millisecond)
			var ended time.Time
			for _, c := range fleet {
				for _, e := range c.Events("Released") {
					if slices.Contains(parents, e.ShardID) && e.Err == kinlease.ErrShardEnded && e.At.After(ended) { //nolint:errorlint // promised to be the very value
						ended = e.At
					}
				}
			}
			for _, child := range children {
				i := slices.IndexFunc(r.Deliveries(), func(d rig.Delivery) bool { return d.ShardID == child })
				require.GreaterOrEqual(t, i, 0, "%s has not started", child)
				wait := r.Deliveries()[i].At.Sub(ended)
				assert.Positive(t, wait)
				assert.LessOrEqual(t, wait, 1500*time.Millisecond)
				report("child starts", wait)
			}
		}
		low, high := r.Split(kinesis.ShardID(3))
		await([]string{kinesis.ShardID(3)}, low, high)
		whole := r.Merge(low, high)
		await([]string{low, high}, whole)
		low, high = r.Split(whole)
		await([]string{whole}, low, high)
	})
}

func TestFigureLatestSurvivesARestart(t *testing.T) {
	rig.Scenario(t, busyShards, func(t *testing.T, r *rig.Rig) {
		_, _, err := r.Kinesis.Put(rig.Stream, "key", []byte("before the start"))
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		first := r.Start("first", kinlease.WithStartPosition(kinlease.Latest()))
		r.Settle(busyShards)
		require.NoError(t, first.Stop())
		r.Put(500)
		time.Sleep(time.Minute)
		r.Start("second", kinlease.WithStartPosition(kinlease.Latest()))
		assert.Zero(t, r.AwaitAll(time.Second))
		assert.Len(t, r.Deliveries(), 500)
	})
}

func TestFigureEmptyReplies(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		require.NoError(t, r.Kinesis.SetEmptyReplies(rig.Stream, rig.Shard0, 100))
		throttles := r.Calls(fake.Result.Throttled)
		r.Start("client", kinlease.WithImmediateRescan())
		t.Log(r.Until(22*time.Second, "the record arrives", func() bool { return len(r.Deliveries()) == 1 }))
		assert.Empty(t, throttles())
	})
}

func TestFigureIdleCost(t *testing.T) {
	t.Parallel()
	// Polling costs DynamoDB nothing but makes this test slow, so the larger
	// run scans seldom. The hourly write of each idle shard is counted in quotas_test.go.
	for _, run := range []struct {
		shards int
		scan   time.Duration
	}{
		{64, 250 * time.Millisecond},
		{1000, 4 * time.Minute},
	} {
		rig.Run(t, run.shards, func(t *testing.T, r *rig.Rig) {
			for i := range 4 {
				r.NewOf(rig.App, rig.Stream, fmt.Sprint("client-", i), kinlease.WithScanInterval(run.scan)).Go(nil)
			}
			r.Settle(run.shards)
			time.Sleep(3 * time.Second)
			reads, writes := unitsInAMinute(r)
			t.Logf("%d shards: %.0f write and %.0f read units a minute", run.shards, writes, reads)
			assert.LessOrEqual(t, writes, 120.0)
			assert.LessOrEqual(t, reads, 500.0)
		})
	}
}

func unitsInAMinute(r *rig.Rig) (reads, writes float64) {
	calls := r.CallsMatching(rig.To(fake.DynamoDB))
	time.Sleep(time.Minute)
	for _, call := range calls() {
		reads, writes = reads+call.ReadUnits, writes+call.WriteUnits
	}
	return reads, writes
}
