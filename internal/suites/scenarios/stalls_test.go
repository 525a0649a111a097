package scenarios

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const (
	stallAfter = rig.MaxAge + 30*time.Second
	// leaderStallAfter is for a shard that keeps changing hands.
	leaderStallAfter = 2*stallAfter + rig.MaxAge
)

func withReason(events []rig.Event, reason kinlease.Reason) []rig.Event {
	return slices.DeleteFunc(events, func(e rig.Event) bool { return e.Reason != reason })
}

func stalls(r *rig.Rig) []rig.Event { return withReason(r.Events("Error"), kinlease.ReasonStalled) }

// awaitStall requires the first report to come in its time, counted from now.
func awaitStall(r *rig.Rig) rig.Event {
	r.T.Helper()
	time.Sleep(stallAfter - 2*time.Second)
	require.Empty(r.T, stalls(r), "too early")
	r.Until(10*time.Second, "a stall is reported", func() bool { return len(stalls(r)) > 0 })
	require.ErrorIs(r.T, stalls(r)[0].Err, kinlease.ErrStalled)
	return stalls(r)[0]
}

func awaitNoTrouble(r *rig.Rig, limit time.Duration) {
	r.T.Helper()
	r.Until(limit, "no client has trouble", func() bool {
		return !slices.ContainsFunc(r.Clients(), func(c *rig.Client) bool { return !c.Killed() && len(c.Status().Trouble) > 0 })
	})
}

// fault is trouble in the application's code that lasts until it is healed.
type fault struct{ healed atomic.Bool }

func (f *fault) heal() { f.healed.Store(true) }

// end heals the fault, and waits for the calls that hang.
func (f *fault) end() {
	f.heal()
	time.Sleep(2 * time.Second)
}

func (f *fault) fail(err error) error {
	if f.healed.Load() {
		return nil
	}
	return err
}

func (f *fault) hang() error {
	for limit := time.Now().Add(time.Minute); !f.healed.Load() && time.Now().Before(limit); {
		time.Sleep(time.Second)
	}
	return nil
}

func TestAStallIsReportedWithItsCauseAndClearsWithIt(t *testing.T) {
	type variant struct {
		broken  rig.Match
		handler func(*fault) error
		options func(*fault) kinlease.Option
		cause   string
		matches error
		record  bool
	}
	acquired := func(do func(*fault) error) func(*fault) kinlease.Option {
		return func(f *fault) kinlease.Option {
			return kinlease.WithHooks(kinlease.Hooks{Acquired: func(context.Context, kinlease.Event) error { return do(f) }})
		}
	}
	boom := func(f *fault) error { return f.fail(rig.ErrBoom) }
	rig.Each(t, map[string]variant{
		"reads fail":       {broken: rig.IsFetch, cause: "InternalFailure"},
		"claims fail":      {broken: rig.Calling("claim"), cause: "dynamodb:UpdateItem"},
		"no plan is made":  {broken: rig.Calling("plan"), cause: "dynamodb:PutItem"},
		"it cannot join":   {broken: rig.Calling("register"), cause: "not in its fleet"},
		"a handler hangs":  {handler: (*fault).hang, cause: "the handler has not returned", record: true},
		"a hook hangs":     {options: acquired((*fault).hang), cause: "the Acquired hook has not returned"},
		"a hook refuses":   {options: acquired(boom), matches: rig.ErrBoom},
		"it is given back": {handler: func(f *fault) error { return f.fail(kinlease.ErrLeaseLost) }, matches: kinlease.ErrLeaseLost},
		"the sink hangs": {cause: "WithSinkCheckpoints has not returned", options: func(f *fault) kinlease.Option {
			return kinlease.WithSinkCheckpoints(func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) { return e.Checkpoint, f.hang() })
		}},
		"retries go on": {
			handler: boom, options: func(*fault) kinlease.Option { return kinlease.WithRetries(1000, time.Second) }, matches: rig.ErrBoom, record: true,
		},
		"the failure handler hangs": {handler: boom, cause: "the failure handler has not returned", record: true, options: func(f *fault) kinlease.Option {
			return kinlease.WithFailureHandler(func(context.Context, *kinlease.Record, error) error { return f.hang() })
		}},
	}, func(t *testing.T, v variant) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var f fault
			log, heal := captureLog(r), f.heal
			if v.broken != nil {
				heal = r.Break(rig.ServerError, v.broken)
			}
			if v.options != nil {
				r.Options = append(r.Options, v.options(&f))
			}
			r.Put(1)
			c := r.New("a").Go(func(context.Context, *kinlease.Record) error {
				if v.handler == nil {
					return nil
				}
				return v.handler(&f)
			})
			stall := awaitStall(r)
			assert.ErrorContains(t, stall.Err, v.cause)
			if v.matches != nil {
				assert.ErrorIs(t, stall.Err, v.matches)
			}
			assert.Equal(t, rig.Stream, stall.Stream)
			if assert.Equal(t, v.record, stall.Record != nil); v.record {
				assert.Equal(t, 0, rig.ID(stall.Record))
			}
			assert.Equal(t, stall.Err.Error(), c.Status().Trouble[0].Err.Error())
			assert.Contains(t, log.text(), strings.ReplaceAll(stall.Err.Error(), `"`, `\"`))

			heal()
			awaitNoTrouble(r, 45*time.Second)
			r.AwaitAll(time.Second)
		})
	})
}

