package scenarios

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const unlimited = 1 << 30

type batches struct{ rig.List[[]*kinlease.Record] }

func (b *batches) handle(_ context.Context, records []*kinlease.Record) error {
	b.Add(records)
	return nil
}

func (b *batches) sizes() (sizes []int) {
	for _, batch := range b.All() {
		sizes = append(sizes, len(batch))
	}
	return sizes
}

func TestByDefaultAReplyIsABatch(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var got batches
		r.Put(7)
		r.New("a", kinlease.WithMaxRecords(3)).GoBatch(got.handle)
		time.Sleep(2 * time.Second)
		assert.Equal(t, []int{3, 3, 1}, got.sizes())
		assert.Equal(t, rig.Span(0, 7), rig.IDsOf(slices.Concat(got.All()...)), "the slices are the caller's to keep")
	})
}

func TestBatchesByCountSpanRepliesButNotShards(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		var got batches
		for id := range 20 {
			r.PutBytes(kinesis.ShardID(id%2), []byte(strconv.Itoa(id)))
		}
		r.New("a", kinlease.WithMaxRecords(3), kinlease.WithBatch(5, unlimited, time.Hour)).GoBatch(got.handle)
		r.AwaitDeliveries(20, 30*time.Second)
		var ids [][]int
		for _, batch := range got.All() {
			ids = append(ids, rig.IDsOf(batch))
		}
		assert.ElementsMatch(t, [][]int{{0, 2, 4, 6, 8}, {10, 12, 14, 16, 18}, {1, 3, 5, 7, 9}, {11, 13, 15, 17, 19}}, ids)
	})
}

func TestABatchEndsAtItsByteLimit(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var got batches
		for _, size := range []int{40, 40, 40, 500, 60, 40, 100} {
			r.PutBytes(rig.Shard0, make([]byte, size))
		}
		r.New("a", kinlease.WithBatch(unlimited, 100, time.Hour)).GoBatch(got.handle)
		r.AwaitDeliveries(7, 30*time.Second)
		assert.Equal(t, []int{2, 1, 1, 2, 1}, got.sizes())
	})
}

func TestTheWaitRunsFromABatchsFirstRecord(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		var got batches
		r.New("a", kinlease.WithBatch(1000, unlimited, 2*time.Second)).GoBatch(got.handle)
		time.Sleep(3 * time.Second)
		require.Empty(t, got.All(), "there are no empty batches")
		r.Produce(1, 100*time.Millisecond)
		waited := r.AwaitDeliveries(1, 30*time.Second)
		assert.GreaterOrEqual(t, waited, 2*time.Second)
		assert.LessOrEqual(t, waited, 2*time.Second+rig.Scan+20*time.Millisecond)
	})
}

func TestAPartBatchIsFlushedAtTheShardsEndAndAtADrain(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		var got batches
		r.Put(3)
		low, _ := r.Split(rig.Shard0)
		r.PutBytes(low, rig.Aggregate(rig.Span(3, 5)))
		c := r.New("a", kinlease.WithBatch(1000, unlimited, time.Hour)).GoBatch(got.handle)
		time.Sleep(3 * time.Second)
		assert.Equal(t, []int{3}, got.sizes())
		require.NoError(t, c.Stop())
		assert.Equal(t, []int{3, 2}, got.sizes())
		assert.Empty(t, r.RunSuccessor())
	})
}

func TestAFailedBatchIsRetriedWholeAndThenFailsRecordByRecord(t *testing.T) {
	rig.Each(t, map[string]kinlease.BatchHandler{
		"error": func(context.Context, []*kinlease.Record) error { return rig.ErrBoom },
		"panic": func(context.Context, []*kinlease.Record) error { panic(rig.ErrBoom) },
		"a handler that rearranges its slice": func(_ context.Context, records []*kinlease.Record) error {
			clear(records[1:])
			return rig.ErrBoom
		},
	}, func(t *testing.T, fail kinlease.BatchHandler) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var dead rig.DeadLetters
			var seen rig.List[[]*kinlease.Record]
			r.Put(3)
			c := r.New("a", kinlease.WithRetries(1, 100*time.Millisecond), dead.Option())
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			require.NoError(t, c.RunBatch(ctx, func(ctx context.Context, records []*kinlease.Record) error {
				seen.Add(slices.Clone(records))
				return fail(ctx, records)
			}))
			require.Len(t, seen.All(), 2)
			assert.True(t, slices.Equal(seen.All()[0], seen.All()[1]), "the retry has the same records")
			assert.Equal(t, rig.Span(0, 3), dead.IDs.All())
			assert.Empty(t, r.RunSuccessor())
		})
	})
}

func TestABatchHandlerMayReuseItsSlice(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead rig.DeadLetters
		r.Put(3)
		c := r.New("a", kinlease.WithRetries(1, 0), dead.Option()).GoBatch(func(_ context.Context, records []*kinlease.Record) error {
			_ = slices.DeleteFunc(records, func(*kinlease.Record) bool { return true })
			return rig.ErrBoom
		})
		time.Sleep(time.Second)
		assert.NoError(t, c.Stop())
		assert.Equal(t, rig.Span(0, 3), dead.IDs.All())
	})
}

func TestRecordsOfABatchAreAcknowledgedOneByOne(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead rig.DeadLetters
		r.Put(6)
		c := r.New("a", rig.Manual, dead.Option(), kinlease.WithDrainTimeout(time.Second)).GoBatch(func(_ context.Context, records []*kinlease.Record) error {
			records[0].Ack()
			records[1].Fail(rig.ErrBoom)
			records[2].Ack()
			records[4].Ack()
			return nil
		})
		time.Sleep(time.Second)
		require.ErrorIs(t, c.Stop(), kinlease.ErrDrainTimeout)
		assert.Equal(t, []int{1}, dead.IDs.All())
		assert.Equal(t, rig.Span(3, 6), r.RunSuccessor())
	})
}

func TestWaitingForABatchToFillIsNoAckTimeout(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.New("a", kinlease.WithBatch(10, unlimited, 3*time.Second), kinlease.WithAckTimeout(time.Second)).GoBatch(nil)
		r.AwaitAll(4 * time.Second)
		assert.NoError(t, c.Stop())
	})
}
