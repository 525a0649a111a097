package features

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

// stops are the two ways of ending Run. Each returns Run's result.
var stops = map[string]func(*rig.Client) error{
	"cancel": (*rig.Client).Stop,
	"Shutdown": func(c *rig.Client) error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		return errors.Join(c.Shutdown(ctx), c.Wait(ms))
	},
}

// The start is a chain of calls of 4 or 10 ms, so these steps land in each of them.
func TestAStopAtAnyMomentOfTheStartLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for name, stop := range stops {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for delay := ms; delay < 130*ms; delay += 4 * ms {
				rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
					r.Put(3)
					c := r.Start("a")
					time.Sleep(delay)
					began := time.Now()
					require.NoError(t, stop(c), "after %s", delay)
					assert.Less(t, time.Since(began), 200*ms, "after %s", delay)
					assert.Len(t, c.Events("Released"), len(c.Events("Acquired")), "after %s", delay)
					assert.Empty(t, errorsOf(c, "Error"), "after %s", delay)
					awaitHolding(r, r.Start("b"), 1)
					assert.Zero(t, r.AwaitAll(second), "after %s", delay)
					assert.Less(t, time.Since(began), second, "after %s, the successor had to wait", delay)
				})
			}
		})
	}
}

func TestAStopIsPromptInEveryState(t *testing.T) {
	type state struct {
		arrange func(*rig.Rig)
		opts    options
		handler kinlease.Handler
		paused  bool
	}
	breaking := func(f fake.Fault, ops ...string) func(*rig.Rig) {
		return func(r *rig.Rig) { r.Break(f, operation(ops...)) }
	}
	states := map[string]state{
		"between slow scans":    {opts: slowly},
		"paused":                {paused: true},
		"subscribed":            {opts: options{fanOut}},
		"paused and subscribed": {opts: options{fanOut}, paused: true},
		"in a retry's backoff":  {opts: options{kinlease.WithRetries(3, time.Minute)}, handler: failing(1)},
		"before a stop time":    {opts: options{kinlease.WithStopPosition(kinlease.AtTime(time.Now().Add(time.Hour)))}},
		"short of memory":       {opts: options{kinlease.WithMaxBufferedBytes(1)}, handler: taking(100 * ms)},
		"Kinesis silent":        {arrange: func(r *rig.Rig) { r.Break(silent, service(fake.Kinesis)) }},
		"describe silent":       {arrange: breaking(silent, "DescribeTable")},
		"fetch silent":          {arrange: breaking(silent, "GetRecords")},
		"fetch throttled":       {arrange: breaking(fake.Fault{Error: fake.Error{Code: "ProvisionedThroughputExceededException"}}, "GetRecords")},
		"subscribe silent":      {arrange: breaking(silent, "SubscribeToShard"), opts: options{fanOut}},
		"registration silent":   {arrange: breaking(silent, "RegisterStreamConsumer"), opts: options{fanOut}},
		"rescanning": {
			arrange: func(r *rig.Rig) { assert.NoError(r.T, r.Kinesis.SetEmptyReplies(rig.Stream, shard0, 1000)) },
			opts:    options{kinlease.WithImmediateRescan()},
		},
	}
	t.Parallel()
	for name, stop := range stops {
		t.Run(name, func(t *testing.T) {
			scenarios(t, 2, states, func(t *testing.T, r *rig.Rig, s state) {
				r.Put(50)
				if s.arrange != nil {
					s.arrange(r)
				}
				c := r.New("a", s.opts...)
				if s.paused {
					c.Pause()
				}
				c.Go(s.handler)
				time.Sleep(1300 * ms)
				began := time.Now()
				require.NoError(t, stop(c))
				assert.Less(t, time.Since(began), 300*ms)
				assert.Equal(t, kinlease.Status{Stopping: true}, c.Status())
			})
		})
	}
}