func TestAWorkingFleetReportsNoTrouble(t *testing.T) {
	const slow = 50 * time.Second
	type variant struct {
		options []kinlease.Option
		run     func(*rig.Client)
	}
	handling := func(h kinlease.Handler) func(*rig.Client) { return func(c *rig.Client) { c.Go(h) } }
	rig.Each(t, map[string]variant{
		"idle":             {nil, handling(nil)},
		"paused":           {nil, func(c *rig.Client) { c.Pause(); c.Go(nil) }},
		"slow":             {nil, handling(rig.Taking(25 * time.Second))},
		"slow, with 1 KiB": {[]kinlease.Option{kinlease.WithMaxBufferedBytes(1 << 10)}, handling(rig.Taking(15 * time.Second))},
		"rare scans":       {[]kinlease.Option{kinlease.WithScanInterval(slow)}, handling(nil)},
		"scans that thin":  {[]kinlease.Option{kinlease.WithMaxScanInterval(time.Hour)}, handling(nil)},
		"a filling batch":  {[]kinlease.Option{kinlease.WithBatch(1000, 1<<20, slow)}, func(c *rig.Client) { c.GoBatch(nil) }},
		"held acks":        {[]kinlease.Option{rig.Manual, kinlease.WithDrainTimeout(2 * slow)}, handling(rig.AckingAfter(slow))},
	}, func(t *testing.T, v variant) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			r.Options = slices.Concat(r.Options, []kinlease.Option{kinlease.WithScanInterval(2 * time.Second), kinlease.WithDrainTimeout(slow)}, v.options)
			r.Put(20)
			v.run(r.New("a"))
			for second := range 85 {
				if time.Sleep(time.Second); second == 5 {
					v.run(r.New("b"))
				}
				for _, c := range r.Clients() {
					require.Empty(t, c.Status().Trouble, "%s, in second %d", c.Name, second)
				}
			}
			assert.Empty(t, stalls(r))
			for _, c := range r.Clients() {
				c.Kill()
			}
			time.Sleep(slow) // for the handlers
		})
	})
}

