package faults

import (
	"context"
	"flag"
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

// peak returns the greatest weight of the results within any window.
func peak(results []fake.Result, window time.Duration, weight func(fake.Result) float64) (most float64) {
	first, sum := 0, 0.0
	for _, result := range results {
		for sum += weight(result); result.Time.Sub(results[first].Time) >= window; first++ {
			sum -= weight(results[first])
		}
		most = max(most, sum)
	}
	return most
}

func TestCase22ReadersOfATrickleStayInsideTheCallQuota(t *testing.T) {
	each(t, map[string][]kinlease.Option{
		"default":  nil,
		"greedily": {kinlease.WithScanInterval(200 * time.Millisecond), kinlease.WithImmediateRescan()},
	}, func(t *testing.T, options []kinlease.Option) {
		play(t, 1, func(t *testing.T, s *scene) {
			calls := s.calls(reading)
			callsASecond := func(client string) float64 {
				return peak(calls(), time.Second, func(r fake.Result) float64 {
					if r.Caller == client {
						return 1
					}
					return 0
				})
			}
			options = append(unhurried(time.Minute), append([]kinlease.Option{kinlease.WithScanInterval(rig.Scan)}, options...)...)
			stop := s.Produce(1, 50*time.Millisecond)
			s.start("a", options...)
			time.Sleep(5 * time.Second)
			assert.Empty(t, s.troubles(""))
			s.NewOf("other", rig.Stream, "b", options...).Go(nil)
			shared := time.Now()
			time.Sleep(15 * time.Second)
			stop()
			time.Sleep(2 * time.Second)

			assert.LessOrEqual(t, callsASecond("a"), 5.0)
			assert.LessOrEqual(t, callsASecond("b"), 5.0)
			assert.Len(t, s.data("a"), len(s.records(shard0)))
			assert.Equal(t, s.data("a"), s.data("b"))
			var lag time.Duration
			for _, d := range s.Deliveries() {
				if d.ArrivalTime.After(shared) {
					lag = max(lag, d.At.Sub(d.ArrivalTime))
				}
			}
			t.Logf("greatest lag: %s", lag)
			assert.Less(t, lag, 3*time.Second)
		})
	})
}

func TestCase29AThrottledLeaseTableDelaysOnlyCheckpoints(t *testing.T) {
	const shards = 100
	play(t, shards, func(t *testing.T, s *scene) {
		var mu sync.Mutex
		admitted := map[int64]int{} // by second
		putToAll := func() {
			for i := range shards {
				s.putTo(kinesis.ShardID(i), "record")
			}
		}
		behind := func() (n int) {
			for i := range shards {
				if id := kinesis.ShardID(i); s.checkpoint(id) < len(s.deliveredFrom(id)) {
					n++
				}
			}
			return n
		}
		s.options = []kinlease.Option{kinlease.WithScanInterval(3 * time.Second)}
		putToAll()
		s.start("a")
		s.start("b")
		s.Settle(shards)
		from := time.Now().Add(time.Millisecond)
		s.Break(refusal("ProvisionedThroughputExceededException"), func(c fake.Call) bool {
			if c.Table != leasesTable || !isWrite(c) {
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
		assert.Len(t, s.Deliveries(), 3*shards)
		assert.Greater(t, behind(), shards/3)
		time.Sleep(15 * time.Second)
		assert.Zero(t, behind(), "ten writes a second must store them all in the end")
		assert.Empty(t, s.Moves(from))
		assert.Empty(t, s.deletions(""))
		require.NotEmpty(t, s.troubles("throttled: raise the table's capacity"))
		assert.Contains(t, s.troubles("throttled: raise")[0], leasesTable)
	})
}

var fullBacklog = flag.Bool("full-backlog", false, "read all 2.5 GiB of the largest backlog")

func TestCase33ABacklogStaysInsideTheBudgetAndStarvesNoShard(t *testing.T) {
	const shards = 256
	type backlog struct {
		size, budget int
		// served is how many shards must deliver after the handler unblocks.
		served int
	}
	full := backlog{size: 10<<20 - 10, budget: 32 << 20, served: 3}
	if *fullBacklog {
		full.served = shards
	}
	each(t, map[string]backlog{"10 MiB replies": full, "a thousandth of that": {10 << 10, 64 << 10, shards}}, func(t *testing.T, v backlog) {
		if v == full {
			skipIfRacing(t)
		}
		play(t, shards, func(t *testing.T, s *scene) {
			data := make([]byte, v.size)
			for i := range 2 * shards {
				s.putRecord(kinesis.ShardID(i%shards), kinesis.Record{Key: "key", Data: data})
			}
			blocked, open := s.gate(anyRecord)
			// The Rig would keep every record that it saw, so this client runs outside it.
			a := s.client("a", append(unhurried(time.Minute), kinlease.WithMaxBufferedBytes(int64(v.budget)), kinlease.WithMaxRecords(1))...)
			var mu sync.Mutex
			served := map[string]int{}
			go func() {
				assert.NoError(t, a.Run(t.Context(), func(ctx context.Context, r *kinlease.Record) error {
					assert.LessOrEqual(t, a.Status().BufferedBytes, int64(v.budget))
					mu.Lock()
					served[r.ShardID]++
					if len(served) > v.served {
						a.Pause()
					}
					mu.Unlock()
					return blocked(ctx, r)
				}))
			}()
			count := func() int {
				mu.Lock()
				defer mu.Unlock()
				return len(served)
			}
			time.Sleep(10 * time.Second)
			require.Equal(t, shards, a.Holds())
			assert.Positive(t, count())
			assert.LessOrEqual(t, count()*v.size, v.budget, "bytes in the handlers' hands")
			assert.LessOrEqual(t, a.Status().BufferedBytes, int64(v.budget))
			open()
			t.Log(s.Until(30*time.Second, "the shards are served", func() bool { return count() >= v.served }))
			require.NoError(t, a.Shutdown(t.Context()))
		})
	})
}

func TestIdleNotesKeepAThousandShardsUnder120WriteUnitsAMinute(t *testing.T) {
	const shards = 1000
	skipIfRacing(t)
	play(t, shards, func(t *testing.T, s *scene) {
		for _, name := range []string{"a", "b", "c", "d"} {
			s.NewOf(rig.App, rig.Stream, name, kinlease.WithScanInterval(24*time.Hour),
				kinlease.WithShardCheckFrequency(5*time.Minute), kinlease.WithCommitFrequency(time.Minute)).Go(nil)
		}
		time.Sleep(10 * time.Minute)
		require.Len(t, s.rowsOf("lease"), shards)
		writes, notes := s.calls(isWrite), s.calls(calling("checkpoint"))
		time.Sleep(55 * time.Minute)
		worst := peak(writes(), time.Minute, func(r fake.Result) float64 { return r.WriteUnits })
		t.Logf("%.0f write units in the worst minute; %d notes", worst, len(notes()))
		assert.Less(t, worst, 120.0)
		assert.Greater(t, len(notes()), 40)
	})
}
