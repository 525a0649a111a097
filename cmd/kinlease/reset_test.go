package main

import (
	"context"
	"slices"
	"strings"
	"sync"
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

// family reads a stream in which shard 0 (a) has split into 2 (c) and 3 (d),
// beside shard 1 (b). It returns the time between a1 and a2.
func (w *world) family() (midway string) {
	w.put(1, "b1")
	w.put(0, "a1")
	midway = w.now()
	w.put(0, "a2")
	w.put(1, "b2")
	w.split(0)
	w.put(2, "c1")
	w.put(3, "d1")
	require.Len(w.T, w.consume(), 6)
	return midway
}

func TestResetOnlyShowsItsPlanWithoutYes(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		midway := w.family()
		before := w.DB.Dump()
		assert.Equal(t, `Reset application app on stream orders to 2000-01-01T00:00:04Z

SHARD                 NOW AT                WILL BE AT            ACTION
shardId-000000000000  finished              2000-01-01T00:00:04Z  reopen
shardId-000000000001  2000-01-01T00:00:06Z  2000-01-01T00:00:04Z  rewind
shardId-000000000002  2000-01-01T00:00:08Z  2000-01-01T00:00:04Z  rewind
shardId-000000000003  2000-01-01T00:00:10Z  2000-01-01T00:00:04Z  rewind

Nothing was changed. To apply this, add --yes.
`, w.ok("reset", "--to", midway))
		assert.Equal(t, before, w.DB.Dump())
	})
}

func TestResetRepeatsInOrder(t *testing.T) {
	for name, test := range map[string]struct {
		args []string
		want []string
	}{
		"to oldest":             {[]string{"--to", "oldest"}, []string{"a1 a2 c1", "a2 d1", "b1 b2"}},
		"to a time":             {[]string{"--to", "2000-01-01T01:00:04+01:00"}, []string{"a2 c1", "a2 d1", "b2"}},
		"past the parent's end": {[]string{"--to", "2000-01-01T00:00:09Z"}, []string{"d1"}},
		"beyond retention":      {[]string{"--to", "1999-01-01"}, []string{"a1 a2 c1", "a2 d1", "b1 b2"}},
		"a parent":              {[]string{"--to", "oldest", "--shard", "0"}, []string{"a1 a2 c1", "a2 d1"}},
		"a child and a sibling": {[]string{"--to", "oldest", "--shard", "1," + shard(3)}, []string{"b1 b2", "d1"}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 2, func(t *testing.T, w *world) {
				w.family()
				assertFits(t, w.ok(append([]string{"reset", "--yes"}, test.args...)...))
				assertDelivered(t, w.consume(), test.want...)
			})
		})
	}
}

func TestResetOfAParentNeverSkipsItsDescendantsAhead(t *testing.T) {
	for _, to := range []string{"latest", "3s ago"} {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.consume()
			w.put(0, "poison")
			w.split(0)
			w.put(1, "b1", "b2", "b3")
			assert.Contains(t, w.ok("reset", "--to", to, "--shard", "0", "--yes"), "Descendants")
			assertDelivered(t, w.consume(), "b1 b2 b3")
		})
	}
}

func TestResetUsesKinesisClock(t *testing.T) {
	for _, offset := range []time.Duration{-time.Hour, time.Hour} {
		inWorld(t, 1, func(t *testing.T, w *world) {
			time.Sleep(2 * time.Hour)
			w.SetClockOffset(offset)
			w.consume(kinlease.WithStopPosition(kinlease.Latest()))
			w.put(0, "skipped")
			assert.Contains(t, w.ok("reset", "--to", "latest", "--yes"), "skip ahead")
			w.put(0, "a1", "a2")
			assertDelivered(t, w.consume(), "a1 a2")

			time.Sleep(time.Hour)
			w.put(0, "a3")
			w.ok("reset", "--to", "10m ago", "--yes")
			assertDelivered(t, w.consume(), "a3")
		})
	}
}

