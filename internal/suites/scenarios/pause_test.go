package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestPauseStopsFetchesAndCallsButNotCheckpoints(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		var events rig.List[rig.Event]
		r.Put(5)
		c := r.New("a", tracing(&events), kinlease.WithAckTimeout(2*time.Second)).Go(rig.Taking(100 * time.Millisecond))
		r.AwaitDeliveries(2, 30*time.Second)
		c.Pause()
		c.Pause()
		time.Sleep(2 * time.Second)
		fetches := r.CallsMatching(rig.Calling("GetRecords", "SubscribeToShard"))
		r.Put(5)
		time.Sleep(2 * rig.MaxAge)
		assert.Equal(t, []int{0, 1}, r.IDs())
		assert.Empty(t, fetches())
		stored := 0
		for _, e := range events.All() {
			if e.Hook == "Checkpointed" {
				stored += e.Records
			}
		}
		assert.Equal(t, 2, stored)
		c.Resume()
		c.Resume()
		assert.Zero(t, r.AwaitAll(2*time.Second))
		assert.Empty(t, append(c.Events("Released"), c.Events("Error")...))
	})
}

func TestAPauseMayOutlastIteratorsSubscriptionsAndTheOutageLimit(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.Start("a", append(rig.SlowScans(), kinlease.WithOutageLimit(time.Minute))...)
		r.AwaitAll(5 * time.Second)
		c.Pause()
		r.Put(3)
		time.Sleep(7 * time.Minute)
		require.Len(t, r.Deliveries(), 3)
		r.Put(3)
		c.Resume()
		assert.Zero(t, r.AwaitAll(11*time.Second))
		assert.Empty(t, append(c.Events("Released"), c.Events("Error")...))
	})
}

func TestAPausedClientTakesAndHandsOverShards(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		a := r.New("a")
		a.Pause()
		r.AwaitHolding(a.Go(nil), 2)
		r.Start("b")
		assert.Less(t, r.Settle(2), 5*rig.Check)
		a.MustShutdown()
		assert.Zero(t, r.AwaitAll(time.Second))
		assert.Empty(t, r.DeliveredTo("a"))
	})
}

func TestAHandlerCanPause(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.New("a", kinlease.WithRetries(1, 0))
		c.Go(func(context.Context, *kinlease.Record) error {
			if len(r.Deliveries()) > 1 {
				return nil
			}
			c.Pause()
			return rig.ErrBoom
		})
		time.Sleep(time.Second)
		assert.Equal(t, []int{0}, r.IDs(), "a retry is a new call")
		c.Resume()
		time.Sleep(time.Millisecond)
		assert.Equal(t, []int{0, 0, 1, 2}, r.IDs())
	})
}

func TestPauseHoldsBackABatchThatIsDue(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.New("a", kinlease.WithBatch(10, unlimited, time.Second)).GoBatch(nil)
		time.Sleep(500 * time.Millisecond)
		c.Pause()
		time.Sleep(2 * time.Second)
		require.NoError(t, c.Stop())
		assert.Empty(t, r.IDs())
		assert.Equal(t, rig.Span(0, 3), r.RunSuccessor())
	})
}

func TestAPauseLongerThanTheAckTimeoutFailsNoUndeliveredRecord(t *testing.T) {
	rig.Each(t, map[string][]kinlease.Option{"sequential": nil, "keyed": {kinlease.WithKeyConcurrency(2)}}, func(t *testing.T, opts []kinlease.Option) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(10)
			c := r.New("a", append(opts, kinlease.WithAckTimeout(time.Second))...).Go(rig.Taking(100 * time.Millisecond))
			r.AwaitDeliveries(1, 30*time.Second)
			c.Pause()
			time.Sleep(3 * time.Second)
			c.Resume()
			assert.Zero(t, r.AwaitAll(2*time.Second))
			assert.NoError(t, c.Stop())
		})
	})
}
