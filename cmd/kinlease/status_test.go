package main

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func (w *world) status(args ...string) operate.Status {
	w.T.Helper()
	return decode[operate.Status](w.T, w.ok(append([]string{"status", "--json"}, args...)...))
}

func TestStatusOfAnIdleFleetIsQuickFrugalAndCalm(t *testing.T) {
	inWorld(t, 3, func(t *testing.T, w *world) {
		w.put(0, "a1")
		w.put(1, "b1+b2")
		w.consume()
		time.Sleep(3 * time.Hour)
		w.SetClockOffset(time.Hour)
		// An owner that scans four times a second leaves one call, and the search for that takes up to 2 s more.
		w.Options = append(w.Options, kinlease.WithScanInterval(500*time.Millisecond))
		w.Start("one")
		w.Settle(3)
		w.Start("two")
		w.Settle(3)

		calls, began := w.Calls(func(r fake.Result) bool { return r.Caller == operator }), time.Now()
		status := w.status()
		assert.Less(t, time.Since(began), rig.MaxAge*2/3)
		assert.Empty(t, status.Trouble)
		require.Len(t, status.Clients, 2)
		assert.Equal(t, operate.ClientStatus{ID: status.Clients[0].ID, Name: "one", State: operate.Live, Leader: true, Shards: 2}, status.Clients[0])
		shards := status.Streams[0].Shards
		assert.InDelta(t, 4*3600, *shards[0].CheckpointAge, 30)
		assert.Nil(t, shards[2].CheckpointAge)
		for _, s := range shards {
			assert.EqualValues(t, "reading", s.State)
			assert.Zero(t, *s.Lag)
		}
		assert.Nil(t, w.status("--no-lag").Streams[0].Shards[0].Lag)
		fetches := 0
		for _, call := range calls() {
			assert.False(t, isWrite(call.Call), call.Operation)
			if call.Operation == "GetRecords" && !call.Throttled() {
				fetches++
			}
		}
		assert.Equal(t, 2*3, fetches, "it takes two empty replies to prove the tip")
	})
}

func TestStatusPointsOutTrouble(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.put(1, "b1")
		w.put(0, "a1")
		w.split(1)
		w.consume()
		w.put(0, "a2")
		w.split(0)
		time.Sleep(13 * time.Hour)
		assert.Equal(t, `Application app: 0 clients

Stream orders: 6 shards at 2000-01-01T13:00:ssZ

SHARD                 STATE     OWNER  CHECKPOINT  LAG
shardId-000000000000  unowned   -      13h00m      13h00m  !
shardId-000000000001  finished  -      13h00m      -
shardId-000000000002  unowned   -      -           0s      !
shardId-000000000003  unowned   -      -           0s      !
shardId-000000000004  waiting   -      -           0s
shardId-000000000005  waiting   -      -           0s

! No client is running.
! Nobody is reading: shardId-000000000000 and 2 more of stream "orders".
! More than 1m0s behind: shardId-000000000000 of stream "orders".
! Unread records have used over half of their retention: shardId-000000000000 of
  stream "orders".
`, regexp.MustCompile(`:\d\dZ`).ReplaceAllString(w.ok("status"), ":ssZ"))
	})
}

func TestStatusJudgesClientsByTheirBeats(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		name := "evil\x1b[2J\u009b\u202e" + strings.Repeat("x", 200)
		client := w.Start("crashed", kinlease.WithClientName(name))
		w.Settle(1)
		client.Kill()
		assert.Equal(t, operate.Unknown, w.status("--wait", "1s").Clients[0].State)

		text, asJSON := w.run("status"), w.ok("status", "--json")
		assert.Contains(t, text.stderr, "has not beaten yet")
		assert.Contains(t, text.stdout, "silent")
		assert.Contains(t, text.stdout, "unowned")
		assertFits(t, text.stdout)
		assert.False(t, strings.ContainsAny(text.stdout+asJSON, "\x1b\u009b\u202e"))
		assert.Equal(t, name, decode[operate.Status](t, asJSON).Clients[0].Name)
		assert.Contains(t, string(w.DB.Dump()), "fleet#client#", "status evicts nobody")
	})
}

