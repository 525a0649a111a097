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

// tracing returns hooks that add each event, under the hook's name, to a list.
func tracing(events *rig.List[rig.Event]) kinlease.Option {
	plainHook := func(hook string) func(context.Context, kinlease.Event) {
		return func(_ context.Context, e kinlease.Event) { events.Add(rig.Event{Event: e, Hook: hook, At: time.Now()}) }
	}
	errorHook := func(hook string) func(context.Context, kinlease.Event) error {
		return func(ctx context.Context, e kinlease.Event) error { plainHook(hook)(ctx, e); return ctx.Err() }
	}
	return kinlease.WithHooks(kinlease.Hooks{
		Acquired: errorHook("Acquired"), Draining: errorHook("Draining"), Released: plainHook("Released"),
		Fetched: plainHook("Fetched"), Checkpointed: plainHook("Checkpointed"), Error: plainHook("Error"),
	})
}

func TestHooksRunInOrderFromAcquiredToReleased(t *testing.T) {
	rig.Each(t, map[string]error{"stop": nil, "shard end": kinlease.ErrShardEnded}, func(t *testing.T, reason error) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var events rig.List[rig.Event]
			r.Put(3)
			c := r.New("a", tracing(&events), kinlease.WithCommitFrequency(time.Hour), kinlease.WithHooks(kinlease.Hooks{}))
			c.Go(func(_ context.Context, record *kinlease.Record) error {
				events.Add(rig.Event{Hook: "handler", Event: kinlease.Event{Shard: kinlease.Shard{
					Stream: record.Stream, StreamID: record.StreamID, ShardID: record.ShardID, LeaseEpoch: record.LeaseEpoch,
				}}})
				return nil
			})
			time.Sleep(time.Second)
			if reason != nil {
				r.Split(rig.Shard0)
				time.Sleep(time.Second)
			}
			require.NoError(t, c.Stop())

			var order []string
			records, size := map[string]int{}, 0
			for _, e := range events.All() {
				if e.ShardID != rig.Shard0 {
					continue
				}
				assert.Equal(t, rig.Stream, e.Stream)
				assert.Equal(t, r.Deliveries()[0].StreamID, e.StreamID)
				assert.Equal(t, r.Lease(rig.Shard0).Int("epoch"), e.LeaseEpoch)
				if records[e.Hook] += e.Records; e.Hook == "Fetched" {
					size += e.Bytes
				} else {
					order = append(order, e.Hook)
				}
			}
			assert.Equal(t, []string{"Acquired", "handler", "handler", "handler", "Draining", "Checkpointed", "Released"}, order)
			assert.Equal(t, []int{3, 3, 3 * len("key-00")}, []int{records["Fetched"], records["Checkpointed"], size})
			assert.Equal(t, reason, c.Errors("Released")[0])
		})
	})
}

func TestAFailedAcquiredHookGivesTheShardBack(t *testing.T) {
	rig.Each(t, map[string]func() error{
		"error": func() error { return rig.ErrBoom },
		"panic": func() error { panic(rig.ErrBoom) },
	}, func(t *testing.T, fail func() error) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(3)
			a := r.Start("a", kinlease.WithHooks(kinlease.Hooks{Acquired: func(context.Context, kinlease.Event) error { return fail() }}))
			time.Sleep(5 * time.Second)
			assert.Empty(t, r.IDs())
			assert.Less(t, len(a.Events("Acquired")), 12, "it must not spin")
			assert.ErrorIs(t, errors.Join(a.Errors("Error")...), rig.ErrBoom)
			r.Start("b")
			assert.Zero(t, r.AwaitAll(30*time.Second))
			assert.Empty(t, r.DeliveredTo("a"))
			assert.NoError(t, a.Stop())
		})
	})
}

func TestAFailedDrainingHookLeavesItsRecordsToTheNextOwner(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(4)
		c := r.New("a", rig.Manual, kinlease.WithHooks(kinlease.Hooks{Draining: func(context.Context, kinlease.Event) error {
			r.Deliveries()[0].Ack()
			return rig.ErrBoom
		}})).Go(nil)
		r.AwaitAll(time.Second)
		assert.Less(t, c.MustShutdown(), time.Second)
		assert.ErrorIs(t, errors.Join(c.Errors("Error")...), rig.ErrBoom)
		assert.Equal(t, rig.Span(1, 4), r.RunSuccessor())
	})
}

func TestPanicsInHooksAreLoggedAndHarmless(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		log := captureLog(r)
		explode := func(context.Context, kinlease.Event) { panic("boom") }
		var later rig.List[rig.Event]
		r.Put(3)
		c := r.New("a", kinlease.WithFailureTolerance(1, 5),
			kinlease.WithHooks(kinlease.Hooks{Released: explode, Fetched: explode, Checkpointed: explode, Error: explode}), tracing(&later))
		c.Go(rig.Failing(1))
		time.Sleep(2 * time.Second)
		require.NoError(t, c.Stop())
		assert.Equal(t, "Released", later.All()[later.Len()-1].Hook)
		assert.Contains(t, log.text(), "hook panicked")
		assert.Empty(t, r.RunSuccessor())
	})
}

func TestHandlersAndHooksSeeTheValuesOfRunsContext(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		type key struct{}
		var values rig.List[any]
		r.Put(1)
		c := r.New("a", kinlease.WithHooks(kinlease.Hooks{Released: func(ctx context.Context, _ kinlease.Event) {
			assert.NoError(t, ctx.Err())
			values.Add(ctx.Value(key{}))
		}}))
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), key{}, "tenant"), time.Second)
		defer cancel()
		require.NoError(t, c.Run(ctx, func(ctx context.Context, _ *kinlease.Record) error { values.Add(ctx.Value(key{})); return nil }))
		assert.Equal(t, []any{"tenant", "tenant"}, values.All())
	})
}
