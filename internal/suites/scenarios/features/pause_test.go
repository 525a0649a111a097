package features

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
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		var events list[rig.Event]
		r.Put(5)
		c := r.New("a", with(opts, tracing(&events), kinlease.WithAckTimeout(2*second))...).Go(taking(100 * ms))
		awaitDeliveries(r, 2)
		c.Pause()
		c.Pause()
		time.Sleep(2 * second)
		fetches := callsTo(r, "GetRecords", "SubscribeToShard")
		r.Put(5)
		time.Sleep(2 * rig.MaxAge)
		assert.Equal(t, []int{0, 1}, r.IDs())
		assert.Empty(t, fetches())
		stored := 0
		for _, e := range events.all() {
			if e.Hook == "Checkpointed" {
				stored += e.Records
			}
		}
		assert.Equal(t, 2, stored)
		c.Resume()
		c.Resume()
		assert.Zero(t, r.AwaitAll(2*second))
		assert.Empty(t, append(c.Events("Released"), c.Events("Error")...))
	})
}

func TestAPauseMayOutlastIteratorsSubscriptionsAndTheOutageLimit(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		r.Put(3)
		c := r.Start("a", with(slowly, with(opts, kinlease.WithOutageLimit(time.Minute))...)...)
		r.AwaitAll(5 * second)
		c.Pause()
		r.Put(3)
		time.Sleep(7 * time.Minute)
		require.Len(t, r.Deliveries(), 3)
		r.Put(3)
		c.Resume()
		assert.Zero(t, r.AwaitAll(11*second))
		assert.Empty(t, append(c.Events("Released"), c.Events("Error")...))
	})
}

func TestAPausedClientTakesAndHandsOverShards(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		a := r.New("a")
		a.Pause()
		awaitHolding(r, a.Go(nil), 2)
		r.Start("b")
		assert.Less(t, r.Settle(2), 5*rig.Check)
		shutDown(t, a)
		assert.Zero(t, r.AwaitAll(second))
		assert.Empty(t, deliveredTo(r, "a"))
	})
}

func TestAHandlerCanPause(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.New("a", kinlease.WithRetries(1, 0))
		c.Go(func(context.Context, *kinlease.Record) error {
			if len(r.Deliveries()) > 1 {
				return nil
			}
			c.Pause()
			return errBoom
		})
		time.Sleep(second)
		assert.Equal(t, []int{0}, r.IDs(), "a retry is a new call")
		c.Resume()
		time.Sleep(ms)
		assert.Equal(t, []int{0, 0, 1, 2}, r.IDs())
	})
}

func TestPauseHoldsBackABatchThatIsDue(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.New("a", kinlease.WithBatch(10, unlimited, second)).GoBatch(nil)
		time.Sleep(500 * ms)
		c.Pause()
		time.Sleep(2 * second)
		require.NoError(t, c.Stop())
		assert.Empty(t, r.IDs())
		assert.Equal(t, span(0, 3), leftOver(r))
	})
}

func TestAPauseLongerThanTheAckTimeoutFailsNoUndeliveredRecord(t *testing.T) {
	scenarios(t, 1, map[string]options{"sequential": nil, "keyed": {kinlease.WithKeyConcurrency(2)}}, func(t *testing.T, r *rig.Rig, opts options) {
		r.Put(10)
		c := r.New("a", with(opts, kinlease.WithAckTimeout(second))...).Go(taking(100 * ms))
		awaitDeliveries(r, 1)
		c.Pause()
		time.Sleep(3 * second)
		c.Resume()
		assert.Zero(t, r.AwaitAll(2*second))
		assert.NoError(t, c.Stop())
	})
}
