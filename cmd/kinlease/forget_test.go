package main

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// rowsWith returns the stored rows that have the text in them.
func (w *world) rowsWith(text string) (rows []string) {
	for line := range strings.Lines(string(w.DB.Dump())) {
		if strings.Contains(line, `"kind"`) && strings.Contains(line, text) {
			rows = append(rows, strings.Trim(line, " ,\n"))
		}
	}
	return rows
}

// startingNow passes over all that has been put so far.
func (w *world) startingNow() kinlease.Option {
	return kinlease.WithStartPosition(kinlease.AtTime(w.Now().Add(-time.Second)))
}

func TestForgetRetiresOneApplicationOfASharedTable(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.put(0, "a1")
		shared := kinlease.WithTables(rig.ClientsTable, rig.LeasesTable)
		neighbour := w.NewOf("app2", rig.Stream, "neighbour", shared).Go(nil)
		time.Sleep(10 * time.Second)
		require.NoError(t, neighbour.Stop())
		crashed := w.Start("crashed", w.startingNow())
		w.put(1, "b1", "b2")
		assert.Contains(t, w.runOnAll("forget", "--yes").stderr, `client "crashed" is live`)
		crashed.Kill()

		all, theirs := w.DB.Dump(), w.rowsWith(`"app2"`)
		assertFits(t, w.runOnAll("forget").stdout)
		assert.Equal(t, all, w.DB.Dump())
		assert.Contains(t, w.runOnAll("forget", "--yes").stdout, "are deleted")
		assert.Equal(t, theirs, w.rowsWith(""))
		assert.Contains(t, w.runOnAll("forget", "--yes").stdout, "nothing to change")
		assertDelivered(t, w.consume(), "a1", "b1 b2")
	})
}

func TestForgetOfAStreamMakesTheNextStartAFirstOne(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		require.NoError(t, w.Kinesis.CreateStream("orders2", 1))
		both := kinlease.WithStreams("orders2")
		w.put(0, "a1")
		w.consume(both)
		others := slices.Concat(w.rowsWith("orders2@"), w.rowsWith("stream#orders2"))
		w.put(0, "a2")
		w.refused("give that ARN", "forget", "--yes", "--stream", strings.Replace(ordersARN, "us-east-1", "eu-west-1", 1))
		w.ok("forget", "--yes")
		assert.Empty(t, slices.Concat(w.rowsWith(`orders"`), w.rowsWith("orders@")))
		assert.Equal(t, others, slices.Concat(w.rowsWith("orders2@"), w.rowsWith("stream#orders2")))

		start := w.startingNow()
		w.put(0, "a3")
		assertDelivered(t, w.runFor(10*time.Second, both, start), "a3")
	})
}

func TestForgetOfADeletedStreamDisturbsNoClientOfAnother(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		require.NoError(t, w.Kinesis.CreateStream("refunds", 1))
		forget := []string{"forget", "--stream", "refunds", "--yes"}
		reader := w.Start("reader", kinlease.WithStreams("refunds"))
		w.Settle(2)
		assert.Contains(t, w.runOnAll(forget...).stderr, `client "reader" is live`)
		require.NoError(t, reader.Stop())
		require.NoError(t, w.Kinesis.DeleteStream("refunds"))
		other := w.Start("other")
		w.Settle(1)

		res := w.runOnAll(forget...)
		require.Zero(t, res.code, res.stderr)
		w.put(0, "a1")
		assert.Empty(t, w.rowsWith("refunds"))
		assert.Equal(t, []string{"a1"}, w.deliveredSince(0))
		assert.Empty(t, other.Events("Released"))
		assert.Zero(t, w.runOnAll("status", "--check").code)
	})
}

func TestForgetSurvivesBeingKilledAtEveryWrite(t *testing.T) {
	for writes, completed := 0, false; !completed; writes++ {
		for _, clientRuns := range []bool{false, true} {
			inWorld(t, 2, func(t *testing.T, w *world) {
				w.put(0, "a1")
				w.consume()
				w.put(1, "b1")
				completed = w.killedAfter(writes, "forget", "--yes")
				if writes > 0 && !completed {
					assert.Contains(t, unwrapped(w.ok("status")), "`kinlease forget --stream orders` on")
				}
				if clientRuns && len(w.rowsWith("stream#")) > 0 {
					assert.Contains(t, w.runFor(10*time.Second, w.startingNow()), "b1", "after %d writes", writes)
				}
				w.ok("forget", "--yes")
				assert.Empty(t, w.rowsWith("orders"), "after %d writes", writes)
			})
		}
	}
}

func TestForgetStopsWhenAClientStartsMeanwhile(t *testing.T) {
	for message, life := range map[string]time.Duration{`client "eager" has started meanwhile`: time.Minute, "a client has run meanwhile": time.Second} {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.put(0, "a1")
			w.consume()
			start := sync.OnceFunc(func() {
				eager := w.Start("eager")
				w.Background(func(ctx context.Context) { _ = retry.Sleep(ctx, life); _ = eager.Shutdown(ctx) })
			})
			w.Inject(func(c fake.Call) fake.Fault {
				if !isWrite(c) || c.Table != rig.LeasesTable {
					return fake.Fault{}
				}
				start()
				return fake.Fault{Delay: 2500 * time.Millisecond}
			})
			res := w.run("forget", "--yes")
			assert.Equal(t, exitFailure, res.code)
			assert.Contains(t, res.stderr, message)
			assert.Len(t, w.rowsWith("lease#"), 1)
			assert.Len(t, w.rowsWith("stream#"), 1)
		})
	}
}

func TestForgetRefusesWhileADroppedStreamDrains(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		require.NoError(t, w.Kinesis.CreateStream("refunds", 1))
		blocked, _ := w.Blocking(rig.AnyRecord)
		client := w.New("draining", kinlease.WithStreams("refunds")).Go(blocked)
		w.put(0, "a1", "a2")
		w.Background(func(ctx context.Context) { _ = client.RemoveStream(ctx, rig.Stream) })
		time.Sleep(5 * time.Second)
		assert.Contains(t, w.run("forget", "--yes").stderr, `client "draining" is live`)
	})
}

func TestForgetOfAStreamThatARunningClientDropsAndAddsAgain(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		require.NoError(t, w.Kinesis.CreateStream("refunds", 1))
		w.put(0, "a1")
		w.consume(w.startingNow())
		client := w.Start("one", kinlease.WithStreams("refunds"))
		w.put(0, "a2", "a3")
		require.NoError(t, client.RemoveStream(t.Context(), rig.Stream))
		w.ok("forget", "--yes")
		require.NoError(t, client.AddStream(t.Context(), rig.Stream))
		time.Sleep(10 * time.Second)
		assert.Equal(t, []string{"a2", "a3", "a1", "a2", "a3"}, w.deliveredSince(0))
	})
}
