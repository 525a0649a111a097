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
)

// The start is a chain of calls of 4 or 10 ms, so these steps land in each of them.
func TestAStopAtAnyMomentOfTheStartLeavesNothingBehind(t *testing.T) {
	rig.Each(t, rig.Stops, func(t *testing.T, stop func(*rig.Client) error) {
		t.Parallel()
		for delay := time.Millisecond; delay < 130*time.Millisecond; delay += 4 * time.Millisecond {
			rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
				r.Put(3)
				c := r.Start("a")
				time.Sleep(delay)
				began := time.Now()
				require.NoError(t, stop(c), "after %s", delay)
				assert.Less(t, time.Since(began), 200*time.Millisecond, "after %s", delay)
				assert.Len(t, c.Events("Released"), len(c.Events("Acquired")), "after %s", delay)
				assert.Empty(t, c.Errors("Error"), "after %s", delay)
				r.AwaitHolding(r.Start("b"), 1)
				assert.Zero(t, r.AwaitAll(time.Second), "after %s", delay)
				assert.Less(t, time.Since(began), time.Second, "after %s, the successor had to wait", delay)
			})
		}
	})
}

func TestAStopIsPromptInEveryState(t *testing.T) {
	type state struct {
		arrange func(*rig.Rig)
		opts    []kinlease.Option
		handler kinlease.Handler
		paused  bool
		result  error
	}
	breaking := func(f fake.Fault, ops ...string) func(*rig.Rig) {
		return func(r *rig.Rig) { r.Break(f, rig.Calling(ops...)) }
	}
	states := map[string]state{
		"between slow scans":    {opts: rig.SlowScans()},
		"paused":                {paused: true},
		"subscribed":            {opts: []kinlease.Option{rig.FanOut}},
		"paused and subscribed": {opts: []kinlease.Option{rig.FanOut}, paused: true},
		"in a retry's backoff":  {opts: []kinlease.Option{kinlease.WithRetries(3, time.Minute)}, handler: rig.Failing(1)},
		"before a stop time":    {opts: []kinlease.Option{stopAt(time.Now().Add(time.Hour))}, result: kinlease.ErrIncomplete},
		"short of memory":       {opts: []kinlease.Option{kinlease.WithMaxBufferedBytes(1)}, handler: rig.Taking(100 * time.Millisecond)},
		"Kinesis silent":        {arrange: func(r *rig.Rig) { r.Break(rig.Silence, rig.To(fake.Kinesis)) }},
		"describe silent":       {arrange: breaking(rig.Silence, "DescribeTable")},
		"fetch silent":          {arrange: breaking(rig.Silence, "GetRecords")},
		"fetch throttled":       {arrange: breaking(fake.Fault{Error: fake.Error{Code: "ProvisionedThroughputExceededException"}}, "GetRecords")},
		"subscribe silent":      {arrange: breaking(rig.Silence, "SubscribeToShard"), opts: []kinlease.Option{rig.FanOut}},
		"registration silent":   {arrange: breaking(rig.Silence, "RegisterStreamConsumer"), opts: []kinlease.Option{rig.FanOut}},
		"rescanning": {
			arrange: func(r *rig.Rig) { assert.NoError(r.T, r.Kinesis.SetEmptyReplies(rig.Stream, rig.Shard0, 1000)) },
			opts:    []kinlease.Option{kinlease.WithImmediateRescan()},
		},
	}
	rig.Each(t, rig.Stops, func(t *testing.T, stop func(*rig.Client) error) {
		rig.Each(t, states, func(t *testing.T, s state) {
			rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
				r.Put(50)
				if s.arrange != nil {
					s.arrange(r)
				}
				c := r.New("a", s.opts...)
				if s.paused {
					c.Pause()
				}
				c.Go(s.handler)
				time.Sleep(1300 * time.Millisecond)
				began := time.Now()
				require.ErrorIs(t, stop(c), s.result)
				assert.Less(t, time.Since(began), 300*time.Millisecond)
				assert.Equal(t, kinlease.Status{Stopping: true, Paused: s.paused, Streams: []string{rig.Stream}}, c.Status())
			})
		})
	})
}

