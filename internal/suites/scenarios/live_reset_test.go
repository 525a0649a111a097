package scenarios

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

// resetScenario is a rig.Scenario in which checkpoints may go back.
func resetScenario(t *testing.T, shards int, test func(*testing.T, *rig.Rig)) {
	t.Helper()
	t.Parallel()
	rig.Run(t, shards, test)
}

// awaitReplay requires the deliveries from the given one on to bring all of some shards'
// records, each once, and those of each key in order.
func awaitReplay(r *rig.Rig, from int, shards ...string) {
	r.T.Helper()
	records := 0
	for _, shard := range shards {
		records += len(r.Records(shard))
	}
	replayed := func() []rig.Delivery {
		other := func(d rig.Delivery) bool { return !slices.Contains(shards, d.ShardID) }
		return slices.DeleteFunc(slices.Clone(r.Deliveries()[from:]), other)
	}
	r.Until(time.Minute, "the shards have been read again", func() bool { return len(replayed()) >= records })
	time.Sleep(2 * time.Second)
	require.Len(r.T, replayed(), records)
	next := map[string]int{}
	for _, d := range replayed() {
		require.GreaterOrEqual(r.T, rig.ID(d.Record), next[d.PartitionKey], "a key's records are out of order")
		next[d.PartitionKey] = rig.ID(d.Record) + 1
	}
}

// splitTwice leaves shard 0 with a child, 5, and two grandchildren, 6 and 7, beside shards 1 to 3.
func splitTwice(r *rig.Rig) {
	r.Put(1000)
	low, _ := r.Split(kinesis.ShardID(0))
	r.Put(1000)
	r.Split(low)
	r.Put(1000)
}

func TestALiveResetRepeatsItsShardsInOrderAndTouchesNoOther(t *testing.T) {
	rig.Each(t, rig.Transports, func(t *testing.T, transport []kinlease.Option) {
		resetScenario(t, 4, func(t *testing.T, r *rig.Rig) {
			splitTwice(r)
			r.StartFleet(3, 6, nil, transport...)
			r.AwaitAll(time.Minute)
			r.Settle(6)
			began := time.Now()

			r.Operator(operator).MustReset(kinlease.Oldest(), "0")

			awaitReplay(r, 3000, shardIDs(0, 4, 5, 6, 7)...)
			once := map[string]int{}
			for _, id := range shardIDs(0, 4, 5, 6, 7) {
				once[id] = 1
			}
			assert.Equal(t, once, r.Moves(began))
			assert.ElementsMatch(t, shardIDs(0, 4, 5, 6, 7), deliveringSince(r, began))
			assert.Len(t, withReason(r.Events("Released"), kinlease.ReasonPaused), 3)
			assert.Empty(t, r.Events("Error"))
		})
	})
}

func TestNoCallUnderAnOldLeaseFollowsAReset(t *testing.T) {
	freezes := map[string]time.Duration{"a slow owner": 0, "a frozen owner": 8 * time.Second}
	rig.Each(t, freezes, func(t *testing.T, frozen time.Duration) {
		resetScenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var freezer rig.Freezer
			r.Put(500)
			r.New("a").Go(freezer.Handle)
			op := r.Operator(operator)
			r.AwaitDeliveries(5, time.Minute)
			plan, err := op.PlanReset(op.Context(), rig.Stream, kinlease.Oldest())
			require.NoError(t, err)
			r.AwaitDeliveries(100, time.Minute) // the plan's checkpoint is passed
			freezer.Freeze(r, "a", frozen)

			require.NoError(t, plan.Apply(op.Context()))

			from := len(r.Deliveries())
			awaitReplay(r, from, kinesis.ShardID(0))
			assert.Greater(t, r.Deliveries()[from].LeaseEpoch, r.Deliveries()[from-1].LeaseEpoch)
		})
	})
}

func TestALiveResetSkipsABacklogAndFreesAParkedShard(t *testing.T) {
	resetScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(5)
		r.New("a", kinlease.WithParking()).Go(rig.Failing(0))
		awaitParkings(r, 6)
		r.Operator(operator).MustReset(kinlease.Latest())
		from := len(r.Deliveries())
		r.Put(1)
		r.AwaitDeliveries(from+1, 3*time.Second)
		assert.Equal(t, []int{5}, r.IDs()[from:])
	})
}

