package sqlsink

import (
	"context"
	"database/sql"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/admin"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/sqlsink"
)

// rebuild runs the runbook's statements.
func (w *world) rebuild() {
	statements := []string{"DELETE FROM kinlease_positions WHERE app = 'app'", "DELETE FROM events"}
	if w.db.dialect == sqlsink.PostgreSQL {
		statements = slices.Insert(statements, 0, "LOCK TABLE kinlease_positions")
	}
	w.db.atOnce(statements...)
}

func TestARestoreIsMendedOnBusyAndQuietShards(t *testing.T) {
	onEachDatabase(t, 2, func(t *testing.T, w *world) {
		a := w.start("a", noFailureHandler(t), smallBatches)
		w.putAggregate(rig.Shard0, 5)
		w.putAggregate(rig.Shard1, 5)
		w.awaitExact(takeoverLimit)
		restore := w.db.backUp() // during the leases, so that only the checkpoints differ
		w.putAggregate(rig.Shard0, 5)
		w.putAggregate(rig.Shard1, 5)
		w.awaitExact(takeoverLimit)

		restore()
		require.Len(t, w.stored("events"), 10)
		w.putAggregate(rig.Shard0, 5)
		w.awaitExact(mendLimit)
		a.requireNoBlame()
	})
}

func TestARestoreToBeforeTwoReshardsIsMendedInOrder(t *testing.T) {
	test := func(stopped bool) func(*testing.T, *world) {
		return func(t *testing.T, w *world) {
			fleet := []*client{w.start("a"), w.start("b")}
			w.put(20)
			w.awaitExact(takeoverLimit)
			restore := w.db.backUp()
			w.put(20)
			low, high := w.Split(rig.Shard0)
			w.put(20)
			w.Merge(low, high)
			w.put(20)
			w.awaitExact(time.Minute)

			if stopped {
				fleet[0].stop()
				fleet[1].stop()
			}
			restore()
			require.Len(t, w.stored("events"), 20)
			if stopped {
				fleet = []*client{w.start("c"), w.start("d")}
			}
			w.until(mendLimit, "mending begins", func() bool { return len(w.stored("events")) > 20 })
			w.awaitExact(mendLimit)
			w.requireKeyOrder()
			assert.Empty(t, slices.Concat(fleet[0].reports.All(), fleet[1].reports.All()))
		}
	}
	t.Run("running", func(t *testing.T) { onEachDatabase(t, 1, test(false)) })
	t.Run("stopped", func(t *testing.T) { onEachDatabase(t, 1, test(true)) })
	t.Run("transports", func(t *testing.T) { onSQLite(t, 1, test(false)) })
}

func TestARestoreIsNoticedByChildrenWithoutRecords(t *testing.T) {
	onSQLite(t, 1, func(t *testing.T, w *world) {
		a := w.start("a")
		w.put(5)
		w.awaitExact(takeoverLimit)
		restore := w.db.backUp()
		w.put(5)
		w.Split(rig.Shard0)
		w.until(takeoverLimit, "the children are claimed", func() bool { return w.positions() == 3 })
		require.Equal(t, 2, a.holds())
		restore()
		w.awaitExact(mendLimit)
	})
}

func TestASecondRestoreBeforeAnyChildIsClaimedIsMendedToo(t *testing.T) {
	onSQLite(t, 1, func(t *testing.T, w *world) {
		a := w.start("a")
		w.put(5)
		w.awaitExact(takeoverLimit)
		restore := w.db.backUp()
		w.put(5)
		w.Split(rig.Shard0)
		w.put(5)
		w.awaitExact(takeoverLimit)
		a.stop()

		restore()
		var b *client
		stopAtEnd := kinlease.WithHooks(kinlease.Hooks{Released: func(_ context.Context, e kinlease.Event) {
			if e.Reason == kinlease.ReasonShardEnded {
				b.cancel()
			}
		}})
		b = w.newClient(rig.App, "b", stopAtEnd)
		b.run(insert)
		<-b.ended
		require.Len(t, w.stored("events"), 10)

		restore()
		w.start("c")
		w.awaitExact(mendLimit)
	})
}

// The child of the merge cannot be claimed, so it does not ask about the parent that has been finished.
func TestAFinishedParentOfAMergeIsMendedWhileTheOtherIsUnfinished(t *testing.T) {
	rig.Each(t, map[string]bool{"parked": true, "behind": false}, func(t *testing.T, parked bool) {
		onSQLite(t, 2, func(t *testing.T, w *world) {
			w.putOn(rig.Shard0, "?")
			w.putOn(rig.Shard1, "?")
			a := w.newClient(rig.App, "a", kinlease.WithBatch(1, 1<<20, 0))
			a.run(func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
				if string(records[0].Data) == "slow" {
					time.Sleep(time.Second)
					return nil
				}
				return insert(ctx, tx, records)
			})
			w.awaitExact(takeoverLimit)
			restore := w.db.backUp()
			w.putOn(rig.Shard0, "?")
			if parked {
				w.putOn(rig.Shard1, "bad")
			} else {
				w.putOn(rig.Shard1, slices.Repeat([]string{"slow"}, 300)...)
			}
			w.Merge(rig.Shard0, rig.Shard1)
			w.awaitExact(takeoverLimit)
			time.Sleep(10 * time.Second)

			// The restore needs SQLite's lock, which a slow call keeps while time stands still.
			a.Consumer().Pause()
			time.Sleep(2 * time.Second)
			restore()
			require.Len(t, w.stored("events"), 2)
			a.Consumer().Resume()
			w.awaitExact(mendLimit)
		})
	})
}