func TestTheLeaderReportsAShardThatNobodyHolds(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		a := r.Start("a", kinlease.WithMaxShards(1))
		time.Sleep(10 * time.Second)
		require.Len(t, a.Status().Trouble, 1)
		assert.Equal(t, kinlease.ReasonNoRoom, a.Status().Trouble[0].Reason)
		r.Until(stallAfter, "a stall is reported", func() bool { return len(stalls(r)) > 0 })
		assert.ErrorContains(t, stalls(r)[0].Err, "WithMaxShards")
		assert.Nil(t, r.Owner(stalls(r)[0].ShardID))
		r.Start("b")
		awaitNoTrouble(r, 5*time.Second)
	})
}

func TestAShardThatPassesFromClientToClientIsReported(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream("other", 1))
		r.Put(1)
		leader := r.NewOf(rig.App, "other", "leader", rig.Figures()...).Go(nil)
		r.AwaitHolding(leader, 1)
		r.Break(rig.Silence, func(c fake.Call) bool { return rig.IsFetch(c) && c.Caller != "leader" })
		began := time.Now()
		for i := 0; time.Since(began) < leaderStallAfter+8*time.Second; i++ { // none lives long enough to find the stall
			c := r.Start(fmt.Sprint("crashing-", i))
			time.Sleep(8 * time.Second)
			c.Kill()
		}
		require.NotEmpty(t, stalls(r), "unreported stall")
		assert.Equal(t, rig.Stream, stalls(r)[0].Stream)
		assert.Equal(t, rig.Shard0, stalls(r)[0].ShardID)
	})
}

func TestChildrenThatAreNeverListedAreAStall(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.AwaitHolding(r.Start("a"), 1)
		r.Kinesis.AlterListings(without(kinesis.ShardID(1), kinesis.ShardID(2)))
		r.Split(rig.Shard0)
		assert.ErrorContains(t, awaitStall(r).Err, "do not cover every partition key")
		r.Kinesis.AlterListings(nil)
		awaitNoTrouble(r, 5*time.Second)
	})
}

func TestAClientThatIsCutOffLeavesItsShardsToTheOthersWord(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		fleet := r.StartFleet(2, 2, nil, kinlease.WithScanInterval(2*time.Second))
		r.Break(rig.Reset, rig.Between("b", fake.DynamoDB))
		time.Sleep(stallAfter + 10*time.Second)
		assert.Empty(t, stalls(r))
		assert.Empty(t, fleet[0].Status().Trouble)
		require.NotEmpty(t, fleet[1].Status().Trouble)
		assert.Equal(t, kinlease.ReasonAWS, fleet[1].Status().Trouble[0].Reason)
	})
}

func TestALoneClientThatCannotRejoinAnswersForEveryShard(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.AwaitHolding(r.Start("a", kinlease.WithMaxShards(1)), 1)
		r.Break(rig.Reset, rig.Between("a", fake.DynamoDB))
		time.Sleep(stallAfter + 10*time.Second)
		var named []string
		for _, stall := range stalls(r) {
			named = append(named, stall.ShardID)
		}
		assert.ElementsMatch(t, []string{rig.Shard0, rig.Shard1}, named)
	})
}

func TestANewLeaderTimesAShardThatNobodyHolds(t *testing.T) {
	rig.Scenario(t, 3, func(t *testing.T, r *rig.Rig) {
		fleet := r.StartFleet(2, 2, nil, kinlease.WithMaxShards(1), kinlease.WithScanInterval(2*time.Second))
		time.Sleep(stallAfter / 2)
		r.Break(rig.ServerError, func(c fake.Call) bool { return c.Caller == "a" && c.Operation == "ListShards" })
		r.Until(rig.Takeover+stallAfter+2*time.Second, "a stall is reported", func() bool { return len(stalls(r)) > 0 })
		assert.True(t, fleet[1].Status().Leader)
	})
}

func TestALapsedClientThatCannotReleaseJoinsAgain(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a")
		r.AwaitHolding(c, 1)
		r.Break(rig.ServerError, rig.Calling("release"))
		heal := r.Break(rig.Reset, rig.To(fake.DynamoDB))
		time.Sleep(5 * rig.MaxAge)
		heal()
		r.Until(rig.MaxAge+3*time.Second, "it is back", func() bool { return c.Status().Joined })
	})
}