func TestAResetLeavesAnOperatorsPause(t *testing.T) {
	resetScenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		r.StartFleet(2, 2, nil)
		r.AwaitAll(time.Minute)
		op := r.Operator(operator)
		op.MustPause("1")
		op.MustReset(kinlease.Oldest())
		assert.Equal(t, shardIDs(0), deliveringFor(r, 5*time.Second))
		op.MustResume("1")
		awaitReplay(r, 20, shardIDs(0, 1)...)
	})
}

// The leader describes a stream once a minute, and until then would begin new shards at the old start.
func TestALiveResetMovesTheStartOfFutureShards(t *testing.T) {
	resetScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(2, 1, nil, kinlease.WithStartPosition(kinlease.AtTime(r.Now().Add(time.Hour))))
		r.Put(10)
		r.Operator(operator).MustReset(kinlease.Oldest())
		r.Split(kinesis.ShardID(0))
		r.Put(10)
		r.AwaitExactlyOnce(20 * time.Second)
	})
}

func TestALiveResetTakesEveryClientsWatermarkBack(t *testing.T) {
	rig.Each(t, map[string]bool{"all are live": false, "one is cut off": true}, func(t *testing.T, cutOff bool) {
		resetScenario(t, 2, func(t *testing.T, r *rig.Rig) {
			var replaying atomic.Bool
			wait, unblock := r.Blocking(func(*kinlease.Record) bool { return replaying.Load() })
			fleet := r.StartFleet(3, 2, wait, kinlease.WithScanInterval(time.Second))
			time.Sleep(20 * time.Second)
			to := r.Now()
			r.Put(20)
			time.Sleep(longestTrail)
			require.True(t, fleet[2].Watermark(rig.Stream).After(to))
			replaying.Store(true)
			heal := r.Break(rig.Reset, func(c fake.Call) bool { return cutOff && c.Caller == fleet[2].Name })
			r.Break(fake.Fault{Delay: 2 * time.Second}, func(c fake.Call) bool { // the leader sees the leases unmoved
				return c.Caller == operator && c.Table == rig.LeasesTable && rig.IsWrite(c)
			})

			r.Operator(operator).MustReset(kinlease.AtTime(to), "1")

			heal()
			if cutOff {
				r.Until(time.Minute, "it has joined again", func() bool { return fleet[2].Status().Joined })
				time.Sleep(time.Second)
			}
			for range 100 {
				for _, c := range fleet {
					require.Equal(t, to.UTC(), c.Watermark(rig.Stream).UTC(), c.Name)
				}
				time.Sleep(100 * time.Millisecond)
			}
			unblock()
			awaitWatermarks(r, longestTrail)
		})
	})
}

func TestALateHeartbeatBringsNoWatermarkFromBeforeAReset(t *testing.T) {
	resetScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var replaying atomic.Bool
		wait, _ := r.Blocking(func(*kinlease.Record) bool { return replaying.Load() })
		fleet := r.StartFleet(2, 1, wait, kinlease.WithScanInterval(time.Second),
			kinlease.WithClientRecordMaxAge(12*time.Second))
		to := r.Now()
		r.Put(1)
		time.Sleep(longestTrail)
		replaying.Store(true)
		repeated := r.BreakOnce(fake.Fault{Repeat: 5 * time.Second}, func(c fake.Call) bool {
			return c.Caller == fleet[0].Name && rig.Purpose(c) == "heartbeat"
		})
		r.Until(time.Minute, "a heartbeat is to land again", repeated)
		r.Operator(operator).MustReset(kinlease.AtTime(to))
		time.Sleep(10 * time.Second)
		assert.False(t, fleet[1].Watermark(rig.Stream).After(to))
	})
}

