package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"
)

// maxTransactionPause is how long PostgreSQL lets a client freeze inside a transaction. Without
// such a limit the client would keep its shard's row locked, and no successor could claim it.
const maxTransactionPause = 5 * time.Second

// database has tables of its own, which close deletes.
type database struct {
	*sql.DB
	close func() error
	// lockAll begins a backup or a restore, where a transaction does not exclude all others by itself.
	lockAll string
	backups int
}

// openDatabase uses SQLite if there is no URL.
func openDatabase(ctx context.Context, postgresURL string) (db *database, err error) {
	if postgresURL == "" {
		db, err = openSQLite()
	} else {
		db, err = openPostgres(ctx, postgresURL)
	}
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return nil, errors.Join(fmt.Errorf("create the tables: %w", err), db.close())
	}
	return db, nil
}

func openSQLite() (*database, error) {
	dir, err := os.MkdirTemp("", "exactlyonce")
	if err != nil {
		return nil, err
	}
	// The file is temporary, so it need not survive a power cut.
	file := url.URL{Scheme: "file", OmitHost: true, Path: filepath.Join(dir, "bank.db"), RawQuery: "_pragma=synchronous(off)"}
	db, err := sql.Open("sqlite", file.String())
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	db.SetMaxOpenConns(1) // SQLite has one writer at a time
	return &database{DB: db, close: func() error { return errors.Join(db.Close(), os.RemoveAll(dir)) }}, nil
}

func openPostgres(ctx context.Context, postgresURL string) (*database, error) {
	config, err := pgx.ParseConfig(postgresURL)
	if err != nil {
		return nil, fmt.Errorf("%w; give a URL such as postgres://USER:PASSWORD@HOST/DATABASE", err)
	}
	namespace := "exactlyonce_" + strings.ToLower(rand.Text())
	config.RuntimeParams["search_path"] = namespace
	config.RuntimeParams["idle_in_transaction_session_timeout"] = strconv.FormatInt(maxTransactionPause.Milliseconds(), 10)
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(8) // or each shard would open one
	db.SetMaxIdleConns(8)
	if _, err := db.ExecContext(ctx, "CREATE SCHEMA "+namespace); err != nil {
		return nil, errors.Join(fmt.Errorf("%w; the URL must name a running PostgreSQL and a user who may create a schema", err), db.Close())
	}
	return &database{DB: db, lockAll: "LOCK TABLE positions, balances;", close: func() error {
		_, err := db.ExecContext(context.WithoutCancel(ctx), "DROP SCHEMA "+namespace+" CASCADE")
		return errors.Join(err, db.Close())
	}}, nil
}

// backUp copies both tables at one moment, as pg_dump would.
func (d *database) backUp(ctx context.Context) (restore func() error, err error) {
	d.backups++
	n := d.backups
	restore = func() error {
		return d.alone(ctx, fmt.Sprintf(`
			DELETE FROM positions; INSERT INTO positions SELECT * FROM positions_%[1]d;
			DELETE FROM balances; INSERT INTO balances SELECT * FROM balances_%[1]d`, n))
	}
	return restore, d.alone(ctx, fmt.Sprintf(`
		CREATE TABLE positions_%[1]d AS SELECT * FROM positions;
		CREATE TABLE balances_%[1]d AS SELECT * FROM balances`, n))
}

// alone runs statements in a transaction that no other overlaps.
func (d *database) alone(ctx context.Context, statements string) error {
	tx, err := d.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, d.lockAll+statements); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func (d *database) balances(ctx context.Context) (map[string]int64, error) {
	rows, err := d.QueryContext(ctx, "SELECT account, balance FROM balances")
	if err != nil {
		return nil, err
	}
	balances := map[string]int64{}
	for rows.Next() {
		var account string
		var balance int64
		if err := rows.Scan(&account, &balance); err != nil {
			return nil, errors.Join(err, rows.Close())
		}
		balances[account] = balance
	}
	return balances, rows.Err()
}
