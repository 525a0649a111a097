package scenarios

import (
	"bytes"
	"context"
	"encoding/binary"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// A quick handler with a backlog would expose any reuse of a reply's memory.
func TestKeptDataStaysIntactWhileCatchingUp(t *testing.T) {
	const records, keepEvery = 8000, 100
	payload := func(i int) []byte { return bytes.Repeat(binary.BigEndian.AppendUint32(nil, uint32(i)), 1000+i%7) }
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		for i := range records {
			_, err := r.Kinesis.PutToShard(rig.Stream, rig.Shard0, kinesis.Record{Key: "k", Data: payload(i)})
			require.NoError(t, err)
		}
		time.Sleep(time.Hour)

		var handled atomic.Int64
		kept := map[int][]byte{}
		c := r.New("c", kinlease.WithImmediateRescan(), kinlease.WithMaxRecords(500))
		r.Background(func(ctx context.Context) {
			assert.NoError(t, c.Run(ctx, func(_ context.Context, record *kinlease.Record) error {
				i := int(handled.Load())
				assert.True(t, bytes.Equal(payload(i), record.Data), "record %d", i)
				if i%keepEvery == 0 {
					kept[i] = record.Data[len(record.Data)-4:]
				}
				if i%500 == 499 {
					runtime.GC()
				}
				handled.Add(1)
				return nil
			}))
		})
		r.Until(time.Minute, "every record is handled", func() bool { return handled.Load() == records })

		require.Len(t, kept, records/keepEvery)
		for i, tail := range kept {
			assert.EqualValues(t, i, binary.BigEndian.Uint32(tail))
		}
	})
}

func TestARecordCarriesItsStreamShardAndPosition(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		r.PutRecord(rig.Shard0, kinesis.Record{Undated: true})
		stored := r.Records(rig.Shard0)
		r.Start("a")
		r.AwaitDeliveries(2, 30*time.Second)
		for i, d := range r.Deliveries() {
			assert.Equal(t,
				[]string{rig.Stream, rig.Shard0, stored[i].Sequence, stored[i].Key, string(stored[i].Data)},
				[]string{d.Stream, d.ShardID, d.SequenceNumber, d.PartitionKey, string(d.Data)})
			assert.NotEmpty(t, d.StreamID)
			assert.Zero(t, d.SubSequenceNumber)
		}
		assert.WithinDuration(t, stored[0].Arrival, r.Deliveries()[0].ArrivalTime, time.Millisecond)
		assert.Zero(t, r.Deliveries()[1].ArrivalTime)
	})
}

func TestDataIsTheCallersToKeepAndToChange(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Start("a")
		for id := 0; id < 60; id += 10 {
			r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(id, id+8)))
			r.PutKeyed(rig.Stream, "key", id+8)
			r.PutKeyed(rig.Stream, "key", id+9)
			r.AwaitDeliveries(id+10, 30*time.Second)
		}
		for _, d := range r.Deliveries() {
			_ = append(d.Data, "overrun overrun overrun"...)
		}
		assert.Equal(t, rig.Span(0, 60), r.IDs())
		assert.Equal(t, "key-1", r.Deliveries()[1].PartitionKey)
	})
}

func TestShardsRunSideBySideAndEachInSequence(t *testing.T) {
	rig.Scenario(t, 3, func(t *testing.T, r *rig.Rig) {
		var calls rig.Gauge
		r.Put(60)
		c := r.New("a").Go(func(context.Context, *kinlease.Record) error {
			defer calls.Enter()()
			time.Sleep(20 * time.Millisecond)
			return nil
		})
		r.AwaitAll(2 * time.Second)
		require.NoError(t, c.Stop())
		assert.Equal(t, 3, calls.Peak())
	})
}

func TestEmptyKeylessHugeAndUndatedRecordsAreDeliveredUnchanged(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		odd := []kinesis.Record{
			{Key: "empty"},
			{Data: []byte("no key")},
			{Key: "k", Data: bytes.Repeat([]byte{0xfe}, 10<<20-1)},
			{Key: "undated", Data: []byte("no arrival time"), Undated: true},
		}
		for _, record := range odd {
			r.PutRecord(rig.Shard0, record)
		}
		a := r.Start("a", kinlease.WithShardCheckFrequency(5*time.Second))
		r.AwaitDeliveries(len(odd), 15*time.Second)
		for i, d := range r.Deliveries() {
			assert.True(t, bytes.Equal(odd[i].Data, d.Data), "the data of record %d", i)
			assert.Equal(t, odd[i].Key, d.PartitionKey)
			assert.Equal(t, odd[i].Undated, d.ArrivalTime.IsZero())
		}
		// A checkpoint without an arrival time must serve as well as any.
		require.NoError(t, a.Stop())
		time.Sleep(10 * time.Second)
		r.PutTo(rig.Shard0, "next")
		r.Start("b")
		r.AwaitDeliveries(len(odd)+1, time.Second)
		assert.Equal(t, []string{"next"}, r.Payloads("b"))
		assert.Empty(t, r.ErrorsContaining(""))
	})
}
