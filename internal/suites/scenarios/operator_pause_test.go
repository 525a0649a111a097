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
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// These tests are of an operator's pause. pause_test.go has those of Consumer.Pause.

const operator = "operator"

// pastAnyStall is longer than any rule waits before it names a shard.
const pastAnyStall = 80 * time.Second

// deliveringSince returns the shards that have delivered since a moment.
func deliveringSince(r *rig.Rig, since time.Time) []string {
	seen := map[string]bool{}
	shards := []string{}
	for _, d := range r.Deliveries() {
		if !d.At.Before(since) && !seen[d.ShardID] {
			seen[d.ShardID] = true
			shards = append(shards, d.ShardID)
		}
	}
	return shards
}

// deliveringFor lets time pass, and returns the shards that deliver meanwhile.
func deliveringFor(r *rig.Rig, d time.Duration) []string {
	since := time.Now()
	time.Sleep(d)
	return deliveringSince(r, since)
}

func shardIDs(numbers ...int) (ids []string) {
	for _, n := range numbers {
		ids = append(ids, kinesis.ShardID(n))
	}
	return ids
}

// troubleOfAll returns the reason and the shard of each living client's trouble.
func troubleOfAll(r *rig.Rig) (trouble []string) {
	for _, c := range livingClients(r) {
		for _, e := range c.Status().Trouble {
			trouble = append(trouble, string(e.Reason)+" "+e.ShardID)
		}
	}
	return trouble
}

// Both paused shards are one client's, so that leaving them out of the count would move a third.
func TestAPauseStopsOnlyItsShardsAndRepeatsNothing(t *testing.T) {
	rig.ScenarioPerTransport(t, 4, func(t *testing.T, r *rig.Rig) {
		var draining rig.List[kinlease.Reason]
		fleet, stopProducing := r.StartBusyFleet(2, 4, kinlease.WithHooks(kinlease.Hooks{
			Draining: func(_ context.Context, e kinlease.Event) error { draining.Add(e.Reason); return nil },
		}))
		paused := []string{fleet[1].Status().Shards[0].ShardID, fleet[1].Status().Shards[1].ShardID}
		others := []string{fleet[0].Status().Shards[0].ShardID, fleet[0].Status().Shards[1].ShardID}
		drained := len(draining.All())
		began := time.Now()

		op := r.Operator(operator)
		op.MustPause(paused...)

		assert.Equal(t, []kinlease.Reason{kinlease.ReasonPaused, kinlease.ReasonPaused}, draining.All()[drained:])
		assert.Len(t, withReason(fleet[1].Events("Released"), kinlease.ReasonPaused), 2)
		for _, shard := range paused {
			assert.Empty(t, r.Lease(shard).String("owner"))
			assert.Len(t, r.DeliveredFrom(shard), r.Checkpointed(shard))
		}
		assert.ElementsMatch(t, others, deliveringFor(r, 20*time.Second))
		assert.Empty(t, r.Moves(began))

		op.MustResume()
		r.AwaitHolding(fleet[1], 2)
		stopProducing()
		r.AwaitExactlyOnce(time.Minute)
		assert.Equal(t, map[string]int{paused[0]: 1, paused[1]: 1}, r.Moves(began))
	})
}

func TestAPauseIsNoStallAndHoldsTheWatermarkBack(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		fleet := r.StartFleet(3, 2, nil, kinlease.WithScanInterval(time.Second))
		awaitWatermarks(r, longestTrail)
		op := r.Operator(operator)
		op.MustPause("1")
		pausedAt := r.Now()
		assert.Len(t, troubleOfAll(r), 1)
		time.Sleep(pastAnyStall)

		assert.Empty(t, r.Events("Error"))
		assert.Equal(t, []string{"paused " + kinesis.ShardID(1)}, troubleOfAll(r))
		trouble := fleet[0].Status().Trouble[0]
		assert.Equal(t, rig.Stream, trouble.Stream)
		assert.Equal(t, 24*time.Hour, trouble.Retention)
		assert.ErrorContains(t, trouble.Err, "kinlease resume")
		assertHeldAt(r, pausedAt)
		assert.Empty(t, op.Codes())

		op.MustResume("1")
		awaitWatermarks(r, longestTrail)
		assert.Empty(t, troubleOfAll(r))
	})
}

