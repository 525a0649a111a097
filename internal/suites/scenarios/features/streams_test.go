package features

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

func held(c *rig.Client) map[string]int {
	counts := map[string]int{}
	for _, shard := range c.Status().Shards {
		counts[shard.Stream]++
	}
	return counts
}

func TestOneFleetReadsSeveralStreams(t *testing.T) {
	scenarios(t, 3, transports, func(t *testing.T, r *rig.Rig, opts options) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 3))
		for id := range 40 {
			put(r, []string{rig.Stream, refunds}[id%2], fmt.Sprint("key-", id), id)
		}
		r.Start("a", with(opts, withRefunds)...)
		r.NewOf(rig.App, refunds, "b", with(rig.Figures(), with(opts, kinlease.WithStreams(rig.Stream))...)...).Go(nil)
		r.Settle(6)
		awaitDeliveries(r, 40)
		time.Sleep(second)
		assert.ElementsMatch(t, span(0, 40), r.IDs())
		for _, d := range r.Deliveries() {
			assert.Equal(t, []string{rig.Stream, refunds}[rig.ID(d.Record)%2], d.Stream)
		}
	})
}

func TestSeveralStreamsShareOneHeartbeat(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
		r.Start("a", with(slowly, withRefunds)...)
		time.Sleep(20 * second)
		writes := r.Calls(func(c fake.Result) bool { return c.WriteUnits > 0 })
		time.Sleep(3 * time.Minute)
		assert.InDelta(t, 3*4, len(writes()), 1)
	})
}

func TestAStreamIsAddedAndRemovedInARollingDeploy(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 2))
		stop := r.Produce(5, 100*ms)
		oldLeader := r.Start("old")
		awaitHolding(r, oldLeader, 2)
		put(r, refunds, "key", -1)
		added := r.Start("new", withRefunds)
		r.Until(10*second, "the new stream is read", func() bool { return slices.Contains(r.IDs(), -1) })
		r.Settle(4)
		assert.Equal(t, map[string]int{refunds: 2}, held(added))
		shutDown(t, oldLeader)
		awaitHolding(r, added, 4)

		rolledBack := r.Start("rolled-back")
		r.Settle(4)
		shutDown(t, added)
		stop()
		assert.Zero(t, r.AwaitAll(5*second))
		assert.Equal(t, map[string]int{rig.Stream: 2}, held(rolledBack))
		assert.Empty(t, errorsOf(rolledBack, "Error"))
	})
}

func TestOneStreamsTroubleDoesNotStopTheOthers(t *testing.T) {
	breaking := func(f fake.Fault) func(*rig.Rig) func() {
		return func(r *rig.Rig) func() {
			return r.Break(f, func(c fake.Call) bool { return c.Stream == refunds })
		}
	}
	scenarios(t, 2, map[string]func(*rig.Rig) (heal func()){
		"denied": breaking(denied), "silent": breaking(silent),
		"deleted": func(r *rig.Rig) func() {
			require.NoError(r.T, r.Kinesis.DeleteStream(refunds))
			return func() { require.NoError(r.T, r.Kinesis.CreateStream(refunds, 2)) }
		},
	}, func(t *testing.T, r *rig.Rig, spoil func(*rig.Rig) func()) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 2))
		stop := r.Produce(10, 200*ms)
		a, b := r.Start("a", withRefunds), r.Start("b", withRefunds)
		r.Settle(4)
		time.Sleep(second)
		heal := spoil(r)
		time.Sleep(20 * second)
		stop()
		assert.Zero(t, r.AwaitAll(second))
		for shard, pause := range r.Pauses(time.Time{}) {
			assert.Less(t, pause, second, shard)
		}
		assert.ErrorContains(t, errors.Join(append(errorsOf(a, "Error"), errorsOf(b, "Error")...)...), refunds)
		heal()
		put(r, refunds, "key", -1)
		r.Until(time.Minute, "the stream is read again", func() bool { return slices.Contains(r.IDs(), -1) })
		assert.NoError(t, errors.Join(a.Stop(), b.Stop()))
	})
}

func TestADeniedStreamAtTheStartEndsRun(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
		r.Break(denied, func(c fake.Call) bool { return c.Stream == refunds && c.Operation == "GetRecords" })
		assert.ErrorContains(t, r.Start("a", withRefunds).Wait(10*second), refunds)
	})
}

func TestShutdownDoesNotWaitForClientsOfOtherStreams(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
		a := r.Start("a")
		r.NewOf(rig.App, refunds, "b", rig.Figures()...).Go(nil)
		r.Settle(2)
		assert.Less(t, shutDown(t, a), rig.Check+200*ms)
	})
}

func TestAnAddedStreamBeginsAtTheStartPosition(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 1))
		latest := kinlease.WithStartPosition(kinlease.Latest())
		leftOver(r, latest)
		put(r, rig.Stream, "key", 0)
		put(r, refunds, "key", -1)
		time.Sleep(time.Minute)
		r.Start("a", latest, withRefunds)
		time.Sleep(second)
		put(r, refunds, "key", 1)
		time.Sleep(second)
		assert.Equal(t, []int{0, 1}, r.IDs())
	})
}
