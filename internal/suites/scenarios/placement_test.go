package scenarios

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestMaxShardsSpansStreamsAndTheRestAreReported(t *testing.T) {
	rig.Scenario(t, 3, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 3))
		r.Put(50)
		limited := []kinlease.Option{withRefunds, kinlease.WithMaxShards(2)}
		a, b := r.Start("a", limited...), r.Start("b", limited...)
		r.Settle(4)
		time.Sleep(2 * time.Second)
		assert.Equal(t, []int{2, 2}, []int{a.Holds(), b.Holds()})
		assert.ErrorContains(t, errors.Join(append(a.Errors("Error"), b.Errors("Error")...)...), "WithMaxShards")
		c := r.Start("c", withRefunds)
		r.Settle(6)
		a.MustShutdown()
		r.AwaitHolding(c, 4)
		assert.Equal(t, 2, b.Holds())
		assert.Zero(t, r.AwaitAll(time.Second))
	})
}

func TestMaxShardsHoldsThroughAReshard(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		low, high := r.Split(rig.Shard0)
		r.Put(20)
		r.Merge(low, high)
		r.Put(20)
		var c *rig.Client
		c = r.New("a", kinlease.WithMaxShards(1), kinlease.WithHooks(kinlease.Hooks{
			Acquired: func(context.Context, kinlease.Event) error { assert.Equal(t, 1, c.Holds()); return nil },
		}))
		c.Go(nil)
		assert.Zero(t, r.AwaitAll(10*time.Second))
	})
}

func TestBalanceByLoadEvensOutBytesAndThenMovesNothing(t *testing.T) {
	const shards, clients = 32, 4
	rig.Scenario(t, shards, func(t *testing.T, r *rig.Rig) {
		opts := []kinlease.Option{
			kinlease.WithScanInterval(time.Minute), kinlease.WithCommitFrequency(2 * time.Minute),
			kinlease.WithShardCheckFrequency(time.Minute), kinlease.WithClientRecordMaxAge(8 * time.Minute),
		}
		// A client without the option keeps it from taking effect, until the loads have been measured.
		require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
		byCount := r.NewOf(rig.App, refunds, "byCount", opts...).Go(nil)
		var fleet []*rig.Client
		for i := range clients {
			fleet = append(fleet, r.Start(fmt.Sprint("client-", i), append(opts, kinlease.WithBalanceByLoad())...))
		}
		time.Sleep(4 * time.Minute)
		for _, c := range fleet {
			require.Equal(t, shards/clients, c.Holds())
		}

		// The worst case: one client has all four shards that carry half the bytes.
		weights := map[string]int{}
		for i := range shards {
			weights[kinesis.ShardID(i)] = 1
		}
		for _, shard := range fleet[0].Status().Shards[:4] {
			weights[shard.ShardID] = 7
		}
		noise, data := rand.New(rand.NewPCG(1, 2)), make([]byte, 2*kibibyte)
		load := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(30 * time.Second) {
				for i := range shards {
					r.PutBytes(kinesis.ShardID(i), data[:weights[kinesis.ShardID(i)]*(180+noise.IntN(41))])
				}
			}
		}
		busiestOverMean := func() float64 {
			busiest := 0
			for _, c := range fleet {
				weight := 0
				for _, shard := range c.Status().Shards {
					weight += weights[shard.ShardID]
				}
				busiest = max(busiest, weight)
			}
			return float64(busiest) / (56.0 / clients)
		}
		before, began := busiestOverMean(), time.Now()
		load(26 * time.Minute)
		require.Empty(t, r.Moves(began))
		require.NoError(t, byCount.Stop())
		load(6 * time.Minute)
		after, moved, settled := busiestOverMean(), len(r.Moves(began)), time.Now()
		load(time.Hour)
		t.Logf("busiest client: %.2f times the mean by count, %.2f by load, after %d shards moved; %d moved in the next hour",
			before, after, moved, len(r.Moves(settled)))
		assert.LessOrEqual(t, after, 1.15)
		assert.Empty(t, r.Moves(settled))
	})
}

func TestBalanceByLoadCorrectsASmallImbalanceOnlyJustAfterAChange(t *testing.T) {
	rig.Scenario(t, 10, func(t *testing.T, r *rig.Rig) {
		opts := append(rig.SlowScans(), kinlease.WithScanInterval(5*time.Second), kinlease.WithCommitFrequency(10*time.Second), kinlease.WithBalanceByLoad())
		a := r.Start("a", opts...)
		r.Start("b", opts...)
		r.Settle(10)
		// The first client is a tenth above the mean, and has a shard of just that size.
		sizes, data := map[string]int{}, make([]byte, kibibyte)
		unbalance := func() {
			for i := range 10 {
				sizes[kinesis.ShardID(i)] = 900 / (10 - a.Holds())
			}
			for i, shard := range a.Status().Shards {
				if sizes[shard.ShardID] = 1000 / (a.Holds() - 1); i == 0 {
					sizes[shard.ShardID] = 100
				}
			}
		}
		movesIn := func(d time.Duration) int {
			began := time.Now()
			for ; time.Since(began) < d; time.Sleep(5 * time.Second) {
				for shard, size := range sizes {
					r.PutBytes(shard, data[:size])
				}
			}
			return len(r.Moves(began))
		}
		unbalance()
		assert.Zero(t, movesIn(2*time.Minute), "the loads are still rough")
		assert.Equal(t, 1, movesIn(2*time.Minute))
		unbalance()
		assert.Zero(t, movesIn(6*time.Minute), "the same gap is tolerated later")
	})
}

func TestBalanceByLoadCostsNothingWhenIdle(t *testing.T) {
	t.Parallel()
	idleUnits := func(opts ...kinlease.Option) (read, written float64) {
		rig.Run(t, 4, func(_ *testing.T, r *rig.Rig) {
			opts = append(rig.SlowScans(), append(opts, kinlease.WithScanInterval(30*time.Second))...)
			r.Start("a", opts...)
			r.Start("b", opts...)
			stop := r.Produce(50, 10*time.Second)
			time.Sleep(time.Minute)
			stop()
			time.Sleep(4 * time.Minute)
			calls := r.CallsMatching(rig.To(fake.DynamoDB))
			time.Sleep(5 * time.Minute)
			for _, c := range calls() {
				read, written = read+c.ReadUnits, written+c.WriteUnits
			}
		})
		return read, written
	}
	read, written := idleUnits()
	readByLoad, writtenByLoad := idleUnits(kinlease.WithBalanceByLoad())
	assert.InDelta(t, read, readByLoad, 2)
	assert.InDelta(t, written, writtenByLoad, 2)
}
