package features

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestARecordSaysWhereItIsFrom(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		r.Put(1)
		_, err := r.Kinesis.PutToShard(rig.Stream, shard0, kinesis.Record{Undated: true})
		require.NoError(t, err)
		stored, err := r.Kinesis.Records(rig.Stream, shard0)
		require.NoError(t, err)
		r.Start("a", opts...)
		awaitDeliveries(r, 2)
		for i, d := range r.Deliveries() {
			assert.Equal(t,
				[]string{rig.Stream, shard0, stored[i].Sequence, stored[i].Key, string(stored[i].Data)},
				[]string{d.Stream, d.ShardID, d.SequenceNumber, d.PartitionKey, string(d.Data)})
			assert.NotEmpty(t, d.StreamID)
			assert.Zero(t, d.SubSequenceNumber)
		}
		assert.WithinDuration(t, stored[0].Arrival, r.Deliveries()[0].ArrivalTime, ms)
		assert.Zero(t, r.Deliveries()[1].ArrivalTime)
	})
}

func TestDataIsTheCallersToKeepAndToChange(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		r.Start("a", opts...)
		for id := 0; id < 60; id += 10 {
			putData(r, shard0, aggregate(span(id, id+8)))
			put(r, rig.Stream, "key", id+8)
			put(r, rig.Stream, "key", id+9)
			awaitDeliveries(r, id+10)
		}
		for _, d := range r.Deliveries() {
			_ = append(d.Data, "overrun overrun overrun"...)
		}
		assert.Equal(t, span(0, 60), r.IDs())
		assert.Equal(t, "key-1", r.Deliveries()[1].PartitionKey)
	})
}

func TestShardsRunSideBySideAndEachInSequence(t *testing.T) {
	scenario(t, 3, func(t *testing.T, r *rig.Rig) {
		var calls gauge
		r.Put(60)
		c := r.New("a").Go(func(context.Context, *kinlease.Record) error { defer calls.enter()(); time.Sleep(20 * ms); return nil })
		r.AwaitAll(2 * second)
		require.NoError(t, c.Stop())
		assert.Equal(t, 3, calls.peak())
	})
}

func TestTheFirstScanIsImmediateAndTheNextWaits(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for range 6 {
			r.Put(1)
			time.Sleep(time.Minute)
		}
		r.Start("a", with(slowly, kinlease.WithMaxRecords(2))...)
		assert.Less(t, awaitDeliveries(r, 1), 200*ms)
		time.Sleep(9 * second)
		assert.Len(t, r.Deliveries(), 2)
		r.AwaitAll(12 * second)
		assert.InDelta(t, 5*time.Minute.Milliseconds(), r.Deliveries()[0].MillisBehindLatest, 61_000)
		assert.Zero(t, r.Deliveries()[5].MillisBehindLatest)
	})
}

func TestImmediateRescanHurriesOnlyWhileBehind(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		for range 40 {
			r.Put(1)
			time.Sleep(time.Minute)
		}
		fetches := callsTo(r, "GetRecords")
		r.Start("a", with(slowly, kinlease.WithMaxRecords(2), kinlease.WithImmediateRescan())...)
		r.AwaitAll(5 * second)
		calls := fetches()
		for i := 5; i < len(calls); i++ {
			assert.GreaterOrEqual(t, calls[i].Time.Sub(calls[i-5].Time), second)
		}
		assert.False(t, slices.ContainsFunc(calls, fake.Result.Throttled))
		time.Sleep(35 * second)
		assert.InDelta(t, 3, len(fetches())-len(calls), 1)
	})
}

func TestStartPositions(t *testing.T) {
	type start struct {
		position func(began time.Time) kinlease.Position
		first    int
	}
	at := func(d time.Duration) func(time.Time) kinlease.Position {
		return func(began time.Time) kinlease.Position { return kinlease.AtTime(began.Add(d)) }
	}
	starts := map[string]start{
		"oldest":              {func(time.Time) kinlease.Position { return kinlease.Oldest() }, 0},
		"latest":              {func(time.Time) kinlease.Position { return kinlease.Latest() }, 20},
		"before the stream":   {at(-100 * time.Hour), 0},
		"at an arrival":       {at(time.Minute), 10},
		"just after it":       {at(time.Minute + ms), 20},
		"still in the future": {at(2*time.Minute + 5*second), 30},
	}
	t.Parallel()
	for name, opts := range transports {
		t.Run(name, func(t *testing.T) {
			scenarios(t, 1, starts, func(t *testing.T, r *rig.Rig, s start) {
				position := s.position(time.Now())
				r.Put(10)
				children := split(r, shard0)
				time.Sleep(time.Minute)
				r.Put(10)
				_, err := r.Kinesis.Merge(rig.Stream, children[0], children[1])
				require.NoError(t, err)
				time.Sleep(time.Minute)
				c := r.Start("a", with(opts, kinlease.WithStartPosition(position))...)
				for range 2 {
					time.Sleep(3 * second)
					r.Put(10)
				}
				time.Sleep(3 * second)
				assert.ElementsMatch(t, span(s.first, 40), r.IDs())
				assert.Empty(t, errorsOf(c, "Error"))
			})
		})
	}
}

func TestTheStartPositionCountsOnlyAtTheFirstStart(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(5)
		time.Sleep(time.Minute)
		require.Empty(t, leftOver(r, kinlease.WithStartPosition(kinlease.Latest())))
		r.Put(5)
		split(r, shard0)
		r.Put(5)
		time.Sleep(time.Minute)
		r.Start("a", kinlease.WithStartPosition(kinlease.Oldest()))
		time.Sleep(2 * second)
		assert.ElementsMatch(t, span(5, 15), r.IDs())
	})
}

func TestRecordsThatExpiredUnreadAreReported(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		r.Put(1)
		c := r.Start("a", opts...)
		r.AwaitAll(5 * second)
		require.NoError(t, c.Stop())
		r.Put(1)
		time.Sleep(25 * time.Hour)
		r.Put(1)
		c = r.Start("b", opts...)
		awaitDeliveries(r, 2)
		assert.Equal(t, []int{0, 2}, r.IDs())
		assert.ErrorIs(t, errors.Join(errorsOf(c, "Error")...), kinlease.ErrPossibleGap)
	})
}

func TestARecreatedStreamHasAnotherStreamID(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		r.Put(1)
		c := r.Start("a", opts...)
		r.AwaitAll(5 * second)
		require.NoError(t, r.Kinesis.DeleteStream(rig.Stream))
		require.NoError(t, r.Kinesis.CreateStream(rig.Stream, 1))
		r.Put(1)
		assert.Zero(t, r.AwaitAll(20*second))
		assert.NotEqual(t, r.Deliveries()[0].StreamID, r.Deliveries()[1].StreamID)
		assert.ErrorIs(t, errors.Join(errorsOf(c, "Error")...), kinlease.ErrPossibleGap)
	})
}

func TestARecentStartTimeIsExact(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		time.Sleep(300 * ms)
		r.Put(1)
		time.Sleep(100 * ms)
		r.Put(1)
		assert.Equal(t, []int{1}, leftOver(r, kinlease.WithStartPosition(kinlease.AtTime(time.Now()))))
	})
}