func TestAStopDuringAnOutageEnds(t *testing.T) {
	rig.Each(t, map[string]time.Duration{
		"as it begins":    0,
		"during a check":  time.Second,
		"after the lapse": 2 * rig.MaxAge,
	}, func(t *testing.T, delay time.Duration) {
		rig.Each(t, rig.Stops, func(t *testing.T, stop func(*rig.Client) error) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				c := r.Start("a", kinlease.WithDrainTimeout(2*time.Second), kinlease.WithCommitFrequency(time.Hour))
				r.Put(3)
				r.AwaitAll(time.Second)
				r.Break(rig.Silence, rig.AnyCall)
				time.Sleep(delay)
				began := time.Now()
				if err := stop(c); err != nil {
					require.ErrorIs(t, err, kinlease.ErrDrainTimeout)
				}
				assert.Less(t, time.Since(began), 2*time.Second+2*rig.MaxAge)
				require.Len(t, c.Events("Released"), 1)
				assert.Error(t, c.Events("Released")[0].Err, "the checkpoint was not stored")
			})
		})
	})
}

func TestAStopLetsTheRunningCallFinish(t *testing.T) {
	rig.Each(t, rig.Stops, func(t *testing.T, stop func(*rig.Client) error) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(5)
			c := r.New("a").Go(func(ctx context.Context, _ *kinlease.Record) error {
				time.Sleep(4 * time.Second)
				return ctx.Err()
			})
			r.AwaitDeliveries(1, 30*time.Second)
			require.NoError(t, stop(c))
			assert.Equal(t, []int{0}, r.IDs())
			assert.Equal(t, []error{nil}, c.Errors("Released"))
			assert.Equal(t, rig.Span(1, 5), r.RunSuccessor())
		})
	})
}

func TestRunWithACancelledContextReturnsNil(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.NoError(t, r.New("a").Run(ctx, rig.Failing(0)))
	})
}

func TestRunReturnsADrainTimeoutDuringTheStop(t *testing.T) {
	rig.Each(t, rig.Stops, func(t *testing.T, stop func(*rig.Client) error) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var causes rig.List[error]
			r.Put(3)
			c := r.New("a", kinlease.WithDrainTimeout(2*time.Second)).Go(func(ctx context.Context, record *kinlease.Record) error {
				if rig.ID(record) == 0 {
					return nil
				}
				return rig.UntilCancelled(&causes)(ctx, record)
			})
			r.AwaitDeliveries(2, 30*time.Second)
			began := time.Now()
			err := stop(c)
			require.ErrorIs(t, err, kinlease.ErrDrainTimeout)
			assert.ErrorContains(t, err, rig.Shard0)
			assert.WithinRange(t, time.Now(), began.Add(2*time.Second), began.Add(2200*time.Millisecond))
			assert.Equal(t, []error{kinlease.ErrDrainTimeout}, causes.All())
			assert.Equal(t, []error{kinlease.ErrDrainTimeout}, c.Errors("Released"))
			assert.Equal(t, []int{1, 2}, r.RunSuccessor())
		})
	})
}

func TestCodeThatIgnoresItsContextCannotHoldUpRun(t *testing.T) {
	rig.Each(t, map[string]string{
		"handler":         "handler",
		"Acquired":        "Acquired",
		"Draining":        "Draining",
		"failure handler": "failure",
	}, func(t *testing.T, place string) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			over := make(chan struct{})
			defer close(over)
			at := func(here string) {
				if here == place {
					<-over
				}
			}
			r.Put(1)
			c := r.New("a", kinlease.WithDrainTimeout(time.Second), kinlease.WithHooks(kinlease.Hooks{
				Acquired: func(context.Context, kinlease.Event) error { at("Acquired"); return nil },
				Draining: func(context.Context, kinlease.Event) error { at("Draining"); return nil },
			}), kinlease.WithFailureHandler(func(context.Context, *kinlease.Record, error) error { at("failure"); return nil }))
			c.Go(func(context.Context, *kinlease.Record) error { at("handler"); return rig.ErrBoom })
			time.Sleep(time.Second)
			began := time.Now()
			require.ErrorIs(t, c.Stop(), kinlease.ErrDrainTimeout)
			assert.Less(t, time.Since(began), 1500*time.Millisecond)
		})
	})
}

