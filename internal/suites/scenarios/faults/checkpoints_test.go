package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/source/kpl"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var errHandler = errors.New("the handler's own error")

func TestCase01AFailedRecordComesAgainOnRestart(t *testing.T) {
	failEleventh := func(_ context.Context, r *kinlease.Record) error {
		if rig.ID(r) == 10 {
			return errHandler
		}
		return nil
	}
	each(t, map[string]func(*scene) *rig.Client{
		"error":   func(s *scene) *rig.Client { return s.client("a").Go(failEleventh) },
		"fan-out": func(s *scene) *rig.Client { return s.client("a", fanOut).Go(failEleventh) },
		"panic": func(s *scene) *rig.Client {
			return s.client("a").Go(func(ctx context.Context, r *kinlease.Record) error {
				if err := failEleventh(ctx, r); err != nil {
					panic(err)
				}
				return nil
			})
		},
		"Fail": func(s *scene) *rig.Client {
			return s.client("a", manual).Go(func(ctx context.Context, r *kinlease.Record) error {
				if err := failEleventh(ctx, r); err != nil {
					r.Fail(err)
				}
				r.Ack()
				return nil
			})
		},
		"batch": func(s *scene) *rig.Client {
			return s.client("a", kinlease.WithBatch(5, 1<<20, time.Second)).GoBatch(
				func(ctx context.Context, batch []*kinlease.Record) error { return failEleventh(ctx, batch[0]) })
		},
	}, func(t *testing.T, start func(*scene) *rig.Client) {
		play(t, 1, func(t *testing.T, s *scene) {
			s.Put(30)
			require.ErrorContains(t, start(s).Wait(3*time.Second), errHandler.Error())
			assert.Equal(t, 10, s.checkpoint(shard0))
			before := len(s.Deliveries())
			s.start("b")
			s.awaitDeliveries(before+20, time.Second)
			assert.Equal(t, span(10, 30), s.IDs()[before:])
		})
	})
}

func TestCase01AFailedRecordComesAgainOnRetry(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.Put(30)
		var failed atomic.Bool
		s.client("a", kinlease.WithRetries(1, 2*time.Second)).Go(func(_ context.Context, r *kinlease.Record) error {
			if rig.ID(r) == 10 && !failed.Swap(true) {
				return errHandler
			}
			return nil
		})
		time.Sleep(1900 * time.Millisecond)
		assert.Equal(t, 10, s.checkpoint(shard0))
		assert.Equal(t, 1, s.AwaitAll(time.Second))
		assert.Equal(t, span(0, 11), s.IDs()[:11])
	})
}

func TestCase02ACrashResumesAfterWhatWasAcknowledged(t *testing.T) {
	type crash struct {
		wait   time.Duration
		resume int
	}
	each(t, map[string]crash{"before a commit": {0, 0}, "after a commit": {committed, 40}}, func(t *testing.T, v crash) {
		play(t, 1, func(t *testing.T, s *scene) {
			s.Put(100)
			a := s.client("a", manual).Go(ackIf(func(r *kinlease.Record) bool { return rig.ID(r) < 40 }))
			s.awaitDeliveries(100, time.Second)
			time.Sleep(v.wait)
			a.Kill()
			s.start("b")
			s.awaitDeliveries(200-v.resume, takeover)
			assert.Equal(t, span(v.resume, 100), s.IDs()[100:])
		})
	})
}

func TestCase03OnlyTheUnbrokenPrefixOfEachShardIsStored(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		s.putTo(shard0, "1", "2", "3")
		s.putTo(shard1, "1", "2", "3")
		s.start("a", manual)
		s.awaitDeliveries(6, time.Second)
		for _, step := range []struct{ acks, stored [2]int }{
			{acks: [2]int{3, 1}, stored: [2]int{0, 1}},
			{acks: [2]int{1, 3}, stored: [2]int{1, 1}},
			{acks: [2]int{2, 3}, stored: [2]int{3, 1}},
			{acks: [2]int{1, 2}, stored: [2]int{3, 3}},
		} {
			s.deliveredFrom(shard0)[step.acks[0]-1].Ack()
			s.deliveredFrom(shard1)[step.acks[1]-1].Ack()
			time.Sleep(committed)
			assert.Equal(t, step.stored, [2]int{s.checkpoint(shard0), s.checkpoint(shard1)}, "after %v", step.acks)
		}
	})
}

