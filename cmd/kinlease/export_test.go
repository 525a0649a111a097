package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func save(t *testing.T, text string) (path string) {
	path = filepath.Join(t.TempDir(), "positions.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (w *world) export() (path string) {
	return save(w.T, execute(w.T.Context(), w.Config("exporter"), "export", "--app", rig.App).stdout)
}

func withoutEpochs(export string) string {
	return regexp.MustCompile(`"epoch": \d+`).ReplaceAllString(export, "")
}

// everyPosition leaves the application with a start position and these shards, and returns what it has yet to read.
//
//	0 closed before the start, and has no lease; its children are 4 and 5
//	1 is finished; of its children, 6 has a checkpoint and 7 has none
//	2 is inside an aggregate
//	3 has a start of its own, before the stream's
func (w *world) everyPosition() (unread []string) {
	w.put(0, "too-early")
	w.split(0)
	time.Sleep(time.Hour)
	w.put(3, "too-early")
	ownStart := w.now()
	w.put(3, "d1")
	w.put(4, "too-early")
	start := w.startingNow()
	w.put(1, "b1")
	w.split(1)
	w.put(6, "g1")
	w.consume(start)
	w.put(2, "c1+bad+c2")
	w.stopOnBad()
	w.ok("reset", "--shard", "3", "--to", ownStart, "--yes")
	w.put(4, "e1")
	w.put(6, "g2")
	return []string{"bad c2", "d1", "e1", "g2"}
}

func TestRestoreUndoesAReset(t *testing.T) {
	for _, to := range []string{"oldest", "latest"} {
		inWorld(t, 4, func(t *testing.T, w *world) {
			unread := w.everyPosition()
			file := w.export()
			assert.Contains(t, w.ok("reset", "--to-file", file, "--yes"), "nothing to change")
			w.ok("reset", "--to", to, "--yes")
			w.consume()
			w.split(5) // its children are in no file
			w.put(8, "i1")

			before := w.DB.Dump()
			assertFits(t, w.ok("reset", "--to-file", file))
			assert.Equal(t, before, w.DB.Dump())
			w.ok("reset", "--to-file", file, "--yes")
			assert.Contains(t, w.ok("reset", "--to-file", file, "--yes"), "nothing to change")
			assertDelivered(t, w.consume(), append(unread, "i1")...)
			w.Start("steady")
			w.Settle(7)
			assert.Empty(t, w.status().Trouble)
		})
	}
}

func TestRestoreMovesToNewTables(t *testing.T) {
	inWorld(t, 4, func(t *testing.T, w *world) {
		unread := w.everyPosition()
		tables := []string{"--clients-table", "new-clients", "--leases-table", "new-leases"}
		res := w.runOnAll(append(tables, "reset", "--to-file", w.export(), "--yes")...)
		require.Zero(t, res.code, res.stderr)
		assert.Equal(t, withoutEpochs(w.ok("export")), withoutEpochs(w.ok(append(tables, "export")...)))

		epochs, from := map[string]int64{}, len(w.Deliveries())
		for _, d := range w.Deliveries() {
			epochs[d.ShardID] = d.LeaseEpoch
		}
		assertDelivered(t, w.consume(kinlease.WithTables("new-clients", "new-leases"), kinlease.WithStartPosition(kinlease.Latest())), unread...)
		for _, d := range w.Deliveries()[from:] {
			assert.Greater(t, d.LeaseEpoch, epochs[d.ShardID], "a sink may fence by it")
		}
	})
}

func TestRestoreSurvivesBeingKilledAtEveryWrite(t *testing.T) {
	for writes, completed := 0, false; !completed; writes++ {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.put(0, "a1")
			w.consume(w.startingNow())
			w.ok("reset", "--shard", "0", "--to", "oldest", "--yes")
			file := w.export()
			require.Zero(t, w.runOnAll("forget", "--yes").code)
			completed = w.killedAfter(writes, "reset", "--to-file", file, "--yes")
			assert.Contains(t, w.consume(), "a1", "after %d writes", writes)
			w.ok("reset", "--to-file", file, "--yes")
			assertDelivered(t, w.consume(), "a1")
		})
	}
}

