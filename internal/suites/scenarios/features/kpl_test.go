package features

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/source/kpl"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestAggregatesAreUnpacked(t *testing.T) {
	scenarios(t, 2, transports, func(t *testing.T, r *rig.Rig, opts options) {
		putData(r, shard0, aggregate(span(0, 10))) // whose keys hash to both shards
		putData(r, shard0, []byte("10"))
		r.Start("a", opts...)
		awaitDeliveries(r, 11)
		require.Equal(t, span(0, 11), r.IDs())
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
	sound := aggregate(span(0, 3))
	badDigest := bytes.Clone(sound)
	badDigest[len(badDigest)-1]++
	type payload struct {
		data []byte
		opts options
	}
	scenarios(t, 1, map[string]payload{
		"bad digest": {data: badDigest}, "cut short": {data: sound[:len(sound)-5]}, "only the magic": {data: sound[:4]},
		"no records": {data: kpl.Pack(nil)}, "without deaggregation": {sound, options{kinlease.WithoutDeaggregation()}},
	}, func(t *testing.T, r *rig.Rig, p payload) {
		putData(r, shard0, p.data)
		r.Start("a", p.opts...)
		time.Sleep(500 * ms)
		require.Len(t, r.Deliveries(), 1)
		assert.Equal(t, p.data, r.Deliveries()[0].Data)
		assert.Equal(t, "outer", r.Deliveries()[0].PartitionKey)
	})
}

func TestAStopAfterEachRecordOfAnAggregateRepeatsNothing(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		putData(r, shard0, aggregate(span(0, 3)))
		putData(r, shard0, aggregate(span(3, 4)))
		putData(r, shard0, aggregate(span(4, 6)))
		split(r, shard0)
		put(r, rig.Stream, "key", 6)
		for n := 1; n <= 7; n++ {
			c := r.New(fmt.Sprint("client-", n), opts...).Go(taking(second))
			awaitDeliveries(r, n)
			require.NoError(t, c.Stop())
		}
		assert.Equal(t, span(0, 7), r.IDs())
	})
}

func TestTurningDeaggregationOffMidAggregateLosesNothing(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		data := aggregate(span(0, 5))
		putData(r, shard0, data)
		require.ErrorIs(t, r.New("a").Go(failing(2)).Wait(second), errBoom)
		require.Len(t, leftOver(r, kinlease.WithoutDeaggregation()), 1)
		assert.Equal(t, data, r.Deliveries()[3].Data)
		r.Start("c")
		time.Sleep(second)
		assert.Empty(t, deliveredTo(r, "c"), "the whole was acknowledged")
	})
}
