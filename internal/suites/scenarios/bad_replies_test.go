package scenarios

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var badReplies = map[string]fake.Fault{
	"unknown 400": rig.Refusal("NeverSeenBeforeException"),
	"empty 200":   {Break: fake.EmptyBody},
	"half a body": {Break: fake.HalfBodyEOF},
}

func TestABadReplyNeverEndsAShard(t *testing.T) {
	rig.Each(t, badReplies, func(t *testing.T, fault fake.Fault) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			_, stop := r.StartBusyFleet(1, 1)
			r.Until(time.Second, "the fault is applied", r.BreakOnce(fault, rig.IsFetch))
			time.Sleep(rig.Scan)
			stop()
			r.AwaitExactlyOnce(7 * time.Second)
			assert.Empty(t, r.Events("Released"))
			assert.False(t, r.Lease(rig.Shard0).Bool("finished"))
		})
	})
}

func TestABadReplyToAnyCallIsSurvived(t *testing.T) {
	rig.Each(t, badReplies, func(t *testing.T, fault fake.Fault) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			applied := r.BreakFirstOfEach(fault, rig.AnyCall)
			makeEveryKindOfCall(t, r)
			assert.Subset(t, applied(), []string{"GetRecords", "GetShardIterator", "ListShards", "GetItem", "Query", "claim"})
		})
	})
}

func TestAReplyThatStopsHalfwayTimesOutAndIsRepeated(t *testing.T) {
	rig.Each(t, map[string]fake.Service{"Kinesis": fake.Kinesis, "DynamoDB": fake.DynamoDB}, func(t *testing.T, service fake.Service) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			r.Options = append(r.Options, kinlease.WithShardCheckFrequency(time.Second))
			applied := r.BreakFirstOfEach(fake.Fault{Break: fake.HalfBodySilence}, rig.To(service))
			// Half a minute of timeouts would be slow to simulate with a whole fleet.
			r.Put(20)
			a := r.Start("a", kinlease.WithClientRecordMaxAge(time.Minute))
			r.AwaitExactlyOnce(90 * time.Second)
			require.NoError(t, a.Stop())
			assert.GreaterOrEqual(t, len(applied()), 4)
			assert.Len(t, r.Events("Acquired"), 2)
			assert.Equal(t, 20, r.Checkpointed(rig.Shard0)+r.Checkpointed(rig.Shard1))
		})
	})
}

func TestHalfOfAllCallsFailingLosesNothing(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Inject(func(fake.Call) fake.Fault {
			return []fake.Fault{rig.ServerError, rig.Reset, {Break: fake.ReplyReset}, {}, {}, {}}[rand.N(6)]
		})
		r.Options = append(r.Options, kinlease.WithShardCheckFrequency(2*time.Second), kinlease.WithClientRecordMaxAge(10*time.Second))
		a, b := r.Start("a"), r.Start("b")
		r.Put(100)
		r.AwaitAll(10 * time.Minute)
		r.Put(100)
		r.Split(rig.Shard0)
		r.Put(1000)
		r.AwaitAll(10 * time.Minute)
		assert.True(t, a.Running() && b.Running())
	})
}

// makeEveryKindOfCall takes a fleet through a start, a join, a split and the leader's
// shutdown, which between them make every kind of call. No fault that occurs
// once may lose a lease or repeat a record.
func makeEveryKindOfCall(t *testing.T, r *rig.Rig) {
	t.Helper()
	r.Options = append(r.Options, kinlease.WithScanInterval(time.Second))
	stop := r.Produce(10, 100*time.Millisecond)
	a := r.Start("a")
	r.AwaitShardsDelivering(2, time.Minute)
	time.Sleep(rig.CommitWait)
	b := r.Start("b")
	r.Settle(2)
	r.Split(b.Status().Shards[0].ShardID)
	r.Settle(3)
	require.NoError(t, a.Shutdown(t.Context()))
	require.NoError(t, a.Wait(time.Second))
	r.Settle(3)
	stop()
	r.AwaitExactlyOnce(30 * time.Second)
	require.NoError(t, b.Stop())
	assert.Empty(t, r.LostLeases())
	for _, lease := range r.Rows("lease") {
		assert.False(t, lease.Has("owner"), "%s still has an owner", lease.String("id"))
	}
}

func TestAWriteWhoseReplyIsLostLosesNoLeaseAndLeavesNoneOwned(t *testing.T) {
	rig.Each(t, map[string]fake.Fault{
		"reset":        {Break: fake.ReplyReset},
		"silence":      {Break: fake.ReplySilence},
		"landing late": {Break: fake.Reset, Late: 1500 * time.Millisecond},
		"twice":        {Break: fake.ReplyReset, Repeat: 1500 * time.Millisecond},
	}, func(t *testing.T, fault fake.Fault) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			applied := r.BreakFirstOfEach(fault, rig.IsWrite)
			makeEveryKindOfCall(t, r)
			assert.ElementsMatch(t, applied(),
				[]string{"claim", "checkpoint", "release", "heartbeat", "register", "elect", "announce", "plan", "stream", "delete"})
		})
	})
}
