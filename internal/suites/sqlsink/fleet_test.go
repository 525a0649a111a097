package sqlsink

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const takeoverLimit = 20 * time.Second

// smallBatches puts most positions inside an aggregate.
var smallBatches = kinlease.WithBatch(3, 1<<20, 0)

func TestKillsAndReshardsRepeatNothing(t *testing.T) {
	test := func(t *testing.T, w *world) {
		// No checkpoint is stored, so only the database knows how far a killed client got.
		w.Options = append(w.Options, smallBatches, kinlease.WithCommitFrequency(time.Hour))
		a := w.start("a")
		w.put(50)
		w.awaitExact(takeoverLimit)
		a.kill()

		b := w.start("b")
		w.start("c")
		w.put(50)
		low, high := w.Split(rig.Shard0)
		w.put(50)
		w.awaitExact(2 * takeoverLimit)
		b.kill()
		w.put(50)
		w.Merge(low, high)
		w.put(50)
		w.awaitExact(2 * takeoverLimit)
		w.requireKeyOrder()
	}
	t.Run("databases", func(t *testing.T) { onEachDatabase(t, 2, test) })
	t.Run("transports", func(t *testing.T) { onSQLite(t, 2, test) })
}

func TestAKillInsideAnAggregateResumesInsideIt(t *testing.T) {
	onSQLite(t, 1, func(t *testing.T, w *world) {
		w.putAggregate(rig.Shard0, 10)
		a := w.newClient(rig.App, "a", smallBatches)
		a.link.onCommit.Store(new(func(_ context.Context, tx driver.Tx) error {
			defer a.kill()
			return tx.Commit()
		}))
		a.run(insert)
		<-a.ended
		require.Equal(t, []int{0, 1, 2}, w.stored("events"))
		w.start("b")
		w.awaitExact(takeoverLimit)
	})
}

func overtakeAFrozenClient(t *testing.T, w *world, apply applyFunc) {
	w.put(10)
	a := w.newClient(rig.App, "a")
	frozen, wake := a.link.freezeAtCommit()
	a.run(apply)
	<-frozen
	defer func() { _ = wake() }()
	reconnect := a.cutOff()
	b := w.start("b", noFailureHandler(t))
	w.awaitExact(takeoverLimit)

	assert.Error(t, wake())
	reconnect()
	b.stop()
	w.put(10)
	w.awaitExact(2 * takeoverLimit)
}

// This takes the idle limit in real time, which the server keeps.
func TestMariaDBEndsAFrozenTransaction(t *testing.T) {
	t.Parallel()
	scenario(t, newMariaDB, 1, func(t *testing.T, w *world) {
		w.db.dsn += "?innodb_lock_wait_timeout=15" // or a failure would be a hang
		overtakeAFrozenClient(t, w, insert)
	})
}

// The idle limit is lifted, since it does not count for a client that freezes inside a statement.
func TestASuccessorEndsAFrozenTransactionOnPostgreSQL(t *testing.T) {
	t.Parallel()
	scenario(t, newPostgres, 1, func(t *testing.T, w *world) {
		w.db.dsn += "&lock_timeout=2s" // or a failure would be a hang
		overtakeAFrozenClient(t, w, func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
			_, err := tx.ExecContext(ctx, "SET LOCAL idle_in_transaction_session_timeout = 0")
			return errors.Join(err, insert(ctx, tx, records))
		})
	})
}

func TestAnApplyThatIgnoresItsContextKeepsNoConnection(t *testing.T) {
	onEachDatabase(t, 1, func(t *testing.T, w *world) {
		w.put(10)
		wake := make(chan struct{})
		defer close(wake)
		a := w.newClient(rig.App, "a")
		a.pool.SetMaxOpenConns(1)
		a.run(func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
			err := insert(ctx, tx, records)
			a.cutOff()
			<-wake
			return err
		})
		time.Sleep(5 * time.Second)
		require.Equal(t, 1, a.pool.Stats().InUse)
		w.until(takeoverLimit, "the lapse frees the connection", func() bool { return a.pool.Stats().InUse == 0 })
		w.start("b")
		w.awaitExact(takeoverLimit)
	})
}

func TestAClientIsRefusedOnceAnotherHasClaimedItsShard(t *testing.T) {
	onEachDatabase(t, 1, func(t *testing.T, w *world) {
		w.put(5)
		a := w.start("a")
		w.awaitExact(takeoverLimit)

		// With tables of its own, b is a successor that a knows nothing of, as if a were waking from a freeze.
		a.Consumer().Pause()
		b := w.start("b", kinlease.WithTables("other-clients", "other-leases"))
		w.put(5)
		w.awaitExact(5 * time.Second)
		b.stop()
		require.Empty(t, a.release.All())

		a.Consumer().Resume()
		w.put(5)
		w.awaitExact(takeoverLimit)
		assert.ErrorIs(t, a.release.All()[0].Err, kinlease.ErrLeaseLost)
	})
}

