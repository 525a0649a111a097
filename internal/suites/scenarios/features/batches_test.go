package features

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

type batches struct{ list[[]*kinlease.Record] }

func (b *batches) handle(_ context.Context, records []*kinlease.Record) error {
	b.add(records)
	return nil
}

func (b *batches) sizes() (sizes []int) {
	for _, batch := range b.all() {
		sizes = append(sizes, len(batch))
	}
	return sizes
}

func TestByDefaultAReplyIsABatch(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var got batches
		r.Put(7)
		r.New("a", kinlease.WithMaxRecords(3)).GoBatch(got.handle)
		time.Sleep(2 * second)
		assert.Equal(t, []int{3, 3, 1}, got.sizes())
		assert.Equal(t, span(0, 7), idsOf(slices.Concat(got.all()...)), "the slices are the caller's to keep")
	})
}

func TestBatchesByCountSpanRepliesButNotShards(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		var got batches
		for id := range 20 {
			putData(r, kinesis.ShardID(id%2), []byte(strconv.Itoa(id)))
		}
		r.New("a", kinlease.WithMaxRecords(3), kinlease.WithBatch(5, unlimited, time.Hour)).GoBatch(got.handle)
		awaitDeliveries(r, 20)
		var ids [][]int
		for _, batch := range got.all() {
			ids = append(ids, idsOf(batch))
		}
		assert.ElementsMatch(t, [][]int{{0, 2, 4, 6, 8}, {10, 12, 14, 16, 18}, {1, 3, 5, 7, 9}, {11, 13, 15, 17, 19}}, ids)
	})
}

func TestBatchesByBytes(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var got batches
		for _, size := range []int{40, 40, 40, 500, 60, 40, 100} {
			putData(r, shard0, make([]byte, size))
		}
		r.New("a", kinlease.WithBatch(unlimited, 100, time.Hour)).GoBatch(got.handle)
		awaitDeliveries(r, 7)
		assert.Equal(t, []int{2, 1, 1, 2, 1}, got.sizes())
	})
}

func TestTheWaitRunsFromABatchsFirstRecord(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		var got batches
		r.New("a", with(opts, kinlease.WithBatch(1000, unlimited, 2*second))...).GoBatch(got.handle)
		time.Sleep(3 * second)
		require.Empty(t, got.all(), "there are no empty batches")
		r.Produce(1, 100*ms)
		waited := awaitDeliveries(r, 1)
		assert.GreaterOrEqual(t, waited, 2*second)
		assert.LessOrEqual(t, waited, 2*second+rig.Scan+20*ms)
	})
}

func TestAPartBatchIsFlushedAtTheShardsEndAndAtADrain(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		var got batches
		r.Put(3)
		children := split(r, shard0)
		putData(r, children[0], aggregate(span(3, 5)))
		c := r.New("a", with(opts, kinlease.WithBatch(1000, unlimited, time.Hour))...).GoBatch(got.handle)
		time.Sleep(3 * second)
		assert.Equal(t, []int{3}, got.sizes())
		require.NoError(t, c.Stop())
		assert.Equal(t, []int{3, 2}, got.sizes())
		assert.Empty(t, leftOver(r))
	})
}

func TestAFailedBatchIsRetriedWholeAndThenFailsRecordByRecord(t *testing.T) {
	scenarios(t, 1, map[string]kinlease.BatchHandler{
		"error": func(context.Context, []*kinlease.Record) error { return errBoom },
		"panic": func(context.Context, []*kinlease.Record) error { panic(errBoom) },
		"a handler that rearranges its slice": func(_ context.Context, records []*kinlease.Record) error {
			clear(records[1:])
			return errBoom
		},
	}, func(t *testing.T, r *rig.Rig, fail kinlease.BatchHandler) {
		var dead deadLetters
		var seen list[[]*kinlease.Record]
		r.Put(3)
		c := r.New("a", kinlease.WithRetries(1, 100*ms), dead.option())
		ctx, cancel := context.WithTimeout(t.Context(), second)
		defer cancel()
		require.NoError(t, c.RunBatch(ctx, func(ctx context.Context, records []*kinlease.Record) error {
			seen.add(slices.Clone(records))
			return fail(ctx, records)
		}))
		require.Len(t, seen.all(), 2)
		assert.True(t, slices.Equal(seen.all()[0], seen.all()[1]), "the retry has the same records")
		assert.Equal(t, span(0, 3), dead.ids.all())
		assert.Empty(t, leftOver(r))
	})
}

func TestABatchHandlerMayReuseItsSlice(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead deadLetters
		r.Put(3)
		c := r.New("a", kinlease.WithRetries(1, 0), dead.option()).GoBatch(func(_ context.Context, records []*kinlease.Record) error {
			_ = slices.DeleteFunc(records, func(*kinlease.Record) bool { return true })
			return errBoom
		})
		time.Sleep(second)
		assert.NoError(t, c.Stop())
		assert.Equal(t, span(0, 3), dead.ids.all())
	})
}

func TestManualAcksWithinABatch(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead deadLetters
		r.Put(6)
		c := r.New("a", manual, dead.option(), kinlease.WithDrainTimeout(second)).GoBatch(func(_ context.Context, records []*kinlease.Record) error {
			records[0].Ack()
			records[1].Fail(errBoom)
			records[2].Ack()
			records[4].Ack()
			return nil
		})
		time.Sleep(second)
		require.ErrorIs(t, c.Stop(), kinlease.ErrDrainTimeout)
		assert.Equal(t, []int{1}, dead.ids.all())
		assert.Equal(t, span(3, 6), leftOver(r))
	})
}

func TestWaitingForABatchToFillIsNoAckTimeout(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.New("a", kinlease.WithBatch(10, unlimited, 3*second), kinlease.WithAckTimeout(second)).GoBatch(nil)
		r.AwaitAll(4 * second)
		assert.NoError(t, c.Stop())
	})
}
