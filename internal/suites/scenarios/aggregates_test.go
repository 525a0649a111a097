package scenarios

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestAggregatesAreUnpacked(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(0, 10))) // whose keys hash to both shards
		r.PutTo(rig.Shard0, "10")
		r.Start("a")
		r.AwaitDeliveries(11, 30*time.Second)
		require.Equal(t, rig.Span(0, 11), r.IDs())
		all := r.Deliveries()
		for i, d := range all[:10] {
			assert.Equal(t, i, d.SubSequenceNumber)
			assert.Equal(t, fmt.Sprint("key-", i%7), d.PartitionKey)
			assert.Equal(t, all[0].SequenceNumber, d.SequenceNumber)
			assert.NotZero(t, d.ArrivalTime)
		}
		assert.Zero(t, all[10].SubSequenceNumber)
	})
}

func TestWhatIsNotUnpackedComesWhole(t *testing.T) {
	sound := rig.Aggregate(rig.Span(0, 3))
	badDigest := bytes.Clone(sound)
	badDigest[len(badDigest)-1]++
	type payload struct {
		data []byte
		opts []kinlease.Option
	}
	rig.Each(t, map[string]payload{
		"bad digest": {data: badDigest}, "cut short": {data: sound[:len(sound)-5]}, "only the magic": {data: sound[:4]},
		"no records": {data: rig.Aggregate(nil)}, "without deaggregation": {sound, []kinlease.Option{kinlease.WithoutDeaggregation()}},
	}, func(t *testing.T, p payload) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.PutBytes(rig.Shard0, p.data)
			r.Start("a", p.opts...)
			time.Sleep(500 * time.Millisecond)
			require.Len(t, r.Deliveries(), 1)
			assert.Equal(t, p.data, r.Deliveries()[0].Data)
			assert.Equal(t, rig.FixedKey, r.Deliveries()[0].PartitionKey)
		})
	})
}

func TestAStopAfterEachRecordOfAnAggregateRepeatsNothing(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(0, 3)))
		r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(3, 4)))
		r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(4, 6)))
		r.Split(rig.Shard0)
		r.PutKeyed(rig.Stream, "key", 6)
		for n := 1; n <= 7; n++ {
			c := r.New(fmt.Sprint("client-", n)).Go(rig.Taking(time.Second))
			r.AwaitDeliveries(n, 30*time.Second)
			require.NoError(t, c.Stop())
		}
		assert.Equal(t, rig.Span(0, 7), r.IDs())
	})
}

func TestTurningDeaggregationOffMidAggregateLosesNothing(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		data := rig.Aggregate(rig.Span(0, 5))
		r.PutBytes(rig.Shard0, data)
		require.ErrorIs(t, r.New("a").Go(rig.Failing(2)).Wait(time.Second), rig.ErrBoom)
		require.Len(t, r.RunSuccessor(kinlease.WithoutDeaggregation()), 1)
		assert.Equal(t, data, r.Deliveries()[3].Data)
		r.Start("c")
		time.Sleep(time.Second)
		assert.Empty(t, r.DeliveredTo("c"), "the whole was acknowledged")
	})
}

func TestACrashInsideAnAggregateResumesInsideIt(t *testing.T) {
	rig.Each(t, map[string]int{"one": 1, "four": 4, "all ten": 10}, func(t *testing.T, acknowledged int) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(0, 10)))
			r.PutTo(rig.Shard0, "10")
			a := r.New("a", rig.Manual).Go(rig.AckingIf(func(record *kinlease.Record) bool { return rig.ID(record) < acknowledged }))
			r.AwaitDeliveries(11, 3*time.Second)
			time.Sleep(rig.CommitWait)
			a.Kill()
			time.Sleep(rig.Check)
			r.Start("b")
			r.AwaitDeliveries(22-acknowledged, rig.Takeover)
			assert.Equal(t, rig.Span(acknowledged, 11), r.IDs()[11:])
		})
	})
}

func TestAggregatesWithOtherShardsKeysOrBadDigestsAreDelivered(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(0, 20))) // some of its keys hash to the other shard
		bad := rig.Aggregate(rig.Span(20, 30))
		bad[len(bad)-1] ^= 1
		r.PutBytes(rig.Shard0, bad)
		r.PutTo(rig.Shard0, "30")
		r.Start("a")
		r.AwaitDeliveries(22, 3*time.Second)
		assert.Equal(t, append(rig.Span(0, 20), -1, 30), r.IDs())
		assert.Equal(t, bad, r.Deliveries()[20].Data)
		for i, d := range r.Deliveries()[:20] {
			assert.Equal(t, fmt.Sprint("key-", i%7), d.PartitionKey)
			assert.Equal(t, i, d.SubSequenceNumber)
		}
	})
}
