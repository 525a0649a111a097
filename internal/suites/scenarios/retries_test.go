package scenarios

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestRetriesHappenInPlace(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead rig.DeadLetters
		r.Put(4)
		tries := 0
		c := r.New("a", kinlease.WithRetries(2, time.Second), dead.Option()).Go(func(ctx context.Context, record *kinlease.Record) error {
			if tries++; tries == 1 {
				panic("only once")
			}
			return rig.Failing(2)(ctx, record)
		})
		r.AwaitAll(5 * time.Second)
		require.NoError(t, c.Stop())
		require.Equal(t, []int{0, 0, 1, 2, 2, 2, 3}, r.IDs())
		assert.Equal(t, 2*time.Second, r.Deliveries()[5].At.Sub(r.Deliveries()[3].At))
		require.Equal(t, []int{2}, dead.IDs.All())
		assert.ErrorIs(t, dead.Errs.All()[0], rig.ErrBoom)
		assert.Len(t, c.Events("Error"), 4, "three retries and a skip")
		assert.Empty(t, r.RunSuccessor())
	})
}

func TestFailIsNeverRetried(t *testing.T) {
	rig.Each(t, map[string]kinlease.Handler{
		"in the call":      func(_ context.Context, r *kinlease.Record) error { r.Fail(rig.ErrBoom); return nil },
		"and returned too": func(_ context.Context, r *kinlease.Record) error { r.Fail(rig.ErrBoom); return rig.ErrBoom },
		"later": func(_ context.Context, r *kinlease.Record) error {
			time.AfterFunc(100*time.Millisecond, func() { r.Fail(rig.ErrBoom) })
			return nil
		},
	}, func(t *testing.T, h kinlease.Handler) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var dead rig.DeadLetters
			r.Put(3)
			c := r.New("a", rig.Manual, kinlease.WithRetries(5, 0), dead.Option()).Go(h)
			time.Sleep(time.Second)
			require.NoError(t, c.Stop())
			assert.Equal(t, rig.Span(0, 3), r.IDs())
			assert.ElementsMatch(t, rig.Span(0, 3), dead.IDs.All())
			assert.Empty(t, r.RunSuccessor())
		})
	})
}

func TestAFailedRecordComesAgainOnRestart(t *testing.T) {
	failEleventh := func(_ context.Context, record *kinlease.Record) error {
		if rig.ID(record) == 10 {
			return rig.ErrBoom
		}
		return nil
	}
	rig.Each(t, map[string]func(*rig.Rig) *rig.Client{
		"error":   func(r *rig.Rig) *rig.Client { return r.New("a").Go(failEleventh) },
		"fan-out": func(r *rig.Rig) *rig.Client { return r.New("a", rig.FanOut).Go(failEleventh) },
		"panic": func(r *rig.Rig) *rig.Client {
			return r.New("a").Go(func(ctx context.Context, record *kinlease.Record) error {
				if err := failEleventh(ctx, record); err != nil {
					panic(err)
				}
				return nil
			})
		},
		"Fail": func(r *rig.Rig) *rig.Client {
			return r.New("a", rig.Manual).Go(func(ctx context.Context, record *kinlease.Record) error {
				if err := failEleventh(ctx, record); err != nil {
					record.Fail(err)
				}
				record.Ack()
				return nil
			})
		},
		"batch": func(r *rig.Rig) *rig.Client {
			return r.New("a", kinlease.WithBatch(5, 1<<20, time.Second)).GoBatch(
				func(ctx context.Context, batch []*kinlease.Record) error { return failEleventh(ctx, batch[0]) })
		},
	}, func(t *testing.T, start func(*rig.Rig) *rig.Client) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(30)
			require.ErrorContains(t, start(r).Wait(3*time.Second), rig.ErrBoom.Error())
			assert.Equal(t, 10, r.Checkpointed(rig.Shard0))
			before := len(r.Deliveries())
			r.Start("b")
			r.AwaitDeliveries(before+20, time.Second)
			assert.Equal(t, rig.Span(10, 30), r.IDs()[before:])
		})
	})
}

func TestAFailedRecordComesAgainOnRetry(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(30)
		var failed atomic.Bool
		r.New("a", kinlease.WithRetries(1, 2*time.Second)).Go(func(_ context.Context, record *kinlease.Record) error {
			if rig.ID(record) == 10 && !failed.Swap(true) {
				return rig.ErrBoom
			}
			return nil
		})
		time.Sleep(1900 * time.Millisecond)
		assert.Equal(t, 10, r.Checkpointed(rig.Shard0))
		assert.Equal(t, 1, r.AwaitAll(time.Second))
		assert.Equal(t, rig.Span(0, 11), r.IDs()[:11])
	})
}
