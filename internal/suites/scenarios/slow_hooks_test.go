package scenarios

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// errorHook is an Error hook that notes each event, and then does something.
func errorHook(told *rig.List[rig.Event], then func(kinlease.Event)) kinlease.Option {
	return kinlease.WithHooks(kinlease.Hooks{Error: func(_ context.Context, e kinlease.Event) {
		told.Add(rig.Event{Event: e, At: time.Now()})
		then(e)
	}})
}

func TestASlowErrorHookDelaysNoStall(t *testing.T) {
	rig.Scenario(t, 16, func(t *testing.T, r *rig.Rig) {
		var told rig.List[rig.Event]
		hung, unblock := r.Blocking(rig.AnyRecord)
		defer unblock()
		r.Put(400)
		slow := errorHook(&told, func(kinlease.Event) { time.Sleep(4 * time.Second) })
		c := r.New("a", kinlease.WithScanInterval(5*time.Second), slow).Go(hung)
		time.Sleep(stallAfter + 3*time.Second)
		assert.Len(t, troubleWith(c, kinlease.ReasonStalled), 16)
		assert.Len(t, withReason(told.All(), kinlease.ReasonStalled), 16)
	})
}

func TestAnErrorHookThatHangsForOneShardHearsOfTheOthers(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		var told rig.List[rig.Event]
		var bug fault
		defer bug.end()
		r.AwaitHolding(r.Start("a", errorHook(&told, func(e kinlease.Event) {
			if e.ShardID == rig.Shard0 {
				_ = bug.hang()
			}
		})), 2)
		r.Break(rig.ServerError, rig.IsFetch)
		time.Sleep(25 * time.Second)
		before := told.Len()
		time.Sleep(5 * time.Second)
		later := told.All()[before:]
		require.NotEmpty(t, later)
		assert.Equal(t, rig.Shard1, later[0].ShardID)
	})
}

func TestASlowErrorHookGetsTheLatestAndHoldsUpNoOtherHook(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var slow, quick rig.List[rig.Event]
		c := r.Start("a", errorHook(&slow, func(kinlease.Event) { time.Sleep(4 * time.Second) }), errorHook(&quick, func(kinlease.Event) {}))
		r.AwaitHolding(c, 1)
		failed := r.CallsMatching(rig.Calling("GetRecords"))
		heal := r.Break(rig.Refusal("ProvisionedThroughputExceededException"), rig.IsFetch)
		time.Sleep(20 * time.Second)
		heal()
		failures := len(failed())
		r.Put(1)
		r.AwaitAll(3 * time.Second)
		time.Sleep(time.Minute)
		assert.Greater(t, failures, 12, "the slow hook has slowed the reader")
		assert.InDelta(t, failures, quick.Len(), 1)
		assert.LessOrEqual(t, slow.Len(), 7)
	})
}

func TestASlowErrorHookCostsNoMembership(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var told rig.List[rig.Event]
		r.AwaitHolding(r.Start("a", errorHook(&told, func(kinlease.Event) { time.Sleep(4 * time.Second) })), 1)
		r.BreakEvery(4, rig.Denied, rig.Calling("Query"))
		time.Sleep(10 * time.Second)
		r.Split(rig.Shard0)
		r.Put(10)
		r.AwaitAll(3 * time.Second)
		assert.Empty(t, r.LostLeases())
		assert.NotZero(t, told.Len())
	})
}

func TestEverySkipReachesAnErrorHookThatHasHung(t *testing.T) {
	rig.Each(t, map[string]kinlease.Handler{
		"failed": func(context.Context, *kinlease.Record) error { return rig.ErrBoom },
		"failed too late": func(_ context.Context, record *kinlease.Record) error {
			time.AfterFunc(time.Second, func() { record.Fail(rig.ErrBoom) })
			return nil
		},
	}, func(t *testing.T, h kinlease.Handler) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var told rig.List[rig.Event]
			var bug fault
			r.Put(30)
			c := r.New("a", kinlease.WithFailureTolerance(1, 1), errorHook(&told, func(kinlease.Event) { _ = bug.hang() })).Go(h)
			r.AwaitAll(20 * time.Second)
			time.Sleep(20 * time.Second)
			assert.Positive(t, c.Status().BufferedBytes, "the reports that wait are in the budget")
			assert.ErrorContains(t, c.Status().Trouble[0].Err, "the Error hook did not return")

			bug.heal()
			awaitNoTrouble(r, 3*time.Second)
			var ids []int
			for _, e := range withReason(told.All(), kinlease.ReasonSkipped) {
				ids = append(ids, rig.ID(e.Record))
			}
			assert.ElementsMatch(t, rig.Span(0, 30), ids)
			require.NoError(t, c.Stop())
			assert.Zero(t, c.Status().BufferedBytes)
		})
	})
}

