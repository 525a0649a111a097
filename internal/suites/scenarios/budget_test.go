package scenarios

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

const kibibyte = 1 << 10

func putBacklog(r *rig.Rig, shards, records, size int) (total int) {
	data := make([]byte, size)
	for i := range shards * records {
		r.PutBytes(kinesis.ShardID(i%shards), data)
	}
	return shards * records
}

func TestFetchingStopsAtTheBudgetAndGoesOnAfterwards(t *testing.T) {
	rig.Scenario(t, 6, func(t *testing.T, r *rig.Rig) {
		const budget, reply = 64 * kibibyte, 10 * 1500
		total, fetches := putBacklog(r, 6, 30, kibibyte), r.CallsMatching(rig.Calling("GetRecords"))
		blocked, unblock := r.Blocking(rig.AnyRecord)
		c := r.New("a", kinlease.WithMaxBufferedBytes(budget), kinlease.WithMaxRecords(10))
		c.Go(blocked)
		time.Sleep(3 * time.Second)
		fetched := 0
		for _, call := range fetches() {
			fetched += call.Bytes
		}
		assert.LessOrEqual(t, fetched, budget)
		assert.GreaterOrEqual(t, c.Status().BufferedBytes, int64(fetched))
		assert.LessOrEqual(t, c.Status().BufferedBytes, int64(budget+reply))
		assert.Positive(t, fetched)
		unblock()
		r.AwaitDeliveries(total, 30*time.Second)
		require.NoError(t, c.Stop())
		assert.Zero(t, c.Status().BufferedBytes)
	})
}

func TestFanOutRespectsTheBudget(t *testing.T) {
	rig.Scenario(t, 4, func(t *testing.T, r *rig.Rig) {
		const budget, record = 32 * kibibyte, 8 * kibibyte
		var events rig.List[rig.Event]
		blocked, unblock := r.Blocking(rig.AnyRecord)
		c := r.New("a", rig.FanOut, kinlease.WithMaxBufferedBytes(budget), tracing(&events))
		c.Go(blocked)
		time.Sleep(2 * time.Second)
		total := 0
		for range 6 {
			total += putBacklog(r, 4, 1, record)
			time.Sleep(100 * time.Millisecond)
		}
		fetched := 0
		for _, e := range events.All() {
			fetched += e.Bytes
		}
		assert.LessOrEqual(t, fetched, budget+record)
		assert.Positive(t, c.Status().BufferedBytes)
		unblock()
		r.AwaitDeliveries(total, 30*time.Second)
		assert.Empty(t, c.Errors("Error"))
	})
}

func TestTheSmallestBudgetDeadlocksNothing(t *testing.T) {
	modes := map[string]func(*rig.Rig, []kinlease.Option) *rig.Client{
		"sequential": func(r *rig.Rig, o []kinlease.Option) *rig.Client { return r.Start("a", o...) },
		"keyed": func(r *rig.Rig, o []kinlease.Option) *rig.Client {
			return r.Start("a", append(o, kinlease.WithKeyConcurrency(4))...)
		},
		"never acknowledging": func(r *rig.Rig, o []kinlease.Option) *rig.Client { return r.Start("a", append(o, rig.Manual)...) },
		"batches that cannot fill": func(r *rig.Rig, o []kinlease.Option) *rig.Client {
			return r.New("a", append(o, kinlease.WithBatch(unlimited, unlimited, time.Hour))...).GoBatch(nil)
		},
	}
	rig.Each(t, modes, func(t *testing.T, start func(*rig.Rig, []kinlease.Option) *rig.Client) {
		rig.ScenarioPerTransport(t, 3, func(t *testing.T, r *rig.Rig) {
			total := putBacklog(r, 3, 4, 4*kibibyte)
			start(r, []kinlease.Option{kinlease.WithMaxBufferedBytes(1), kinlease.WithDrainTimeout(time.Second)})
			r.AwaitDeliveries(total, 30*time.Second)
			total += putBacklog(r, 3, 1, 4*kibibyte)
			r.AwaitDeliveries(total, 30*time.Second)
		})
	})
}

var fullBacklog = flag.Bool("full-backlog", false, "read all 2.5 GiB of the largest backlog")

func TestAtScaleABacklogStaysInsideTheBudgetAndStarvesNoShard(t *testing.T) {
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
	rig.Each(t, map[string]backlog{"10 MiB replies": full, "a thousandth of that": {10 << 10, 64 << 10, shards}}, func(t *testing.T, v backlog) {
		if v == full {
			rig.SkipUnderRaceDetector(t)
		}
		rig.Scenario(t, shards, func(t *testing.T, r *rig.Rig) {
			data := make([]byte, v.size)
			for i := range 2 * shards {
				r.PutRecord(kinesis.ShardID(i%shards), kinesis.Record{Key: "key", Data: data})
			}
			blocked, unblock := r.Blocking(rig.AnyRecord)
			// The Rig would keep every record that it saw, so this client runs outside it.
			a := r.New("a", append(rig.SlowTimers(time.Minute), kinlease.WithMaxBufferedBytes(int64(v.budget)), kinlease.WithMaxRecords(1))...)
			var mu sync.Mutex
			served := map[string]int{}
			go func() {
				assert.NoError(t, a.Run(t.Context(), func(ctx context.Context, record *kinlease.Record) error {
					assert.LessOrEqual(t, a.Status().BufferedBytes, int64(v.budget))
					mu.Lock()
					served[record.ShardID]++
					if len(served) > v.served {
						a.Pause()
					}
					mu.Unlock()
					return blocked(ctx, record)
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
			assert.LessOrEqual(t, count()*v.size, v.budget, "bytes held by handlers")
			assert.LessOrEqual(t, a.Status().BufferedBytes, int64(v.budget))
			unblock()
			t.Log(r.Until(30*time.Second, "the shards are served", func() bool { return count() >= v.served }))
			require.NoError(t, a.Shutdown(t.Context()))
		})
	})
}

func TestABlockedShardOfLargeRecordsHoldsUpNoOther(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		for range 4 {
			r.PutBytes(rig.Shard0, make([]byte, 500<<10))
		}
		blocked, _ := r.Blocking(rig.OnShard(rig.Shard0))
		r.New("a", kinlease.WithMaxBufferedBytes(1<<20)).Go(blocked)
		time.Sleep(5 * time.Second)
		r.PutTo(rig.Shard1, "small")
		r.Until(time.Second, "the other shard delivers", func() bool { return len(r.Deliveries()) == 2 })
	})
}

func TestAShardOfLargeRecordsGetsItsTurnWhileOthersCatchUpOverASlowNetwork(t *testing.T) {
	const busy = 40
	rig.Scenario(t, busy+1, func(t *testing.T, r *rig.Rig) {
		putBacklog(r, busy, 800, kibibyte)
		r.Break(fake.Fault{ReplyDelay: time.Second}, func(c fake.Call) bool { return c.Operation == "GetRecords" })
		r.Start("a", kinlease.WithMaxBufferedBytes(2<<20), kinlease.WithImmediateRescan())
		time.Sleep(10 * time.Second)

		large := kinesis.ShardID(busy)
		r.PutBytes(large, make([]byte, 200*kibibyte))
		r.Until(10*time.Second, "the large record is delivered", func() bool { return len(r.DeliveredFrom(large)) == 1 })
		require.Less(t, len(r.Deliveries()), busy*800, "the others are still behind")
	})
}
