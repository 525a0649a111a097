package scenarios

import (
	"context"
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
	"github.com/kinlease/kinlease/testutil"
)

func TestEveryBackloggedShardGetsATurnWhileOthersAreStuck(t *testing.T) {
	const shards, stuck, each = 24, 16, 30
	rig.ScenarioPerTransport(t, shards, func(t *testing.T, r *rig.Rig) {
		data := make([]byte, 10<<10)
		for i := range shards * each {
			r.PutBytes(kinesis.ShardID(i%shards), data)
		}
		blocked, _ := r.Blocking(func(record *kinlease.Record) bool { return record.ShardID < kinesis.ShardID(stuck) })
		r.New("a", kinlease.WithMaxBufferedBytes(8<<20), kinlease.WithDrainTimeout(time.Second)).Go(blocked)
		r.AwaitShardsDelivering(shards, 45*time.Second)
		r.AwaitDeliveries(stuck+(shards-stuck)*each, 3*time.Minute)
		for i := stuck; i < shards; i++ {
			got := r.DeliveredFrom(kinesis.ShardID(i))
			assert.True(t, slices.EqualFunc(got, r.Records(kinesis.ShardID(i)), func(d rig.Delivery, put kinesis.Record) bool {
				return d.SequenceNumber == put.Sequence
			}), "shard %d, once and in order", i)
		}
	})
}

func TestWhatAggregatesExpandToInABatchCountsAgainstTheBudget(t *testing.T) {
	const budget, aggregates, each = 4 << 20, 20, 1000
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		for range aggregates {
			r.PutBytes(rig.Shard0, testutil.Aggregate(slices.Repeat([]testutil.UserRecord{{Key: "k", Data: []byte("x")}}, each)...))
		}
		var largest atomic.Int64
		r.New("a", kinlease.WithMaxBufferedBytes(budget)).GoBatch(func(_ context.Context, records []*kinlease.Record) error {
			largest.Store(max(largest.Load(), int64(len(records))))
			return nil
		})
		r.AwaitDeliveries(aggregates*each, 10*time.Second)
		assert.Less(t, largest.Load()*400, int64(budget), "a Record and its place in the ledger take 400 bytes")
		assert.Greater(t, largest.Load(), int64(each))
	})
}

func TestAStartAtARecentTimeSkipsTheShardsThatClosedBeforeIt(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		shard := rig.Shard0
		for generation := range 200 {
			if generation == 199 {
				r.Put(10)
			}
			shard = r.Merge(r.Split(shard))
			time.Sleep(5 * time.Minute)
		}
		r.Put(10)
		r.Start("a", kinlease.WithStartPosition(kinlease.AtTime(time.Now().Add(-6*time.Minute))))
		r.AwaitExactlyOnce(5 * time.Second)
		assert.Len(t, r.Rows("lease"), 4)
		require.NoError(t, r.Clients()[0].Stop())
		assert.Empty(t, r.RunSuccessor())
		assert.Len(t, r.Rows("lease"), 4)
		assert.Empty(t, r.ErrorsContaining(""))
	})
}

func TestADeletedStreamIsNotDescribedUntilItIsBack(t *testing.T) {
	rig.Scenario(t, 3, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(3, 3, nil)
		require.NoError(t, r.Kinesis.DeleteStream(rig.Stream))
		time.Sleep(5 * time.Second)
		described := r.CallsMatching(rig.Calling("DescribeStreamSummary"))
		time.Sleep(10 * time.Second)
		assert.Empty(t, described())
		require.NoError(t, r.Kinesis.CreateStream(rig.Stream, 1))
		r.Put(1)
		r.AwaitAll(5 * time.Second)
	})
}

func TestShardsThatWaitForOneOwnerShareTheReadOfItsRow(t *testing.T) {
	rig.Scenario(t, 40, func(t *testing.T, r *rig.Rig) {
		r.Options = []kinlease.Option{kinlease.WithScanInterval(time.Minute)}
		r.AwaitHolding(r.Start("a"), 40)
		reads := r.CallsMatching(func(c fake.Call) bool {
			return c.Caller == "b" && c.Operation == "GetItem" && rig.Mentions(c, "fleet#client#")
		})
		r.Start("b")
		r.Settle(40)
		assert.Less(t, len(reads()), 15)
	})
}

func TestAtScaleALeadersCrashIsMetByAFewClients(t *testing.T) {
	const clients = 120
	rig.SkipUnderRaceDetector(t)
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		for i := range clients {
			r.Start(fmt.Sprint("client-", i), kinlease.WithScanInterval(time.Minute))
			time.Sleep(7 * time.Millisecond)
		}
		time.Sleep(2 * time.Second)
		queries := r.CallsMatching(func(c fake.Call) bool { return c.Operation == "Query" && c.Table == rig.ClientsTable })
		leads := func(c *rig.Client) bool { return !c.Killed() && c.Status().Leader }
		r.Clients()[slices.IndexFunc(r.Clients(), leads)].Kill()
		r.Until(rig.Takeover+8*rig.Check, "there is a new leader", func() bool { return slices.ContainsFunc(r.Clients(), leads) })
		readers := map[string]bool{}
		for _, query := range queries() {
			readers[query.Caller] = true
		}
		assert.NotEmpty(t, readers)
		assert.Less(t, len(readers), clients/2)
	})
}