func TestAPauseDrainsEveryWayOfReading(t *testing.T) {
	type start func(r *rig.Rig) *rig.Client
	rig.Each(t, map[string]start{
		"manual acks": func(r *rig.Rig) *rig.Client {
			return r.New("a", rig.Manual).Go(rig.AckingAfter(3 * time.Second))
		},
		"pulling": func(r *rig.Rig) *rig.Client { return r.New("a").GoPull(rig.Taking(20 * time.Millisecond)) },
		"batches": func(r *rig.Rig) *rig.Client {
			return r.New("a", kinlease.WithBatch(50, 1<<20, time.Second)).GoBatch(nil)
		},
		"by key": func(r *rig.Rig) *rig.Client {
			return r.New("a", kinlease.WithKeyConcurrency(4)).Go(rig.Taking(300 * time.Millisecond))
		},
		"a sink": func(r *rig.Rig) *rig.Client {
			s := &sink{}
			return r.New("a", s.option()).Go(s.handle)
		},
	}, func(t *testing.T, start start) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			start(r)
			stopProducing := r.Produce(1, 100*time.Millisecond)
			r.AwaitDeliveries(20, time.Minute)
			op := r.Operator(operator)
			op.MustPause()
			assert.Len(t, r.Deliveries(), r.Checkpointed(kinesis.ShardID(0)))
			assert.Empty(t, deliveringFor(r, 5*time.Second))
			op.MustResume()
			stopProducing()
			r.AwaitExactlyOnce(time.Minute)
		})
	})
}

func TestAPauseLastsThroughRestartsAndHoldsUpDescendants(t *testing.T) {
	rig.Each(t, map[string][]string{"a shard": {"0"}, "the stream": nil}, func(t *testing.T, shards []string) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			fleet, stopProducing := r.StartBusyFleet(2, 2)
			op := r.Operator(operator)
			op.MustPause(shards...)
			pausedAt := time.Now()

			r.Split(kinesis.ShardID(0))
			fleet[0].Kill()
			time.Sleep(2 * rig.Takeover)
			fleet[1].MustShutdown()
			r.Split(kinesis.ShardID(1))
			r.Start("later")
			time.Sleep(5 * time.Second)

			if shards == nil {
				assert.Empty(t, deliveringSince(r, pausedAt))
			} else {
				assert.ElementsMatch(t, shardIDs(1, 4, 5), deliveringSince(r, pausedAt))
			}
			op.MustResume(shards...)
			stopProducing()
			r.AwaitAll(time.Minute)
		})
	})
}

func TestThePauseOfAFinishedShardHoldsUpItsChildren(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Split(kinesis.ShardID(0))
		r.StartBusyFleet(1, 3)
		op := r.Operator(operator)
		op.MustPause("0")
		assert.Equal(t, shardIDs(1), deliveringFor(r, 3*time.Second))
		assert.ErrorContains(t, op.Resume(op.Context(), rig.Stream, "2"), "its ancestor "+kinesis.ShardID(0))
		op.MustResume("0")
		r.AwaitShardsDelivering(3, 5*time.Second)
	})
}

func TestResumingAStreamEndsAllItsPauses(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.StartBusyFleet(1, 2)
		op := r.Operator(operator)
		op.MustPause("0")
		op.MustPause()
		op.MustPause()
		assert.Len(t, op.MustStatus().Streams[0].Pauses, 2)
		assert.ErrorContains(t, op.Resume(op.Context(), rig.Stream, "0"), "resume the stream")
		assert.Empty(t, deliveringFor(r, 3*time.Second))
		op.MustResume()
		r.AwaitShardsDelivering(2, 5*time.Second)
		op.MustResume()
		op.MustResume("1")
	})
}

