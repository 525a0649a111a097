package sqlsink

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/sqlsink"
)

// keys is how many partition keys the records have. A record's key is its number modulo that.
const keys = 7

// mendLimit is how long a fleet at the defaults may take to undo a restore.
const mendLimit = 30 * time.Second

type applyFunc = func(context.Context, *sql.Tx, []*kinlease.Record) error

// world is a stream and a database. Each record's data is its number, which apply adds to the table events.
type world struct {
	*rig.Rig
	db *database

	next int
	owed []int
}

// scenario runs a test in virtual time, on one kind of database.
func scenario(t *testing.T, newDatabase engine, shards int, test func(*testing.T, *world),
	tweaks ...func(*fake.Options),
) {
	t.Helper()
	rig.Run(t, shards, func(t *testing.T, r *rig.Rig) {
		w := &world{Rig: r, db: newDatabase(t)}
		w.createEvents("events")
		test(t, w)
	}, tweaks...)
}

func onEachDatabase(t *testing.T, shards int, test func(*testing.T, *world), tweaks ...func(*fake.Options)) {
	t.Parallel()
	for name, newDatabase := range engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, newDatabase, shards, test, tweaks...)
		})
	}
}

// onSQLite is for what does not depend on the database. It covers polling and fan-out instead.
func onSQLite(t *testing.T, shards int, test func(*testing.T, *world), tweaks ...func(*fake.Options)) {
	rig.Each(t, rig.Transports, func(t *testing.T, transport []kinlease.Option) {
		t.Parallel()
		scenario(t, newSQLite, shards, func(t *testing.T, w *world) {
			w.Options = slices.Clone(transport)
			test(t, w)
		}, tweaks...)
	})
}

// createEvents makes a table that takes a repeat without complaint, and keeps the order of insertion.
func (w *world) createEvents(table string) {
	serial := map[sqlsink.Dialect]string{
		sqlsink.PostgreSQL: "BIGSERIAL", sqlsink.MySQL: "BIGINT AUTO_INCREMENT", sqlsink.SQLite: "INTEGER",
	}
	w.db.exec("CREATE TABLE " + table + " (n " + serial[w.db.dialect] + " PRIMARY KEY, id BIGINT NOT NULL)")
}

var errBadRecord = errors.New("not a number")

// insertInto blames a record that is no number, after it has inserted those before that one.
func insertInto(table string) applyFunc {
	return func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
		var values []string
		var fault error
		for _, r := range records {
			id, err := strconv.Atoi(string(rig.Payload(r)))
			if err != nil {
				fault = fmt.Errorf("parse: %w", &kinlease.RecordError{Record: r, Err: errBadRecord})
				break
			}
			values = append(values, fmt.Sprintf("(%d)", id))
		}
		if len(values) == 0 {
			return fault
		}
		_, err := tx.ExecContext(ctx, "INSERT INTO "+table+" (id) VALUES "+strings.Join(values, ","))
		if err != nil {
			return err
		}
		return fault
	}
}

var insert = insertInto("events")

func (w *world) owe() int {
	w.owed = append(w.owed, w.next)
	w.next++
	return w.next - 1
}

func (w *world) put(n int) { w.putTo(w.Source, n) }

func (w *world) putTo(stream string, n int) {
	for range n {
		id := w.owe()
		w.PutKeyed(stream, fmt.Sprint("key-", id%keys), id)
	}
}

// putOn writes records to one shard. A payload of "?" stands for the next number.
func (w *world) putOn(shard string, payloads ...string) {
	for _, payload := range payloads {
		if payload == "?" {
			payload = strconv.Itoa(w.owe())
		}
		w.PutTo(shard, payload)
	}
}

func (w *world) putAggregate(shard string, n int) {
	var ids []int
	for range n {
		ids = append(ids, w.owe())
	}
	w.PutBytes(shard, rig.Aggregate(ids))
}

// stored returns a table's numbers in the order of their insertion.
func (w *world) stored(table string) (ids []int) {
	w.T.Helper()
	rows, err := w.db.Query("SELECT id FROM " + table + " ORDER BY n")
	require.NoError(w.T, err)
	for rows.Next() {
		var id int
		require.NoError(w.T, rows.Scan(&id))
		ids = append(ids, id)
	}
	require.NoError(w.T, rows.Err())
	return ids
}

// until is the rig's, with fewer looks, since each may be a query.
func (w *world) until(limit time.Duration, what string, done func() bool) {
	w.T.Helper()
	began := time.Now()
	for synctest.Wait(); !done(); synctest.Wait() {
		require.Less(w.T, time.Since(began), limit, "waiting until %s", what)
		time.Sleep(500 * time.Millisecond)
	}
}

func (w *world) awaitExact(limit time.Duration) {
	w.T.Helper()
	w.awaitExactIn("events", limit)
}