func TestALeaseRestoredToAClientThatDroppedItsStreamIsReadAgainUnaided(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		a := r.Start("a")
		r.AwaitHolding(a, 1)
		backup := r.DB.Snapshot(rig.LeasesTable)
		require.NoError(t, a.RemoveStream(t.Context(), rig.Stream))
		r.DB.Restore(backup)
		r.Start("b")
		r.Put(3)
		r.AwaitExactlyOnce(stallAfter)
		assert.True(t, a.Status().Joined)
		assert.Empty(t, stalls(r))
	})
}

func TestEventsSayWhyAndNameTheirRecord(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var events rig.List[rig.Event]
		r.Put(2)
		r.Split(rig.Shard0)
		r.BreakOnce(rig.Refusal("ProvisionedThroughputExceededException"), rig.IsFetch)
		c := r.New("a", tracing(&events), rig.Manual, kinlease.WithRetries(1, 0), kinlease.WithFailureTolerance(1, 5), kinlease.WithMaxShards(2),
			kinlease.WithHooks(kinlease.Hooks{Error: func(_ context.Context, e kinlease.Event) {
				if e.Record != nil {
					e.Record.Ack() // were it to count, there would be no skip
				}
			}}))
		c.Go(func(ctx context.Context, record *kinlease.Record) error {
			if rig.ID(record) == 0 {
				record.Ack()
			}
			return rig.Failing(1)(ctx, record)
		})
		r.Settle(2)
		require.NoError(t, c.Stop())
		var got []string
		for _, e := range events.All() {
			if e.Reason != "" && e.ShardID != kinesis.ShardID(2) {
				got = append(got, fmt.Sprint(e.Hook, " ", e.Reason))
			}
			if e.Record != nil {
				assert.Equal(t, 1, rig.ID(e.Record))
				assert.True(t, errors.Is(e.Err, rig.ErrBoom))
			}
		}
		assert.ElementsMatch(t, []string{
			"Error throttled", "Error retried", "Error skipped", "Draining shard_ended", "Released shard_ended", "Draining handed_over", "Released handed_over",
		}, got)
	})
}

// Each client has room for one shard, and the two must swap.
func TestAShardThatWaitsForRoomIsTimedFromItsRelease(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		const other, ackAfter = "refunds", 20 * time.Second
		require.NoError(t, r.Kinesis.CreateStream(other, 1))
		r.Options = []kinlease.Option{
			kinlease.WithMaxShards(1), kinlease.WithManualCheckpointing(),
			kinlease.WithDrainTimeout(90 * time.Second), kinlease.WithAckTimeout(time.Hour),
		}
		a := r.New("a").Go(rig.AckingAfter(ackAfter))
		r.AwaitHolding(a, 1)
		b := r.New("b", kinlease.WithStreams(other)).Go(func(context.Context, *kinlease.Record) error { return nil })
		r.AwaitHolding(b, 1)
		require.NoError(t, a.AddStream(t.Context(), other))
		r.PutKeyed(other, rig.FixedKey, 0)
		r.PutKeyed(rig.Stream, rig.FixedKey, 1)
		r.AwaitDeliveries(2, 5*time.Second)

		r.Background(func(ctx context.Context) { _ = b.RemoveStream(ctx, other) })
		r.Until(2*ackAfter, "a has released its shard", func() bool { return len(a.Events("Released")) == 1 })
		isNamed := func() bool { return len(r.ErrorsContaining("no room for it until")) > 0 }
		waited := r.Until(2*stallAfter, "the shard is named", isNamed)
		assert.InDelta(t, stallAfter.Seconds(), waited.Seconds(), 2)
		assert.Equal(t, 1, b.Holds())
		r.Until(time.Minute, "b has room", func() bool { return len(b.Events("Acquired")) == 2 })
	})
}
