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

func TestStatusOfAClientWithoutShardsIsJoined(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		a := r.Start("a")
		r.AwaitHolding(a, 1)
		b := r.Start("b")
		time.Sleep(2 * time.Second)
		assert.Equal(t, kinlease.Status{Joined: true, Streams: []string{rig.Stream}}, b.Status())
		status := a.Status()
		assert.True(t, status.Joined && status.Leader && !status.Stopping)
		assert.Zero(t, status.Shards[0].Lag)
		assert.WithinDuration(t, time.Now(), status.Shards[0].LastFetch, rig.Scan)
	})
}

func TestLagGrowsWhileARecordIsUnacknowledged(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.SetClockOffset(time.Hour)
		r.Put(2)
		c := r.New("a", rig.Manual).Go(nil)
		r.AwaitAll(time.Second)
		r.Deliveries()[1].Ack()
		time.Sleep(5 * time.Second)
		assert.InDelta(t, 5, c.Status().Shards[0].Lag.Seconds(), 1)
		r.Deliveries()[0].Ack()
		assert.Zero(t, c.Status().Shards[0].Lag)
	})
}

func TestNewAndStatusDoNoIO(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		calls := r.CallsMatching(rig.AnyCall)
		c := r.New("a", rig.FanOut)
		c.Pause()
		c.Resume()
		assert.Equal(t, kinlease.Status{Streams: []string{rig.Stream}}, c.Status())
		time.Sleep(time.Minute)
		assert.Empty(t, calls())
	})
}

func TestLagGrowsWhileACallHangsOnASkippedRecord(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		blocked, _ := r.Blocking(rig.AnyRecord)
		a := r.New("a", kinlease.WithAckTimeout(time.Second), kinlease.WithFailureTolerance(1, 1)).
			Go(blocked)
		time.Sleep(10 * time.Second)
		assert.Greater(t, a.Status().Shards[0].Lag, 9*time.Second)
	})
}

func TestLagCountsRecordsThatAreFetchedAndNotYetHandled(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		time.Sleep(time.Hour)
		var lags rig.List[time.Duration]
		var c *rig.Client
		c = r.New("a", kinlease.WithHooks(kinlease.Hooks{Fetched: func(_ context.Context, e kinlease.Event) {
			if e.Records > 0 {
				lags.Add(e.Lag, c.Status().Shards[0].Lag)
			}
		}}))
		c.Go(nil)
		r.AwaitAll(5 * time.Second)
		require.NotEmpty(t, lags.All())
		for _, lag := range lags.All() {
			assert.InDelta(t, time.Hour, lag, float64(5*time.Second))
		}
		time.Sleep(time.Second)
		assert.Less(t, c.Status().Shards[0].Lag, time.Second, "once nothing waits")
	})
}