func TestSkipsThatPileUpHoldUpOnlyTheirShard(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		const budget = 1 << 20
		var told rig.List[rig.Event]
		var bug fault
		defer bug.end()
		var skipped, handled atomic.Int64
		c := r.New("a", kinlease.WithMaxBufferedBytes(budget), kinlease.WithFailureTolerance(1, 1),
			errorHook(&told, func(kinlease.Event) { _ = bug.hang() }))
		c.Go(func(_ context.Context, record *kinlease.Record) error {
			if record.ShardID == rig.Shard0 {
				skipped.Add(1)
				return rig.ErrBoom
			}
			handled.Add(1)
			return nil
		})
		time.Sleep(time.Second)
		for range 200 {
			r.PutBytes(rig.Shard0, make([]byte, 2<<10))
			r.PutBytes(rig.Shard1, make([]byte, 2<<10))
			time.Sleep(rig.Scan)
		}
		time.Sleep(time.Second)
		assert.EqualValues(t, 200, handled.Load())
		assert.Less(t, skipped.Load(), int64(100))
		assert.Less(t, c.Status().BufferedBytes, int64(budget/2))
		bug.heal()
		r.Until(time.Minute, "all are told", func() bool { return len(withReason(told.All(), kinlease.ReasonSkipped)) == 200 })
	})
}

func TestAStopDoesNotWaitForWhatComesBeforeTheFirstRecord(t *testing.T) {
	sink := func(ask func(context.Context) error) kinlease.Option {
		return kinlease.WithSinkCheckpoints(func(ctx context.Context, _ kinlease.Event) (kinlease.Checkpoint, error) {
			return kinlease.Checkpoint{}, ask(ctx)
		})
	}
	untilCancelled := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	rig.Each(t, map[string]func(*fault) kinlease.Option{
		"the sink":                        func(*fault) kinlease.Option { return sink(untilCancelled) },
		"a sink that ignores its context": func(f *fault) kinlease.Option { return sink(func(context.Context) error { return f.hang() }) },
		"the Acquired hook": func(*fault) kinlease.Option {
			return kinlease.WithHooks(kinlease.Hooks{Acquired: func(ctx context.Context, _ kinlease.Event) error { return untilCancelled(ctx) }})
		},
	}, func(t *testing.T, option func(*fault) kinlease.Option) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var bug fault
			defer bug.end()
			c := r.Start("a", option(&bug))
			time.Sleep(5 * time.Second)
			began := time.Now()
			require.NoError(t, c.Stop())
			assert.Less(t, time.Since(began), 3*time.Second)
			assert.Empty(t, c.Events("Error"))
			assert.Equal(t, kinlease.ReasonHandedOver, c.Events("Released")[0].Reason)
		})
	})
}

func TestCloseKeepsToItsContext(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Rig) []kinlease.Option{
		"the leases table is throttled": func(r *rig.Rig) []kinlease.Option {
			r.Break(rig.Refusal("ProvisionedThroughputExceededException"), rig.Calling("release"))
			return nil
		},
		"DynamoDB is silent": func(r *rig.Rig) []kinlease.Option {
			time.AfterFunc(19*time.Second, func() { r.Break(rig.Silence, rig.IsWrite) })
			return []kinlease.Option{kinlease.WithClientRecordMaxAge(time.Minute)}
		},
		"a claim is not answered": func(r *rig.Rig) []kinlease.Option {
			r.Break(rig.Silence, rig.Calling("claim"))
			return []kinlease.Option{kinlease.WithClientRecordMaxAge(time.Minute)}
		},
		"the Released hook waits": func(*rig.Rig) []kinlease.Option {
			return []kinlease.Option{kinlease.WithHooks(kinlease.Hooks{Released: func(ctx context.Context, _ kinlease.Event) { <-ctx.Done() }})}
		},
	}, func(t *testing.T, arrange func(*rig.Rig) []kinlease.Option) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			reader := r.New("a", append(arrange(r), kinlease.WithDrainTimeout(time.Minute))...).Pull()
			time.Sleep(20 * time.Second)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			began := time.Now()
			_ = reader.Close(ctx)
			assert.Less(t, time.Since(began), 6*time.Second)
		})
	})
}

func TestALapseIsToldAtOnceAndItsCheckpointStoredLater(t *testing.T) {
	rig.Each(t, rig.Outages, func(t *testing.T, outage fake.Fault) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var events rig.List[rig.Event]
			r.Put(3)
			c := r.Start("a", kinlease.WithCommitFrequency(time.Hour), tracing(&events))
			r.AwaitAll(time.Second)
			heal := r.Break(outage, rig.To(fake.DynamoDB))
			time.Sleep(rig.MaxAge + time.Second)
			assert.Equal(t, []error{kinlease.ErrLeaseLost}, c.Errors("Released"))
			assert.Empty(t, c.Status().Shards)
			epoch, told := c.Events("Released")[0].LeaseEpoch, events.Len()

			time.Sleep(5 * rig.MaxAge)
			heal()
			r.AwaitHolding(c, 1)
			time.Sleep(time.Second)
			assert.Equal(t, rig.Span(0, 3), r.IDs(), "nothing is repeated")
			for _, e := range events.All()[told:] {
				assert.NotEqual(t, epoch, e.LeaseEpoch, "%s after Released", e.Hook)
			}
		})
	})
}