func TestAStoppedApplicationStartsPaused(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(1, 2, nil)[0].MustShutdown()
		op := r.Operator(operator)
		assert.Less(t, op.MustPause("1"), time.Second)
		r.Put(50)
		r.Start("later")
		assert.Equal(t, shardIDs(0), deliveringFor(r, 5*time.Second))
	})
}

func TestPauseEvictsAFrozenOwner(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var freezer rig.Freezer
		r.New("frozen").Go(freezer.Handle)
		stopProducing := r.Produce(5, 100*time.Millisecond)
		r.AwaitDeliveries(10, time.Minute)
		freezer.Freeze(r, "frozen", 10*time.Second)

		op := r.Operator(operator)
		took := op.MustPause()

		assert.Greater(t, took, rig.MaxAge)
		assert.Less(t, took, 2*rig.MaxAge)
		assert.Empty(t, deliveringFor(r, 20*time.Second))
		op.MustResume()
		stopProducing()
		r.AwaitAll(time.Minute)
	})
}

// The lease is free throughout the pause's first seconds, and a client that has the old plan is about to claim it.
func TestPauseWaitsForAClientThatIsAboutToClaim(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.StartBusyFleet(1, 2)
		slow := func(c fake.Call) bool {
			readsPlan := c.Operation == "GetItem" && rig.Mentions(c, `"plan"`) && len(r.Rows("pauses")) > 0
			return c.Caller == "joiner" && (readsPlan || rig.Purpose(c) == "claim")
		}
		r.Break(fake.Fault{Delay: 900 * time.Millisecond}, slow)
		r.Start("joiner")
		r.Until(time.Minute, "a shard is between owners", func() bool { return len(r.Events("Released")) > 0 })

		r.Operator(operator).MustPause(r.Events("Released")[0].ShardID)

		assert.NotContains(t, deliveringFor(r, 5*time.Second), r.Events("Released")[0].ShardID)
	})
}

func TestAPauseStaysInForceIfItsContextEnds(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		slow := kinesis.ShardID(0)
		wait, unblock := r.Blocking(rig.OnShard(slow))
		r.StartFleet(1, 2, wait)
		r.Produce(6, 100*time.Millisecond)
		r.AwaitShardsDelivering(2, time.Minute)
		op := r.Operator(operator)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()

		err := op.Pause(ctx, rig.Stream, slow)

		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "stays in force")
		assert.Less(t, op.MustPause("1"), 3*time.Second, "another shard's pause waits for no drain but its own")
		unblock()
		op.MustPause(slow)
		assert.Empty(t, deliveringFor(r, 3*time.Second))
	})
}

func TestPausesOfTwoOperatorsBothHold(t *testing.T) {
	rig.Scenario(t, 3, func(t *testing.T, r *rig.Rig) {
		r.StartBusyFleet(2, 3)
		var both sync.WaitGroup
		for _, shard := range []string{"0", "1"} {
			op := r.Operator("operator-" + shard)
			both.Go(func() { assert.NoError(t, op.Pause(t.Context(), rig.Stream, shard)) })
		}
		both.Wait()
		assert.Equal(t, shardIDs(2), deliveringFor(r, 3*time.Second))
	})
}

func TestAPausedShardGivesUpItsRoom(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Produce(6, 100*time.Millisecond)
		r.StartFleet(1, 1, nil, kinlease.WithMaxShards(1))
		r.Operator(operator).MustPause("0")
		assert.Equal(t, shardIDs(1), deliveringFor(r, 3*time.Second))
		assert.Equal(t, []string{"paused " + kinesis.ShardID(0)}, troubleOfAll(r))
	})
}