func TestRestoreKeepsAnIdleShardFromLookingLikeAGap(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "a1")
		w.consume()
		time.Sleep(20 * time.Hour)
		w.consume()
		time.Sleep(20 * time.Hour)
		file := w.export()
		w.ok("forget", "--yes")
		assert.NotContains(t, w.ok("reset", "--to-file", file, "--yes"), "expired")
		w.consume()
		assert.Empty(t, w.Gaps())

		time.Sleep(20 * time.Hour)
		w.ok("forget", "--yes")
		assert.Contains(t, unwrapped(w.ok("reset", "--to-file", file)), "may have expired unread")
	})
}

func TestRestoreRefusesAFileFromAnotherStream(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		a1, b1 := w.put(0, "a1")["a1"], w.put(1, "b1")["b1"]
		w.consume()
		exported := w.ok("export")
		w.ok("reset", "--to", "oldest", "--yes")
		for message, edit := range map[string][]string{
			`another stream: it has refunds`: {"orders", "refunds"},
			"check the account":              {":000000000000:", ":111122223333:"},
			"recreated stream":               {`"created": "2000`, `"created": "1999`},
			"is not from " + shard(0):        {a1, b1},
			"which is open":                  {`"epoch"`, `"finished": true, "epoch"`},
		} {
			w.refused(message, "reset", "--to-file", save(t, strings.ReplaceAll(exported, edit[0], edit[1])), "--yes")
		}
		w.refused("no-such.json", "reset", "--to-file", filepath.Join(t.TempDir(), "no-such.json"), "--yes")
		w.refused("not written by `kinlease export`", "reset", "--to-file", save(t, w.ok("status", "--json")), "--yes")
	})
}

func TestExportHasEveryStreamAndNeedsNoKinesis(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.ok("create-tables")
		w.refused("has never run", "export")
		require.NoError(t, w.Kinesis.CreateStream("refunds", 1))
		w.put(0, "a1")
		w.consume(kinlease.WithStreams("refunds"))
		calls := w.Calls(func(r fake.Result) bool {
			return r.Caller == operator && (r.Service == fake.Kinesis || isWrite(r.Call))
		})
		assert.NotContains(t, w.ok("export"), "refunds")
		assert.Contains(t, w.runOnAll("export", "--stream", "typo").stderr, "has never read")
		file := save(t, w.runOnAll("export").stdout)
		assert.Empty(t, calls())

		assert.Contains(t, w.runOnAll("reset", "--to-file", file).stderr, "orders, refunds: restore each in turn")
		assert.Contains(t, w.runOnAll("reset", "--to-file", file, "--stream", "refunds").stdout, "nothing to change")
	})
}

func TestRestoreKeepsWhereASinkMustHaveEndedAParent(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		at := w.put(0, "a1", "a2")
		w.split(0)
		w.put(1, "b1")
		sinkAt := func(parent string) kinlease.Option {
			return kinlease.WithSinkCheckpoints(func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
				if e.ShardID != shard(0) {
					return kinlease.Checkpoint{}, nil
				} else if slices.Contains(w.deliveredSince(0), "a2") {
					return kinlease.ParseCheckpoint(at["a2"])
				}
				return kinlease.ParseCheckpoint(parent)
			})
		}
		run := func(name, parent string) []string {
			from, client := len(w.Deliveries()), w.Start(name, sinkAt(parent))
			time.Sleep(10 * time.Second)
			require.NoError(t, client.Stop())
			return w.deliveredSince(from)
		}
		assertDelivered(t, run("ahead", at["a2"]), "b1")
		file := w.export()
		w.ok("forget", "--yes")
		w.ok("reset", "--to-file", file, "--yes")

		assertDelivered(t, run("restored", at["a1"]), "a2 b1")
	})
}
