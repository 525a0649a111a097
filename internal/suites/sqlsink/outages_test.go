package sqlsink

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/sqlsink"
)

// quickToSkip are options that would pass over a record at the first excuse.
func quickToSkip(t *testing.T) []kinlease.Option {
	return []kinlease.Option{
		noFailureHandler(t), kinlease.WithFailureTolerance(100, 100),
		kinlease.WithAckTimeout(time.Second), kinlease.WithRetries(1, time.Millisecond),
	}
}

func (c *client) requireTrouble(cause error) {
	c.world.T.Helper()
	trouble := c.Consumer().Status().Trouble
	require.NotEmpty(c.world.T, trouble)
	require.ErrorIs(c.world.T, trouble[0].Err, cause)
	c.requireNoBlame()
}

func TestAnOutageBlamesNoRecord(t *testing.T) {
	onEachDatabase(t, 1, func(t *testing.T, w *world) {
		a := w.start("a", quickToSkip(t)...)
		w.put(10)
		w.awaitExact(takeoverLimit)
		a.link.down.Store(true)
		w.put(10)
		time.Sleep(10 * time.Second)
		a.requireTrouble(errUnreachable)
		time.Sleep(time.Minute)
		a.requireTrouble(kinlease.ErrStalled)

		a.link.down.Store(false)
		w.awaitExact(6 * time.Second)
		time.Sleep(time.Second)
		assert.Empty(t, a.Consumer().Status().Trouble)
		assert.Empty(t, a.release.All())
	})
}

func TestAClientStartsAndStopsDuringAnOutage(t *testing.T) {
	onSQLite(t, 1, func(t *testing.T, w *world) {
		w.put(10)
		a := w.newClient(rig.App, "a", quickToSkip(t)...)
		a.link.down.Store(true)
		a.run(insert)
		time.Sleep(3 * time.Minute)
		a.requireTrouble(errUnreachable)
		a.link.down.Store(false)
		w.awaitExact(11 * time.Second) // one attempt creates the table, and the next claims

		a.link.down.Store(true)
		w.put(10)
		time.Sleep(5 * time.Second)
		a.stop()
		a.requireNoBlame()
		w.start("b")
		w.awaitExact(takeoverLimit)
	})
}

func TestACommitThatFailsMayHaveSucceeded(t *testing.T) {
	faults := map[string]func(context.Context, driver.Tx) error{
		"the reply is lost": func(_ context.Context, tx driver.Tx) error {
			return errors.Join(tx.Commit(), errUnreachable)
		},
		"the request is lost": func(_ context.Context, tx driver.Tx) error {
			return errors.Join(tx.Rollback(), errUnreachable)
		},
		"the reply never comes": func(ctx context.Context, tx driver.Tx) error {
			err := tx.Commit()
			<-ctx.Done()
			return errors.Join(err, ctx.Err())
		},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			onEachDatabase(t, 1, func(t *testing.T, w *world) {
				var dead deadLetters
				a := w.newClient(rig.App, "a", dead.option(), kinlease.WithScanInterval(5*time.Second))
				// Each transaction fails once: of the records before the bad one, of the skip, and of the rest.
				var struck sync.Map
				a.link.onCommit.Store(new(func(ctx context.Context, tx driver.Tx) error {
					var from string
					assert.NoError(t, w.db.QueryRow("SELECT checkpoint FROM kinlease_positions").Scan(&from))
					_, again := struck.LoadOrStore(from, true)
					if again {
						return tx.Commit()
					}
					return fault(ctx, tx)
				}))
				w.putOn(rig.Shard0, "?", "?", "bad", "?")
				a.run(insert)
				w.awaitExact(2 * time.Minute)
				time.Sleep(time.Minute)
				w.awaitExact(0)
				assert.Equal(t, []string{"bad"}, dead.All())
				assert.Len(t, a.reported(kinlease.ReasonRetried), 3)
				assert.Empty(t, a.release.All())
			})
		})
	}
}