// atWrite calls strike before the operator's nth write that is not a heartbeat, and then has its calls meet a fault.
func atWrite(r *rig.Rig, n int, strike func() fake.Fault) (struck func() bool, heal func()) {
	var writes atomic.Int64
	var fault atomic.Pointer[fake.Fault]
	heal = r.Inject(func(c fake.Call) fake.Fault {
		if c.Caller != operator {
			return fake.Fault{}
		}
		if rig.IsWrite(c) && rig.Purpose(c) != "heartbeat" && writes.Add(1) == int64(n) {
			fault.Store(new(strike()))
		}
		if fault.Load() == nil {
			return fake.Fault{}
		}
		return *fault.Load()
	})
	return func() bool { return fault.Load() != nil }, heal
}

// atEveryWrite runs a test for each write of a reset, on a fleet that has read a parent, 0, and its children.
func atEveryWrite(t *testing.T, test func(t *testing.T, r *rig.Rig, n int) (struck bool)) {
	rig.SkipUnderRaceDetector(t)
	t.Parallel()
	n := 0
	for struck := true; struck; {
		n++
		t.Run(fmt.Sprint("write ", n), func(t *testing.T) {
			struck = false
			rig.Run(t, 2, func(t *testing.T, r *rig.Rig) {
				r.Put(20)
				r.Split(kinesis.ShardID(0))
				r.Put(20)
				r.StartFleet(2, 3, nil, kinlease.WithScanInterval(time.Second))
				r.AwaitAll(time.Minute)
				struck = test(t, r, n)
			})
		})
	}
	assert.Greater(t, n, 6, "the seat, the pause, three moves and the resume are writes")
}

func TestALiveResetThatIsKilledIsReportedAndCompletedByARerun(t *testing.T) {
	atEveryWrite(t, func(t *testing.T, r *rig.Rig, n int) bool {
		ctx, kill := context.WithCancel(t.Context())
		defer kill()
		struck, heal := atWrite(r, n, func() fake.Fault { kill(); return rig.Reset })
		err := r.Operator(operator).Reset(ctx, kinlease.Oldest(), "0")
		heal()
		if err != nil {
			next := r.Operator("next")
			time.Sleep(3 * time.Second)
			assert.Len(t, r.Deliveries(), 40, "a reset that is half done delivers nothing")
			paused := len(troubleOfAll(r)) > 0
			assert.Equal(t, paused, slices.Contains(next.Codes(), "interrupted"))
			assert.Equal(t, paused, next.Resume(next.Context(), rig.Stream) != nil, "resume must say that it cannot")
			next.MustReset(kinlease.Oldest(), "0")
		}
		awaitReplay(r, 40, shardIDs(0, 2, 3)...)
		assert.Empty(t, r.Operator("last").Codes())
		assert.Empty(t, r.Events("Error"))
		return struck()
	})
}

func TestAnOperatorWhoWakesUndoesNoLaterReset(t *testing.T) {
	atEveryWrite(t, func(t *testing.T, r *rig.Rig, n int) bool {
		const frozenFor = 25 * time.Second
		struck, heal := atWrite(r, n, func() fake.Fault { return fake.Fault{Delay: frozenFor, Frozen: true} })
		first := make(chan error, 1)
		go func() { first <- r.Operator(operator).Reset(t.Context(), kinlease.Oldest(), "0") }()
		time.Sleep(5 * time.Second)
		if !struck() {
			require.NoError(t, <-first)
			return false
		}
		heal() // the calls that are under way stay held up
		r.Break(fake.Fault{Delay: frozenFor, Frozen: true}, func(c fake.Call) bool {
			return c.Caller == operator && rig.Purpose(c) == "heartbeat"
		})
		second := r.Operator("second")
		second.MustReset(kinlease.Latest())
		from := len(r.Deliveries())
		t.Log("the first operator's result:", <-first)
		time.Sleep(2 * frozenFor)
		r.Put(20)
		time.Sleep(5 * time.Second)
		assert.ElementsMatch(t, rig.Span(40, 60), r.IDs()[from:])
		assert.Empty(t, second.Codes())
		return true
	})
}