func TestAStopDuringAnOutageEnds(t *testing.T) {
	t.Parallel()
	for name, delay := range map[string]time.Duration{"as it begins": 0, "during a check": second, "after the lapse": 2 * rig.MaxAge} {
		t.Run(name, func(t *testing.T) {
			scenarios(t, 1, stops, func(t *testing.T, r *rig.Rig, stop func(*rig.Client) error) {
				c := r.Start("a", kinlease.WithDrainTimeout(2*second), kinlease.WithCommitFrequency(time.Hour))
				r.Put(3)
				r.AwaitAll(second)
				r.Break(silent, anyCall)
				time.Sleep(delay)
				began := time.Now()
				if err := stop(c); err != nil {
					require.ErrorIs(t, err, kinlease.ErrDrainTimeout)
				}
				assert.Less(t, time.Since(began), 2*second+2*rig.MaxAge)
				require.Len(t, c.Events("Released"), 1)
				assert.Error(t, c.Events("Released")[0].Err, "the checkpoint was not stored")
			})
		})
	}
}

func TestAStopLetsTheCallInHandFinish(t *testing.T) {
	scenarios(t, 1, stops, func(t *testing.T, r *rig.Rig, stop func(*rig.Client) error) {
		r.Put(5)
		c := r.New("a").Go(func(ctx context.Context, _ *kinlease.Record) error {
			time.Sleep(4 * second)
			return ctx.Err()
		})
		awaitDeliveries(r, 1)
		require.NoError(t, stop(c))
		assert.Equal(t, []int{0}, r.IDs())
		assert.Equal(t, []error{nil}, errorsOf(c, "Released"))
		assert.Equal(t, span(1, 5), leftOver(r))
	})
}

func TestRunWithACancelledContextReturnsNil(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.NoError(t, r.New("a").Run(ctx, failing(0)))
	})
}

func TestShutdownBeforeDuringAndAfterRun(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		early := r.New("early")
		require.NoError(t, early.Shutdown(t.Context()))
		require.NoError(t, early.Go(nil).Wait(ms))
		assert.Empty(t, r.IDs())

		c := r.New("a").Go(taking(second))
		awaitDeliveries(r, 1)
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				assert.NoError(t, c.Shutdown(t.Context()))
				assert.Len(t, c.Events("Released"), 1)
			})
		}
		callers.Wait()
		assert.Zero(t, shutDown(t, c))
	})
}

func TestShutdownFromInsideDoesNotWaitForItself(t *testing.T) {
	places := map[string]string{}
	for _, place := range []string{"handler", "failure handler", "Acquired", "Fetched", "Checkpointed", "Draining", "Released", "Error"} {
		places[place] = place
	}
	scenarios(t, 1, places, func(t *testing.T, r *rig.Rig, place string) {
		var c *rig.Client
		at := func(ctx context.Context, here string) {
			if began := time.Now(); here == place {
				assert.NoError(t, c.Shutdown(ctx))
				assert.Zero(t, time.Since(began))
				assert.True(t, c.Status().Stopping)
			}
		}
		told := func(here string) func(context.Context, kinlease.Event) {
			return func(ctx context.Context, _ kinlease.Event) { at(ctx, here) }
		}
		asked := func(here string) func(context.Context, kinlease.Event) error {
			return func(ctx context.Context, _ kinlease.Event) error { at(ctx, here); return nil }
		}
		r.Put(3)
		split(r, shard0)
		c = r.New("a", kinlease.WithHooks(kinlease.Hooks{
			Acquired: asked("Acquired"), Draining: asked("Draining"), Released: told("Released"),
			Fetched: told("Fetched"), Checkpointed: told("Checkpointed"), Error: told("Error"),
		}), kinlease.WithFailureHandler(func(ctx context.Context, _ *kinlease.Record, _ error) error {
			at(ctx, "failure handler")
			return nil
		}))
		c.Go(func(ctx context.Context, _ *kinlease.Record) error { at(ctx, "handler"); return errBoom })
		assert.NoError(t, c.Wait(2*second))
	})
}