func TestAnyOtherFailureOfApplyIsTriedAgain(t *testing.T) {
	stranger := &kinlease.Record{SequenceNumber: "1"}
	failures := map[string]func(context.Context, *sql.Tx, []*kinlease.Record) error{
		"an error": func(context.Context, *sql.Tx, []*kinlease.Record) error { return errBadRecord },
		"a panic with a RecordError": func(_ context.Context, _ *sql.Tx, records []*kinlease.Record) error {
			panic(&kinlease.RecordError{Record: records[1], Err: errBadRecord})
		},
		"Goexit": func(context.Context, *sql.Tx, []*kinlease.Record) error { runtime.Goexit(); return nil },
		"a record of no batch": func(context.Context, *sql.Tx, []*kinlease.Record) error {
			return &kinlease.RecordError{Record: stranger, Err: errBadRecord}
		},
		"no record": func(context.Context, *sql.Tx, []*kinlease.Record) error {
			return &kinlease.RecordError{Err: errBadRecord}
		},
		"a nil RecordError": func(context.Context, *sql.Tx, []*kinlease.Record) error {
			return (*kinlease.RecordError)(nil)
		},
		"a rollback": func(_ context.Context, tx *sql.Tx, _ []*kinlease.Record) error { return tx.Rollback() },
		"a commit":   func(_ context.Context, tx *sql.Tx, _ []*kinlease.Record) error { return tx.Commit() },
		"a hang that blames its record": func(ctx context.Context, _ *sql.Tx, records []*kinlease.Record) error {
			<-ctx.Done()
			return &kinlease.RecordError{Record: records[0], Err: ctx.Err()}
		},
	}
	rig.Each(t, failures, func(t *testing.T, failure applyFunc) {
		scenario(t, newSQLite, 1, func(t *testing.T, w *world) {
			w.put(5)
			a := w.newClient(rig.App, "a", quickToSkip(t)...)
			a.pool.SetMaxOpenConns(1)
			a.run(once(func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
				return errors.Join(insert(ctx, tx, records), failure(ctx, tx, records))
			}))
			w.awaitExact(takeoverLimit)
			assert.Len(t, a.reported(kinlease.ReasonRetried), 1)
			a.requireNoBlame()
		})
	})
}

func TestASlowApplyIsGivenTheTimeThatItNeeds(t *testing.T) {
	t.Parallel()
	scenario(t, newPostgres, 1, func(t *testing.T, w *world) {
		w.put(5)
		var limits rig.List[string]
		a := w.newClient(rig.App, "a", noFailureHandler(t), kinlease.WithAckTimeout(8*time.Second))
		a.run(func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
			var limit string
			err := tx.QueryRowContext(ctx, "SHOW idle_in_transaction_session_timeout").Scan(&limit)
			limits.Add(limit)
			time.Sleep(12 * time.Second)
			return errors.Join(err, insert(ctx, tx, records))
		})
		w.awaitExact(time.Minute)
		assert.Equal(t, []string{"10s", "24s"}, limits.All())
	})
}

func TestTheApplicationsConnectionsKeepTheirSettings(t *testing.T) {
	onEachDatabase(t, 1, func(t *testing.T, w *world) {
		query := map[sqlsink.Dialect]string{
			sqlsink.PostgreSQL: "SHOW idle_in_transaction_session_timeout",
			sqlsink.MySQL:      "SELECT CONCAT(@@SESSION.wait_timeout, @@SESSION.autocommit)",
			sqlsink.SQLite:     "PRAGMA busy_timeout",
		}[w.db.dialect]
		a := w.newClient(rig.App, "a")
		a.pool.SetMaxOpenConns(1)
		var before, after string
		require.NoError(t, a.pool.QueryRow(query).Scan(&before))
		w.put(5)
		a.run(once(func(context.Context, *sql.Tx, []*kinlease.Record) error { panic("once") }))
		w.awaitExact(takeoverLimit)
		require.NoError(t, a.pool.QueryRow(query).Scan(&after))
		assert.Equal(t, before, after)
	})
}