func TestOneConnectionAndLittleMemoryAreEnough(t *testing.T) {
	onEachDatabase(t, 4, func(t *testing.T, w *world) {
		var dead deadLetters
		a := w.newClient(rig.App, "a", dead.option(), kinlease.WithMaxBufferedBytes(4<<10), kinlease.WithMaxUnacked(5))
		a.pool.SetMaxOpenConns(1)
		a.run(insert)
		w.put(50)
		w.awaitExact(takeoverLimit)
		restore := w.db.backUp()
		w.putOn(rig.Shard0, "bad")
		w.Split(rig.Shard0)
		w.put(50)
		w.awaitExact(takeoverLimit)
		restore()
		w.awaitExact(mendLimit)
		assert.Equal(t, []string{"bad", "bad"}, dead.All(), "the restore undid the skip")
	})
}

func TestStreamsComeAndGo(t *testing.T) {
	onSQLite(t, 1, func(t *testing.T, w *world) {
		require.NoError(t, w.Kinesis.CreateStream("second", 2))
		require.NoError(t, w.Kinesis.CreateStream("third", 1))
		a := w.start("a", kinlease.WithStreams("second"))
		require.NoError(t, a.Consumer().AddStream(t.Context(), "third"))
		putToAll := func() {
			for _, stream := range []string{rig.Stream, "second", "third"} {
				w.putTo(stream, 10)
			}
		}
		putToAll()
		w.awaitExact(takeoverLimit)
		restore := w.db.backUp()
		putToAll()
		w.awaitExact(takeoverLimit)

		require.NoError(t, a.Consumer().RemoveStream(t.Context(), "second"))
		restore()
		putToAll()
		require.NoError(t, a.Consumer().AddStream(t.Context(), "second"))
		w.awaitExact(mendLimit)
	})
}

func TestTheUsersHooksRun(t *testing.T) {
	onSQLite(t, 1, func(t *testing.T, w *world) {
		var calls rig.List[string]
		note := func(name string) func(context.Context, kinlease.Event) {
			return func(context.Context, kinlease.Event) { calls.Add(name) }
		}
		agree := func(name string) func(context.Context, kinlease.Event) error {
			return func(context.Context, kinlease.Event) error { calls.Add(name); return nil }
		}
		a := w.start("a", kinlease.WithHooks(kinlease.Hooks{
			Acquired: agree("Acquired"), Draining: agree("Draining"),
			Released: note("Released"), Checkpointed: note("Checkpointed"),
		}))
		w.put(5)
		w.awaitExact(takeoverLimit)
		require.NoError(t, a.Consumer().Shutdown(t.Context()))
		a.stop()
		assert.ElementsMatch(t, []string{"Acquired", "Checkpointed", "Draining", "Released"}, calls.All())
	})
}

func TestApplicationsShareTheTable(t *testing.T) {
	onEachDatabase(t, 1, func(t *testing.T, w *world) {
		apps := []string{"app", "App", "app ", "äpp", `o'; DROP TABLE events; -- \`}
		var clients []*client
		w.put(5)
		for i, app := range apps {
			table := fmt.Sprint("events", i)
			w.createEvents(table)
			tables := kinlease.WithTables(table+"-clients", table+"-leases")
			clients = append(clients, w.newClient(app, table, tables, rig.FanOut).run(insertInto(table)))
			w.awaitExactIn(table, takeoverLimit)
			clients[i].stop()
		}
		assert.EqualValues(t, len(apps), w.positions())
		w.db.exec("DELETE FROM kinlease_positions WHERE app = 'app'")
		assert.EqualValues(t, len(apps)-1, w.positions())
	})
}

func TestAnIdleClientMakesAtMostOneQueryInTenSeconds(t *testing.T) {
	onEachDatabase(t, 20, func(t *testing.T, w *world) {
		w.put(20)
		w.Split(rig.Shard0)
		a := w.start("a", kinlease.WithScanInterval(10*time.Second))
		w.awaitExact(takeoverLimit)
		w.until(time.Minute, "all shards are held", func() bool { return a.holds() == 21 })
		time.Sleep(time.Second)
		before := a.link.statements.Load()
		time.Sleep(time.Minute)
		assert.LessOrEqual(t, a.link.statements.Load()-before, int64(6))
	})
}

func TestAPauseHoldsBackARetry(t *testing.T) {
	onSQLite(t, 1, func(t *testing.T, w *world) {
		var calls atomic.Int64
		a := w.newClient(rig.App, "a")
		w.put(5)
		a.run(func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
			call := calls.Add(1)
			if call > 1 {
				return insert(ctx, tx, records)
			}
			a.Consumer().Pause()
			return errUnreachable
		})
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, calls.Load())
		assert.Empty(t, a.reported(kinlease.ReasonStalled))
		a.Consumer().Resume()
		w.awaitExact(time.Second)
	})
}

func TestApplyMayReorderItsSlice(t *testing.T) {
	onSQLite(t, 1, func(t *testing.T, w *world) {
		var dead deadLetters
		w.putOn(rig.Shard0, "?", "?", "bad", "?", "?")
		backwards := func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
			slices.Reverse(records)
			return insert(ctx, tx, records)
		}
		a := w.newClient(rig.App, "a", dead.option()).run(backwards)
		w.awaitExact(takeoverLimit)
		a.stop()
		w.start("b", dead.option())
		w.putOn(rig.Shard0, "?")
		w.awaitExact(takeoverLimit)
		assert.Equal(t, []string{"bad"}, dead.All())
	})
}