func TestStatusShowsTheFleetWhenKinesisIsDenied(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.Start("one")
		w.put(0, "a1")
		w.Break(fake.Fault{Error: fake.Error{Code: "AccessDeniedException"}}, func(c fake.Call) bool { return c.Operation == "GetRecords" })
		time.Sleep(2 * rig.MaxAge)
		res := w.run("status")
		assert.Equal(t, exitFailure, res.code)
		assert.Contains(t, res.stdout, `Client "one" cannot read orders`)
		assert.Contains(t, res.stderr, "grant the IAM permission kinesis:GetRecords")
	})
}

func TestStatusLag(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.oldTable("old", "leaseKey", kclLease(0, w.put(0, "a1+a2")["a1+a2"], 1), kclLease(1, w.put(1, "b1+b2")["b1+b2"], 0))
		w.ok(importFrom("kcl")...)
		shards := w.status().Streams[0].Shards
		assert.Zero(t, *shards[0].Lag, "its aggregate is done")
		assert.InDelta(t, 62, *shards[1].Lag, 2, "half of its aggregate is unread")

		w.ok("reset", "--to", "oldest", "--yes")
		require.NoError(t, w.Kinesis.SetEmptyReplies(rig.Stream, shard(0), 100))
		assert.Nil(t, w.status().Streams[0].Shards[0].Lag, "it gives up rather than guess")
	})
}

func TestStatusWatchOutlastsAnOutage(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		client := w.Start("one")
		w.Settle(1)
		ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
		defer cancel()
		time.AfterFunc(3*time.Second, func() {
			client.Kill()
			time.AfterFunc(9*time.Second, w.Break(fake.Fault{Break: fake.Reset}, func(fake.Call) bool { return true }))
		})
		res := w.runUntil(ctx, "status", "--watch", "--json", "--interval", "2s")
		assert.Zero(t, res.code)
		assert.Contains(t, res.stderr, "kinlease: ")
		frames := strings.Split(strings.TrimSpace(res.stdout), "\n")
		assert.Equal(t, operate.Live, decode[operate.Status](t, frames[0]).Clients[0].State)
		assert.Equal(t, operate.Silent, decode[operate.Status](t, frames[len(frames)-1]).Clients[0].State)
	})
}

func TestStatusDoesNotWaitLongForAThrottledShard(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.consume()
		w.Break(fake.Fault{Error: fake.Error{Code: "ProvisionedThroughputExceededException"}},
			func(c fake.Call) bool { return c.Operation == "GetRecords" && c.Shard == shard(0) })
		began := time.Now()
		status := w.status("--wait", "3s")
		assert.Less(t, time.Since(began), 4*time.Second)
		assert.Nil(t, status.Streams[0].Shards[0].Lag)
		assert.NotNil(t, status.Streams[0].Shards[1].Lag)
		assert.Contains(t, strings.Join(status.Trouble, " "), "Not every lag")
	})
}

func TestStatusRepeatsAStallInTheClientsWords(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.put(0, "stuck")
		blocked, unblock := w.Blocking(rig.AnyRecord)
		client := w.New("one").Go(blocked)
		time.Sleep(rig.MaxAge + 35*time.Second)
		status := w.status()
		assert.Contains(t, status.Trouble, `Client "one" reports: `+client.Status().Trouble[0].Err.Error())
		assert.Equal(t, []bool{true, false}, []bool{status.Streams[0].Shards[0].Trouble, status.Streams[0].Shards[1].Trouble})
		unblock()
		time.Sleep(3 * time.Second)
		assert.Empty(t, w.status().Trouble)
	})
}

func TestStatusTakesShardsThatClosedBeforeTheStartAsFinished(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.split(0)
		time.Sleep(time.Hour)
		w.Start("one", kinlease.WithStartPosition(kinlease.Latest()))
		w.Settle(2)
		assert.Empty(t, w.status().Trouble)
	})
}
