package scenarios

import (
	"context"
	"fmt"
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

func TestAClientThatDeclinesManyShardsKeepsItsOthers(t *testing.T) {
	rig.SkipUnderRaceDetector(t)
	rig.Scenario(t, 16, func(t *testing.T, r *rig.Rig) {
		r.Options = append(r.Options, kinlease.WithScanInterval(5*time.Second))
		a := r.Start("a", kinlease.WithHooks(kinlease.Hooks{Acquired: func(_ context.Context, e kinlease.Event) error {
			if e.ShardID < kinesis.ShardID(6) {
				return rig.ErrBoom
			}
			return nil
		}}))
		time.Sleep(10 * time.Second)
		r.Start("b")
		time.Sleep(10 * time.Second)
		for second := range 40 {
			require.GreaterOrEqual(t, a.Holds(), 6, "in second %d", second)
			time.Sleep(time.Second)
		}
	})
}

func leaderOf(fleet []*rig.Client) *rig.Client {
	i := slices.IndexFunc(fleet, func(c *rig.Client) bool { return c.Status().Leader })
	if i < 0 {
		return nil
	}
	return fleet[i]
}

func TestLeadersResignOnlyForAClientThatMayDoBetter(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream("other", 1))
		fleet := r.StartFleet(5, 2, nil, kinlease.WithStreams("other"), kinlease.WithScanInterval(5*time.Second))
		time.Sleep(2 * rig.Takeover)
		listsOther := func(c fake.Call) bool { return c.Operation == "ListShards" && c.Stream == "other" }
		heal := r.Break(rig.Denied, func(c fake.Call) bool { return c.Stream == "other" })
		time.Sleep(45 * time.Second)
		last := leaderOf(fleet)
		require.NotNil(t, last)
		for second := range 60 {
			require.True(t, last.Status().Leader, "in second %d", second)
			time.Sleep(time.Second)
		}

		r.Break(rig.Denied, func(c fake.Call) bool { return listsOther(c) && c.Caller == last.Name })
		heal()
		r.Until(3*rig.Takeover, "a client that has recovered leads", func() bool {
			return leaderOf(fleet) != nil && !last.Status().Leader
		})
	})
}

func TestAClientThatKeepsRestartingPausesNoShardForLong(t *testing.T) {
	rig.SkipUnderRaceDetector(t)
	lives := map[string]time.Duration{"1 s": time.Second, "2 s": 2 * time.Second, "4 s": 4 * time.Second}
	rig.Each(t, lives, func(t *testing.T, life time.Duration) {
		rig.Scenario(t, 4, func(t *testing.T, r *rig.Rig) {
			const maxAge, check, takeover = 10 * time.Second, time.Second, 14 * time.Second
			r.Options = append(r.Options, kinlease.WithClientRecordMaxAge(maxAge), kinlease.WithShardCheckFrequency(check))
			r.AwaitHolding(r.Start("steady"), 4)
			r.Produce(40, 500*time.Millisecond)
			time.Sleep(2 * time.Second)
			// Its every life ends before it has read a record.
			r.Break(rig.Silence, func(c fake.Call) bool { return rig.IsFetch(c) && c.Caller != "steady" })
			from := time.Now()
			for i := 0; time.Since(from) < time.Minute; i++ {
				c := r.Start(fmt.Sprint("restarting-", i))
				time.Sleep(life)
				c.Kill()
			}
			time.Sleep(2 * takeover) // a pause counts only once it is over
			for shard, pause := range r.Pauses(from) {
				assert.LessOrEqual(t, pause, life+takeover, shard)
			}
		})
	})
}

func TestAReshardHasNoOtherStreamDescribed(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		names := tenantNames(5)
		for _, name := range names {
			require.NoError(t, r.Kinesis.CreateStream(name, 1))
		}
		r.AwaitHolding(r.Start("a", kinlease.WithStreams(names...)), 6)
		time.Sleep(5 * time.Second)
		descriptions := r.CallsMatching(rig.Calling("DescribeStreamSummary"))
		r.Split(rig.Shard0)
		r.Settle(7)
		time.Sleep(5 * time.Second)
		assert.Empty(t, descriptions())
	})
}

func TestAnEventThatArrivesSlowlyDelaysNoOtherShardsEvents(t *testing.T) {
	const shards, budget, records = 16, 8 << 20, 5
	rig.Scenario(t, shards, func(t *testing.T, r *rig.Rig) {
		r.PutBytes(rig.Shard0, make([]byte, 900<<10))
		r.Inject(func(c fake.Call) (f fake.Fault) {
			if c.Operation == fake.SubscriptionEvent && c.Shard == rig.Shard0 {
				f.Drip = 2 * time.Minute
			}
			return f
		})
		c := r.Start("a", rig.FanOut, kinlease.WithMaxBufferedBytes(budget))
		r.Until(10*time.Second, "the slow event is being read", func() bool {
			return c.Status().BufferedBytes > 1<<20
		})

		for i := range records {
			r.PutBytes(kinesis.ShardID(1), make([]byte, 300<<10))
			r.AwaitDeliveries(i+1, time.Second)
		}
		assert.Empty(t, r.DeliveredFrom(rig.Shard0), "its event is still on its way")
	})
}