// awaitExactIn requires a table to come to hold each owed record once, and to stay so.
func (w *world) awaitExactIn(table string, limit time.Duration) {
	w.T.Helper()
	w.until(limit, "the database has every record", func() bool { return len(w.stored(table)) >= len(w.owed) })
	time.Sleep(time.Second)
	require.Equal(w.T, w.owed, slices.Sorted(slices.Values(w.stored(table))))
}

// requireKeyOrder is for records of put alone.
func (w *world) requireKeyOrder() {
	w.T.Helper()
	last := map[int]int{}
	for _, id := range w.stored("events") {
		require.GreaterOrEqual(w.T, id, last[id%keys], "a key's records are out of order")
		last[id%keys] = id
	}
}

func (w *world) positions() int64 { return w.db.number("SELECT COUNT(*) FROM kinlease_positions") }

// loseTables empties DynamoDB of the application's rows.
func (w *world) loseTables() {
	for _, table := range []string{rig.ClientsTable, rig.LeasesTable} {
		for _, item := range w.DB.Snapshot(table).Items() {
			require.True(w.T, w.DB.DeleteRow(table, item.String("app"), item.String("id")))
		}
	}
}

// client stands for one process, with connections of its own.
type client struct {
	*sqlsink.Sink
	world *world
	name  string
	link  *link
	pool  *sql.DB

	cancel           context.CancelFunc
	ended            chan struct{}
	err              error
	reports, release rig.List[kinlease.Event]
}

// newClient has the library's defaults.
func (w *world) newClient(app, name string, options ...kinlease.Option) *client {
	w.T.Helper()
	c := &client{world: w, name: name, link: &link{driver: w.db.Driver(), dsn: w.db.dsn}, ended: make(chan struct{})}
	c.pool = sql.OpenDB(c.link)
	c.pool.SetMaxIdleConns(8)
	w.T.Cleanup(func() { _ = c.pool.Close() })
	hooks := kinlease.Hooks{
		Error:    func(_ context.Context, e kinlease.Event) { c.reports.Add(e) },
		Released: func(_ context.Context, e kinlease.Event) { c.release.Add(e) },
	}
	own := []kinlease.Option{
		kinlease.WithAWSConfig(w.Config(name)), kinlease.WithClientName(name),
		kinlease.WithLogger(w.Logger), kinlease.WithHooks(hooks),
	}
	var err error
	c.Sink, err = sqlsink.New(c.pool, w.db.dialect, app, w.Source, slices.Concat(own, w.Options, options)...)
	require.NoError(w.T, err)
	return c
}

func (w *world) start(name string, options ...kinlease.Option) *client {
	return w.newClient(rig.App, name, options...).run(insert)
}

func (c *client) run(apply applyFunc) *client {
	ctx, cancel := context.WithCancel(context.Background())
	c.cancel = cancel
	c.world.Background(func(testCtx context.Context) {
		defer close(c.ended)
		defer context.AfterFunc(testCtx, cancel)()
		c.err = c.Run(ctx, apply)
	})
	return c
}

func (c *client) stop() {
	c.world.T.Helper()
	c.cancel()
	<-c.ended
	require.NoError(c.world.T, c.err)
}

// cutOff keeps the client from AWS, as if it were frozen or dead.
func (c *client) cutOff() (reconnect func()) {
	return c.world.Break(rig.Reset, func(call fake.Call) bool { return call.Caller == c.name })
}

func (c *client) kill() {
	c.link.down.Store(true)
	c.cutOff()
	c.cancel()
}

func (c *client) holds() int { return len(c.Consumer().Status().Shards) }

func (c *client) reported(reason kinlease.Reason) []kinlease.Event {
	return slices.DeleteFunc(slices.Clone(c.reports.All()), func(e kinlease.Event) bool { return e.Reason != reason })
}

// requireNoBlame looks at the reports so far, and at what stands in Trouble.
func (c *client) requireNoBlame() {
	c.world.T.Helper()
	for _, e := range slices.Concat(c.reports.All(), c.Consumer().Status().Trouble) {
		require.Nil(c.world.T, e.Record, "%v", e.Err)
		require.NotContains(c.world.T, []kinlease.Reason{kinlease.ReasonParked, kinlease.ReasonSkipped}, e.Reason)
	}
}

// deadLetters is a failure handler that skips every record.
type deadLetters struct{ rig.List[string] }

func (d *deadLetters) option() kinlease.Option {
	return kinlease.WithFailureHandler(func(_ context.Context, r *kinlease.Record, _ error) error {
		d.Add(string(r.Data))
		return nil
	})
}

func noFailureHandler(t *testing.T) kinlease.Option {
	return kinlease.WithFailureHandler(func(_ context.Context, r *kinlease.Record, err error) error {
		assert.Fail(t, "the failure handler ran", "%s: %v", r.Data, err)
		return nil
	})
}

// once returns an apply that calls first in place of its first call.
func once(first applyFunc) applyFunc {
	var used sync.Once
	return func(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
		apply := insert
		used.Do(func() { apply = first })
		return apply(ctx, tx, records)
	}
}
