package scenarios

import (
	"context"
	"fmt"
	"slices"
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

// sink keeps a position for each shard. It answers zero for one that it lacks.
type sink struct {
	positions sync.Map
	asked     rig.List[kinlease.Event]
}

func (s *sink) option() kinlease.Option {
	return kinlease.WithSinkCheckpoints(func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
		s.asked.Add(e)
		stored, _ := s.positions.Load(e.ShardID)
		position, _ := stored.(kinlease.Checkpoint)
		return position, nil
	})
}

func (s *sink) handle(_ context.Context, record *kinlease.Record) error {
	s.positions.Store(record.ShardID, record.Checkpoint())
	return nil
}

// sinkAt returns a sink that has a shard's Kinesis record n up to an index.
func sinkAt(r *rig.Rig, shard string, n, index int) *sink {
	s := &sink{}
	s.positions.Store(shard, (&kinlease.Record{SequenceNumber: r.Records(shard)[n].Sequence, SubSequenceNumber: index}).Checkpoint())
	return s
}

// runWith runs a client with a sink for a while, and returns the records that it was given.
func runWith(r *rig.Rig, s *sink, options ...kinlease.Option) []int {
	r.T.Helper()
	c := r.New(fmt.Sprint("client-", len(r.Clients())), append(options, s.option())...).Go(s.handle)
	time.Sleep(15 * time.Second)
	require.NoError(r.T, c.Stop())
	return r.DeliveredTo(c.Name)
}

func TestReadingResumesJustAfterTheSinksPosition(t *testing.T) {
	type variant struct {
		record, index int
		want          []int
	}
	rig.Each(t, map[string]variant{
		"a plain record": {0, 0, rig.Span(1, 6)}, "an aggregate's first": {1, 0, rig.Span(2, 6)},
		"an aggregate's second": {1, 1, rig.Span(3, 6)}, "an aggregate's last": {1, 2, rig.Span(4, 6)}, "the last": {3, 0, nil},
	}, func(t *testing.T, v variant) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.PutTo(rig.Shard0, "0")
			r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(1, 4)))
			r.PutTo(rig.Shard0, "4", "5")
			assert.Equal(t, v.want, runWith(r, sinkAt(r, rig.Shard0, v.record, v.index)), "later than the table")
			assert.Equal(t, min(len(v.want), 1)*4, r.Checkpointed(rig.Shard0), "only acknowledgements move the table")
			r.RunSuccessor()
			assert.Equal(t, v.want, runWith(r, sinkAt(r, rig.Shard0, v.record, v.index)), "earlier than the table")
			assert.Empty(t, r.Events("Error"))
		})
	})
}

func TestAReplayLeavesTheTableAtItsHighest(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		r.RunSuccessor()
		var events rig.List[rig.Event]
		s := sinkAt(r, rig.Shard0, 1, 0)
		err := r.New("a", s.option(), tracing(&events)).Go(func(ctx context.Context, record *kinlease.Record) error {
			time.Sleep(rig.Commit)
			return rig.Failing(5)(ctx, record)
		}).Wait(time.Minute)
		assert.Equal(t, 10, r.Checkpointed(rig.Shard0))
		assert.False(t, slices.ContainsFunc(events.All(), func(e rig.Event) bool { return e.Hook == "Checkpointed" }))
		assert.Equal(t, r.Records(rig.Shard0)[9].Sequence, s.asked.All()[0].Checkpoint.String())
		assert.ErrorContains(t, err, "store "+r.Records(rig.Shard0)[5].Sequence+" as the shard's position in the sink")
		assert.NotContains(t, err.Error(), "kinlease skip")
		assert.True(t, storedFailure(r, rig.Shard0).Bool("sink"))

		assert.Equal(t, rig.Span(6, 10), runWith(r, sinkAt(r, rig.Shard0, 5, 0)))
		assert.Empty(t, storedFailure(r, rig.Shard0))
	})
}

