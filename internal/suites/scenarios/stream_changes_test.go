package scenarios

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func idsFrom(r *rig.Rig, stream string) (ids []int) {
	for _, d := range r.Deliveries() {
		if d.Stream == stream {
			ids = append(ids, -rig.ID(d.Record))
		}
	}
	return ids
}

// putRefunds writes negative numbers, which the Rig's tally ignores.
func putRefunds(r *rig.Rig, ids ...int) {
	for _, id := range ids {
		r.PutKeyed(refunds, fmt.Sprint("key-", id), -id)
	}
}

func arnOf(stream string) string { return "arn:aws:kinesis:us-east-1:000000000000:stream/" + stream }

func TestAStreamComesAndGoesWithoutPausingTheOthers(t *testing.T) {
	rig.ScenarioPerTransport(t, 4, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 4))
		fleet, stop := r.StartBusyFleet(2, 4)
		from := time.Now()
		onEach := func(change func(*kinlease.Consumer, context.Context, string) error, streams ...string) {
			for _, c := range fleet {
				require.NoError(t, change(c.Consumer, within(t, 10*time.Second), refunds))
				assert.Equal(t, streams, c.Status().Streams)
				time.Sleep(3 * time.Second) // not all at once
			}
		}
		for round := range 2 {
			putRefunds(r, rig.Span(2+20*round, 22+20*round)...)
			onEach((*kinlease.Consumer).AddStream, rig.Stream, refunds)
			r.Settle(8)
			time.Sleep(6 * time.Second)
			onEach((*kinlease.Consumer).RemoveStream, rig.Stream)
			assert.ElementsMatch(t, rig.Span(2, 22+20*round), idsFrom(r, refunds))
		}
		time.Sleep(stallAfter + 5*time.Second)
		for _, e := range r.Events("Acquired") {
			assert.False(t, e.Stream == rig.Stream && e.At.After(from), "%s moved", e.ShardID)
		}
		stop()
		r.AwaitExactlyOnce(time.Second)
		assert.Empty(t, r.Events("Error"))
		awaitNoTrouble(r, time.Second)
	})
}

func TestManyOneShardStreamsSpreadEvenly(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		fleet := r.StartFleet(3, 1, nil, kinlease.WithScanInterval(5*time.Second))
		descriptions := r.Calls(func(c fake.Result) bool { return c.Operation == "DescribeStreamSummary" })
		const tenants = 29
		for i := range tenants {
			tenant := fmt.Sprint("tenant-", i)
			require.NoError(t, r.Kinesis.CreateStream(tenant, 1))
			for _, c := range fleet {
				require.NoError(t, c.AddStream(t.Context(), tenant))
			}
			time.Sleep(300 * time.Millisecond)
		}
		assert.Less(t, r.Settle(1+tenants), 3*time.Second)
		assert.LessOrEqual(t, len(descriptions()), 5*tenants, "the leader does not describe them all at each change")
	})
}

func TestRemovingAStreamHandsItsShardsOver(t *testing.T) {
	rig.Scenario(t, 4, func(t *testing.T, r *rig.Rig) {
		fleet, stop := r.StartBusyFleet(2, 4)
		from := time.Now()
		require.NoError(t, fleet[0].RemoveStream(t.Context(), rig.Stream))
		assert.Less(t, time.Since(from), 2*time.Second)
		assert.Zero(t, fleet[0].Holds())
		time.Sleep(stallAfter + 5*time.Second)
		assert.Equal(t, kinlease.Status{Joined: true, Leader: true}, fleet[0].Status(), "it idles")
		for shard, pause := range r.Pauses(from) {
			assert.Less(t, pause, 600*time.Millisecond, shard)
		}
		require.NoError(t, fleet[0].AddStream(t.Context(), rig.Stream))
		r.Settle(4)
		stop()
		r.AwaitExactlyOnce(time.Second)
	})
}

func TestARemovalEndsWithoutTheLeader(t *testing.T) {
	rig.Each(t, map[string]time.Duration{"with its context": time.Second, "after the max age": time.Minute}, func(t *testing.T, patience time.Duration) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			fleet := r.StartFleet(2, 2, nil)
			r.Break(rig.ServerError, rig.Calling("plan"))
			began := time.Now()
			err := fleet[1].RemoveStream(within(t, patience), rig.Stream)
			assert.Equal(t, patience < rig.MaxAge, err != nil)
			r.AwaitHolding(fleet[1], 0)
			assert.InDelta(t, min(patience, rig.MaxAge), time.Since(began), float64(100*time.Millisecond))
		})
	})
}

func TestAHandlerMayRemoveItsOwnStream(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		var letters rig.DeadLetters
		c := r.New("a", letters.Option())
		c.Go(func(ctx context.Context, record *kinlease.Record) error {
			if rig.ID(record) == 1 {
				assert.NoError(t, c.RemoveStream(ctx, record.Stream))
				return rig.ErrBoom
			}
			return nil
		})
		time.Sleep(5 * time.Second)
		assert.True(t, c.Running())
		assert.Empty(t, letters.IDs.All())
		assert.Equal(t, []int{1, 2}, r.RunSuccessor())
	})
}

