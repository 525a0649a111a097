package features

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestFanOutWithBatchesAggregatesAndAStopPosition(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		began := history(r, func(first, end int) {
			for ids := range slices.Chunk(span(first, end), 5) {
				_, _, err := r.Kinesis.Put(rig.Stream, fmt.Sprint("key-", ids[0]), aggregate(ids))
				require.NoError(t, err)
			}
		})
		var got batches
		opts := options{fanOut, manual, kinlease.WithBatch(3, unlimited, time.Hour), stopAt(began.Add(4 * time.Minute))}
		handle := func(ctx context.Context, records []*kinlease.Record) error {
			time.Sleep(300 * ms)
			for _, record := range records {
				time.AfterFunc(200*ms, record.Ack)
			}
			return got.handle(ctx, records)
		}
		a := r.New("a", opts...).GoBatch(handle)
		awaitDeliveries(r, 1)
		b := r.New("b", opts...).GoBatch(handle)
		awaitDeliveries(r, 30)
		shutDown(t, a)
		require.NoError(t, b.Wait(time.Minute))
		assert.ElementsMatch(t, span(0, 80), r.IDs())
		assert.Equal(t, 3, slices.Max(got.sizes()))
	})
}

func TestKeyConcurrencyWithManualAcksRetriesPauseAndHandover(t *testing.T) {
	scenarios(t, 2, transports, func(t *testing.T, r *rig.Rig, opts options) {
		const total = 600
		for id := range total {
			put(r, rig.Stream, fmt.Sprint("key-", id%13), id)
		}
		var failedOnce sync.Map
		var flaky atomic.Bool
		var done list[*kinlease.Record]
		handle := exclusive(t, func(ctx context.Context, record *kinlease.Record) error {
			if id := rig.ID(record); flaky.Load() && id%10 == 0 {
				if _, again := failedOnce.LoadOrStore(id, true); !again {
					return errBoom
				}
			}
			done.add(record)
			return errors.Join(unevenly(ctx, record), ackingAfter(300*ms)(ctx, record))
		})
		opts = with(opts, manual, kinlease.WithKeyConcurrency(3), kinlease.WithRetries(1, 20*ms), kinlease.WithMaxBufferedBytes(20*kibibyte))
		flaky.Store(true)
		a := r.New("a", opts...).Go(handle)
		awaitDeliveries(r, 60)
		flaky.Store(false) // a failure during a drain would be handed back, with repeats
		time.Sleep(100 * ms)
		a.Pause()
		b := r.New("b", opts...).Go(handle)
		r.Settle(2)
		a.Resume()
		time.Sleep(300 * ms)
		require.NoError(t, a.Stop())
		r.Until(30*second, "all are done", func() bool { return done.len() >= total })
		require.NoError(t, b.Stop())

		assert.Equal(t, span(0, total), slices.Sorted(slices.Values(idsOf(done.all()))))
		for _, ids := range idsByKey(r) {
			assert.IsNonDecreasing(t, ids)
		}
	})
}

func TestAnArchiverFlushesInDrainingThroughHandoversAndASplit(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		var archived list[int]
		start := func(name string) *rig.Client {
			var buffer list[*kinlease.Record]
			return r.New(name, manual, kinlease.WithHooks(kinlease.Hooks{Draining: func(_ context.Context, e kinlease.Event) error {
				time.Sleep(200 * ms)
				for _, record := range buffer.all() {
					if record.ShardID == e.ShardID && record.LeaseEpoch == e.LeaseEpoch {
						archived.add(rig.ID(record))
						record.Ack()
					}
				}
				return nil
			}})).GoBatch(func(_ context.Context, records []*kinlease.Record) error { buffer.add(records...); return nil })
		}
		stop := r.Produce(5, 100*ms)
		a := start("a")
		time.Sleep(second)
		b := start("b")
		split(r, shard0)
		r.Settle(3)
		shutDown(t, a)
		stop()
		assert.Zero(t, r.AwaitAll(5*second))
		require.NoError(t, b.Stop())
		assert.ElementsMatch(t, r.IDs(), archived.all())
	})
}
