package scenarios

import (
	"context"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/internal/syncx"
)

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	t.Cleanup(cancel)
	return ctx
}

func pull(t *testing.T, reader *kinlease.Reader, n int) (records []*kinlease.Record) {
	t.Helper()
	for range n {
		record, err := reader.Next(within(t, 10*time.Second))
		require.NoError(t, err)
		records = append(records, record)
	}
	return records
}

func requireNothingToPull(t *testing.T, reader *kinlease.Reader) {
	t.Helper()
	_, err := reader.Next(within(t, 2*time.Second))
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func ackAll(records []*kinlease.Record) {
	for _, record := range records {
		record.Ack()
	}
}

func TestPullersRepeatNothingThroughADeployAndAReshard(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(10, 100*time.Millisecond)
		a := r.New("a").GoPull(rig.Taking(5 * time.Millisecond))
		time.Sleep(2 * time.Second)
		r.New("b").GoPull(nil)
		r.Settle(2)
		r.Split(rig.Shard0)
		r.Settle(3)
		require.NoError(t, a.Shutdown(within(t, time.Minute)))
		require.NoError(t, a.Wait(time.Second))
		stop()
		r.AwaitExactlyOnce(10 * time.Second)
	})
}

func TestOwnershipIsCheckedAsARecordIsReturned(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		reader := r.New("a").Pull()
		first := pull(t, reader, 1)[0]
		r.Break(rig.Reset, rig.Between("a", fake.DynamoDB))
		time.Sleep(rig.MaxAge)
		requireNothingToPull(t, reader)
		assert.ErrorIs(t, context.Cause(first.Context()), kinlease.ErrLeaseLost)
	})
}

func TestTheAckTimeoutAndTheBudgetFollowTheReturn(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.New("a", kinlease.WithAckTimeout(time.Second), kinlease.WithScanInterval(time.Minute))
		reader := c.Pull()
		time.Sleep(20 * time.Second)
		assert.Positive(t, c.Status().BufferedBytes)
		records := pull(t, reader, 3)
		synctest.Wait()
		assert.Zero(t, c.Status().BufferedBytes)
		ackAll(records[:2])
		began := time.Now()
		_, err := reader.Next(t.Context())
		assert.Equal(t, io.EOF, err)
		assert.InDelta(t, time.Second, time.Since(began), float64(50*time.Millisecond))
		assert.ErrorIs(t, reader.Close(t.Context()), kinlease.ErrAckTimeout)
		assert.Equal(t, 2, r.Checkpointed(rig.Shard0))
	})
}

func TestShardsTakeTurns(t *testing.T) {
	rig.ScenarioPerTransport(t, 3, func(t *testing.T, r *rig.Rig) {
		r.Put(300)
		reader := r.New("a").Pull()
		time.Sleep(5 * time.Second)
		records := pull(t, reader, 30)
		for turn := range slices.Chunk(records, 3) {
			assert.Len(t, map[string]bool{turn[0].ShardID: true, turn[1].ShardID: true, turn[2].ShardID: true}, 3)
		}
	})
}

func TestManyGoroutinesPullEachRecordOnce(t *testing.T) {
	rig.ScenarioPerTransport(t, 3, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(20, 70*time.Millisecond)
		reader := r.New("a", kinlease.WithMaxUnacked(4)).Pull()
		var ids rig.List[int]
		var pullers sync.WaitGroup
		for i := range time.Duration(8) {
			pullers.Go(func() {
				for err := error(nil); err != io.EOF; { //nolint:errorlint // It is promised bare.
					ctx, cancel := context.WithTimeout(context.Background(), (i+1)*5*time.Millisecond)
					var record *kinlease.Record
					if record, err = reader.Next(ctx); err == nil {
						ids.Add(rig.ID(record))
						time.Sleep(time.Millisecond)
						record.Ack()
					}
					cancel()
				}
			})
		}
		time.Sleep(3 * time.Second)
		stop()
		time.Sleep(3 * time.Second)
		require.NoError(t, reader.Close(t.Context()))
		pullers.Wait()
		produced, _, _ := r.Tally()
		assert.Equal(t, rig.Span(0, produced), slices.Sorted(slices.Values(ids.All())))
	})
}

func TestNextBatchIsShapedAndNextIsNot(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(0, 11)))
		reader := r.New("a", kinlease.WithBatch(4, 1<<20, 20*time.Second)).Pull()
		for _, want := range [][]int{{0, 1, 2, 3}, {4, 5, 6, 7}} {
			batch, err := reader.NextBatch(within(t, 5*time.Second))
			require.NoError(t, err)
			assert.Equal(t, want, rig.IDsOf(batch))
			ackAll(append(batch, &kinlease.Record{})) // the slice is ours
		}
		_, err := reader.NextBatch(within(t, 5*time.Second))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		began := time.Now()
		single := pull(t, reader, 1)
		assert.Zero(t, time.Since(began))
		assert.Equal(t, []int{8}, rig.IDsOf(single))
		ackAll(single)
		require.NoError(t, reader.Close(t.Context()))
		assert.Equal(t, []int{9, 10}, r.RunSuccessor())
	})
}

