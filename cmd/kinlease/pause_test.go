package main

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/admin"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestStatusShowsWhatIsPausedAndForHowLong(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.Start("worker", rig.SlowScans()...)
		w.Settle(2)
		const resume = "  kinlease resume --app app --stream orders --shard shardId-000000000001\n"
		printed := w.ok("pause", "--shard", " Shard-1")
		assert.Equal(t, "Paused shardId-000000000001 of stream \"orders\". To resume:\n"+resume, printed)
		w.put(1, "waits")
		w.split(1)
		time.Sleep(5 * time.Minute)

		shown := w.ok("status", "--check")

		assert.Regexp(t, `shardId-000000000001 +paused +- +- +5m\d\ds\nshardId-000000000002 +waiting`, shown)
		assert.Regexp(t, `\nPaused for 5m\d\ds: shardId-000000000001 of stream "orders".\n`+resume, shown)
		assert.Contains(t, shown, "No trouble found.")
		shards := decode[operate.Status](t, w.ok("status", "--json")).Streams[0].Shards
		assert.Nil(t, shards[0].Paused)
		assert.InDelta(t, 320, *shards[2].Paused, 20)

		assert.Contains(t, w.ok("resume", "--shard", "1"), "Ended 1 pause")
		assert.Contains(t, w.ok("resume"), "nothing to change")
		w.AwaitDeliveries(1, time.Minute)
	})
}

func TestCheckFailsOnceAPauseHasUsedHalfTheRetention(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.consume()
		w.ok("pause")
		time.Sleep(12*time.Hour - time.Minute)
		w.Start("worker")
		time.Sleep(5 * time.Second)
		w.ok("status", "--check")
		time.Sleep(time.Minute)
		res := w.run("status", "--check")
		assert.Equal(t, exitTrouble, res.code)
		assert.Contains(t, unwrapped(res.stdout), `! The pause of all of stream "orders" has lasted for 12h00m`)
	})
}

func TestPauseAndResumeRefusals(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.refused("check its name", "pause")
		w.ok("create-tables")
		w.refused("has never read", "pause")
		w.refused("has never read", "resume")
		w.consume()
		for _, verb := range []string{"pause", "resume"} {
			w.refused("has no shard", verb, "--shard", "0,9")
			w.refused("--shard is empty", verb, "--shard", "")
			w.refused("--shard is empty", verb, "--shard", " ,")
			assert.Equal(t, exitUsage, w.runOnAll(verb).code)
		}
		w.ok("pause")
		w.refused("resume the stream", "resume", "--shard", "0")
	})
}

func TestWhatIsGoneCanBeResumed(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.consume()
		w.ok("pause", "--shard", "0")
		w.split(0)
		time.Sleep(25 * time.Hour)
		w.put(1, "b1")
		assert.Empty(t, w.runFor(30*time.Second), "an expired shard's pause holds up its children")
		assert.Contains(t, w.ok("resume", "--shard", "0"), "Ended 1 pause")
		assertDelivered(t, w.runFor(30*time.Second), "b1")

		w.ok("pause")
		require.NoError(t, w.Kinesis.DeleteStream(rig.Stream))
		require.True(t, w.DB.DeleteRow(rig.ClientsTable, rig.App, "stream#"+rig.Stream))
		assert.Contains(t, w.ok("resume"), "Ended 1 pause")
	})
}

func TestForgetEndsAPause(t *testing.T) {
	rig.Each(t, map[string]func(*world, ...string) result{"the stream": (*world).run, "all": (*world).runOnAll},
		func(t *testing.T, run func(*world, ...string) result) {
			inWorld(t, 1, func(t *testing.T, w *world) {
				w.put(0, "a1")
				w.consume()
				w.ok("pause")
				require.Zero(t, run(w, "forget", "--yes").code)
				assertDelivered(t, w.consume(), "a1")
			})
		})
}

func TestALiveResetShowsItsProgress(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.New("slow", rig.Manual).Go(rig.AckingAfter(8 * time.Second))
		w.put(0, "a1")
		res := w.run("reset", "--to", "oldest", "--shard", "0", "--yes")
		require.Zero(t, res.code, res.stderr)
		assert.Equal(t, `Pausing shardId-000000000000 of stream "orders".
Waiting up to 20s for client "slow" to drain shardId-000000000000.
Moving 1 shard.
Resuming.
`, res.stderr)
		assert.Contains(t, res.stdout, "Changed 1 shard.")
		w.AwaitDeliveries(2, 5*time.Second)
	})
}

