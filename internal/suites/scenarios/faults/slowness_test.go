package faults

import (
	"context"
	"errors"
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
)

func operation(name string) func(fake.Call) bool {
	return func(c fake.Call) bool { return c.Operation == name }
}

func TestSlowCallsKeepEveryKeyBusy(t *testing.T) {
	t.Parallel()
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		const concurrency, call = 50, 3 * time.Second
		r.Put(2000)
		r.New("a", append(unhurried(time.Minute), kinlease.WithKeyConcurrency(concurrency), kinlease.WithScanInterval(rig.Scan))...).
			Go(func(context.Context, *kinlease.Record) error { time.Sleep(call); return nil })
		time.Sleep(10 * call)
		before := len(r.Deliveries())
		time.Sleep(10 * call)
		assert.GreaterOrEqual(t, len(r.Deliveries())-before, 9*concurrency)
	})
}

func TestABlockedShardOfLargeRecordsHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	rig.Run(t, 2, func(t *testing.T, r *rig.Rig) {
		put := func(shard int, data []byte) {
			_, err := r.Kinesis.PutToShard(rig.Stream, kinesis.ShardID(shard), kinesis.Record{Key: "key", Data: data})
			require.NoError(t, err)
		}
		for range 4 {
			put(0, make([]byte, 500<<10))
		}
		release := make(chan struct{})
		defer close(release)
		r.New("a", kinlease.WithMaxBufferedBytes(1<<20)).Go(func(_ context.Context, record *kinlease.Record) error {
			if record.ShardID == shard0 {
				<-release
			}
			return nil
		})
		time.Sleep(5 * time.Second)
		put(1, []byte("small"))
		r.Until(time.Second, "the other shard delivers", func() bool { return len(r.Deliveries()) == 2 })
	})
}

func TestRecordsThatExpireUnderARunningReaderAreReported(t *testing.T) {
	t.Parallel()
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.SetRetention(rig.Stream, time.Hour))
		r.Produce(1, 10*time.Second)
		a := r.Start("a", kinlease.WithShardCheckFrequency(time.Minute), kinlease.WithClientRecordMaxAge(5*time.Minute),
			kinlease.WithCommitFrequency(time.Minute), kinlease.WithScanInterval(time.Minute), kinlease.WithMaxRecords(1))
		time.Sleep(time.Hour)
		assert.Empty(t, a.Events("Error"))
		time.Sleep(20 * time.Minute)
		ids := r.IDs()
		require.Greater(t, ids[len(ids)-1], len(ids), "none has expired")
		require.NotEmpty(t, a.Events("Error"))
		assert.ErrorIs(t, a.Events("Error")[0].Err, kinlease.ErrPossibleGap)
	})
}

func TestAParentThatIsNotFinishedDoesNotEndABackfill(t *testing.T) {
	t.Parallel()
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		_, err := r.Kinesis.Split(rig.Stream, shard0)
		require.NoError(t, err)
		r.Put(100)
		time.Sleep(time.Minute)
		var failed atomic.Bool
		a := r.Start("a", kinlease.WithStopPosition(kinlease.AtTime(time.Now().Add(-30*time.Second))),
			kinlease.WithHooks(kinlease.Hooks{Draining: func(context.Context, kinlease.Event) error {
				if !failed.Swap(true) {
					return errors.New("no flush")
				}
				return nil
			}}))
		require.NoError(t, a.Wait(time.Minute))
		assert.Len(t, r.Deliveries(), 100)
	})
}

func TestLagGrowsWhileACallHangsOnASkippedRecord(t *testing.T) {
	t.Parallel()
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		release := make(chan struct{})
		defer close(release)
		a := r.New("a", kinlease.WithAckTimeout(time.Second), kinlease.WithFailureTolerance(1, 1)).
			Go(func(context.Context, *kinlease.Record) error { <-release; return nil })
		time.Sleep(10 * time.Second)
		assert.Greater(t, a.Status().Shards[0].Lag, 9*time.Second)
	})
}

func TestADynamoDBThatIsOnlySlowIsWaitedFor(t *testing.T) {
	t.Parallel()
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		heal := r.Break(fake.Fault{Delay: 1200 * time.Millisecond}, func(c fake.Call) bool { return c.Service == fake.DynamoDB })
		var stored atomic.Int64
		a := r.Start("a", kinlease.WithHooks(kinlease.Hooks{
			Checkpointed: func(_ context.Context, e kinlease.Event) { stored.Add(int64(e.Records)) },
		}))
		r.Until(2*time.Minute, "a checkpoint is stored", func() bool { return stored.Load() == 10 })
		assert.Empty(t, a.Events("Released"))
		heal()
	})
}

func TestWhatIsNoOutageDoesNotPassTheOutageLimit(t *testing.T) {
	t.Parallel()
	t.Run("a pause between two failures", func(t *testing.T) {
		rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
			a := r.Start("a", kinlease.WithOutageLimit(5*time.Second))
			r.Settle(1)
			heal := r.Break(fake.Fault{Break: fake.Reset}, operation("GetRecords"))
			time.Sleep(time.Second)
			a.Pause()
			time.Sleep(10 * time.Second)
			a.Resume()
			time.Sleep(time.Second)
			heal()
			assert.NoError(t, a.Stop())
		})
	})
	t.Run("one silent subscription", func(t *testing.T) {
		rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
			a := r.Start("a", kinlease.WithEnhancedFanOut("consumer"), kinlease.WithOutageLimit(10*time.Second))
			var silenced atomic.Bool
			r.Break(fake.Fault{Break: fake.Silence}, func(c fake.Call) bool {
				return c.Operation == fake.SubscriptionEvent && !silenced.Swap(true)
			})
			time.Sleep(25 * time.Second)
			assert.Len(t, a.Events("Error"), 1)
			assert.NoError(t, a.Stop())
		})
	})
}

func TestAWrongSecretKeyEndsTheStart(t *testing.T) {
	t.Parallel()
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Break(fake.Fault{Error: fake.Error{Code: "InvalidSignatureException", Message: "The signature does not match."}},
			func(fake.Call) bool { return true })
		assert.ErrorContains(t, r.Start("a").Wait(time.Second), "credentials")
	})
}

func TestReadersAreSparingWithTheDescribeQuota(t *testing.T) {
	t.Parallel()
	t.Run("an expired iterator does not wait for it", func(t *testing.T) {
		rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
			a := r.Start("a", append(unhurried(time.Minute), kinlease.WithScanInterval(rig.Scan))...)
			time.Sleep(time.Second)
			a.Pause()
			time.Sleep(6 * time.Minute)
			r.Break(fake.Fault{Error: fake.Error{Code: "LimitExceededException"}}, operation("DescribeStreamSummary"))
			r.Put(10)
			a.Resume()
			assert.Zero(t, r.AwaitAll(2*time.Second))
		})
	})
	t.Run("a deleted stream's shards share one call", func(t *testing.T) {
		rig.Run(t, 16, func(t *testing.T, r *rig.Rig) {
			a := r.Start("a")
			r.Settle(16)
			describes := r.Calls(func(c fake.Result) bool { return c.Operation == "DescribeStreamSummary" })
			require.NoError(t, r.Kinesis.DeleteStream(rig.Stream))
			time.Sleep(5 * time.Second)
			assert.LessOrEqual(t, len(describes()), 6)
			assert.True(t, slices.ContainsFunc(a.Events("Error"), func(e rig.Event) bool { return e.ShardID != "" }))
		})
	})
}