func TestShutdownKeepsDeliveringUntilASuccessorIsReady(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Produce(10, 100*ms)
		a := r.Start("a")
		r.Start("b")
		r.Settle(2)
		r.Break(silent, func(c fake.Call) bool {
			return c.Caller == "b" && c.Operation != "UpdateItem" && c.Service == fake.DynamoDB
		})
		before := len(deliveredTo(r, "a"))
		took := shutDown(t, a)
		assert.Greater(t, took, second, "b never stood ready")
		assert.Less(t, took, rig.MaxAge+200*ms)
		assert.Greater(t, len(deliveredTo(r, "a")), before+20)
	})
}

func TestShutdownDoesNotWaitForClientsWithoutRoom(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		a := r.Start("a")
		r.Start("b", kinlease.WithMaxShards(1))
		r.Settle(2)
		assert.Less(t, shutDown(t, a), rig.Check+200*ms)
	})
}

func TestAWholeFleetShutsDownAtOnce(t *testing.T) {
	scenario(t, 3, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(10, 100*ms)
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
		assert.Zero(t, r.AwaitAll(2*second))
	})
}

func TestAnExpiredShutdownGoesOnAsACancellation(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.New("a").Go(func(ctx context.Context, _ *kinlease.Record) error { time.Sleep(3 * second); return ctx.Err() })
		awaitDeliveries(r, 1)
		ctx, cancel := context.WithTimeout(t.Context(), second)
		defer cancel()
		require.ErrorIs(t, c.Shutdown(ctx), context.DeadlineExceeded)
		assert.True(t, c.Running())
		assert.True(t, c.Status().Stopping)
		require.NoError(t, c.Wait(3*second))
		assert.Equal(t, []int{1, 2}, leftOver(r))
	})
}

func TestADrainThatTimesOutDuringTheStopIsRunsError(t *testing.T) {
	scenarios(t, 1, stops, func(t *testing.T, r *rig.Rig, stop func(*rig.Client) error) {
		var causes list[error]
		r.Put(3)
		c := r.New("a", kinlease.WithDrainTimeout(2*second)).Go(func(ctx context.Context, record *kinlease.Record) error {
			if rig.ID(record) == 0 {
				return nil
			}
			return blocking(&causes)(ctx, record)
		})
		awaitDeliveries(r, 2)
		began := time.Now()
		err := stop(c)
		require.ErrorIs(t, err, kinlease.ErrDrainTimeout)
		assert.ErrorContains(t, err, shard0)
		assert.WithinRange(t, time.Now(), began.Add(2*second), began.Add(2200*ms))
		assert.Equal(t, []error{kinlease.ErrDrainTimeout}, causes.all())
		assert.Equal(t, []error{kinlease.ErrDrainTimeout}, errorsOf(c, "Released"))
		assert.Equal(t, []int{1, 2}, leftOver(r))
	})
}

func TestCodeThatIgnoresItsContextCannotHoldUpRun(t *testing.T) {
	scenarios(t, 1, map[string]string{"handler": "handler", "Acquired": "Acquired", "Draining": "Draining", "failure handler": "failure"},
		func(t *testing.T, r *rig.Rig, place string) {
			over := make(chan struct{})
			defer close(over)
			at := func(here string) {
				if here == place {
					<-over
				}
			}
			r.Put(1)
			c := r.New("a", kinlease.WithDrainTimeout(second), kinlease.WithHooks(kinlease.Hooks{
				Acquired: func(context.Context, kinlease.Event) error { at("Acquired"); return nil },
				Draining: func(context.Context, kinlease.Event) error { at("Draining"); return nil },
			}), kinlease.WithFailureHandler(func(context.Context, *kinlease.Record, error) error { at("failure"); return nil }))
			c.Go(func(context.Context, *kinlease.Record) error { at("handler"); return errBoom })
			time.Sleep(second)
			began := time.Now()
			require.ErrorIs(t, c.Stop(), kinlease.ErrDrainTimeout)
			assert.Less(t, time.Since(began), 1500*ms)
		})
}