func TestADeadlockBlamesNoRecord(t *testing.T) {
	t.Run("returned", func(t *testing.T) { testDeadlock(t, false, "deadlock") })
	// As by an apply that goes on record by record, to find the one at fault.
	t.Run("ignored", func(t *testing.T) { testDeadlock(t, true, "aborted|rolled the transaction back") })
}

func testDeadlock(t *testing.T, ignored bool, report string) {
	onEachDatabase(t, 2, func(t *testing.T, w *world) {
		if w.db.dialect == sqlsink.SQLite {
			t.Skip("SQLite has one writer at a time")
		}
		w.db.exec("CREATE TABLE counts (id BIGINT PRIMARY KEY, n BIGINT)", "INSERT INTO counts VALUES (0, 0), (1, 0)")
		w.putOn(rig.Shard0, "?")
		w.putOn(rig.Shard1, "?")
		var arrivals atomic.Int64
		bothLocked := make(chan struct{})
		a := w.newClient(rig.App, "a", noFailureHandler(t))
		a.run(func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
			own := string(records[0].Data)
			_, err := tx.ExecContext(ctx, "UPDATE counts SET n = n + 1 WHERE id = "+own)
			arrived := arrivals.Add(1)
			if arrived == 2 {
				close(bothLocked)
			}
			<-bothLocked
			if err == nil {
				_, err = tx.ExecContext(ctx, "UPDATE counts SET n = n + 1 WHERE id = 1 - "+own)
			}
			if err != nil && !ignored {
				return err
			}
			return insert(ctx, tx, records)
		})
		w.awaitExact(takeoverLimit)
		assert.EqualValues(t, 4, w.db.number("SELECT SUM(n) FROM counts"))
		require.Len(t, a.reported(kinlease.ReasonRetried), 1)
		assert.Regexp(t, "(?i)"+report, a.reported(kinlease.ReasonRetried)[0].Err.Error())
		a.requireNoBlame()
	})
}

// crash kills a server, and returns once that answers again.
func (d *database) crash() {
	if d.dialect == sqlsink.PostgreSQL {
		tool(d.t, nil, os.Getenv("KINLEASE_POSTGRES_CRASH"))
		d.SetMaxIdleConns(0)
		return
	}
	text, err := os.ReadFile(os.Getenv("KINLEASE_MYSQL_PID_FILE"))
	require.NoError(d.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(d.t, err)
	server, err := os.FindProcess(pid)
	require.NoError(d.t, err)
	d.SetMaxIdleConns(0)
	require.NoError(d.t, server.Kill())
	// Each wait is a process's, since time is virtual here. The first lets the server die.
	for range 600 {
		tool(d.t, nil, "sleep", "0.1")
		if d.Ping() == nil {
			return
		}
	}
	require.FailNow(d.t, "MariaDB has not come back")
}

// This is not parallel, since other tests use the servers.
func TestACrashOfTheServerBlamesNoRecord(t *testing.T) {
	for name, variable := range map[string]string{
		"PostgreSQL": "KINLEASE_POSTGRES_CRASH", "MariaDB": "KINLEASE_MYSQL_PID_FILE",
	} {
		t.Run(name, func(t *testing.T) {
			if os.Getenv(variable) == "" {
				t.Skip("the server is not one that a script of .ci has started")
			}
			scenario(t, engines[name], 1, func(t *testing.T, w *world) {
				w.put(20)
				written := make(chan struct{})
				crashed := make(chan struct{})
				var calls atomic.Int64
				a := w.newClient(rig.App, "a", noFailureHandler(t), smallBatches)
				a.run(func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
					err := insert(ctx, tx, records)
					call := calls.Add(1)
					if call == 3 {
						close(written)
						<-crashed
					}
					return err
				})
				<-written
				w.db.crash()
				close(crashed)
				w.awaitExact(takeoverLimit)
				assert.NotEmpty(t, a.reported(kinlease.ReasonRetried))
				a.requireNoBlame()
			})
		})
	}
}
