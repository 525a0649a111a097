package scenarios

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
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		began := writeWithReshards(r, func(first, end int) {
			for ids := range slices.Chunk(rig.Span(first, end), 5) {
				_, _, err := r.Kinesis.Put(rig.Stream, fmt.Sprint("key-", ids[0]), rig.Aggregate(ids))
				require.NoError(t, err)
			}
		})
		var got batches
		opts := []kinlease.Option{rig.FanOut, rig.Manual, kinlease.WithBatch(3, unlimited, time.Hour), stopAt(began.Add(4 * time.Minute))}
		handle := func(ctx context.Context, records []*kinlease.Record) error {
			time.Sleep(300 * time.Millisecond)
			for _, record := range records {
				time.AfterFunc(200*time.Millisecond, record.Ack)
			}
			return got.handle(ctx, records)
		}
		a := r.New("a", opts...).GoBatch(handle)
		r.AwaitDeliveries(1, 30*time.Second)
		b := r.New("b", opts...).GoBatch(handle)
		r.AwaitDeliveries(30, 30*time.Second)
		require.ErrorIs(t, a.ShutdownAndWait(), kinlease.ErrIncomplete)
		require.NoError(t, b.Wait(time.Minute))
		assert.ElementsMatch(t, rig.Span(0, 80), r.IDs())
		assert.Equal(t, 3, slices.Max(got.sizes()))
	})
}

func TestKeyConcurrencyWithManualAcksRetriesPauseAndHandover(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		const total = 600
		for id := range total {
			r.PutKeyed(rig.Stream, fmt.Sprint("key-", id%13), id)
		}
		var failedOnce sync.Map
		var flaky atomic.Bool
		var done rig.List[*kinlease.Record]
		handle := exclusive(t, func(ctx context.Context, record *kinlease.Record) error {
			if id := rig.ID(record); flaky.Load() && id%10 == 0 {
				if _, again := failedOnce.LoadOrStore(id, true); !again {
					return rig.ErrBoom
				}
			}
			done.Add(record)
			return errors.Join(unevenly(ctx, record), rig.AckingAfter(300*time.Millisecond)(ctx, record))
		})
		opts := []kinlease.Option{
			rig.Manual, kinlease.WithKeyConcurrency(3), kinlease.WithRetries(1, 20*time.Millisecond),
			kinlease.WithMaxBufferedBytes(20 * kibibyte),
		}
		flaky.Store(true)
		a := r.New("a", opts...).Go(handle)
		r.AwaitDeliveries(60, 30*time.Second)
		flaky.Store(false) // a failure during a drain would be handed back, with repeats
		time.Sleep(100 * time.Millisecond)
		a.Pause()
		b := r.New("b", opts...).Go(handle)
		r.Settle(2)
		a.Resume()
		time.Sleep(300 * time.Millisecond)
		require.NoError(t, a.Stop())
		r.Until(30*time.Second, "all are done", func() bool { return done.Len() >= total })
		require.NoError(t, b.Stop())

		assert.Equal(t, rig.Span(0, total), slices.Sorted(slices.Values(rig.IDsOf(done.All()))))
		for _, ids := range idsByKey(r) {
			assert.IsNonDecreasing(t, ids)
		}
	})
}

func TestAnArchiverFlushesInDrainingThroughHandoversAndASplit(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		var archived rig.List[int]
		start := func(name string) *rig.Client {
			var buffer rig.List[*kinlease.Record]
			return r.New(name, rig.Manual, kinlease.WithHooks(kinlease.Hooks{Draining: func(_ context.Context, e kinlease.Event) error {
				time.Sleep(200 * time.Millisecond)
				for _, record := range buffer.All() {
					if record.ShardID == e.ShardID && record.LeaseEpoch == e.LeaseEpoch {
						archived.Add(rig.ID(record))
						record.Ack()
					}
				}
				return nil
			}})).GoBatch(func(_ context.Context, records []*kinlease.Record) error { buffer.Add(records...); return nil })
		}
		stop := r.Produce(5, 100*time.Millisecond)
		a := start("a")
		time.Sleep(time.Second)
		b := start("b")
		r.Split(rig.Shard0)
		r.Settle(3)
		a.MustShutdown()
		stop()
		assert.Zero(t, r.AwaitAll(5*time.Second))
		require.NoError(t, b.Stop())
		assert.ElementsMatch(t, r.IDs(), archived.All())
	})
}