func TestLatestMeansTheFleetsFirstAddStream(t *testing.T) {
	rig.Each(t, map[string]bool{"before Run": true, "while running": false}, func(t *testing.T, beforeRun bool) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
			c := r.New("a", kinlease.WithStartPosition(kinlease.Latest()))
			if !beforeRun {
				r.AwaitHolding(c.Go(nil), 1)
			}
			c.Pause()
			putRefunds(r, 2)
			time.Sleep(time.Minute)
			require.NoError(t, c.AddStream(t.Context(), refunds))
			putRefunds(r, 3)
			if time.Sleep(time.Minute); beforeRun {
				c.Go(nil)
			}
			r.AwaitHolding(c, 2)
			require.NoError(t, c.RemoveStream(t.Context(), refunds))
			require.NoError(t, c.AddStream(t.Context(), refunds))
			c.Resume()
			time.Sleep(3 * time.Second)
			assert.Equal(t, []int{3}, idsFrom(r, refunds))
		})
	})
}

func TestAConsumerMayStartWithoutStreams(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		c := r.New("a")
		require.NoError(t, c.RemoveStream(t.Context(), rig.Stream))
		c.Go(nil)
		time.Sleep(stallAfter + 5*time.Second)
		assert.Equal(t, kinlease.Status{Joined: true, Leader: true}, c.Status())
		var adders sync.WaitGroup
		for range 3 {
			adders.Go(func() { assert.NoError(t, c.AddStream(t.Context(), rig.Stream)) })
		}
		adders.Wait()
		assert.Equal(t, []string{rig.Stream}, c.Status().Streams)
		r.AwaitExactlyOnce(time.Second)
		require.NoError(t, c.Stop())
		assert.ErrorContains(t, c.AddStream(t.Context(), refunds), "stopped")
		assert.NoError(t, c.RemoveStream(t.Context(), rig.Stream))
	})
}

func TestAStreamThatCannotBeReadDoesNotStopTheRun(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a", kinlease.WithOutageLimit(5*time.Second))
		r.AwaitHolding(c, 1)
		assert.ErrorContains(t, c.AddStream(t.Context(), refunds), "ResourceNotFoundException")
		require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
		heal := r.Break(rig.Denied, func(c fake.Call) bool { return c.Stream == refunds && rig.IsFetch(c) })
		require.NoError(t, c.AddStream(t.Context(), refunds))
		r.Until(10*time.Second, "it is trouble", func() bool { return len(c.Status().Trouble) > 0 })
		require.NoError(t, c.RemoveStream(t.Context(), refunds))
		awaitNoTrouble(r, 2*time.Second)
		heal()

		r.Break(rig.ServerError, func(c fake.Call) bool { return c.Stream == refunds })
		err := c.AddStream(within(t, 20*time.Second), refunds)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "InternalFailure")
		assert.Equal(t, []string{rig.Stream}, c.Status().Streams)
		assert.True(t, c.Running())
	})
}

func TestChangesOfStreamsThatCannotWorkAreRefused(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		ctx, otherAccount := t.Context(), strings.Replace(arnOf(rig.Stream), "000000000000", "999999999999", 1)
		running, waiting := r.Start("a"), r.NewOf(rig.App, arnOf(rig.Stream), "b")
		r.AwaitHolding(running, 1)
		for _, c := range []*rig.Client{running, waiting} {
			for _, same := range []string{rig.Stream, arnOf(rig.Stream)} {
				assert.NoError(t, c.AddStream(ctx, same))
			}
			assert.NoError(t, c.RemoveStream(ctx, refunds))
			assert.ErrorContains(t, c.AddStream(ctx, otherAccount), "same name")
			assert.ErrorContains(t, c.RemoveStream(ctx, otherAccount), "same name")
			assert.ErrorContains(t, c.AddStream(ctx, strings.Replace(arnOf(refunds), "us-east-1", "eu-west-1", 1)), "region")
			assert.ErrorContains(t, c.AddStream(ctx, ""), "neither a stream name")
			assert.Equal(t, []string{rig.Stream}, c.Status().Streams)
		}
		for i := range 499 {
			require.NoError(t, waiting.AddStream(ctx, fmt.Sprint("tenant-", i)))
		}
		assert.ErrorContains(t, waiting.AddStream(ctx, refunds), "at most 500")
		assert.True(t, slices.IsSorted(waiting.Status().Streams))

		bounded := r.New("c", kinlease.WithStopPosition(kinlease.Latest()))
		assert.ErrorContains(t, bounded.AddStream(ctx, refunds), "stop position")
		assert.ErrorContains(t, bounded.RemoveStream(ctx, rig.Stream), "stop position")
		assert.ErrorContains(t, r.New("d", kinlease.WithEnhancedFanOut(arnOf(rig.Stream)+"/consumer/x:1")).AddStream(ctx, refunds), "ARN")
	})
}