func TestCloseWaitsOnlyForWhatWasReturned(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		reader := r.New("a").Pull()
		records := pull(t, reader, 3)
		var err error
		closed := syncx.Go(func() { err = reader.Close(context.Background()) })
		time.Sleep(5 * time.Second)
		_, next := reader.Next(t.Context())
		assert.Equal(t, io.EOF, next)
		assert.True(t, syncx.Done(kinlease.Draining(records[0].Context())).Ended())
		assert.NoError(t, records[0].Context().Err())
		require.False(t, closed.Ended())
		ackAll(records)
		require.NoError(t, closed.Wait(within(t, 100*time.Millisecond)))
		require.NoError(t, err)
		assert.Equal(t, rig.Span(3, 10), r.RunSuccessor())
	})
}

func TestCloseStoresWhatIsAcknowledgedWhenItsContextEnds(t *testing.T) {
	rig.Each(t, map[string]int{"some": 2, "all": 3}, func(t *testing.T, acked int) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(5)
			reader := r.New("a").Pull()
			ackAll(pull(t, reader, 3)[:acked])
			began := time.Now()
			err := reader.Close(within(t, 0))
			assert.Less(t, time.Since(began), time.Second)
			if assert.Equal(t, err, reader.Close(t.Context())); acked == 3 {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, kinlease.ErrDrainTimeout)
				assert.ErrorContains(t, err, "Close")
			}
			assert.Empty(t, r.Rows("client"))
			assert.Equal(t, rig.Span(acked, 5), r.RunSuccessor())
		})
	})
}

func TestAShutdownEndsThePullingBeforeTheAnswersAreIn(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(2)
		c := r.New("a", kinlease.WithClientRecordMaxAge(time.Minute))
		reader := c.Pull()
		held := pull(t, reader, 2)
		r.Background(func(ctx context.Context) { _ = c.Shutdown(ctx) })
		for _, err := range reader.All(within(t, 2*time.Second)) {
			require.NoError(t, err)
		}
		ackAll(held)
		require.NoError(t, reader.Close(t.Context()))
		assert.Equal(t, 2, r.Checkpointed(rig.Shard0))
	})
}

func TestPullingEndsAtTheStopPosition(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		time.Sleep(2 * time.Second)
		require.NoError(t, r.New("a", kinlease.WithStopPosition(kinlease.Latest())).GoPull(nil).Wait(30*time.Second))
		r.AwaitExactlyOnce(time.Second)
	})
}

func TestPauseHoldsBackWhatWasFetched(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.New("a")
		reader := c.Pull()
		pull(t, reader, 1)
		c.Pause()
		requireNothingToPull(t, reader)
		c.Resume()
		assert.Equal(t, []int{1, 2}, rig.IDsOf(pull(t, reader, 2)))
	})
}

func TestTheContextOfStartBoundsOnlyTheStart(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		heal := r.Break(rig.ServerError, rig.Calling("register"))
		_, err := r.New("a").Start(within(t, 10*time.Second))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "dynamodb:PutItem")
		heal()

		type key struct{}
		c := r.New("b")
		reader, err := c.Start(context.WithValue(within(t, time.Second), key{}, "kept"))
		require.NoError(t, err)
		assert.True(t, c.Status().Joined)
		time.Sleep(2 * time.Second)
		r.Put(1)
		record := pull(t, reader, 1)[0]
		assert.Equal(t, "kept", record.Context().Value(key{}))
		record.Ack()
		require.NoError(t, reader.Close(t.Context()))
	})
}

func TestStartRefusesWhatCannotWork(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		used := r.New("used")
		used.Pull()
		for want, c := range map[string]*rig.Client{
			"WithRetries": r.New("a", kinlease.WithRetries(1, 0)), "WithKeyConcurrency": r.New("b", kinlease.WithKeyConcurrency(2)),
			"nowhere": r.NewOf(rig.App, "nowhere", "c"), "runs once": used,
		} {
			_, err := c.Start(t.Context())
			assert.ErrorContains(t, err, want)
		}
	})
}

func TestAPullerThatHasStoppedIsAStallAndASlowOneIsNot(t *testing.T) {
	rig.Scenario(t, 8, func(t *testing.T, r *rig.Rig) {
		r.Put(200)
		c := r.New("a", kinlease.WithScanInterval(5*time.Second))
		reader := c.Pull()
		for range 10 { // each shard waits for 80 s
			time.Sleep(10 * time.Second)
			ackAll(pull(t, reader, 1))
			require.Empty(t, c.Status().Trouble)
		}
		assert.ErrorContains(t, awaitStall(r).Err, "not calling Next")
	})
}
