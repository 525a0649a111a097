package sqlsink

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"io"
	"log"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/kinlease/kinlease/sqlsink"
)

var (
	postgresURL = os.Getenv("KINLEASE_POSTGRES_URL")
	mysqlDSN    = os.Getenv("KINLEASE_MYSQL_DSN")
)

func init() { _ = mysql.SetLogger(log.New(io.Discard, "", 0)) }

// database is one test's own.
type database struct {
	// DB is the operator's connection, which no fault touches.
	*sql.DB
	t       testing.TB
	dialect sqlsink.Dialect
	// driver and dsn are for the application.
	driver, dsn string
	// backUp uses the database's own tool. The fleet sees the restore all at once.
	backUp func() (restore func())
}

// engine makes an empty database, or skips the test.
type engine func(testing.TB) *database

var engines = map[string]engine{"SQLite": newSQLite, "PostgreSQL": newPostgres, "MariaDB": newMariaDB}

func open(t testing.TB, driver, dsn string) *sql.DB {
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func mustExec(t testing.TB, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.Exec(statement)
		require.NoError(t, err, statement)
	}
}

func (d *database) exec(statements ...string) {
	d.t.Helper()
	mustExec(d.t, d.DB, statements...)
}

// atOnce runs statements in one transaction.
func (d *database) atOnce(statements ...string) {
	d.t.Helper()
	tx, err := d.Begin()
	require.NoError(d.t, err)
	for _, statement := range statements {
		_, err = tx.Exec(statement)
		require.NoError(d.t, err, statement)
	}
	require.NoError(d.t, tx.Commit())
}

func (d *database) number(query string) (n int64) {
	d.t.Helper()
	require.NoError(d.t, d.QueryRow(query).Scan(&n), query)
	return n
}

// tool runs a program, and returns its output.
func tool(t testing.TB, input []byte, name string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stdin = bytes.NewReader(input)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s: %s", name, &stderr)
	return output
}

func randomName() string { return "test_" + strings.ToLower(rand.Text())[:16] }

func newPostgres(t testing.TB) *database {
	if postgresURL == "" {
		t.Skip("PostgreSQL is left out: use .ci/with-postgres")
	}
	name := randomName()
	server := open(t, "pgx", postgresURL)
	server.SetMaxIdleConns(0) // a test may restart the server
	mustExec(t, server, "CREATE DATABASE "+name)
	t.Cleanup(func() { mustExec(t, server, "DROP DATABASE "+name+" WITH (FORCE)") })
	address, err := url.Parse(postgresURL)
	require.NoError(t, err)
	address.Path = name

	d := &database{t: t, dialect: sqlsink.PostgreSQL, driver: "pgx", dsn: address.String()}
	d.DB = open(t, d.driver, d.dsn)
	d.backUp = func() func() {
		dump := tool(t, nil, "pg_dump", "--clean", d.dsn)
		return func() {
			tool(t, dump, "psql", "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1",
				"--command=LOCK TABLE kinlease_positions", "--file=-", d.dsn)
		}
	}
	return d
}

func newMariaDB(t testing.TB) *database {
	if mysqlDSN == "" {
		t.Skip("MariaDB is left out: use .ci/with-mariadb")
	}
	name := randomName()
	user := name + "@'127.0.0.1'"
	server := open(t, "mysql", mysqlDSN)
	server.SetMaxIdleConns(0) // a test may restart the server
	mustExec(t, server,
		"CREATE DATABASE "+name, "CREATE USER "+user+" IDENTIFIED BY 'test'", "GRANT ALL ON "+name+".* TO "+user)
	t.Cleanup(func() { mustExec(t, server, "DROP USER "+user, "DROP DATABASE "+name) })
	config, err := mysql.ParseDSN(mysqlDSN)
	require.NoError(t, err)
	config.DBName = name
	host, port, err := net.SplitHostPort(config.Addr)
	require.NoError(t, err)
	login := []string{
		"--no-defaults", "--host=" + host, "--port=" + port,
		"--user=" + config.User, "--password=" + config.Passwd, name,
	}

	d := &database{t: t, dialect: sqlsink.MySQL, driver: "mysql"}
	d.dsn = fmt.Sprintf("%s:test@tcp(%s)/%s", name, config.Addr, name)
	d.DB = open(t, d.driver, config.FormatDSN())
	d.backUp = func() func() {
		dump := tool(t, nil, "mariadb-dump", append(login, "--single-transaction")...)
		return func() {
			d.exec("ALTER USER "+user+" ACCOUNT LOCK", "KILL USER "+user)
			tool(t, dump, "mariadb", login...)
			d.exec("ALTER USER " + user + " ACCOUNT UNLOCK")
		}
	}
	return d
}

// copier is the driver's way to SQLite's backup API, which the shell's .backup and .restore call too.
type copier interface {
	NewBackup(to string) (*sqlite.Backup, error)
	NewRestore(from string) (*sqlite.Backup, error)
}

func newSQLite(t testing.TB) *database {
	dir := t.TempDir()
	d := &database{t: t, dialect: sqlsink.SQLite, driver: "sqlite"}
	d.dsn = filepath.Join(dir, "test.db") +
		"?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)"
	d.DB = open(t, d.driver, d.dsn)
	copyWith := func(begin func(copier, string) (*sqlite.Backup, error), file string) {
		conn, err := d.Conn(context.Background())
		require.NoError(t, err)
		require.NoError(t, conn.Raw(func(raw any) error {
			backup, err := begin(raw.(copier), file)
			require.NoError(t, err)
			_, err = backup.Step(-1)
			require.NoError(t, err)
			return backup.Finish()
		}))
		require.NoError(t, conn.Close())
	}
	d.backUp = func() func() {
		file := filepath.Join(dir, randomName())
		copyWith(copier.NewBackup, file)
		return func() { copyWith(copier.NewRestore, file) }
	}
	return d
}