func TestResetRunsAFinishedBackfillAgain(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "a1", "a2")
		stop := kinlease.WithStopPosition(kinlease.AtTime(w.Now()))
		w.put(0, "later")
		assertDelivered(t, w.consume(stop), "a1 a2")
		assert.Empty(t, w.consume(stop))
		w.ok("reset", "--to", "oldest", "--yes")
		assertDelivered(t, w.consume(stop), "a1 a2")
	})
}

func TestResetOverridesTheStoredStartForLaterShardsToo(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "a1")
		early := w.Start("early", kinlease.WithStartPosition(kinlease.AtTime(w.Now().Add(time.Hour))))
		w.Settle(1)
		require.NoError(t, early.Stop())
		w.ok("reset", "--to", "oldest", "--yes")
		w.split(0)
		w.put(1, "b1")
		assertDelivered(t, w.consume(), "a1 b1")
	})
}

func TestResetRefusals(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.refused("check its name", "reset", "--to", "oldest", "--yes")
		w.ok("create-tables")
		w.refused("has never read", "reset", "--to", "oldest", "--yes")
		w.family()
		w.refused("in the future", "reset", "--to", "2000-01-02", "--yes")
		w.refused("has no shard", "reset", "--to", "oldest", "--shard", "9", "--yes")
		w.refused("--shard is empty", "reset", "--to", "oldest", "--shard", "", "--yes")
		for _, hidden := range []int{0, 3} {
			w.Kinesis.AlterListings(func(_ string, shards []kinesis.Shard) []kinesis.Shard {
				return slices.DeleteFunc(shards, func(s kinesis.Shard) bool { return s.ID == shard(hidden) })
			})
			w.refused("incomplete", "reset", "--to", "oldest", "--yes")
		}
	})
}

func TestResetBelievesAnExpiredParentThatEndsWithoutChildren(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.consume()
		w.split(0)
		time.Sleep(25 * time.Hour)
		assert.Contains(t, w.ok("reset", "--to", "latest", "--yes"), "Changed 2 shards")
	}, func(o *fake.Options) {
		o.Kinesis.ExpiredShard = kinesis.ExpiredEndsAtOnce
		o.Kinesis.NoChildren = true
	})
}

// An earlier release's leader gives out what the plan has in "shards", before it has listed the stream.
func TestResetOfAStoppedFleetTakesItsShardsOutOfThePlan(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.family()
		w.ok("reset", "--to", "oldest", "--shard", "0", "--yes")
		planned := w.Rows("plan")[0].Map("streams").Map(rig.Stream)
		assert.Equal(t, "1", planned.Map("shards").String("nobody"))
		assert.False(t, planned.Has("read_until"))
	})
}

func TestResetFencesAClientThatWakes(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		sleeper := w.Start("sleeper", kinlease.WithCommitFrequency(time.Hour))
		w.put(0, "a1", "a2")
		wake := w.Break(fake.Fault{Break: fake.Reset}, func(c fake.Call) bool { return c.Caller == "sleeper" })
		w.ok("reset", "--to", "oldest", "--yes")
		assert.NotContains(t, string(w.DB.Dump()), "sleeper")

		wake() // it still has the checkpoint of a2 to store
		w.Until(time.Minute, "the records are repeated", func() bool { return len(w.Deliveries()) == 4 })
		assert.ErrorIs(t, sleeper.Events("Released")[0].Err, kinlease.ErrLeaseLost)
		assert.Greater(t, w.Deliveries()[2].LeaseEpoch, w.Deliveries()[1].LeaseEpoch+1)
	})
}

func TestClientThatStartsDuringAResetWaitsForIt(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.family()
		w.put(1, "b3")
		var once sync.Once
		var throttled atomic.Bool
		var second result
		var meanwhile sync.WaitGroup
		w.Break(fake.Fault{Error: fake.Error{Code: "ThrottlingException"}}, func(c fake.Call) bool {
			if !isWrite(c) || c.Table != "app-leases" {
				return false
			}
			once.Do(func() {
				throttled.Store(true)
				time.AfterFunc(2*seatLife, func() { throttled.Store(false) })
				meanwhile.Go(func() {
					second = w.run("reset", "--to", "latest", "--yes")
					w.Start("eager")
				})
			})
			return throttled.Load()
		})
		w.ok("reset", "--to", "oldest", "--yes")
		meanwhile.Wait()
		assert.Contains(t, second.stderr, "another operator")
		assert.Empty(t, w.deliveredSince(6))
		time.Sleep(5 * time.Second)
		assertDelivered(t, w.deliveredSince(6), "a1 a2 c1", "a2 d1", "b1 b2 b3")
	})
}