func TestWithoutDeaggregationIndexZeroIsTheWholeRecord(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(0, 3)))
		r.PutTo(rig.Shard0, "3")
		assert.Equal(t, []int{3}, runWith(r, sinkAt(r, rig.Shard0, 0, 0), kinlease.WithoutDeaggregation()))
		assert.Equal(t, []int{-1, 3}, runWith(r, sinkAt(r, rig.Shard0, 0, 1), kinlease.WithoutDeaggregation()))
	})
}

func TestASinkThatReturnsTheTablesCheckpointChangesNothing(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Options = append(r.Options, kinlease.WithSinkCheckpoints(func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
			return e.Checkpoint, nil
		}))
		fleet, stop := r.StartBusyFleet(2, 1)
		r.Merge(r.Split(rig.Shard0))
		time.Sleep(5 * time.Second)
		fleet[0].MustShutdown()
		stop()
		r.AwaitExactlyOnce(10 * time.Second)
		assert.Empty(t, r.Events("Error"))
	})
}

func TestTheRecordsBetweenTheTableAndALaterSinkAreNoIdleStretch(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		r.RunSuccessor()
		r.Put(2)
		c := r.Start("ahead", append(rig.SlowTimers(time.Minute), sinkAt(r, rig.Shard0, 2, 0).option())...)
		time.Sleep(2 * time.Hour)
		require.NoError(t, c.Stop())
		assert.Equal(t, []int{1, 2}, runWith(r, sinkAt(r, rig.Shard0, 0, 0)))
	})
}

func TestASinkThatFailsGivesTheShardBack(t *testing.T) {
	rig.Each(t, map[string]func() error{
		"an error": func() error { return rig.ErrBoom }, "a panic": func() error { panic(rig.ErrBoom) },
	}, func(t *testing.T, fail func() error) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(3)
			a := r.Start("a", kinlease.WithSinkCheckpoints(func(context.Context, kinlease.Event) (kinlease.Checkpoint, error) {
				return kinlease.Checkpoint{}, fail()
			}))
			r.Until(5*time.Second, "it is given back", func() bool { return len(withReason(a.Events("Released"), kinlease.ReasonDeclined)) > 0 })
			assert.ErrorIs(t, a.Errors("Error")[0], rig.ErrBoom)
			assert.Equal(t, rig.Span(0, 3), runWith(r, &sink{}))
			assert.Empty(t, a.Events("Acquired"))
		})
	})
}

func TestAPositionThatIsNotTheShardsIsAStall(t *testing.T) {
	rig.Each(t, map[string][2]string{"a lower": {rig.Shard0, rig.Shard1}, "a higher": {rig.Shard1, rig.Shard0}}, func(t *testing.T, shards [2]string) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			r.Put(10)
			s := sinkAt(r, shards[0], 0, 0)
			position, _ := s.positions.Load(shards[0])
			s.positions.Store(shards[1], position)
			r.Start("a", s.option())
			stall := awaitStall(r)
			assert.Equal(t, shards[1], stall.ShardID)
			assert.ErrorContains(t, stall.Err, "correct it in the sink")
			assert.Empty(t, r.DeliveredFrom(shards[1]))
		})
	})
}

func TestWhatTheSinkHasLostAndKinesisHasTooIsAGap(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Rig) *sink{
		"an expired position": func(r *rig.Rig) *sink { return sinkAt(r, rig.Shard0, 0, 0) }, "none": func(*rig.Rig) *sink { return &sink{} },
	}, func(t *testing.T, backup func(*rig.Rig) *sink) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(2)
			restored := backup(r)
			for range 2 {
				r.RunSuccessor()
				time.Sleep(13 * time.Hour)
				r.Put(1)
			}
			r.RunSuccessor()
			require.Empty(t, r.Gaps())
			assert.Equal(t, []int{2, 3}, runWith(r, restored))
			assert.Len(t, r.Gaps(), 1)
		})
	})
}