func TestAParkedShardIsPausedSkippedAndResumed(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		r.New("a", kinlease.WithParking()).Go(rig.Failing(1))
		awaitParkings(r, 6) // so that the next attempt is half a minute away
		op := r.Operator(operator)
		op.MustPause("0")
		plan, err := op.PlanSkip(op.Context(), rig.Stream, "0", parkings(r)[0].Record.Checkpoint())
		require.NoError(t, err)
		require.NoError(t, plan.Apply(op.Context()))
		time.Sleep(2 * time.Second)
		assert.Equal(t, []string{"paused " + kinesis.ShardID(0)}, troubleOfAll(r))

		op.MustResume("0")

		r.AwaitAll(3 * time.Second)
		require.NoError(t, plan.Apply(op.Context()), "a skip may be repeated")
	})
}

func TestAStopPositionWaitsForAPausedShard(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(1, 2, nil)[0].MustShutdown()
		op := r.Operator(operator)
		op.MustPause("1")
		r.Put(20)
		time.Sleep(time.Second)
		backfill := r.Start("backfill", stopAt(r.Now()))
		time.Sleep(pastAnyStall)
		assert.True(t, backfill.Running())
		assert.Empty(t, r.Events("Error"))
		op.MustResume()
		require.NoError(t, backfill.Wait(time.Minute))
		r.AwaitExactlyOnce(time.Second)
	})
}

func TestAPauseIsOfOneStreamAndOutlastsItsRemoval(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(secondStream, 1))
		c := r.StartFleet(1, 2, nil, kinlease.WithStreams(secondStream))[0]
		op := r.Operator(operator)
		op.MustPause("0")
		require.NoError(t, c.RemoveStream(t.Context(), rig.Stream))
		time.Sleep(3 * time.Second)
		assert.Empty(t, troubleOfAll(r))
		require.NoError(t, c.AddStream(t.Context(), rig.Stream))
		r.PutKeyed(rig.Stream, "key", 0)
		putRefunds(r, 1)
		time.Sleep(3 * time.Second)
		require.Len(t, r.Deliveries(), 1)
		assert.Equal(t, secondStream, r.Deliveries()[0].Stream)
		op.MustResume()
		r.AwaitDeliveries(2, 5*time.Second)
	})
}

func TestOnlyThePauseOfAWholeStreamHoldsForARecreatedOne(t *testing.T) {
	rig.Each(t, map[string][]string{"a shard": {"0"}, "the stream": nil}, func(t *testing.T, shards []string) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.StartFleet(1, 1, nil)
			op := r.Operator(operator)
			op.MustPause(shards...)
			require.NoError(t, r.Kinesis.DeleteStream(rig.Stream))
			time.Sleep(2 * time.Second)
			require.NoError(t, r.Kinesis.CreateStream(rig.Stream, 1))
			r.Put(1)
			assert.Len(t, deliveringFor(r, 10*time.Second), len(shards))
			assert.Len(t, op.MustStatus().Streams[0].Pauses, 1-len(shards))
			op.MustResume()
			r.AwaitExactlyOnce(10 * time.Second)
		})
	})
}

func TestRecordsThatExpireDuringAPauseAreReported(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		const retention = time.Hour
		require.NoError(t, r.Kinesis.SetRetention(rig.Stream, retention))
		r.Put(1)
		r.Start("a", rig.SlowTimers(20*time.Second)...)
		r.AwaitDeliveries(1, time.Minute)
		op := r.Operator(operator)
		op.MustPause()
		r.Put(1)
		time.Sleep(retention/2 - time.Minute)
		assert.Empty(t, op.Codes())
		time.Sleep(2 * time.Minute)
		assert.Equal(t, []string{"paused"}, op.Codes())

		time.Sleep(retention)
		assert.Contains(t, op.Codes(), "possible_gap")
		op.MustResume()
		r.Until(time.Minute, "the gap is reported", func() bool { return len(r.Gaps()) > 0 })
	})
}