func TestARestoreToBeforeTheTableExistedIsMended(t *testing.T) {
	onEachDatabase(t, 2, func(t *testing.T, w *world) {
		w.start("a")
		w.put(10)
		w.awaitExact(takeoverLimit)
		w.db.exec("DELETE FROM events", "DROP TABLE kinlease_positions")
		w.awaitExact(mendLimit)
	})
}

func TestARebuildReadsFromTheStartPosition(t *testing.T) {
	test := func(start func() kinlease.Position) func(*testing.T, *world) {
		return func(t *testing.T, w *world) {
			w.put(10)
			time.Sleep(2 * time.Minute)
			position := start()
			if position != kinlease.Oldest() {
				w.owed = nil
			}
			a := w.start("a", kinlease.WithStartPosition(position))
			time.Sleep(5 * time.Second)
			w.put(10)
			w.Split(rig.Shard0)
			w.put(10)
			w.awaitExact(takeoverLimit)

			w.rebuild()
			w.awaitExact(mendLimit)
			w.requireKeyOrder()
			assert.Empty(t, a.reports.All())
		}
	}
	atTime := func() kinlease.Position { return kinlease.AtTime(time.Now().Add(-time.Second - 1)) }
	t.Run("Oldest", func(t *testing.T) { onEachDatabase(t, 2, test(kinlease.Oldest)) })
	t.Run("Latest", func(t *testing.T) { onSQLite(t, 2, test(kinlease.Latest)) })
	t.Run("AtTime", func(t *testing.T) { onSQLite(t, 2, test(atTime)) })
}

const shortRetention = time.Hour

func retainBriefly(o *fake.Options) { o.Kinesis.Retention = shortRetention }

// slowTimers make hours of virtual time cheap. slowLimit is for any wait under them.
var slowTimers = rig.SlowTimers(20 * time.Second)

const slowLimit = 10 * time.Minute

func TestWhatHasExpiredSinceIsReportedAsAGap(t *testing.T) {
	for _, name := range []string{"restore", "rebuild", "rebuild after a reshard"} {
		t.Run(name, func(t *testing.T) {
			onSQLite(t, 1, func(t *testing.T, w *world) {
				a := w.start("a", slowTimers...)
				w.put(5)
				w.awaitExact(slowLimit)
				restore := w.db.backUp()
				w.put(5)
				if name == "rebuild after a reshard" {
					w.Split(rig.Shard0)
				}
				time.Sleep(shortRetention + time.Minute)
				w.put(5)
				w.awaitExact(slowLimit)
				require.Empty(t, a.reports.All())

				if name == "restore" {
					restore()
					w.owed = slices.Delete(w.owed, 5, 10)
				} else {
					w.rebuild()
					w.owed = w.owed[10:]
				}
				w.awaitExact(slowLimit)
				assert.NotEmpty(t, a.reported(kinlease.ReasonPossibleGap))
			}, retainBriefly)
		})
	}
}

func TestLostLeaseTablesLoseAndRepeatNothing(t *testing.T) {
	rig.Each(t, map[string]kinlease.Position{"Oldest": kinlease.Oldest(), "Latest": kinlease.Latest()},
		func(t *testing.T, start kinlease.Position) {
			onSQLite(t, 3, func(t *testing.T, w *world) {
				w.Options = append(w.Options, kinlease.WithStartPosition(start))
				quiet := "shardId-000000000002"
				a := w.start("a")
				time.Sleep(5 * time.Second)
				w.putOn(rig.Shard0, "?")
				w.awaitExact(takeoverLimit)
				a.stop()

				// The database has a position in the first shard alone. Two shards close before the new start.
				for _, shard := range []string{rig.Shard0, rig.Shard1, quiet} {
					w.putOn(shard, "?")
				}
				first, _ := w.Split(rig.Shard0)
				second, _ := w.Split(rig.Shard1)
				w.putOn(first, "?")
				w.putOn(second, "?")
				time.Sleep(5 * time.Minute)
				w.loseTables()
				b := w.start("b")
				w.awaitExact(time.Minute)
				assert.Empty(t, b.reports.All())
			})
		})
}

func TestLeaseTablesMayBeLostOrRestoredUnderARunningFleet(t *testing.T) {
	onSQLite(t, 2, func(t *testing.T, w *world) {
		w.start("a")
		w.start("b")
		w.put(20)
		w.awaitExact(takeoverLimit)
		clients := w.DB.Snapshot(rig.ClientsTable)
		leases := w.DB.Snapshot(rig.LeasesTable)
		w.put(20)
		w.Split(rig.Shard0)
		w.put(20)
		w.awaitExact(takeoverLimit)

		w.DB.Restore(clients)
		w.DB.Restore(leases)
		for range 30 {
			w.put(2)
			time.Sleep(time.Second)
		}
		w.awaitExact(2 * time.Minute)
		w.loseTables()
		for range 30 {
			w.put(2)
			time.Sleep(time.Second)
		}
		w.awaitExact(2 * time.Minute)
		w.requireKeyOrder()
	})
}