func TestCase03AnAnswerAfterTheLeaseMovedIsHarmless(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		s.putTo(shard0, "1", "2")
		s.putTo(shard1, "1", "2")
		a := s.start("a", manual, kinlease.WithDrainTimeout(time.Second))
		s.awaitDeliveries(4, time.Second)
		b := s.start("b", manual)
		s.awaitDeliveries(6, 4*time.Second)
		moved := b.Status().Shards[0].ShardID
		s.deliveredFrom(moved)[0].Ack()
		s.deliveredFrom(moved)[1].Fail(errHandler)
		time.Sleep(committed)
		assert.Zero(t, s.checkpoint(shard0)+s.checkpoint(shard1))
		assert.True(t, a.Running())
		s.deliveredFrom(moved)[2].Ack()
		time.Sleep(committed)
		assert.Equal(t, 1, s.checkpoint(moved))
	})
}

// aggregate packs the numbers from first up to end, each under a key of its own.
func aggregate(first, end int) kinesis.Record {
	var records []kpl.Record
	for _, id := range span(first, end) {
		records = append(records, kpl.Record{Key: fmt.Sprint("key-", id), Data: []byte(strconv.Itoa(id))})
	}
	return kinesis.Record{Key: "key", Data: kpl.Pack(records)}
}

func TestCase30ACrashInsideAnAggregateResumesInsideIt(t *testing.T) {
	each(t, map[string]int{"one": 1, "four": 4, "all ten": 10}, func(t *testing.T, acknowledged int) {
		playBoth(t, 1, func(t *testing.T, s *scene) {
			s.putRecord(shard0, aggregate(0, 10))
			s.putTo(shard0, "10")
			a := s.client("a", manual).Go(ackIf(func(r *kinlease.Record) bool { return rig.ID(r) < acknowledged }))
			s.awaitDeliveries(11, 3*time.Second)
			time.Sleep(committed)
			a.Kill()
			time.Sleep(rig.Check)
			s.start("b")
			s.awaitDeliveries(22-acknowledged, takeover)
			assert.Equal(t, span(acknowledged, 11), s.IDs()[11:])
		})
	})
}

func TestCase31ForeignKeysAndBadDigestsAreDelivered(t *testing.T) {
	playBoth(t, 2, func(t *testing.T, s *scene) {
		s.putRecord(shard0, aggregate(0, 20)) // about half of its keys hash to the other shard
		bad := aggregate(20, 30)
		bad.Data[len(bad.Data)-1] ^= 1
		s.putRecord(shard0, bad)
		s.putTo(shard0, "30")
		s.start("a")
		s.awaitDeliveries(22, 3*time.Second)
		assert.Equal(t, append(span(0, 20), -1, 30), s.IDs())
		assert.Equal(t, bad.Data, s.Deliveries()[20].Data)
		for i, d := range s.Deliveries()[:20] {
			assert.Equal(t, fmt.Sprint("key-", i), d.PartitionKey)
			assert.Equal(t, i, d.SubSequenceNumber)
		}
	})
}

func TestCase34OddRecordsAreDeliveredAsTheyAre(t *testing.T) {
	playBoth(t, 1, func(t *testing.T, s *scene) {
		odd := []kinesis.Record{
			{Key: "empty"},
			{Data: []byte("no key")},
			{Key: "k", Data: bytes.Repeat([]byte{0xfe}, 10<<20-1)},
			{Key: "undated", Data: []byte("no arrival time"), Undated: true},
		}
		for _, record := range odd {
			s.putRecord(shard0, record)
		}
		a := s.start("a", kinlease.WithShardCheckFrequency(5*time.Second))
		s.awaitDeliveries(len(odd), 15*time.Second)
		for i, d := range s.Deliveries() {
			assert.True(t, bytes.Equal(odd[i].Data, d.Data), "the data of record %d", i)
			assert.Equal(t, odd[i].Key, d.PartitionKey)
			assert.Equal(t, odd[i].Undated, d.ArrivalTime.IsZero())
		}
		// A checkpoint without an arrival time must serve as well as any.
		require.NoError(t, a.Stop())
		time.Sleep(10 * time.Second)
		s.putTo(shard0, "next")
		s.start("b")
		s.awaitDeliveries(len(odd)+1, time.Second)
		assert.Equal(t, []string{"next"}, s.data("b"))
		assert.Empty(t, s.troubles(""))
	})
}