func TestAnInterruptedLiveResetKeepsItsTimeAndItsPause(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.New("slow", rig.Manual).Go(rig.AckingAfter(8 * time.Second))
		w.put(0, "a1")
		ctx, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(2*time.Second, interrupt)
		res := w.runUntil(ctx, "reset", "--to", "latest", "--yes")
		assert.Equal(t, exitInterrupted, res.code)
		assert.Contains(t, res.stderr, "its shards stay paused: run the same command again")

		w.put(0, "a2", "a3", "a4")
		shown := unwrapped(w.run("status").stdout)
		assert.Contains(t, shown, "Paused by a reset for")
		assert.Contains(t, shown, "`kinlease reset --to \"latest\"` on stream \"orders\" has not completed")
		assert.Contains(t, w.run("export").stderr, "has not completed")
		assert.Len(t, w.Deliveries(), 1)

		// A rerun from Go is the same command.
		require.NoError(t, w.Operator(operator).Reset(t.Context(), kinlease.Latest()))
		time.Sleep(5 * time.Second)
		assertDelivered(t, w.deliveredSince(0), "a1 a2 a3 a4")
	})
}

func TestAnInterruptedResetIsAbandoned(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.StartFleet(1, 2, nil)
		w.put(0, "a1")
		assert.Contains(t, w.ok("reset", "--abandon", "--yes"), "nothing to change")
		require.False(t, w.killedAfter(2, "reset", "--to", "oldest", "--shard", "0", "--yes"))
		time.Sleep(2 * time.Second)
		w.put(0, "a2")
		assert.Contains(t, w.run("resume").stderr, "kinlease reset --abandon")
		w.refused("goes with none", "reset", "--abandon", "--to", "oldest", "--yes")
		assert.Contains(t, w.ok("reset", "--abandon"), "add --yes")
		assert.Len(t, w.Deliveries(), 1)
		began := time.Now()

		w.ok("reset", "--abandon", "--yes")

		time.Sleep(3 * time.Second)
		assertDelivered(t, w.deliveredSince(0), "a1 a2")
		assert.Equal(t, map[string]int{shard(0): 1}, w.Moves(began))
		w.ok("status", "--check")
	})
}

func TestAnExportIsRestoredOnARunningFleet(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.StartFleet(2, 2, nil)
		w.put(0, "a1")
		file := w.export()
		w.put(0, "a2")
		w.put(1, "b1")
		w.ok("reset", "--to-file", file, "--yes")
		time.Sleep(5 * time.Second)
		assertDelivered(t, w.deliveredSince(3), "a2", "b1")
	})
}

func TestResetAndSkipPrintJSON(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		at := w.put(0, "a1", "bad")
		w.stopOnBad()
		skip := []string{"skip", "--shard", "0", "--record", at["bad"], "--json"}
		planned := decode[skipReport](t, w.ok(skip...))
		planned.Notes = nil
		assert.Equal(t, skipReport{App: "app", Stream: "orders", Shard: shard(0), Record: at["bad"]}, planned)
		assert.True(t, decode[skipReport](t, w.ok(append(skip, "--yes")...)).Applied)
		again := decode[skipReport](t, w.ok(append(skip, "--yes")...))
		assert.True(t, again.Passed)
		assert.False(t, again.Applied)

		want := `{"app": "app", "stream": "orders", "applied": false, "changes": 1, "notes": [], "shards": [{
			"id": "shardId-000000000000", "action": "rewind", "to": {"start": "oldest"},
			"from": {"sequence_number": "` + at["bad"] + `", "arrival": "2000-01-01T00:00:02Z"}}]}`
		assert.JSONEq(t, want, w.ok("reset", "--to", "oldest", "--json"))
		assert.JSONEq(t, strings.Replace(want, "false", "true", 1), w.ok("reset", "--to", "oldest", "--json", "--yes"))
		assertDelivered(t, w.consume(), "a1 bad")
	})
}

// The status has a client, a parent, a failure, a pause and a problem, so that every field is printed.
func TestAdminsStatusHasAllThatTheCommandPrints(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.put(0, "a1+a2+bad")
		w.split(1)
		w.New("worker", kinlease.WithParking()).Go(failBad)
		time.Sleep(40 * time.Second)
		w.ok("pause", "--shard", "2")
		client, err := admin.New(w.Config(operator), rig.App)
		require.NoError(t, err)

		printed := make(chan string)
		go func() { printed <- w.runOnAll("status", "--json").stdout }()
		status, err := client.Status(t.Context())
		require.NoError(t, err)

		marshalled, err := json.Marshal(status)
		require.NoError(t, err)
		assert.JSONEq(t, <-printed, string(marshalled))
		for _, field := range []string{"parents", "failure", "paused_seconds", "since", "command", "owner"} {
			assert.Contains(t, string(marshalled), `"`+field+`"`)
		}
	})
}
