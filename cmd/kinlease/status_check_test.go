package main

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func codes(status operate.Status) (codes []string) {
	for _, problem := range status.Problems {
		codes = append(codes, string(problem.Code))
	}
	return codes
}

func TestStatusCheckGivesEachTroubleACode(t *testing.T) {
	for want, arrange := range map[string]func(*world){
		"": func(w *world) {
			w.Start("slow", kinlease.WithClientRecordMaxAge(5*time.Minute))
			w.Settle(2)
			time.Sleep(time.Second)
		},
		"no_client unowned": func(w *world) { w.consume() },
		"silent_client": func(w *world) { // its max age outlasts the usual wait
			client := w.Start("crashed", kinlease.WithClientRecordMaxAge(5*time.Minute))
			w.Settle(2)
			client.Kill()
		},
		"no_room":                        func(w *world) { w.Start("small", kinlease.WithMaxShards(1)); time.Sleep(5 * time.Second) },
		"no_client never_read unowned":   func(w *world) { w.ok("create-tables") },
		"no_client unowned possible_gap": func(w *world) { w.consume(); time.Sleep(25 * time.Hour) },
		"no_client unowned lagging near_retention": func(w *world) {
			w.consume()
			w.put(0, "a1")
			time.Sleep(13 * time.Hour)
		},
		"stalled": func(w *world) {
			w.put(0, "stuck")
			blocked, _ := w.Blocking(rig.AnyRecord)
			w.New("one").Go(blocked)
			time.Sleep(rig.MaxAge + 35*time.Second)
		},
	} {
		t.Run(want, func(t *testing.T) {
			inWorld(t, 2, func(t *testing.T, w *world) {
				arrange(w)
				res := w.run("status", "--check", "--json")
				status := decode[operate.Status](t, res.stdout)
				assert.Equal(t, want, strings.Join(codes(status), " "))
				assert.Len(t, status.Trouble, len(status.Problems))
				assert.Equal(t, map[bool]int{true: 0, false: exitTrouble}[want == ""], res.code)
				assert.Zero(t, w.run("status").code, "trouble changes the exit code only with --check")
			})
		})
	}
}

func TestStatusCheckFailsIfItCannotTell(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.consume()
		w.Break(denial, rig.Calling("ListShards"))
		res := w.run("status", "--check", "--json")
		assert.Equal(t, exitFailure, res.code)
		assert.Contains(t, codes(decode[operate.Status](t, res.stdout)), "denied")
	})
}

func TestStatusShowsTheRecordThatStoppedAFleetThatIsGone(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		sequence := w.put(0, "a1+bad", "a2")["a1+bad"]
		require.Error(t, w.New("one", kinlease.WithTables("shared", rig.LeasesTable), kinlease.WithStoredErrorText()).Go(func(_ context.Context, r *kinlease.Record) error {
			if string(r.Data) == "bad" {
				return errors.New("no\x1b[2J\nway")
			}
			return nil
		}).Wait(time.Minute))

		status := w.status("--clients-table", "shared")
		failure := status.Streams[0].Shards[0].Failure
		require.NotNil(t, failure)
		assert.Equal(t, operate.FailureStatus{Record: sequence + "/1", Sequence: sequence, Sub: 1, Time: failure.Time, Error: failure.Error}, *failure)
		assert.WithinDuration(t, w.Now(), failure.Time, 5*time.Second)
		assert.Contains(t, failure.Error, "way")
		assert.Contains(t, codes(status), "record_failed")

		text := w.ok("status", "--clients-table", "shared", "--profile", "on call")
		assert.NotContains(t, text, "\x1b")
		assert.Contains(t, text, "\n  kinlease skip --app app --clients-table shared --stream orders --shard "+shard(0)+" --record "+sequence+"/1 --yes --profile 'on call'\n")

		w.consume(kinlease.WithTables("shared", rig.LeasesTable))
		assert.Nil(t, w.status("--clients-table", "shared").Streams[0].Shards[0].Failure)
	})
}

func TestAResetClearsTheFailure(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "bad")
		w.stopOnBad()
		require.Contains(t, codes(w.status()), "record_failed")
		w.ok("reset", "--to", "now", "--yes")
		assert.NotContains(t, codes(w.status()), "record_failed")
	})
}
