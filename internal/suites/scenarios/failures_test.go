package scenarios

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestAFailedRecordStopsRunAfterAnOrderlyRelease(t *testing.T) {
	type failure struct {
		opts []kinlease.Option
		fail func(*kinlease.Record) error
		text string
	}
	var nowhere map[int]int
	rig.Each(t, map[string]failure{
		"error":          {nil, func(*kinlease.Record) error { return rig.ErrBoom }, "boom"},
		"context error":  {nil, func(*kinlease.Record) error { return context.Canceled }, "context canceled"},
		"panic":          {nil, func(*kinlease.Record) error { panic("boom") }, "failures_test.go"},
		"panic with nil": {nil, func(*kinlease.Record) error { panic(nil) }, "failures_test.go"},
		"runtime panic":  {nil, func(*kinlease.Record) error { nowhere[0]++; return nil }, "nil map"},
		"Goexit":         {nil, func(*kinlease.Record) error { runtime.Goexit(); return nil }, "goroutine"},
		"manual, error":  {[]kinlease.Option{rig.Manual}, func(*kinlease.Record) error { return rig.ErrBoom }, "boom"},
		"manual, Fail":   {[]kinlease.Option{rig.Manual}, func(r *kinlease.Record) error { r.Fail(rig.ErrBoom); return nil }, "boom"},
		"manual, nil":    {[]kinlease.Option{rig.Manual}, func(r *kinlease.Record) error { r.Fail(nil); return nil }, "Fail"},
		"keyed, panic":   {[]kinlease.Option{kinlease.WithKeyConcurrency(4)}, func(*kinlease.Record) error { panic(rig.ErrBoom) }, "boom"},
	}, func(t *testing.T, f failure) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			for id := range 5 {
				r.PutKeyed(rig.Stream, "key", id)
			}
			c := r.New("a", f.opts...).Go(func(_ context.Context, record *kinlease.Record) error {
				if rig.ID(record) == 2 {
					return f.fail(record)
				}
				record.Ack()
				return nil
			})
			err := c.Wait(time.Second)
			require.Equal(t, rig.Span(0, 3), r.IDs())
			for _, part := range []string{f.text, rig.Shard0, r.Deliveries()[2].SequenceNumber} {
				assert.ErrorContains(t, err, part)
			}
			began := time.Now()
			assert.Equal(t, rig.Span(2, 5), r.RunSuccessor())
			assert.Less(t, time.Since(began), 2*time.Second, "the lease was released")
		})
	})
}

func TestAFailureOnOneShardDrainsTheOthers(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.PutTo(rig.Shard0, "0")
		r.PutTo(rig.Shard1, "1")
		c := r.New("a").Go(func(ctx context.Context, record *kinlease.Record) error {
			time.Sleep(time.Duration(1+rig.ID(record)) * time.Second)
			assert.NoError(t, ctx.Err())
			return rig.Failing(0)(ctx, record)
		})
		require.ErrorIs(t, c.Wait(3*time.Second), rig.ErrBoom)
		assert.Equal(t, []int{0}, r.RunSuccessor())
	})
}

func TestAFailureHandlerThatFailsStopsRun(t *testing.T) {
	errFull := errors.New("the queue is full")
	rig.Each(t, map[string]func() error{
		"error": func() error { return errFull }, "panic": func() error { panic(errFull) },
	}, func(t *testing.T, result func() error) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(3)
			c := r.New("a", kinlease.WithFailureHandler(func(context.Context, *kinlease.Record, error) error { return result() }))
			err := c.Go(rig.Failing(1)).Wait(time.Second)
			assert.ErrorIs(t, err, errFull)
			assert.ErrorIs(t, err, rig.ErrBoom)
			assert.Equal(t, []int{1, 2}, r.RunSuccessor())
		})
	})
}

func TestFailureToleranceCountsFailuresWithinItsWindow(t *testing.T) {
	type run struct {
		failed  []int
		stopsAt int
	}
	rig.Each(t, map[string]run{
		"just outside the window": {[]int{1, 2, 6, 7, 11}, -1},
		"just inside it":          {[]int{1, 2, 5}, 5},
		"in a row":                {[]int{0, 1, 2}, 2},
	}, func(t *testing.T, want run) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(12)
			c := r.New("a", kinlease.WithFailureTolerance(2, 5)).Go(rig.Failing(want.failed...))
			time.Sleep(time.Second)
			err := c.Stop()
			if want.stopsAt < 0 {
				require.NoError(t, err)
				assert.Len(t, c.Events("Error"), len(want.failed), "no skip is silent")
				assert.Empty(t, r.RunSuccessor())
				return
			}
			require.ErrorIs(t, err, rig.ErrBoom)
			assert.Len(t, c.Events("Error"), 2)
			assert.Equal(t, rig.Span(want.stopsAt, 12), r.RunSuccessor())
		})
	})
}

func TestAFailureDuringADrainHandsTheRecordBack(t *testing.T) {
	rig.Each(t, map[string]bool{"error": false, "Fail": true}, func(t *testing.T, byFail bool) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var dead rig.DeadLetters
			r.Put(4)
			c := r.New("a", rig.Manual, dead.Option(), kinlease.WithRetries(3, 0)).Go(func(_ context.Context, record *kinlease.Record) error {
				switch {
				case rig.ID(record) != 1:
					record.Ack()
				case byFail:
					time.AfterFunc(time.Second, func() { record.Fail(rig.ErrBoom) })
				default:
					time.Sleep(time.Second)
					return rig.ErrBoom
				}
				return nil
			})
			r.AwaitDeliveries(2, 30*time.Second)
			began := time.Now()
			require.NoError(t, c.Stop())
			assert.Less(t, time.Since(began), 1200*time.Millisecond)
			_, repeated, _ := r.Tally()
			assert.Zero(t, repeated)
			assert.Empty(t, dead.IDs.All())
			assert.Equal(t, rig.Span(1, 4), r.RunSuccessor())
		})
	})
}

func TestReturningErrLeaseLostHandsTheRecordBack(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead rig.DeadLetters
		var refused atomic.Bool
		r.Put(3)
		c := r.New("a", dead.Option(), kinlease.WithRetries(3, 0)).Go(func(_ context.Context, record *kinlease.Record) error {
			if rig.ID(record) == 1 && !refused.Swap(true) {
				return fmt.Errorf("the sink has seen a later epoch: %w", kinlease.ErrLeaseLost)
			}
			return nil
		})
		r.AwaitAll(10 * time.Second)
		require.Equal(t, []int{0, 1, 1, 2}, r.IDs())
		assert.Greater(t, r.Deliveries()[2].LeaseEpoch, r.Deliveries()[1].LeaseEpoch)
		assert.Equal(t, []error{kinlease.ErrLeaseLost}, c.Errors("Released"))
		assert.Empty(t, dead.IDs.All())
		assert.NoError(t, c.Stop())
	})
}

func TestFailWorksInAutomaticModeToo(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead rig.DeadLetters
		r.Put(3)
		c := r.New("a", dead.Option(), kinlease.WithRetries(3, 0)).GoBatch(func(_ context.Context, records []*kinlease.Record) error {
			records[1].Fail(rig.ErrBoom)
			return nil
		})
		time.Sleep(time.Second)
		require.NoError(t, c.Stop())
		assert.Equal(t, []int{1}, dead.IDs.All())
		assert.Empty(t, r.RunSuccessor())
	})
}
