package scenarios

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func shortRetention(o *fake.Options) { o.Kinesis.Retention = 5 * time.Second }

func TestAnOlderListingDoesNotReplayAParentWhoseRowWasDeleted(t *testing.T) {
	rig.Each(t, map[string]bool{"from before the split": true, "from after the split": false}, func(t *testing.T, early bool) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			fleet, stop := r.StartBusyFleet(2, 1)
			older, err := r.Kinesis.Shards(rig.Stream)
			require.NoError(t, err)
			if r.Split(rig.Shard0); !early {
				older, err = r.Kinesis.Shards(rig.Stream)
				require.NoError(t, err)
			}
			r.Until(10*time.Second, "the parent's row is deleted", func() bool { return len(r.DeletedRows("lease#")) == 1 })
			r.Kinesis.AlterListings(func(string, []kinesis.Shard) []kinesis.Shard { return slices.Clone(older) })
			require.NoError(t, fleet[0].Stop())
			time.Sleep(2 * time.Second)
			r.AwaitShardsDelivering(2, time.Second)
			r.Kinesis.AlterListings(nil)
			time.Sleep(2 * time.Second)
			r.Settle(2)
			stop()
			r.AwaitExactlyOnce(time.Second)
			// With its children unlisted, the parent cannot be told from one that expired unread.
			assert.LessOrEqual(t, len(r.Gaps()), map[bool]int{true: 1, false: 0}[early])
		}, shortRetention)
	})
}

func without(ids ...string) func(string, []kinesis.Shard) []kinesis.Shard {
	return func(_ string, shards []kinesis.Shard) []kinesis.Shard {
		return slices.DeleteFunc(shards, func(shard kinesis.Shard) bool { return slices.Contains(ids, shard.ID) })
	}
}

func TestAFinishedParentThatIsOnlyUnlistedKeepsItsRow(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		fleet, stop := r.StartBusyFleet(2, 1)
		r.Split(rig.Shard0)
		r.Settle(2)
		r.Kinesis.AlterListings(without(rig.Shard0))
		require.NoError(t, fleet[0].Stop())
		time.Sleep(3 * time.Second)
		r.Kinesis.AlterListings(nil)
		time.Sleep(2 * time.Second)
		stop()
		r.AwaitExactlyOnce(time.Second)
		assert.Empty(t, r.DeletedRows("lease#"))
	})
}

func TestOddListingsStopNothingAndKeepOrder(t *testing.T) {
	low, high := kinesis.ShardID(2), kinesis.ShardID(3)
	rig.Each(t, map[string]func(string, []kinesis.Shard) []kinesis.Shard{
		"a closed shard without children": without(low, high),
		"the parent omitted":              without(rig.Shard0),
		"an unrelated shard omitted":      without(rig.Shard1),
		"nothing listed":                  without(rig.Shard0, rig.Shard1, low, high),
		"children of an open parent": func(_ string, shards []kinesis.Shard) []kinesis.Shard {
			shards[0].LastSequence = ""
			return shards
		},
	}, func(t *testing.T, alter func(string, []kinesis.Shard) []kinesis.Shard) {
		rig.Each(t, map[string]bool{"same leader": false, "new leader": true}, func(t *testing.T, restart bool) {
			rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
				r.Options = []kinlease.Option{kinlease.WithScanInterval(rig.Check)}
				r.WithoutAcquired = true
				stop := r.Produce(10, 100*time.Millisecond)
				defer stop()
				slowParent, unblock := r.Blocking(rig.OnShard(rig.Shard0))
				if restart {
					a := r.Start("a")
					r.AwaitShardsDelivering(2, time.Second)
					require.NoError(t, a.Stop())
					time.Sleep(time.Second)
				} else {
					r.New("a").Go(slowParent)
					r.AwaitShardsDelivering(2, time.Second)
				}
				r.Kinesis.AlterListings(alter)
				r.Split(rig.Shard0)
				if restart {
					r.New("b").Go(slowParent)
				}
				time.Sleep(2 * time.Second)
				assert.Empty(t, append(r.DeliveredFrom(low), r.DeliveredFrom(high)...), "children before their parent")
				unblock()
				time.Sleep(2 * time.Second)
				unrelated := r.DeliveredFrom(rig.Shard1)
				assert.Less(t, time.Since(unrelated[len(unrelated)-1].At), 3*rig.Check, "the unrelated shard has stopped")
				r.Kinesis.AlterListings(nil)
				stop()
				r.AwaitExactlyOnce(2 * time.Second)
				assert.Empty(t, r.DeletedRows("lease#"))
				assert.Empty(t, r.Gaps())
			})
		})
	})
}

func TestListingsAndQueriesOfManyPagesAreReadWhole(t *testing.T) {
	rig.Scenario(t, 9, func(t *testing.T, r *rig.Rig) {
		r.Options = []kinlease.Option{kinlease.WithScanInterval(2 * time.Second)}
		r.Put(200)
		r.Split(kinesis.ShardID(8)) // its finished mark and its children are on last pages
		r.Put(200)
		applied := r.BreakOnce(rig.Refusal("ExpiredNextTokenException"), func(c fake.Call) bool {
			return c.Operation == "ListShards" && rig.Mentions(c, "NextToken")
		})
		r.StartFleet(3, 10, nil)
		r.AwaitExactlyOnce(5 * time.Second)
		assert.True(t, applied())
		assert.Empty(t, r.DeletedRows(""))
	}, func(o *fake.Options) { o.Kinesis.PageShards, o.Dynamo.PageItems = 3, 2 })
}
