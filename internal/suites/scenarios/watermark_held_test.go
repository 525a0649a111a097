package scenarios

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// These tests are of what holds the watermark back. Other shards go on meanwhile.

func TestAnUnownedShardHoldsTheWatermarkBack(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		a, one := newAudit(r), kinlease.WithMaxShards(1)
		fleet := r.StartFleet(2, 2, a.handle, one)
		awaitWatermarks(r, longestTrail)
		fleet[1].MustShutdown()
		r.Produce(2, time.Second)
		left := r.Now()
		assertHeldAt(r, left)

		r.New("c", one).Go(a.handle)
		awaitWatermarks(r, longestTrail)
	})
}

func TestAShardThatNobodyHasReadHoldsTheWatermarkBack(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Produce(10, 10*time.Second)
		began := r.Now()
		time.Sleep(time.Minute)
		r.New("a", kinlease.WithMaxShards(1)).Go(newAudit(r).handle)
		assertHeldAt(r, began)
	})
}

func TestAPausedClientHoldsTheWatermarkBack(t *testing.T) {
	rig.Each(t, rig.Roles, func(t *testing.T, role int) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			paused := r.StartFleet(2, 2, newAudit(r).handle)[role]
			awaitWatermarks(r, longestTrail)
			paused.Pause()
			r.Produce(10, 10*time.Second)
			assertHeldAt(r, r.Now())
			paused.Resume()
			awaitWatermarks(r, longestTrail)
		})
	})
}

func TestAParkedShardHoldsTheWatermarkBack(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		var mended atomic.Bool
		r.StartFleet(2, 2, newAudit(r).after(func(ctx context.Context, record *kinlease.Record) error {
			if mended.Load() {
				return nil
			}
			return rig.Failing(0)(ctx, record)
		}), kinlease.WithParking())
		awaitWatermarks(r, longestTrail)
		r.Produce(4, time.Second)
		assertHeldAt(r, r.Now())
		mended.Store(true)
		awaitWatermarks(r, 5*time.Minute)
	})
}

func TestAShardThatCannotBeReadHoldsTheWatermarkBack(t *testing.T) {
	rig.Each(t, rig.Outages, func(t *testing.T, fault fake.Fault) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			r.StartFleet(2, 2, newAudit(r).handle)
			awaitWatermarks(r, longestTrail)
			heal := r.Break(fault, func(c fake.Call) bool { return rig.IsFetch(c) && c.Shard == rig.Shard1 })
			r.Produce(4, time.Second)
			assertHeldAt(r, r.Now())
			heal()
			awaitWatermarks(r, 2*time.Minute)
		})
	})
}

func TestAHookThatHangsHoldsTheWatermarkBack(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		ready := make(chan struct{})
		hooks := kinlease.WithHooks(kinlease.Hooks{Acquired: func(ctx context.Context, e kinlease.Event) error {
			if e.ShardID != rig.Shard0 {
				select {
				case <-ready:
				case <-ctx.Done():
				}
			}
			return nil
		}})
		r.StartFleet(2, 1, newAudit(r).handle, hooks)
		awaitWatermarks(r, longestTrail)
		r.Split(rig.Shard0)
		r.Put(10)
		assertHeldAt(r, r.Now())
		close(ready)
		awaitWatermarks(r, longestTrail)
	})
}

func TestAShardThatWaitsForAParentHoldsTheWatermarkBack(t *testing.T) {
	rig.ScenarioPerTransport(t, 3, func(t *testing.T, r *rig.Rig) {
		h, unblock := r.Blocking(rig.OnShard(rig.Shard0))
		r.StartFleet(3, 3, newAudit(r).after(h))
		awaitWatermarks(r, longestTrail)
		r.PutTo(rig.Shard0, "slow")
		stuck := r.Now()
		time.Sleep(time.Minute)
		r.PutTo(r.Merge(rig.Shard0, rig.Shard1), "waiting")
		assertHeldAt(r, stuck)
		unblock()
		awaitWatermarks(r, longestTrail)
	})
}

func TestAShardThatListingsLeaveOutHoldsTheWatermarkBack(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(2, 2, newAudit(r).handle)
		awaitWatermarks(r, longestTrail)
		hidden := kinesis.ShardID(3)
		r.Kinesis.AlterListings(func(_ string, shards []kinesis.Shard) []kinesis.Shard {
			return slices.DeleteFunc(shards, func(shard kinesis.Shard) bool { return shard.ID == hidden })
		})
		r.Split(rig.Shard0)
		r.PutTo(hidden, "unlisted")
		assertHeldAt(r, r.Now())
		r.Kinesis.AlterListings(nil)
		awaitWatermarks(r, longestTrail)
	})
}

