package scenarios

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestASlowHandlerMovesNoShardAndNoLeadership(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		a, b := r.New("a").Go(rig.Taking(time.Minute)), r.New("b").Go(rig.Taking(time.Minute))
		r.Settle(2)
		r.PutBytes(rig.Shard0, nil)
		r.PutBytes(rig.Shard1, nil)
		from, leader := time.Now().Add(time.Millisecond), a.Status().Leader
		for range 62 {
			time.Sleep(time.Second)
			require.Equal(t, []bool{leader, !leader}, []bool{a.Status().Leader, b.Status().Leader})
		}
		assert.Len(t, r.Deliveries(), 2)
		assert.Empty(t, r.Moves(from))
		for _, e := range r.Events("Error") {
			assert.ErrorIs(t, e.Err, kinlease.ErrStalled, "a call of a minute is reported, and nothing else")
		}
	}, func(o *fake.Options) { o.Kinesis.NoQuotas = true })
}

func TestADrainLongerThanTheMaxAgeKeepsTheLease(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		a := r.New("a", rig.Manual).Go(rig.AckingAfter(3 * rig.MaxAge))
		r.AwaitDeliveries(3, 30*time.Second)
		b := r.Start("b")
		require.NoError(t, a.Stop())
		assert.WithinDuration(t, r.Deliveries()[0].At.Add(3*rig.MaxAge), a.Events("Released")[0].At, 10*time.Millisecond, "the drain ends with the last ack")
		r.AwaitHolding(b, 1)
		time.Sleep(time.Second)
		assert.Empty(t, r.DeliveredTo("b"))
	})
}

func TestADrainThatTimesOutDuringARebalanceDoesNotEndRun(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		a := r.New("a", rig.Manual, kinlease.WithDrainTimeout(time.Second)).Go(nil)
		r.AwaitAll(time.Second)
		r.Start("b")
		r.Settle(2)
		time.Sleep(time.Second)
		assert.True(t, a.Running())
		assert.Equal(t, []error{kinlease.ErrDrainTimeout}, a.Errors("Released"))
		assert.ErrorIs(t, errors.Join(a.Errors("Error")...), kinlease.ErrDrainTimeout)
		assert.NotEmpty(t, r.DeliveredTo("b"))
	})
}

func TestAJoinBetweenRareCommitsRepeatsNothing(t *testing.T) {
	rig.ScenarioPerTransport(t, 4, func(t *testing.T, r *rig.Rig) {
		var inHandler sync.Map
		alone := func(_ context.Context, record *kinlease.Record) error {
			_, overlap := inHandler.LoadOrStore(record.ShardID, true)
			assert.False(t, overlap, "two calls at once on %s", record.ShardID)
			time.Sleep(10 * time.Millisecond)
			inHandler.Delete(record.ShardID)
			return nil
		}
		stop := r.Produce(8, 100*time.Millisecond)
		rarely := kinlease.WithCommitFrequency(time.Minute)
		r.New("a", rarely).Go(alone)
		time.Sleep(3 * time.Second)
		r.New("b", rarely).Go(alone)
		r.Settle(4)
		time.Sleep(time.Second)
		stop()
		r.AwaitExactlyOnce(7 * time.Second)
		assert.NotEmpty(t, r.Payloads("b"))
		assert.Empty(t, r.ErrorsContaining(""))
	})
}

func TestABlockedHandlerKeepsItsShard(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		blocked, unblock := r.Blocking(rig.AnyRecord)
		fleet := r.StartFleet(2, 1, blocked)
		stop := r.Produce(5, 100*time.Millisecond)
		time.Sleep(rig.MaxAge)
		holder, from := r.Owner(rig.Shard0), time.Now()
		buffered, fetches := holder.Status().BufferedBytes, r.CallsMatching(rig.IsFetch)
		time.Sleep(4 * rig.MaxAge)
		assert.Len(t, r.Deliveries(), 1)
		assert.Empty(t, r.Moves(from))
		assert.Empty(t, fetches())
		assert.Equal(t, buffered, holder.Status().BufferedBytes)
		assert.InDelta(t, 5*rig.MaxAge, holder.Status().Shards[0].Lag, float64(time.Second))
		assert.True(t, fleet[0].Status().Joined && fleet[1].Status().Joined)
		unblock()
		stop()
		r.AwaitExactlyOnce(10 * time.Second)
	})
}

func TestAllFreeShardsAreClaimedInOnePass(t *testing.T) {
	rig.Scenario(t, 200, func(t *testing.T, r *rig.Rig) {
		plans := r.CallsMatching(rig.Calling("plan"))
		a := r.Start("a", rig.SlowTimers(time.Minute)...)
		time.Sleep(rig.Check)
		assert.Equal(t, 200, a.Holds())
		assert.Len(t, plans(), 1)
	})
}

func TestAShardIsNotTakenAgainWhileItsOldCallRuns(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(10, 100*time.Millisecond)
		causes := make(chan error, 1)
		blocked, unblock := r.Blocking(rig.AnyRecord)
		a := r.New("a").Go(func(ctx context.Context, record *kinlease.Record) error {
			if record.ShardID == rig.Shard0 && len(r.DeliveredFrom(rig.Shard0)) == 1 {
				_ = blocked(ctx, record)
				causes <- context.Cause(ctx)
			}
			return nil
		})
		r.AwaitShardsDelivering(2, time.Second)
		heal := r.Break(rig.Reset, rig.To(fake.DynamoDB))
		time.Sleep(rig.MaxAge + time.Second)
		heal()
		r.AwaitShardsDelivering(1, 3*time.Second)
		time.Sleep(rig.MaxAge)
		assert.Len(t, r.DeliveredFrom(rig.Shard0), 1)
		assert.Equal(t, 1, a.Holds())
		unblock()
		assert.ErrorIs(t, <-causes, kinlease.ErrLeaseLost)
		assert.LessOrEqual(t, r.Settle(2), 2*rig.Check)
		stop()
		assert.LessOrEqual(t, r.AwaitAll(2*time.Second), 1)
	})
}
