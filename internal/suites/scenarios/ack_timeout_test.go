package scenarios

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestToleranceCountsUnacknowledgedRecords(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(5)
		c := r.New("a", rig.Manual, kinlease.WithAckTimeout(time.Second), kinlease.WithFailureTolerance(1, 10))
		c.Go(func(_ context.Context, record *kinlease.Record) error {
			if id := rig.ID(record); id != 1 && id != 6 {
				record.Ack()
			}
			return nil
		})
		time.Sleep(2 * time.Second)
		assert.ErrorIs(t, errors.Join(c.Errors("Error")...), kinlease.ErrAckTimeout)
		r.Put(3)
		require.ErrorIs(t, c.Wait(2*time.Second), kinlease.ErrAckTimeout)
		assert.Equal(t, []int{6, 7}, r.RunSuccessor())
	})
}

func TestTheAckTimeoutCancelsTheCallAndIsNotRetried(t *testing.T) {
	rig.Each(t, map[string][]kinlease.Option{
		"automatic": nil,
		"manual":    {rig.Manual},
		"keyed":     {kinlease.WithKeyConcurrency(2)},
	}, func(t *testing.T, opts []kinlease.Option) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var causes rig.List[error]
			r.Put(1)
			c := r.New("a", append(opts, kinlease.WithAckTimeout(2*time.Second), kinlease.WithRetries(3, 0))...).Go(rig.UntilCancelled(&causes))
			require.ErrorIs(t, c.Wait(3*time.Second), kinlease.ErrAckTimeout)
			assert.GreaterOrEqual(t, time.Since(r.Deliveries()[0].At), 2*time.Second)
			assert.Equal(t, []error{kinlease.ErrAckTimeout}, causes.All())
			assert.Equal(t, []int{0}, r.RunSuccessor())
		})
	})
}

func TestTheAckTimeoutRunsFromDeliveryNotFromTheFetch(t *testing.T) {
	rig.Each(t, map[string][]kinlease.Option{"sequential": nil, "keyed": {kinlease.WithKeyConcurrency(2)}}, func(t *testing.T, opts []kinlease.Option) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			for id := range 5 {
				r.PutKeyed(rig.Stream, "key", id)
			}
			c := r.New("a", append(opts, kinlease.WithAckTimeout(time.Second))...).Go(rig.Taking(900 * time.Millisecond))
			r.AwaitDeliveries(5, 30*time.Second)
			assert.NoError(t, c.Stop())
		})
	})
}

func TestAnAckTimeoutDoesNotCancelTheNextRecordsContext(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead rig.DeadLetters
		r.Put(3)
		c := r.New("a", kinlease.WithAckTimeout(time.Second), dead.Option()).Go(func(ctx context.Context, record *kinlease.Record) error {
			if rig.ID(record) == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		r.AwaitAll(2 * time.Second)
		require.NoError(t, c.Stop())
		require.Equal(t, []int{1}, dead.IDs.All())
		assert.ErrorIs(t, dead.Errs.All()[0], kinlease.ErrAckTimeout)
	})
}

func TestCallsStaySequentialWhenOneOutlivesItsAckTimeout(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead rig.DeadLetters
		var calls rig.Gauge
		r.Put(2)
		c := r.New("a", kinlease.WithAckTimeout(time.Second), dead.Option()).Go(func(_ context.Context, record *kinlease.Record) error {
			defer calls.Enter()()
			if rig.ID(record) == 0 {
				time.Sleep(3 * time.Second)
			}
			return nil
		})
		r.AwaitAll(4 * time.Second)
		require.NoError(t, c.Stop())
		assert.Equal(t, 1, calls.Peak())
		assert.Equal(t, []int{0}, dead.IDs.All())
	})
}