func TestAStopDuringTheStartReturnsInTime(t *testing.T) {
	hung := map[string]string{}
	for _, purpose := range []string{
		"ListShards", "DescribeTable", "CreateTable", "DescribeStreamSummary", "GetItem", "stream", "register",
		"Query", "elect", "plan", "claim", "GetShardIterator", "GetRecords", "RegisterStreamConsumer", "SubscribeToShard",
	} {
		hung[purpose] = purpose
	}
	rig.Each(t, hung, func(t *testing.T, hanging string) {
		rig.Each(t, rig.Stops, func(t *testing.T, stop func(*rig.Client) error) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				if hanging == "RegisterStreamConsumer" || hanging == "SubscribeToShard" {
					r.Options = []kinlease.Option{rig.FanOut}
				}
				applied := r.BreakOnce(rig.Silence, rig.Calling(hanging))
				a := r.Start("a")
				r.Until(3*time.Second, "the call hangs", applied)
				r.Break(rig.Silence, rig.Calling(hanging))
				began := time.Now()
				require.NoError(t, stop(a))
				assert.LessOrEqual(t, time.Since(began), rig.MaxAge+rig.Check)
				assert.Empty(t, r.Rows("client"))
			})
		})
	})
}

func TestAStopReleasesTheLeaseOfCodeThatNeverReturns(t *testing.T) {
	const drain = 2 * time.Second
	hook := func(never kinlease.Handler) func(context.Context, kinlease.Event) error {
		return func(ctx context.Context, _ kinlease.Event) error { return never(ctx, nil) }
	}
	rig.Each(t, map[string]func(*rig.Rig, kinlease.Handler) *rig.Client{
		"handler": func(r *rig.Rig, never kinlease.Handler) *rig.Client { return r.New("a").Go(never) },
		"keyed handler": func(r *rig.Rig, never kinlease.Handler) *rig.Client {
			return r.New("a", kinlease.WithKeyConcurrency(4)).Go(never)
		},
		"batch handler": func(r *rig.Rig, never kinlease.Handler) *rig.Client {
			return r.New("a").GoBatch(func(ctx context.Context, batch []*kinlease.Record) error { return never(ctx, batch[0]) })
		},
		"Acquired hook": func(r *rig.Rig, never kinlease.Handler) *rig.Client {
			return r.Start("a", kinlease.WithHooks(kinlease.Hooks{Acquired: hook(never)}))
		},
		"Draining hook": func(r *rig.Rig, never kinlease.Handler) *rig.Client {
			return r.Start("a", rig.Manual, kinlease.WithHooks(kinlease.Hooks{Draining: hook(never)}))
		},
	}, func(t *testing.T, start func(*rig.Rig, kinlease.Handler) *rig.Client) {
		rig.Each(t, rig.Stops, func(t *testing.T, stop func(*rig.Client) error) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				r.Options = []kinlease.Option{kinlease.WithDrainTimeout(drain), kinlease.WithShardCheckFrequency(time.Second)}
				r.Put(10)
				never, _ := r.Blocking(rig.AnyRecord)
				a := start(r, never)
				time.Sleep(rig.Check)
				began := time.Now()
				require.ErrorIs(t, stop(a), kinlease.ErrDrainTimeout)
				assert.LessOrEqual(t, time.Since(began), drain+time.Second)
				assert.Zero(t, r.Checkpointed(rig.Shard0))
				assert.False(t, r.Lease(rig.Shard0).Has("owner"))
			})
		})
	})
}

func TestAStopDuringAnOutageReturnsInTime(t *testing.T) {
	rig.Each(t, rig.Outages, func(t *testing.T, outage fake.Fault) {
		rig.Each(t, rig.Stops, func(t *testing.T, stop func(*rig.Client) error) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				fleet, _ := r.StartBusyFleet(1, 1)
				r.Break(outage, rig.AnyCall)
				began := time.Now()
				assert.NoError(t, stop(fleet[0]), "a lapse does not fail Run")
				assert.Len(t, r.LostLeases(), 1)
				assert.LessOrEqual(t, time.Since(began), 3*rig.MaxAge)
			})
		})
	})
}
