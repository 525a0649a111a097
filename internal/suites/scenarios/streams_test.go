package scenarios

import (
	"errors"
	"fmt"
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

const refunds = "refunds"

var withRefunds = kinlease.WithStreams(kinesis.StreamARN(refunds))

func heldByStream(c *rig.Client) map[string]int {
	counts := map[string]int{}
	for _, shard := range c.Status().Shards {
		counts[shard.Stream]++
	}
	return counts
}

func TestOneFleetReadsSeveralStreams(t *testing.T) {
	rig.ScenarioPerTransport(t, 3, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 3))
		for id := range 40 {
			r.PutKeyed([]string{rig.Stream, refunds}[id%2], fmt.Sprint("key-", id), id)
		}
		r.Start("a", withRefunds)
		r.NewOf(rig.App, refunds, "b", append(rig.Figures(), kinlease.WithStreams(rig.Stream))...).Go(nil)
		r.Settle(6)
		r.AwaitDeliveries(40, 30*time.Second)
		time.Sleep(time.Second)
		assert.ElementsMatch(t, rig.Span(0, 40), r.IDs())
		for _, d := range r.Deliveries() {
			assert.Equal(t, []string{rig.Stream, refunds}[rig.ID(d.Record)%2], d.Stream)
		}
	})
}

func TestSeveralStreamsShareOneHeartbeat(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
		r.Start("a", append(rig.SlowScans(), withRefunds)...)
		time.Sleep(20 * time.Second)
		writes := r.Calls(func(c fake.Result) bool { return c.WriteUnits > 0 })
		time.Sleep(3 * time.Minute)
		assert.InDelta(t, 3*4, len(writes()), 1)
	})
}

func TestAStreamIsAddedAndRemovedInARollingDeploy(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 2))
		stop := r.Produce(5, 100*time.Millisecond)
		oldLeader := r.Start("old")
		r.AwaitHolding(oldLeader, 2)
		r.PutKeyed(refunds, "key", -1)
		added := r.Start("new", withRefunds)
		r.Until(10*time.Second, "the new stream is read", func() bool { return slices.Contains(r.IDs(), -1) })
		r.Settle(4)
		assert.Equal(t, map[string]int{refunds: 2}, heldByStream(added))
		oldLeader.MustShutdown()
		r.AwaitHolding(added, 4)

		rolledBack := r.Start("rolled-back")
		r.Settle(4)
		added.MustShutdown()
		stop()
		assert.Zero(t, r.AwaitAll(5*time.Second))
		assert.Equal(t, map[string]int{rig.Stream: 2}, heldByStream(rolledBack))
		assert.Empty(t, rolledBack.Errors("Error"))
	})
}

func TestAFailingStreamDoesNotStopTheOthers(t *testing.T) {
	breaking := func(f fake.Fault) func(*rig.Rig) func() {
		return func(r *rig.Rig) func() {
			return r.Break(f, func(c fake.Call) bool { return c.Stream == refunds })
		}
	}
	rig.Each(t, map[string]func(*rig.Rig) (heal func()){
		"denied": breaking(rig.Denied), "silent": breaking(rig.Silence),
		"deleted": func(r *rig.Rig) func() {
			require.NoError(r.T, r.Kinesis.DeleteStream(refunds))
			return func() { require.NoError(r.T, r.Kinesis.CreateStream(refunds, 2)) }
		},
	}, func(t *testing.T, breakStream func(*rig.Rig) func()) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			require.NoError(t, r.Kinesis.CreateStream(refunds, 2))
			stop := r.Produce(10, 200*time.Millisecond)
			a, b := r.Start("a", withRefunds), r.Start("b", withRefunds)
			r.Settle(4)
			time.Sleep(time.Second)
			heal := breakStream(r)
			time.Sleep(20 * time.Second)
			stop()
			assert.Zero(t, r.AwaitAll(time.Second))
			for shard, pause := range r.Pauses(time.Time{}) {
				assert.Less(t, pause, time.Second, shard)
			}
			assert.ErrorContains(t, errors.Join(append(a.Errors("Error"), b.Errors("Error")...)...), refunds)
			heal()
			r.PutKeyed(refunds, "key", -1)
			r.Until(time.Minute, "the stream is read again", func() bool { return slices.Contains(r.IDs(), -1) })
			assert.NoError(t, errors.Join(a.Stop(), b.Stop()))
		})
	})
}

func TestADeniedStreamAtTheStartEndsRun(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
		r.Break(rig.Denied, func(c fake.Call) bool { return c.Stream == refunds && c.Operation == "GetRecords" })
		assert.ErrorContains(t, r.Start("a", withRefunds).Wait(10*time.Second), refunds)
	})
}

func TestShutdownDoesNotWaitForClientsOfOtherStreams(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
		a := r.Start("a")
		r.NewOf(rig.App, refunds, "b", rig.Figures()...).Go(nil)
		r.Settle(2)
		assert.Less(t, a.MustShutdown(), rig.Check+200*time.Millisecond)
	})
}

func TestAnAddedStreamBeginsAtTheStartPosition(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
		latest := kinlease.WithStartPosition(kinlease.Latest())
		r.RunSuccessor(latest)
		r.PutKeyed(rig.Stream, "key", 0)
		r.PutKeyed(refunds, "key", -1)
		time.Sleep(time.Minute)
		r.Start("a", latest, withRefunds)
		time.Sleep(time.Second)
		r.PutKeyed(refunds, "key", 1)
		time.Sleep(time.Second)
		assert.Equal(t, []int{0, 1}, r.IDs())
	})
}
