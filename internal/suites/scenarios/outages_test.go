package scenarios

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestALongKinesisOutageResumesAfterTheLastRecordFetched(t *testing.T) {
	rig.Each(t, rig.Outages, func(t *testing.T, outage fake.Fault) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			// Nothing is acknowledged, so resuming from the checkpoint would repeat everything.
			r.Put(1000)
			r.Start("a", rig.Manual, kinlease.WithAckTimeout(time.Hour), kinlease.WithDrainTimeout(time.Second),
				kinlease.WithClientRecordMaxAge(time.Minute), kinlease.WithShardCheckFrequency(30*time.Second))
			r.AwaitAll(5 * time.Second)
			heal := r.Break(outage, rig.To(fake.Kinesis))
			r.Put(10)
			time.Sleep(6 * time.Minute)
			require.Len(t, r.Deliveries(), 1000)
			heal()
			r.AwaitExactlyOnce(7 * time.Second)
			assert.Equal(t, rig.Span(0, 1010), r.IDs())
			assert.Empty(t, r.Events("Released"))
		})
	})
}

func TestAClientThatCannotReadKinesisHandsOverAndComesBack(t *testing.T) {
	rig.Each(t, rig.Roles, func(t *testing.T, role int) {
		rig.Each(t, map[string]fake.Fault{"silence": rig.Silence, "denied": rig.Denied}, func(t *testing.T, fault fake.Fault) {
			rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
				fleet, stop := r.StartBusyFleet(2, 2, kinlease.WithScanInterval(time.Second), kinlease.WithShardCheckFrequency(time.Second))
				heal := r.Break(fault, rig.Between(fleet[role].Name, fake.Kinesis))
				away := r.Until(25*time.Second, "the other has both shards", func() bool { return fleet[1-role].Holds() == 2 })
				r.AwaitShardsDelivering(2, 7*time.Second)
				heal()
				t.Logf("handed over after %s, back after %s", away, r.Settle(2))
				stop()
				r.AwaitExactlyOnce(7 * time.Second)
				assert.Empty(t, r.LostLeases())
			})
		})
	})
}

func TestAClientComesBackThoughEveryIdleConnectionIsDropped(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		fleet, stop := r.StartBusyFleet(2, 2, kinlease.WithScanInterval(time.Second), kinlease.WithShardCheckFrequency(time.Second))
		isItsCall := rig.Between(fleet[1].Name, fake.Kinesis)
		heal := r.Break(rig.Denied, isItsCall)
		r.Until(25*time.Second, "the other has both shards", func() bool { return fleet[0].Holds() == 2 })
		var lastCall atomic.Int64
		r.Break(rig.Reset, func(c fake.Call) bool {
			now := time.Now().UnixNano()
			return isItsCall(c) && time.Duration(now-lastCall.Swap(now)) > time.Second
		})
		heal()
		r.Settle(2)
		stop()
		r.AwaitExactlyOnce(7 * time.Second)
	})
}

func TestNoLeaseMovesWhenKinesisIsOutForEveryone(t *testing.T) {
	rig.Each(t, rig.Outages, func(t *testing.T, outage fake.Fault) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			_, stop := r.StartBusyFleet(2, 2, kinlease.WithShardCheckFrequency(time.Second), kinlease.WithScanInterval(time.Second))
			from, heal := time.Now(), r.Break(outage, rig.To(fake.Kinesis))
			time.Sleep(20*time.Second + rand.N(5*time.Second))
			heal()
			r.AwaitShardsDelivering(2, 22*time.Second)
			time.Sleep(4 * time.Second)
			stop()
			r.AwaitExactlyOnce(2 * time.Second)
			assert.Empty(t, r.Moves(from))
		})
	})
}

func TestALeaderThatCannotListResigns(t *testing.T) {
	rig.Each(t, map[string]fake.Fault{"silence": rig.Silence, "denied": rig.Denied}, func(t *testing.T, fault fake.Fault) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			fleet, stop := r.StartBusyFleet(2, 2, kinlease.WithScanInterval(time.Second))
			r.Break(fault, func(c fake.Call) bool { return c.Caller == "a" && c.Operation == "ListShards" })
			r.Split(rig.Shard0)
			r.Until(rig.Takeover, "the follower leads", func() bool { return fleet[1].Status().Leader })
			assert.False(t, fleet[0].Status().Leader)
			assert.LessOrEqual(t, r.Settle(3), 4*rig.Check)
			stop()
			r.AwaitExactlyOnce(2 * time.Second)
			assert.Empty(t, r.LostLeases())
		})
	})
}

func TestADynamoDBOutageLongerThanTheMaxAgeRepeatsNothing(t *testing.T) {
	rig.Each(t, map[string]fake.Fault{"resets": rig.Reset, "silence": rig.Silence, "throttling": rig.Refusal("ThrottlingException")},
		func(t *testing.T, outage fake.Fault) {
			rig.Scenario(t, 3, func(t *testing.T, r *rig.Rig) {
				_, stop := r.StartBusyFleet(3, 3, kinlease.WithCommitFrequency(time.Minute), kinlease.WithScanInterval(time.Second))
				heal := r.Break(outage, rig.To(fake.DynamoDB))
				time.Sleep(rig.MaxAge)
				delivered := len(r.Deliveries())
				time.Sleep(rig.MaxAge + rand.N(time.Second))
				assert.Len(t, r.Deliveries(), delivered, "records after the lapse")
				heal()
				t.Log(r.AwaitShardsDelivering(3, rig.Takeover))
				stop()
				r.AwaitExactlyOnce(5 * time.Second)
			})
		})
}

func TestADynamoDBThatIsOnlySlowIsWaitedFor(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		heal := r.Break(fake.Fault{Delay: 1200 * time.Millisecond}, rig.To(fake.DynamoDB))
		var stored atomic.Int64
		a := r.Start("a", kinlease.WithHooks(kinlease.Hooks{
			Checkpointed: func(_ context.Context, e kinlease.Event) { stored.Add(int64(e.Records)) },
		}))
		r.Until(2*time.Minute, "a checkpoint is stored", func() bool { return stored.Load() == 10 })
		assert.Empty(t, a.Events("Released"))
		heal()
	})
}