func TestRowsOfExpiredShardsAreRemoved(t *testing.T) {
	onEachDatabase(t, 1, func(t *testing.T, w *world) {
		a := w.start("a", slowTimers...)
		w.putOn(rig.Shard0, "?")
		low, high := w.Split(rig.Shard0)
		merged := w.Merge(low, high)
		busy, quiet := w.Split(merged)
		w.putOn(busy, "?")
		w.awaitExact(slowLimit)
		time.Sleep(shortRetention + shortRetention/2)
		require.EqualValues(t, 6, w.positions(), "the quiet shard's next owner will ask about its ancestors")

		w.putOn(quiet, "?")
		time.Sleep(shortRetention)
		require.EqualValues(t, 6, w.positions())
		time.Sleep(shortRetention / 2)
		require.EqualValues(t, 2, w.positions())
		a.stop()

		b := w.start("b")
		w.put(5)
		w.awaitExact(slowLimit)
		assert.Empty(t, slices.Concat(a.reports.All(), b.reports.All()))
	}, retainBriefly)
}

func TestARecreatedStreamIsReadAfreshAndTheOldRowsGo(t *testing.T) {
	onSQLite(t, 1, func(t *testing.T, w *world) {
		a := w.start("a", slowTimers...)
		w.put(5)
		w.awaitExact(slowLimit)
		const elsewhere = "arn:aws:kinesis:eu-west-1:000000000000:stream/orders@1"
		w.db.exec("INSERT INTO kinlease_positions (app, stream_id, shard_id) VALUES ('app', '" + elsewhere + "', 's')")
		require.NoError(t, w.Kinesis.DeleteStream(rig.Stream))
		time.Sleep(time.Second)
		require.NoError(t, w.Kinesis.CreateStream(rig.Stream, 1))
		w.put(5)
		w.awaitExact(slowLimit)
		assert.NotEmpty(t, a.reported(kinlease.ReasonPossibleGap))
		require.EqualValues(t, 3, w.positions())

		time.Sleep(shortRetention + shortRetention/2)
		assert.EqualValues(t, 2, w.positions())
		assert.EqualValues(t, 1, w.db.number("SELECT COUNT(*) FROM kinlease_positions WHERE shard_id = 's'"))
		w.awaitExact(0)
	}, retainBriefly)
}

func TestAChildWaitsForAParentWhoseLeaseIsLostDuringARebuild(t *testing.T) {
	type variant struct {
		start  kinlease.Position
		atRead int64 // of the first parent's lease, by the child
	}
	variants := map[string]variant{"before the claim": {kinlease.Oldest(), 1}, "as it waits": {kinlease.Latest(), 2}}
	rig.Each(t, variants, func(t *testing.T, v variant) {
		scenario(t, newSQLite, 2, func(t *testing.T, w *world) {
			w.start("a", kinlease.WithStartPosition(v.start))
			time.Sleep(5 * time.Second)
			w.put(20)
			w.Merge(rig.Shard0, rig.Shard1)
			w.put(20)
			w.awaitExact(takeoverLimit)

			var reads atomic.Int64
			w.Inject(func(call fake.Call) fake.Fault {
				if call.Operation == "Query" && call.Table == rig.LeasesTable && reads.Load() <= v.atRead {
					return fake.Fault{Delay: 900 * time.Millisecond} // keeps the leader from draining the child first
				}
				if call.Operation != "GetItem" || !rig.Mentions(call, rig.Shard0) {
					return fake.Fault{}
				}
				read := reads.Add(1)
				if read == v.atRead {
					for _, shard := range []string{rig.Shard0, rig.Shard1} {
						assert.True(t, w.DB.DeleteRow(rig.LeasesTable, rig.App, w.Lease(shard).String("id")))
					}
				}
				return fake.Fault{}
			})
			w.rebuild()
			w.awaitExact(time.Minute)
			w.requireKeyOrder()
		})
	})
}

func TestARestoreDuringAnOperatorsPauseIsMendedAtTheResume(t *testing.T) {
	onSQLite(t, 2, func(t *testing.T, w *world) {
		w.start("a")
		w.put(10)
		w.awaitExact(takeoverLimit)
		restore := w.db.backUp()
		w.put(10)
		w.Split(rig.Shard0)
		w.put(10)
		w.awaitExact(takeoverLimit)

		operator, err := admin.New(w.Config("operator"), rig.App)
		require.NoError(t, err)
		require.NoError(t, operator.Pause(t.Context(), rig.Stream))
		restore()
		time.Sleep(mendLimit)
		require.Len(t, w.stored("events"), 10)
		require.NoError(t, operator.Resume(t.Context(), rig.Stream))
		w.awaitExact(mendLimit)
		w.requireKeyOrder()
	})
}