// seatLife is how long the command would keep the leader's seat without heartbeats.
const seatLife = 11 * time.Second

func TestResetDoesNotOverwriteAClientThatTookOver(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "a1")
		w.consume()
		w.put(0, "a2")
		var frozen atomic.Bool
		w.Inject(func(c fake.Call) fake.Fault {
			if isWrite(c) && c.Table == "app-leases" && !frozen.Swap(true) {
				w.Start("eager", kinlease.WithScanInterval(time.Minute))
			}
			if c.Caller == operator && frozen.Load() {
				return fake.Fault{Delay: 2 * seatLife, Frozen: true}
			}
			return fake.Fault{}
		})
		res := w.run("reset", "--to", "oldest", "--yes")
		assert.Equal(t, exitFailure, res.code)
		assert.Contains(t, res.stderr, "run the same command again")
		assertDelivered(t, w.deliveredSince(0), "a1 a2")
	})
}

func TestResetSurvivesBeingKilledAtEveryWrite(t *testing.T) {
	for writes, completed := 0, false; !completed; writes++ {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.put(0, "a1")
			w.split(0)
			w.put(1, "b1")
			w.consume()
			w.put(1, "b2")
			completed = w.killedAfter(writes, "reset", "--to", "oldest", "--yes")
			// Whatever a client finds meanwhile, it repeats in order and skips nothing.
			assert.Contains(t, []string{"b2", "a1 b2", "a1 b1 b2"}, strings.Join(w.consume(), " "), "after %d writes", writes)
			w.ok("reset", "--to", "oldest", "--yes")
			assertDelivered(t, w.consume(), "a1 b1 b2")
		})
	}
}

func TestRerunKeepsTheMeaningOfLatest(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.consume()
		w.put(0, "skipped")
		ctx, interrupt := context.WithCancel(t.Context())
		heal := w.Break(fake.Fault{Break: fake.Silence}, func(c fake.Call) bool {
			stuck := isWrite(c) && strings.Contains(string(c.Body), shard(1))
			if stuck {
				time.AfterFunc(time.Second, interrupt)
			}
			return stuck
		})
		res := w.runUntil(ctx, "reset", "--to", "latest", "--yes")
		heal()
		assert.Equal(t, exitInterrupted, res.code)
		assert.Equal(t, "kinlease: interrupted; the reset is incomplete: run the same command again before starting clients\n", res.stderr)
		assert.NotContains(t, string(w.DB.Dump()), "kinlease reset", "its row is gone")
		assert.Contains(t, w.ok("status"), "has not completed")

		w.put(0, "a1")
		w.put(1, "b1")
		assert.Contains(t, w.ok("reset", "--to", "latest", "--yes"), "completes an interrupted run")
		assertDelivered(t, w.consume(), "a1", "b1")
		assert.NotContains(t, w.ok("reset", "--to", "latest"), "interrupted")
	})
}

func TestResetSettlesLostReplies(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.family()
		var seen sync.Map
		w.Break(fake.Fault{Break: fake.ReplyReset}, func(c fake.Call) bool {
			// A repeated request has the same members, in any order.
			_, again := seen.LoadOrStore(string(slices.Sorted(slices.Values(c.Body))), true)
			return isWrite(c) && !again
		})
		w.ok("reset", "--to", "oldest", "--yes")
		assert.Len(t, w.consume(), 6)
	})
}