func TestOperatorsRefuseBesideAClientThatKnowsNoPauses(t *testing.T) {
	type act func(*rig.Operator) error
	acts := map[string]act{
		"pause": func(op *rig.Operator) error { return op.Pause(op.Context(), rig.Stream) },
		"reset": func(op *rig.Operator) error { return op.Reset(op.Context(), kinlease.Oldest()) },
	}
	rig.Each(t, acts, func(t *testing.T, act act) {
		joins := map[string]time.Duration{"it is there": 0, "it joins": 2 * time.Second}
		rig.Each(t, joins, func(t *testing.T, after time.Duration) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				r.StartFleet(1, 1, rig.AckingAfter(5*time.Second), rig.Manual)
				stopProducing := r.Produce(1, 100*time.Millisecond)
				r.AwaitDeliveries(1, time.Minute)
				op := r.Operator(operator)
				refusal := make(chan error, 1)
				go func() {
					time.Sleep(time.Second)
					refusal <- act(op)
				}()
				time.Sleep(after)
				old := r.Start("old")
				r.Until(time.Second, "it has joined", func() bool { return old.Status().Joined })
				r.MarkAsReleased("old")

				assert.ErrorContains(t, <-refusal, `client "old" is live and is of an earlier release`)

				status := op.MustStatus()
				assert.Empty(t, status.Streams[0].Pauses)
				assert.NotContains(t, op.Codes(), "interrupted")
				r.AwaitShardsDelivering(1, 10*time.Second)
				stopProducing()
				r.AwaitExactlyOnce(time.Minute)
			})
		})
	})
}

func TestStatusNamesAClientThatWouldIgnoreAPause(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(1, 1, nil)
		op := r.Operator(operator)
		op.MustPause()
		r.MarkAsReleased("a")
		assert.Equal(t, []string{"pause_ignored"}, op.Codes())
		op.MustResume()
		r.Settle(1)
		assert.Empty(t, op.Codes())
	})
}

func TestALostRowEndsItsPauses(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.StartBusyFleet(1, 1)
		op := r.Operator(operator)
		op.MustPause()
		require.True(t, r.DB.DeleteRow(rig.ClientsTable, rig.App, "fleet#pauses"))
		r.AwaitShardsDelivering(1, 5*time.Second)
		op.MustPause()
		assert.Empty(t, deliveringFor(r, 3*time.Second))
	})
}

// The leader reads the fleet, and then stands still. Meanwhile the plan comes to obey a
// pause, as if a leader of an earlier term had written it late.
func TestALeaderUndoesNoPauseThatItHasNotRead(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(1, 1, nil)
		r.Operator(operator).MustPause()
		pauses := r.DB.Snapshot(rig.ClientsTable)
		require.True(t, r.DB.DeleteRow(rig.ClientsTable, rig.App, "fleet#pauses"))
		r.Inject(func(c fake.Call) fake.Fault {
			if c.Operation == "Query" && c.Table == rig.LeasesTable && len(r.Rows("pauses")) == 0 {
				r.DB.Restore(pauses)
			}
			return fake.Fault{}
		})
		began := time.Now()
		time.Sleep(3 * time.Second)
		require.NotEmpty(t, r.Rows("pauses"))
		assert.Empty(t, r.Moves(began))
	})
}

func TestPauseEndsAlthoughItsRowGoesBack(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(1, 2, nil)
		op := r.Operator(operator)
		op.MustPause("0")
		backup := r.DB.Snapshot(rig.ClientsTable)
		op.MustResume()
		r.Settle(2)
		var restore sync.Once
		r.Inject(func(c fake.Call) fake.Fault {
			if c.Caller == operator && c.Operation == "Query" && len(r.Rows("pauses")[0].Map("streams")) > 0 {
				restore.Do(func() { r.DB.Restore(backup) })
			}
			return fake.Fault{}
		})
		assert.Less(t, op.MustPause("0"), 5*time.Second)
	})
}
