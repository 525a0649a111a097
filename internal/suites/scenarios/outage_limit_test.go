package scenarios

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var outageScopes = map[string]func(fake.Call) bool{
	"Kinesis": rig.To(fake.Kinesis), "DynamoDB": rig.To(fake.DynamoDB), "both": rig.AnyCall,
	"only fetches":     rig.Calling("GetRecords"),
	"only checkpoints": func(c fake.Call) bool { return c.Table == rig.LeasesTable && c.Operation == "UpdateItem" },
}

func TestTheOutageLimitEndsRun(t *testing.T) {
	rig.Each(t, outageScopes, func(t *testing.T, affected func(fake.Call) bool) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Produce(1, 200*time.Millisecond)
			c := r.Start("a", kinlease.WithOutageLimit(6*time.Second), kinlease.WithDrainTimeout(time.Second))
			time.Sleep(time.Second)
			r.Break(rig.Reset, affected)
			began := time.Now()
			require.ErrorIs(t, c.Wait(15*time.Second), kinlease.ErrOutage)
			assert.GreaterOrEqual(t, time.Since(began), 6*time.Second-10*time.Millisecond)
		})
	})
}

func TestShortOutagesDoNotAddUpToTheLimit(t *testing.T) {
	rig.Each(t, outageScopes, func(t *testing.T, affected func(fake.Call) bool) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			stop := r.Produce(1, 200*time.Millisecond)
			c := r.Start("a", kinlease.WithOutageLimit(6*time.Second))
			for range 2 {
				time.Sleep(4 * time.Second)
				heal := r.Break(rig.Reset, affected)
				time.Sleep(4 * time.Second)
				heal()
			}
			time.Sleep(4 * time.Second)
			stop()
			r.AwaitAll(10 * time.Second)
			assert.NoError(t, c.Stop())
		})
	})
}

func TestTheOutageLimitAppliesAtTheStart(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Break(rig.Reset, rig.AnyCall)
		assert.ErrorIs(t, r.Start("a", kinlease.WithOutageLimit(5*time.Second)).Wait(7*time.Second), kinlease.ErrOutage)
	})
}

func TestWithoutAnOutageLimitRunContinues(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.Start("a", rig.SlowScans()...)
		r.AwaitAll(time.Second)
		heal := r.Break(rig.Silence, rig.AnyCall)
		time.Sleep(10 * time.Minute)
		heal()
		r.Put(3)
		assert.Zero(t, r.AwaitAll(time.Minute))
		assert.NoError(t, c.Stop())
	})
}

func TestAPauseOrOneSilentSubscriptionDoesNotReachTheOutageLimit(t *testing.T) {
	t.Parallel()
	t.Run("a pause between two failures", func(t *testing.T) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			a := r.Start("a", kinlease.WithOutageLimit(5*time.Second))
			r.Settle(1)
			heal := r.Break(rig.Reset, rig.Calling("GetRecords"))
			time.Sleep(time.Second)
			a.Pause()
			time.Sleep(10 * time.Second)
			a.Resume()
			time.Sleep(time.Second)
			heal()
			assert.NoError(t, a.Stop())
		})
	})
	t.Run("one silent subscription", func(t *testing.T) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			a := r.Start("a", kinlease.WithEnhancedFanOut("consumer"), kinlease.WithOutageLimit(10*time.Second))
			var silenced atomic.Bool
			r.Break(rig.Silence, func(c fake.Call) bool {
				return c.Operation == fake.SubscriptionEvent && !silenced.Swap(true)
			})
			time.Sleep(25 * time.Second)
			assert.Len(t, a.Events("Error"), 1)
			assert.NoError(t, a.Stop())
		})
	})
}