func TestResetLeavesOtherStreamsAlone(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		require.NoError(t, w.Kinesis.CreateStream("refunds", 1))
		_, _, err := w.Kinesis.Put("refunds", "key", []byte("refund"))
		require.NoError(t, err)
		w.put(0, "a1")
		both := kinlease.WithStreams("refunds")
		assertDelivered(t, w.consume(both), "a1", "refund")
		w.ok("reset", "--to", "oldest", "--yes")
		assertDelivered(t, w.consume(both), "a1")

		status := execute(t.Context(), w.Config(operator), "status", "--app", rig.App)
		assert.Contains(t, status.stdout, "Stream orders")
		assert.Contains(t, status.stdout, "Stream refunds")
	})
}

func TestResetRepeatsADescendantWhoseCheckpointHasNoTime(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.split(0)
		var sequences []string
		for _, data := range []string{"b1", "b2"} {
			sequence, err := w.Kinesis.PutToShard(rig.Stream, shard(1), kinesis.Record{Key: "key", Data: []byte(data), Undated: true})
			require.NoError(t, err)
			sequences = append(sequences, sequence)
		}
		w.oldTable("old", "leaseKey", kclLease(1, sequences[0], 0), kclLease(2, "TRIM_HORIZON", 0))
		w.ok(importFrom("kcl")...)
		w.ok("reset", "--to", "5s ago", "--shard", "0", "--yes")
		assertDelivered(t, w.consume(), "b1 b2")
	})
}

func TestResetToARecord(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		at := w.put(0, "a1", "a2+a3+a4")
		for _, data := range []string{"a5", "a6", "a7"} { // in one millisecond
			var err error
			at[data], err = w.Kinesis.PutToShard(rig.Stream, shard(0), kinesis.Record{Key: "key", Data: []byte(data)})
			require.NoError(t, err)
		}
		other := w.put(1, "b1")["b1"]
		w.split(0)
		w.put(2, "c1")
		w.consume()
		for to, want := range map[string]string{
			"at:" + at["a1"]: "a1 a2 a3 a4 a5 a6 a7 c1", "at:" + at["a2+a3+a4"]: "a2 a3 a4 a5 a6 a7 c1", "at:" + at["a6"]: "a6 a7 c1",
			"at:" + at["a2+a3+a4"] + "/2": "a4 a5 a6 a7 c1", "after:" + at["a2+a3+a4"]: "a3 a4 a5 a6 a7 c1",
			"after:" + at["a2+a3+a4"] + "/2": "a5 a6 a7 c1", "after:" + at["a6"]: "a7 c1", "after:" + at["a7"]: "",
		} {
			assertFits(t, w.ok("reset", "--shard", "0", "--to", to, "--yes"))
			assert.Equal(t, want, strings.Join(w.consume(), " "), to)
		}
		assert.Contains(t, w.ok("reset", "--shard", "0", "--to", "after:"+at["a2+a3+a4"]), "after:"+at["a2+a3+a4"]+"/2")
		w.refused("from another shard", "reset", "--shard", "0", "--to", "after:"+other, "--yes")
		w.refused("from another shard", "reset", "--shard", "1", "--to", "at:"+at["a1"], "--yes")
		heal := w.Break(fake.Fault{Error: fake.Error{Code: "ResourceNotFoundException"}}, func(c fake.Call) bool { return rig.Mentions(c, other) })
		w.refused("from another shard", "reset", "--shard", "1", "--to", "at:"+other, "--yes") // as kinesis-local says it
		heal()
		w.refused("is mistyped", "reset", "--shard", "0", "--to", "at:"+strings.TrimSuffix(at["a1"], "0")+"1", "--yes")
	})
}

func TestResetToARecordWithoutATime(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.consume()
		w.put(0, "a1")
		undated, err := w.Kinesis.PutToShard(rig.Stream, shard(0), kinesis.Record{Key: "key", Data: []byte("a2"), Undated: true})
		require.NoError(t, err)
		w.put(0, "a3")
		assert.Contains(t, w.ok("reset", "--shard", "0", "--to", "at:"+undated, "--yes"), "skip ahead")
		assertDelivered(t, w.consume(), "a2 a3")
	})
}
