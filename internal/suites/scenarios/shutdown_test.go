package scenarios

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestShutdownBeforeDuringAndAfterRun(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		early := r.New("early")
		require.NoError(t, early.Shutdown(t.Context()))
		require.NoError(t, early.Go(nil).Wait(time.Millisecond))
		assert.Empty(t, r.IDs())

		c := r.New("a").Go(rig.Taking(time.Second))
		r.AwaitDeliveries(1, 30*time.Second)
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				assert.NoError(t, c.Shutdown(t.Context()))
				assert.Len(t, c.Events("Released"), 1)
			})
		}
		callers.Wait()
		assert.Zero(t, c.MustShutdown())
	})
}

func TestShutdownFromInsideDoesNotWaitForItself(t *testing.T) {
	places := map[string]string{}
	for _, place := range []string{"handler", "failure handler", "Acquired", "Fetched", "Checkpointed", "Draining", "Released", "Error"} {
		places[place] = place
	}
	rig.Each(t, places, func(t *testing.T, place string) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var c *rig.Client
			at := func(ctx context.Context, here string) {
				if began := time.Now(); here == place {
					assert.NoError(t, c.Shutdown(ctx))
					assert.Zero(t, time.Since(began))
					assert.True(t, c.Status().Stopping)
				}
			}
			plainHook := func(here string) func(context.Context, kinlease.Event) {
				return func(ctx context.Context, _ kinlease.Event) { at(ctx, here) }
			}
			errorHook := func(here string) func(context.Context, kinlease.Event) error {
				return func(ctx context.Context, _ kinlease.Event) error { at(ctx, here); return nil }
			}
			r.Put(3)
			r.Split(rig.Shard0)
			c = r.New("a", kinlease.WithHooks(kinlease.Hooks{
				Acquired: errorHook("Acquired"), Draining: errorHook("Draining"), Released: plainHook("Released"),
				Fetched: plainHook("Fetched"), Checkpointed: plainHook("Checkpointed"), Error: plainHook("Error"),
			}), kinlease.WithFailureHandler(func(ctx context.Context, _ *kinlease.Record, _ error) error {
				at(ctx, "failure handler")
				return nil
			}))
			c.Go(func(ctx context.Context, _ *kinlease.Record) error { at(ctx, "handler"); return rig.ErrBoom })
			assert.NoError(t, c.Wait(2*time.Second))
		})
	})
}

func TestShutdownKeepsDeliveringUntilASuccessorIsReady(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Produce(10, 100*time.Millisecond)
		a := r.Start("a")
		r.Start("b")
		r.Settle(2)
		r.Break(rig.Silence, func(c fake.Call) bool {
			return c.Caller == "b" && c.Operation != "UpdateItem" && c.Service == fake.DynamoDB
		})
		before := len(r.DeliveredTo("a"))
		took := a.MustShutdown()
		assert.Greater(t, took, time.Second, "b never became ready")
		assert.Less(t, took, rig.MaxAge+200*time.Millisecond)
		assert.Greater(t, len(r.DeliveredTo("a")), before+20)
	})
}

func TestShutdownDoesNotWaitForClientsWithoutRoom(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		a := r.Start("a")
		r.Start("b", kinlease.WithMaxShards(1))
		r.Settle(2)
		assert.Less(t, a.MustShutdown(), rig.Check+200*time.Millisecond)
	})
}

func TestAFleetShutsDownAtOnce(t *testing.T) {
	rig.Scenario(t, 3, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(10, 100*time.Millisecond)
		fleet := []*rig.Client{r.Start("a"), r.Start("b"), r.Start("c")}
		r.Settle(3)
		began := time.Now()
		var all sync.WaitGroup
		for _, c := range fleet {
			all.Go(func() { assert.NoError(t, c.Shutdown(t.Context())) })
		}
		all.Wait()
		assert.Less(t, time.Since(began), 3*rig.Check)
		stop()
		r.Start("d")
		assert.Zero(t, r.AwaitAll(2*time.Second))
	})
}

func TestAnExpiredShutdownGoesOnAsACancellation(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.New("a").Go(func(ctx context.Context, _ *kinlease.Record) error { time.Sleep(3 * time.Second); return ctx.Err() })
		r.AwaitDeliveries(1, 30*time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, c.Shutdown(ctx), context.DeadlineExceeded)
		assert.True(t, c.Running())
		assert.True(t, c.Status().Stopping)
		require.NoError(t, c.Wait(3*time.Second))
		assert.Equal(t, []int{1, 2}, r.RunSuccessor())
	})
}
