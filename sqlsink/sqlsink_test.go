package sqlsink_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/sqlsink"
)

// The tests that need a database are in internal/suites/sqlsink.

// untouchable fails the test if it is connected to.
type untouchable struct{ t *testing.T }

func (u untouchable) Connect(context.Context) (driver.Conn, error) {
	u.t.Error("the database was used")
	return nil, errors.New("there is no database")
}

func (untouchable) Driver() driver.Driver { return nil }

func noDatabase(t *testing.T) *sql.DB {
	db := sql.OpenDB(untouchable{t})
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func TestNewRefusesOptionsThatCannotWork(t *testing.T) {
	position := func(context.Context, kinlease.Event) (kinlease.Checkpoint, error) { return kinlease.Checkpoint{}, nil }
	skip := func(context.Context, *kinlease.Record) error { return nil }
	for name, option := range map[string]kinlease.Option{
		"WithManualCheckpointing": kinlease.WithManualCheckpointing(),
		"WithKeyConcurrency":      kinlease.WithKeyConcurrency(2),
		"WithStopPosition":        kinlease.WithStopPosition(kinlease.Latest()),
		"WithSinkCheckpoints":     kinlease.WithSinkCheckpoints(position),
		"WithSink":                kinlease.WithSink(kinlease.Sink{Position: position, Skip: skip}),
		"option 1 is nil":         nil,
	} {
		_, err := sqlsink.New(noDatabase(t), sqlsink.PostgreSQL, "app", "orders", option)
		require.Error(t, err, name)
		problems := strings.Split(err.Error(), "\n")[1:]
		require.Len(t, problems, 1, name)
		assert.True(t, strings.HasPrefix(problems[0], name), problems[0])
	}
}

func TestNewChecksItsArguments(t *testing.T) {
	db := noDatabase(t)
	tables := kinlease.WithTables("clients", "leases")
	_, err := sqlsink.New(nil, sqlsink.MySQL, "app", "orders")
	assert.ErrorContains(t, err, "must not be nil")
	for _, dialect := range []sqlsink.Dialect{0, sqlsink.SQLite + 1} {
		_, err = sqlsink.New(db, dialect, "app", "orders")
		assert.ErrorContains(t, err, "must be PostgreSQL, MySQL or SQLite")
	}
	for _, app := range []string{"a\x00", "a\xff"} {
		_, err = sqlsink.New(db, sqlsink.MySQL, app, "orders", tables)
		assert.ErrorContains(t, err, "UTF-8 without NUL")
	}
	_, err = sqlsink.New(db, sqlsink.MySQL, "app", "no such name")
	assert.ErrorContains(t, err, "neither a stream name")

	sink, err := sqlsink.New(db, sqlsink.MySQL, "app", "orders", kinlease.WithKeyConcurrency(1))
	require.NoError(t, err)
	assert.Equal(t, []string{"orders"}, sink.Consumer().Status().Streams)
	assert.ErrorContains(t, sink.Run(t.Context(), nil), "needs a function")
}
