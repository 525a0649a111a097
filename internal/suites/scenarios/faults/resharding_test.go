package faults

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestCase04ChildrenWaitForTheParentsLastAcknowledgement(t *testing.T) {
	playBoth(t, 1, func(t *testing.T, s *scene) {
		s.putTo(shard0, "first", "last")
		low, high := s.split(shard0)
		s.putTo(low, "child")
		s.putTo(high, "child")
		allButLast := ackIf(func(r *kinlease.Record) bool { return string(r.Data) != "last" })
		a := s.client("a", manual).Go(allButLast)
		s.awaitDeliveries(2, 3*time.Second)
		time.Sleep(2 * time.Second)
		a.Kill()
		s.client("b", manual).Go(allButLast)
		s.awaitDeliveries(3, takeover)
		time.Sleep(2 * time.Second)
		require.Equal(t, []string{"first", "last", "last"}, s.data(""))
		s.Deliveries()[2].Ack()
		s.awaitDeliveries(5, 2*rig.Check)
		assert.Equal(t, []string{"last", "child", "child"}, s.data("b"))
	})
}

func TestCase12ASplitAfterTheLeadersDeathIsRead(t *testing.T) {
	each(t, map[string]int{"of its shard": 0, "of a follower's": 1}, func(t *testing.T, holder int) {
		play(t, 2, func(t *testing.T, s *scene) {
			fleet, stop := s.busy(2, 2)
			parent := fleet[holder].Status().Shards[0].ShardID
			fleet[0].Kill()
			low, high := s.split(parent)
			t.Log(s.Until(takeover+2*rig.Check, "both children deliver", func() bool {
				return len(s.deliveredFrom(low)) > 0 && len(s.deliveredFrom(high)) > 0
			}))
			stop()
			s.AwaitAll(time.Second)
		})
	})
}

func TestCase15AParentsBacklogComesBeforeItsChildren(t *testing.T) {
	playBoth(t, 1, func(t *testing.T, s *scene) {
		s.Put(1)
		a := s.start("a")
		s.AwaitAll(3 * time.Second)
		require.NoError(t, a.Stop())
		s.Put(1000)
		s.split(shard0)
		s.Put(100)
		time.Sleep(time.Minute)
		s.start("b", kinlease.WithMaxRecords(200))
		s.start("c", kinlease.WithMaxRecords(200))
		s.exactlyOnce(10 * time.Second)
		assert.Equal(t, span(0, 1001), s.IDs()[:1001])
	})
}

func TestCase16AKeyStaysInOrderThroughASplitAndAMerge(t *testing.T) {
	// The keys hash to different halves, so the slow parent is once the child's parent and once its adjacent parent.
	each(t, map[string]string{"lower half": "a", "upper half": "b"}, func(t *testing.T, key string) {
		playBoth(t, 1, func(t *testing.T, s *scene) {
			next := 0
			put := func() (shard string) {
				for range 10 {
					var err error
					shard, _, err = s.Kinesis.Put(rig.Stream, key, []byte(strconv.Itoa(next)))
					require.NoError(t, err)
					next++
				}
				return shard
			}
			s.fleet(2, 1, func(_ context.Context, r *kinlease.Record) error {
				if id := rig.ID(r); id >= 10 && id < 20 {
					time.Sleep(400 * time.Millisecond)
				}
				return nil
			})
			put()
			low, high := s.split(shard0)
			require.Equal(t, map[string]string{"a": low, "b": high}[key], put())
			s.Settle(2)
			require.NotSame(t, s.owner(low), s.owner(high))
			s.merge(low, high)
			put()
			s.awaitDeliveries(30, 15*time.Second)
			assert.Equal(t, span(0, 30), s.IDs())
			assert.GreaterOrEqual(t, s.Deliveries()[20].At.Sub(s.Deliveries()[19].At), 400*time.Millisecond, "the child overlapped its parent")
		})
	})
}

func shortRetention(o *fake.Options) { o.Kinesis.Retention = 5 * time.Second }

func TestCase17AnOlderListingDoesNotReplayACleanedParent(t *testing.T) {
	each(t, map[string]bool{"from before the split": true, "from after the split": false}, func(t *testing.T, early bool) {
		play(t, 1, func(t *testing.T, s *scene) {
			fleet, stop := s.busy(2, 1)
			older, err := s.Kinesis.Shards(rig.Stream)
			require.NoError(t, err)
			if s.split(shard0); !early {
				older, err = s.Kinesis.Shards(rig.Stream)
				require.NoError(t, err)
			}
			s.Until(10*time.Second, "the parent's row is deleted", func() bool { return len(s.deletions("lease#")) == 1 })
			s.Kinesis.AlterListings(func(string, []kinesis.Shard) []kinesis.Shard { return slices.Clone(older) })
			require.NoError(t, fleet[0].Stop())
			time.Sleep(2 * time.Second)
			s.flowing(time.Second, 2)
			s.Kinesis.AlterListings(nil)
			time.Sleep(2 * time.Second)
			s.Settle(2)
			stop()
			s.exactlyOnce(time.Second)
			// With its children unlisted, the parent cannot be told from one that expired unread.
			assert.LessOrEqual(t, len(s.gaps()), map[bool]int{true: 1, false: 0}[early])
		}, shortRetention)
	})
}