func TestASinkThatIsShortOfAnAncestorIsGivenThatFirst(t *testing.T) {
	type backup struct {
		sink func(*rig.Rig) *sink
		has  int
	}
	rig.Each(t, map[string]backup{
		"part of it": {func(r *rig.Rig) *sink { return sinkAt(r, rig.Shard0, 1, 0) }, 2},
		"none of it": {func(*rig.Rig) *sink { return &sink{} }, 0},
	}, func(t *testing.T, b backup) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(3)
			r.Merge(r.Split(rig.Shard0)) // with empty shards between
			r.Put(3)
			require.Len(t, runWith(r, &sink{}), 6)

			restored := b.sink(r)
			c := r.New("restored", restored.option()).Go(restored.handle)
			time.Sleep(stallAfter + 5*time.Second)
			assert.Equal(t, rig.Span(b.has, 6), r.DeliveredTo(c.Name))
			assert.Empty(t, c.Events("Error"))
			for _, e := range restored.asked.All() {
				assert.Equal(t, e.Reason == kinlease.ReasonShardEnded, e.LeaseEpoch == 0, e.ShardID)
			}
		})
	})
}

func TestASinkThatStaysShortOfAnAncestorStallsItsDescendants(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		leaf := r.Merge(r.Split(rig.Shard0))
		r.Put(3)
		require.Len(t, runWith(r, &sink{}), 6)

		restored := sinkAt(r, rig.Shard0, 1, 0)
		c := r.Start("stores nothing", restored.option())
		r.Until(2*stallAfter, "a stall is reported", func() bool { return len(stalls(r)) > 0 })
		assert.ErrorContains(t, stalls(r)[0].Err,
			"`kinlease reset --app app --stream orders --shard "+rig.Shard0+" --to oldest --table-only --yes`")
		assert.Equal(t, []int{2}, r.DeliveredTo(c.Name), "the parent is read again only once")

		last := &kinlease.Record{SequenceNumber: r.Records(rig.Shard0)[2].Sequence}
		restored.positions.Store(rig.Shard0, last.Checkpoint())
		r.Until(time.Minute, "the descendant is read", func() bool { return len(r.DeliveredFrom(leaf)) == 6 })
		awaitNoTrouble(r, 20*time.Second)
	})
}

func TestAParentThatWasFinishedFromALaterSinkKeepsItsLastRecord(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		r.RunSuccessor()
		r.Put(2)
		r.Split(rig.Shard0)
		assert.Empty(t, runWith(r, sinkAt(r, rig.Shard0, 2, 0)))
		require.Empty(t, r.Events("Error"))
		r.Put(3)
		assert.ElementsMatch(t, rig.Span(2, 6), runWith(r, sinkAt(r, rig.Shard0, 1, 0)))
	})
}

func TestAParentThatExpiresWhileTheSinkIsShortOfItIsAGap(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(2)
		restored := sinkAt(r, rig.Shard0, 0, 0)
		r.Split(rig.Shard0)
		runWith(r, &sink{})
		time.Sleep(57 * time.Minute)
		r.Start("a", append(rig.SlowScans(), restored.option())...)
		time.Sleep(2 * time.Minute)
		require.Empty(t, r.Gaps())
		time.Sleep(3 * time.Minute)
		assert.Len(t, r.ErrorsContaining("the sink may lack records of "+rig.Shard0), 2)
	}, func(o *fake.Options) { o.Kinesis.Retention = time.Hour })
}

func TestARestoreToAnAncestorThatHasExpiredIsAGap(t *testing.T) {
	rig.Each(t, map[string]int{"behind empty shards": 0, "behind shards that must be reopened": 5}, func(t *testing.T, between int) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(2)
			restored, current := sinkAt(r, rig.Shard0, 0, 0), &sink{}
			low, high := r.Split(rig.Shard0)
			runWith(r, current)
			time.Sleep(30 * time.Minute)
			r.Put(between)
			r.Merge(low, high)
			r.Put(1)
			runWith(r, current)
			time.Sleep(40 * time.Minute)
			runWith(r, current)
			require.Empty(t, r.Gaps())
			assert.ElementsMatch(t, rig.Span(2, 3+between), runWith(r, restored), "all that is retained")
			assert.NotEmpty(t, r.Gaps())
		}, func(o *fake.Options) { o.Kinesis.Retention = time.Hour })
	})
}

