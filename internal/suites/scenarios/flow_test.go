package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/internal/syncx"
)

func TestARecordWaitsWhileItIsTooFarPastTheOldestUnacknowledged(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Rig){
		"one by one": func(r *rig.Rig) { r.Start("a") },
		"by key":     func(r *rig.Rig) { r.Start("a", kinlease.WithKeyConcurrency(3)) },
		"batches":    func(r *rig.Rig) { r.New("a", kinlease.WithBatch(100, 1<<20, time.Minute)).GoBatch(nil) },
	}, func(t *testing.T, start func(*rig.Rig)) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Options = append(r.Options, rig.Manual, kinlease.WithMaxUnacked(5))
			r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(0, 20)))
			start(r)
			ackThenExpect := func(ids []int, delivered int) {
				for _, d := range r.Deliveries() {
					if id := rig.ID(d.Record); len(ids) > 0 && id >= ids[0] && id <= ids[len(ids)-1] {
						d.Ack()
					}
				}
				time.Sleep(3 * time.Second)
				assert.ElementsMatch(t, rig.Span(0, delivered), r.IDs())
			}
			ackThenExpect(nil, 5)
			ackThenExpect(rig.Span(1, 3), 5)
			ackThenExpect(rig.Span(0, 1), 8)
			ackThenExpect(rig.Span(3, 8), 13)
		})
	})
}

func TestMaxUnackedHoldsUpOnlyItsOwnShard(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.PutTo(rig.Shard0, "0", "1", "2")
		r.PutTo(rig.Shard1, "3", "4", "5")
		reader := r.New("a", kinlease.WithMaxUnacked(2)).Pull()
		records := pull(t, reader, 4)
		requireNothingToPull(t, reader)
		records[0].Ack()
		assert.Equal(t, []int{rig.ID(records[0]) + 2}, rig.IDsOf(pull(t, reader, 1)))
	})
}

func TestADrainDoesNotWaitForMaxUnacked(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(7)
		c := r.New("a", rig.Manual, kinlease.WithMaxUnacked(3), kinlease.WithHooks(kinlease.Hooks{
			Draining: func(context.Context, kinlease.Event) error {
				for _, d := range r.Deliveries() {
					d.Ack()
				}
				return nil
			},
		})).GoBatch(nil)
		r.AwaitDeliveries(3, 5*time.Second)
		require.NoError(t, c.Stop())
		r.RunSuccessor()
		r.AwaitExactlyOnce(time.Second)
	})
}

func TestDrainingIsClosedOnceALeaseIsEnding(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Rig, *rig.Client){
		"a stop":    func(r *rig.Rig, c *rig.Client) { r.Background(func(context.Context) { _ = c.Stop() }) },
		"a reshard": func(r *rig.Rig, _ *rig.Client) { r.Split(rig.Shard0) },
		"a lapse":   func(r *rig.Rig, _ *rig.Client) { r.Break(rig.Reset, rig.Between("a", fake.DynamoDB)) },
		"its removal": func(r *rig.Rig, c *rig.Client) {
			r.Background(func(ctx context.Context) { _ = c.RemoveStream(ctx, rig.Stream) })
		},
	}, func(t *testing.T, end func(*rig.Rig, *rig.Client)) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(1)
			c := r.New("a", rig.Manual).Go(func(ctx context.Context, record *kinlease.Record) error {
				assert.Equal(t, ctx, record.Context())
				return nil
			})
			r.AwaitDeliveries(1, 5*time.Second)
			record := r.Deliveries()[0]
			draining := syncx.Done(kinlease.Draining(record.Context()))
			time.Sleep(5 * time.Second)
			require.False(t, draining.Ended())
			end(r, c)
			r.Until(rig.MaxAge+time.Second, "it is closed", draining.Ended)
			record.Ack()
		})
	})
}

func TestABlockedHandlerCanFlushAtADrain(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		assert.Nil(t, kinlease.Draining(t.Context()))
		assert.Equal(t, context.Background(), (&kinlease.Record{}).Context())
		r.Put(2)
		c := r.New("a").Go(func(ctx context.Context, _ *kinlease.Record) error {
			<-kinlease.Draining(ctx)
			return ctx.Err()
		})
		r.AwaitDeliveries(1, 5*time.Second)
		require.NoError(t, c.Stop())
		assert.Equal(t, []int{1}, r.RunSuccessor())
	})
}

func TestWithoutAnAckTimeoutARecordIsHeldForHours(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(2)
		var letters rig.DeadLetters
		c := r.Start("a", append(rig.SlowTimers(time.Minute), rig.Manual, kinlease.WithAckTimeout(0), letters.Option())...)
		time.Sleep(3 * time.Hour)
		assert.Empty(t, c.Status().Trouble)
		assert.NoError(t, r.Deliveries()[0].Context().Err())
		r.Deliveries()[0].Ack()
		r.Deliveries()[1].Fail(rig.ErrBoom)
		time.Sleep(time.Second)
		require.NoError(t, c.Stop())
		assert.Equal(t, []int{1}, letters.IDs.All())
		assert.Equal(t, 2, r.Checkpointed(rig.Shard0))
	})
}

func TestTheRetryBackoffDoublesUpToItsLimit(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(2)
		r.New("a", kinlease.WithMaxRetryBackoff(5*time.Second), kinlease.WithRetries(5, time.Second), kinlease.WithFailureTolerance(2, 2)).Go(rig.Failing(0, 1))
		r.AwaitDeliveries(12, time.Minute)
		calls, jittered := r.Deliveries(), false
		for i, seconds := range []time.Duration{1, 2, 4, 5, 5, 0, 1, 2, 4, 5, 5} {
			wait, most := calls[i+1].At.Sub(calls[i].At), seconds*time.Second
			assert.True(t, wait >= most/2 && wait <= most, "wait %d was %s", i, wait)
			jittered = jittered || wait < most
		}
		assert.True(t, jittered)
	})
}

func TestOptionsThatCannotWorkTogetherAreRefused(t *testing.T) {
	sink := kinlease.WithSinkCheckpoints(func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) { return e.Checkpoint, nil })
	for want, options := range map[string][]kinlease.Option{
		"WithMaxUnacked: must be at least 1":         {kinlease.WithMaxUnacked(0)},
		"WithAckTimeout: must be at least":           {kinlease.WithAckTimeout(-1)},
		"WithMaxRetryBackoff: needs WithRetries":     {kinlease.WithMaxRetryBackoff(time.Second)},
		"at least the backoff of WithRetries (1m0s)": {kinlease.WithMaxRetryBackoff(time.Second), kinlease.WithRetries(1, time.Minute)},
		"WithSinkCheckpoints: the function must not": {kinlease.WithSinkCheckpoints(nil)},
		"WithSinkCheckpoints and WithStopPosition":   {sink, kinlease.WithStopPosition(kinlease.Latest())},
	} {
		_, err := kinlease.New(rig.App, rig.Stream, options...)
		assert.ErrorContains(t, err, want)
	}
}