// In each way of reading, record 1 is left unacknowledged while later ones are acknowledged, where that is possible.
func TestAnUnacknowledgedRecordHoldsTheWatermarkBack(t *testing.T) {
	ackLater := func(wait kinlease.Handler) kinlease.Handler {
		return func(ctx context.Context, record *kinlease.Record) error {
			go func() {
				_ = wait(ctx, record)
				record.Ack()
			}()
			return nil
		}
	}
	inBatches := func(h kinlease.Handler) kinlease.BatchHandler {
		return func(ctx context.Context, records []*kinlease.Record) error {
			for _, record := range records {
				_ = h(ctx, record)
			}
			return nil
		}
	}
	batches := kinlease.WithBatch(100, 1<<20, time.Second)
	ways := map[string]func(r *rig.Rig, wait kinlease.Handler){
		"in a handler": func(r *rig.Rig, wait kinlease.Handler) { r.New("a").Go(wait) },
		"manual":       func(r *rig.Rig, wait kinlease.Handler) { r.New("a", rig.Manual).Go(ackLater(wait)) },
		"in a batch":   func(r *rig.Rig, wait kinlease.Handler) { r.New("a", batches).GoBatch(inBatches(wait)) },
		"pulled":       func(r *rig.Rig, wait kinlease.Handler) { r.New("a").GoPull(wait) },
		"manual, in a batch": func(r *rig.Rig, wait kinlease.Handler) {
			r.New("a", batches, rig.Manual).GoBatch(inBatches(ackLater(wait)))
		},
		"key concurrency": func(r *rig.Rig, wait kinlease.Handler) {
			r.New("a", kinlease.WithKeyConcurrency(4)).Go(wait)
		},
	}
	puts := map[string]func(*rig.Rig){
		"plain":        func(r *rig.Rig) { r.Put(3) },
		"in aggregate": func(r *rig.Rig) { r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(0, 3))) },
	}
	rig.Each(t, ways, func(t *testing.T, start func(*rig.Rig, kinlease.Handler)) {
		rig.Each(t, puts, func(t *testing.T, put func(*rig.Rig)) {
			rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
				wait, unblock := r.Blocking(func(record *kinlease.Record) bool { return rig.ID(record) == 1 })
				start(r, wait)
				awaitWatermarks(r, longestTrail)
				put(r)
				held := r.Now()
				time.Sleep(30 * time.Second)
				r.PutKeyed(rig.Stream, "another", 99)
				assertHeldAt(r, held)
				unblock()
				awaitWatermarks(r, longestTrail)
			})
		})
	})
}

func TestARecordThatAwaitsItsBatchHoldsTheWatermarkBack(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.New("a", kinlease.WithBatch(100, 1<<20, 3*time.Minute)).GoBatch(nil)
		awaitWatermarks(r, longestTrail)
		r.Put(1)
		assertHeldAt(r, r.Now())
		require.Empty(t, r.Deliveries())
		awaitWatermarks(r, time.Minute+longestTrail)
	})
}

func TestARecordThatNobodyPullsHoldsTheWatermarkBack(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		reader := r.New("a").Pull()
		awaitWatermarks(r, longestTrail)
		r.Put(1)
		put := r.Now()
		assertHeldAt(r, put)
		record, err := reader.Next(t.Context())
		require.NoError(t, err)
		assertHeldAt(r, put)
		record.Ack()
		awaitWatermarks(r, longestTrail)
	})
}

func TestARecordThatWasHandedBackHoldsTheWatermarkBack(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Client){
		"killed":    (*rig.Client).Kill,
		"shut down": func(c *rig.Client) { _ = c.ShutdownAndWait() }, // the drain times out
	}, func(t *testing.T, end func(*rig.Client)) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			allButFirst := rig.AckingIf(func(record *kinlease.Record) bool { return rig.ID(record) > 0 })
			fleet := r.StartFleet(2, 1, allButFirst, rig.Manual)
			awaitWatermarks(r, longestTrail)
			r.Produce(1, 5*time.Second)
			held := r.Now()
			time.Sleep(time.Minute)
			end(r.Owner(rig.Shard0))
			assertHeldAt(r, held)
			assert.Contains(t, r.DeliveredTo(fleet[1].Name), 0)
		})
	})
}