// The children have been read all along, so only the question about their parent can show the loss.
func TestARestoreToAnExpiredParentOfQuietShardsIsAGap(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(2)
		restored, current := sinkAt(r, rig.Shard0, 0, 0), &sink{}
		r.Split(rig.Shard0)
		for range 2 {
			runWith(r, current)
			time.Sleep(40 * time.Minute)
		}
		runWith(r, current)
		require.Empty(t, r.Gaps())
		runWith(r, restored)
		assert.NotEmpty(t, r.Gaps(), "unreported loss")
	}, func(o *fake.Options) { o.Kinesis.Retention = time.Hour })
}

func TestEventsTellAShardsParentsKeysAndCheckpoint(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var events rig.List[rig.Event]
		fleet := r.StartFleet(2, 1, nil, tracing(&events))
		listings := r.CallsMatching(func(c fake.Call) bool { // one of a single shard only shows whose stream it is
			return c.Operation == "ListShards" && c.Caller == "b" && !rig.Mentions(c, `"MaxResults":1,`)
		})
		r.Put(20)
		low, high := r.Split(rig.Shard0)
		r.Put(20)
		r.AwaitAll(5 * time.Second)
		merged := r.Merge(low, high)
		r.Put(20)
		r.AwaitAll(5 * time.Second)
		assert.Empty(t, listings(), "the plan describes new shards")
		fleet[0].MustShutdown()
		r.AwaitHolding(fleet[1], 1)
		require.NoError(t, fleet[1].Stop())

		parents := map[string][2]string{rig.Shard0: {}, low: {rig.Shard0}, high: {rig.Shard0}, merged: {low, high}}
		acquiredBefore := map[string]bool{}
		for _, e := range events.All() {
			records := r.Records(e.ShardID)
			switch last := records[len(records)-1].Sequence; e.Hook {
			case "Acquired":
				assert.Equal(t, parents[e.ShardID], [2]string{e.ParentShardID, e.AdjacentParentShardID})
				assert.Equal(t, acquiredBefore[e.ShardID], e.Checkpoint.String() == last)
				acquiredBefore[e.ShardID] = true
				for _, d := range r.Deliveries()[20:40] {
					assert.Equal(t, d.ShardID == e.ShardID || e.ShardID == rig.Shard0 || e.ShardID == merged, e.HashKeys.Contains(d.PartitionKey))
				}
			case "Checkpointed", "Released":
				assert.Equal(t, last, e.Checkpoint.String(), e.Hook)
			}
		}
	})
}

func TestAcquiredWaitsForAShardsParentsAndKeys(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Rig) (heal func()){
		"listings are throttled": func(r *rig.Rig) func() {
			return r.Break(rig.Refusal("LimitExceededException"), func(c fake.Call) bool {
				return c.Caller == "b" && c.Operation == "ListShards"
			})
		},
		"listings leave the shards out": func(r *rig.Rig) func() {
			r.Kinesis.AlterListings(without(kinesis.ShardID(1), kinesis.ShardID(2)))
			return func() { r.Kinesis.AlterListings(nil) }
		},
	}, func(t *testing.T, hide func(*rig.Rig) func()) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			a := r.Start("a")
			r.AwaitHolding(a, 1)
			b := r.Start("b", kinlease.WithMaxShards(1))
			time.Sleep(time.Second)
			resume := r.Break(rig.Reset, rig.Between("b", fake.DynamoDB)) // so that no plan describes the children to b
			r.Split(rig.Shard0)
			r.AwaitHolding(a, 2)
			heal := hide(r)
			r.Start("c", kinlease.WithMaxShards(1)).Pause() // a later plan no longer describes them
			time.Sleep(rig.Takeover)
			require.NoError(t, r.Clients()[2].Stop())
			resume()
			r.Put(20)
			r.AwaitAll(time.Minute)
			r.Until(time.Minute, "b says what it waits for", func() bool {
				return len(r.ErrorsContaining("waits for the shard's parents and hash keys")) > 0
			})
			assert.Empty(t, b.Events("Acquired"))

			heal()
			r.Until(2*time.Minute, "b holds a shard", func() bool { return b.Holds() == 1 })
			time.Sleep(time.Second)
			acquired := b.Events("Acquired")[0]
			assert.Equal(t, rig.Shard0, acquired.ParentShardID)
			assert.NotZero(t, acquired.HashKeys)
		})
	})
}
