package scenarios

import (
	"context"
	"errors"
	"net/url"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// hookOf returns Hooks that have only the named one, which calls do.
func hookOf(name string, do func(context.Context)) kinlease.Option {
	tell := func(ctx context.Context, _ kinlease.Event) { do(ctx) }
	ask := func(ctx context.Context, _ kinlease.Event) error { do(ctx); return nil }
	return kinlease.WithHooks(map[string]kinlease.Hooks{
		"Acquired": {Acquired: ask}, "Draining": {Draining: ask}, "Released": {Released: tell},
		"Fetched": {Fetched: tell}, "Checkpointed": {Checkpointed: tell}, "Error": {Error: tell},
	}[name])
}

func TestAHookThatMisbehavesIsReportedAndHoldsNoShard(t *testing.T) {
	type variant struct {
		hook string
		hang bool
	}
	variants := map[string]variant{"Acquired exits": {"Acquired", false}, "Draining exits": {"Draining", false}}
	for _, hook := range []string{"Released", "Fetched", "Checkpointed", "Error"} {
		variants[hook+" exits"], variants[hook+" hangs"] = variant{hook, false}, variant{hook, true}
	}
	rig.Each(t, variants, func(t *testing.T, v variant) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			log := captureLog(r)
			var sprung atomic.Bool
			hang, _ := r.Blocking(rig.AnyRecord)
			r.BreakOnce(rig.ServerError, rig.IsFetch)
			c := r.Start("a", hookOf(v.hook, func(ctx context.Context) {
				if sprung.Swap(true) {
					return
				} else if !v.hang {
					runtime.Goexit()
				}
				_ = hang(ctx, nil)
			}))
			r.Put(5)
			time.Sleep(2 * time.Second)
			r.Split(rig.Shard0)
			r.Put(5)
			r.AwaitAll(30 * time.Second)
			time.Sleep(21 * time.Second) // Released is given the drain timeout
			assert.Contains(t, log.text(), "the "+v.hook+" hook")
			assert.Equal(t, v.hook != "Error", len(r.ErrorsContaining("the "+v.hook+" hook")) > 0)
			assert.Equal(t, v.hang, len(c.Status().Trouble) == 1)
			assert.NoError(t, c.Stop())
		})
	})
}

func TestAnErrorThatPanicsIsAFailureLikeAnyOther(t *testing.T) {
	odd := error((*url.Error)(nil))
	type variant struct {
		handler kinlease.Handler
		options []kinlease.Option
	}
	rig.Each(t, map[string]variant{
		"returned":      {handler: func(context.Context, *kinlease.Record) error { return odd }},
		"thrown":        {handler: func(context.Context, *kinlease.Record) error { panic(odd) }},
		"given to Fail": {handler: func(_ context.Context, r *kinlease.Record) error { r.Fail(odd); return nil }},
		"from the failure handler": {rig.Failing(0), []kinlease.Option{
			kinlease.WithFailureHandler(func(context.Context, *kinlease.Record, error) error { return odd }),
		}},
	}, func(t *testing.T, v variant) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(1)
			assert.ErrorContains(t, r.New("a", v.options...).Go(v.handler).Wait(time.Second), "*url.Error")
			assert.Equal(t, []int{0}, r.RunSuccessor())
		})
	})
}

func TestAFailAfterTheHandlerReturnedNilIsReportedOnce(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(2)
		c := r.Start("a")
		r.AwaitAll(time.Second)
		r.Deliveries()[1].Fail(rig.ErrBoom)
		r.Deliveries()[1].Fail(rig.ErrBoom)
		require.NoError(t, c.Stop())
		skips := withReason(c.Events("Error"), kinlease.ReasonSkipped)
		require.Len(t, skips, 1)
		assert.ErrorIs(t, skips[0].Err, rig.ErrBoom)
		assert.Equal(t, 1, rig.ID(skips[0].Record))
	})
}

func TestARecordThatTimesOutInItsRetriesKeepsItsCause(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		err := r.New("a", kinlease.WithRetries(100, time.Second), kinlease.WithAckTimeout(2500*time.Millisecond)).Go(rig.Failing(0)).Wait(5 * time.Second)
		assert.ErrorIs(t, err, kinlease.ErrAckTimeout)
		assert.ErrorIs(t, err, rig.ErrBoom)
	})
}

func TestAFailureDuringAStopIsLeftToTheNextOwner(t *testing.T) {
	skip := kinlease.WithFailureHandler(func(context.Context, *kinlease.Record, error) error { return nil })
	rig.Each(t, map[string]kinlease.Option{"failure handler": skip, "tolerance": kinlease.WithFailureTolerance(9, 9)}, func(t *testing.T, policy kinlease.Option) {
		rig.Each(t, rig.Stops, func(t *testing.T, stop func(*rig.Client) error) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				r.Put(5)
				// The application's own context ends first, as a signal's does.
				signal, interrupt := context.WithCancel(t.Context())
				a := r.New("a", policy).Go(func(context.Context, *kinlease.Record) error { <-signal.Done(); return signal.Err() })
				r.AwaitDeliveries(1, time.Second)
				r.Start("b")
				time.Sleep(time.Second)
				interrupt()
				time.Sleep(time.Millisecond)
				require.NoError(t, stop(a))
				time.Sleep(3 * time.Second)
				assert.Equal(t, rig.Span(0, 5), r.DeliveredTo("b"))
			})
		})
	})
}

func TestAHandoverEndsTheSkippingOfAFailedBatch(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(90)
		var skipped atomic.Int64
		a := r.New("a", kinlease.WithFailureHandler(func(context.Context, *kinlease.Record, error) error {
			time.Sleep(time.Second)
			skipped.Add(1)
			return nil
		})).GoBatch(func(context.Context, []*kinlease.Record) error { return rig.ErrBoom })
		time.Sleep(3500 * time.Millisecond)
		assert.Less(t, a.MustShutdown(), 2*time.Second)
		assert.Equal(t, rig.Span(int(skipped.Load()), 90), r.RunSuccessor())
	})
}

func TestARetryWaitsWhileAnotherKeysFailureIsDecided(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(2)
		r.New("a", kinlease.WithKeyConcurrency(2), kinlease.WithRetries(1, time.Second),
			kinlease.WithFailureHandler(func(context.Context, *kinlease.Record, error) error { time.Sleep(3 * time.Second); return nil }),
		).Go(func(_ context.Context, record *kinlease.Record) error {
			if time.Sleep(time.Millisecond); rig.ID(record) == 1 {
				record.Fail(errors.New("for good"))
			}
			return rig.ErrBoom
		})
		r.AwaitDeliveries(3, 10*time.Second)
		assert.GreaterOrEqual(t, r.Deliveries()[2].At.Sub(r.Deliveries()[0].At), 3*time.Second)
		time.Sleep(4 * time.Second)
	})
}

func TestOneSlowKeyLeavesADrainEnoughTime(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for id := range 6000 {
			r.PutKeyed(rig.Stream, map[bool]string{true: "slow", false: time.Duration(id).String()}[id%150 == 0], id)
		}
		a := r.New("a", kinlease.WithKeyConcurrency(16)).Go(func(_ context.Context, record *kinlease.Record) error {
			time.Sleep(map[bool]time.Duration{true: 3 * time.Second, false: time.Millisecond}[record.PartitionKey == "slow"])
			return nil
		})
		time.Sleep(20 * time.Second)
		assert.Less(t, a.MustShutdown(), 10*time.Second)
	})
}