func without(ids ...string) func(string, []kinesis.Shard) []kinesis.Shard {
	return func(_ string, shards []kinesis.Shard) []kinesis.Shard {
		return slices.DeleteFunc(shards, func(shard kinesis.Shard) bool { return slices.Contains(ids, shard.ID) })
	}
}

func TestCase17AFinishedParentThatIsOnlyUnlistedKeepsItsRow(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		fleet, stop := s.busy(2, 1)
		s.split(shard0)
		s.Settle(2)
		s.Kinesis.AlterListings(without(shard0))
		require.NoError(t, fleet[0].Stop())
		time.Sleep(3 * time.Second)
		s.Kinesis.AlterListings(nil)
		time.Sleep(2 * time.Second)
		stop()
		s.exactlyOnce(time.Second)
		assert.Empty(t, s.deletions("lease#"))
	})
}

func TestCase18OddListingsStopNothingAndKeepOrder(t *testing.T) {
	low, high := kinesis.ShardID(2), kinesis.ShardID(3)
	each(t, map[string]func(string, []kinesis.Shard) []kinesis.Shard{
		"a closed shard without children": without(low, high),
		"the parent omitted":              without(shard0),
		"a bystander omitted":             without(shard1),
		"nothing listed":                  without(shard0, shard1, low, high),
		"children of an open parent": func(_ string, shards []kinesis.Shard) []kinesis.Shard {
			shards[0].LastSequence = ""
			return shards
		},
	}, func(t *testing.T, alter func(string, []kinesis.Shard) []kinesis.Shard) {
		each(t, map[string]bool{"same leader": false, "new leader": true}, func(t *testing.T, restart bool) {
			play(t, 2, func(t *testing.T, s *scene) {
				s.options = []kinlease.Option{kinlease.WithScanInterval(rig.Check)}
				stop := s.Produce(10, 100*time.Millisecond)
				defer stop()
				slowParent, open := s.gate(onShard(shard0))
				if restart {
					a := s.start("a")
					s.flowing(time.Second, 2)
					require.NoError(t, a.Stop())
					time.Sleep(time.Second)
				} else {
					s.client("a").Go(slowParent)
					s.flowing(time.Second, 2)
				}
				s.Kinesis.AlterListings(alter)
				s.split(shard0)
				if restart {
					s.client("b").Go(slowParent)
				}
				time.Sleep(2 * time.Second)
				assert.Empty(t, append(s.deliveredFrom(low), s.deliveredFrom(high)...), "children before their parent")
				open()
				time.Sleep(2 * time.Second)
				bystander := s.deliveredFrom(shard1)
				assert.Less(t, time.Since(bystander[len(bystander)-1].At), 3*rig.Check, "the bystander has stopped")
				s.Kinesis.AlterListings(nil)
				stop()
				s.exactlyOnce(2 * time.Second)
				assert.Empty(t, s.deletions("lease#"))
				assert.Empty(t, s.gaps())
			})
		})
	})
}

func TestCase20ListingsAndQueriesOfManyPagesAreReadWhole(t *testing.T) {
	play(t, 9, func(t *testing.T, s *scene) {
		s.options = []kinlease.Option{kinlease.WithScanInterval(2 * time.Second)}
		s.Put(200)
		s.split(kinesis.ShardID(8)) // its finished mark and its children are on last pages
		s.Put(200)
		struck := s.breakOnce(refusal("ExpiredNextTokenException"), func(c fake.Call) bool {
			return c.Operation == "ListShards" && mentions(c, "NextToken")
		})
		s.fleet(3, 10, nil)
		s.exactlyOnce(5 * time.Second)
		assert.True(t, struck())
		assert.Empty(t, s.deletions(""))
	}, func(o *fake.Options) { o.Kinesis.PageShards, o.Dynamo.PageItems = 3, 2 })
}

func TestExpiredShardsRowsAreDeleted(t *testing.T) {
	each(t, map[string]int{"finished": 0, "unfinished": 20}, func(t *testing.T, gaps int) {
		play(t, 20, func(t *testing.T, s *scene) { // more than one pass deletes
			s.options = []kinlease.Option{kinlease.WithScanInterval(time.Hour)}
			reshard := func() {
				for i := 0; i < 20; i += 2 {
					s.merge(kinesis.ShardID(i), kinesis.ShardID(i+1))
				}
			}
			if gaps == 0 {
				reshard()
			}
			a := s.start("a")
			time.Sleep(2 * time.Second)
			require.NoError(t, a.Stop())
			if gaps > 0 {
				reshard()
			}
			require.Empty(t, s.deletions("lease#"))
			time.Sleep(25 * time.Hour)
			s.start("b")
			s.Until(5*time.Second, "the parents' rows are deleted", func() bool { return len(s.deletions("lease#")) == 20 })
			s.Settle(10)
			assert.Len(t, s.rowsOf("lease"), 10)
			assert.Len(t, s.troubles("expired before it was read"), gaps)
		})
	})
}