func TestALiveResetGoesOnThroughChangesOfTheFleet(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Rig){
		"the leader crashes": func(r *rig.Rig) { r.Clients()[0].Kill() },
		"a client joins":     func(r *rig.Rig) { r.Start("joiner") },
		"a child splits":     func(r *rig.Rig) { r.Split(kinesis.ShardID(2)) },
		"all are replaced": func(r *rig.Rig) {
			r.Clients()[0].Kill()
			r.Clients()[1].Kill()
			r.Start("successor")
		},
	}, func(t *testing.T, change func(*rig.Rig)) {
		atEveryWrite(t, func(t *testing.T, r *rig.Rig, n int) bool {
			struck, _ := atWrite(r, n, func() fake.Fault { change(r); return fake.Fault{} })
			r.Operator(operator).MustReset(kinlease.Oldest(), "0")
			awaitReplay(r, 40, shardIDs(0, 2, 3)...)
			return struck()
		})
	})
}

func TestOfTwoResetsAtOnceOneIsRefused(t *testing.T) {
	gaps := map[string]time.Duration{"together": 0, "in turn": 200 * time.Millisecond}
	rig.Each(t, gaps, func(t *testing.T, apart time.Duration) {
		resetScenario(t, 2, func(t *testing.T, r *rig.Rig) {
			r.Put(20)
			r.StartFleet(2, 2, nil)
			r.AwaitAll(time.Minute)
			results := make(chan error)
			for _, name := range []string{"one", "other"} {
				op := r.Operator(name)
				go func() { results <- op.Reset(t.Context(), kinlease.Oldest()) }()
				time.Sleep(apart)
			}
			errs := []error{<-results, <-results}
			assert.Contains(t, errs, nil)
			assert.ErrorContains(t, errors.Join(errs...), "no position was changed: another operator")
			awaitReplay(r, 20, shardIDs(0, 1)...)
		})
	})
}

// The backfill has all that it needs but one shard, which it reaches while the reset waits for that shard's drain.
func TestABackfillDoesNotEndInTheMiddleOfAReset(t *testing.T) {
	resetScenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		time.Sleep(time.Second)
		wait, unblock := r.Blocking(rig.OnShard(kinesis.ShardID(1)))
		backfill := r.New("backfill", stopAt(r.Now())).Go(wait)
		time.Sleep(20 * time.Second)
		heal := r.Break(rig.Refusal("ThrottlingException"), func(c fake.Call) bool {
			return c.Caller == operator && c.Table == rig.LeasesTable && rig.IsWrite(c)
		})
		time.AfterFunc(2*time.Second, unblock)
		time.AfterFunc(20*time.Second, heal)

		r.Operator(operator).MustReset(kinlease.Oldest(), "0")

		require.NoError(t, backfill.Wait(time.Minute))
		assert.Len(t, r.DeliveredFrom(kinesis.ShardID(0)), 2*len(r.Records(kinesis.ShardID(0))))
	})
}

func TestAPlanIsRefusedOnceItsStreamIsRecreated(t *testing.T) {
	resetScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(1, 1, nil)
		op := r.Operator(operator)
		plan, err := op.PlanReset(op.Context(), rig.Stream, kinlease.Latest())
		require.NoError(t, err)
		require.NoError(t, r.Kinesis.DeleteStream(rig.Stream))
		time.Sleep(2 * time.Second)
		require.NoError(t, r.Kinesis.CreateStream(rig.Stream, 1))
		r.Put(1)
		for range 2 {
			assert.ErrorContains(t, plan.Apply(op.Context()), "recreated since the plan was made")
		}
		r.AwaitExactlyOnce(time.Minute)
	})
}

func TestBothPlansRefuseAnApplicationWithASink(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		s := &sink{}
		r.Put(1)
		r.New("a", s.option()).Go(s.handle)
		r.AwaitAll(time.Minute)
		op := r.Operator(operator)
		_, err := op.PlanReset(op.Context(), rig.Stream, kinlease.Oldest())
		assert.ErrorContains(t, err, "has a sink")
		_, err = op.PlanSkip(op.Context(), rig.Stream, "0", r.Deliveries()[0].Checkpoint())
		assert.ErrorContains(t, err, "sink keeps the position")
	})
}
