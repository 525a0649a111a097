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
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/kinlease/kinlease/sqlsink"
)

const schema = "CREATE TABLE balances (account BYTEA PRIMARY KEY, balance BIGINT NOT NULL)"

// database has tables of its own, which close deletes.
type database struct {
	*sql.DB
	dialect sqlsink.Dialect
	close   func() error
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
	_, err = db.ExecContext(ctx, schema)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("create the table: %w", err), db.close())
	}
	return db, nil
}

func openSQLite() (*database, error) {
	dir, err := os.MkdirTemp("", "exactlyonce")
	if err != nil {
		return nil, err
	}
	// The file is temporary, so it need not survive a power cut.
	file := url.URL{
		Scheme: "file", OmitHost: true, Path: filepath.Join(dir, "bank.db"), RawQuery: "_pragma=synchronous(off)",
	}
	db, err := sql.Open("sqlite", file.String())
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	db.SetMaxOpenConns(1) // SQLite has one writer at a time
	remove := func() error { return errors.Join(db.Close(), os.RemoveAll(dir)) }
	return &database{DB: db, dialect: sqlsink.SQLite, close: remove}, nil
}

func openPostgres(ctx context.Context, postgresURL string) (*database, error) {
	config, err := pgx.ParseConfig(postgresURL)
	if err != nil {
		return nil, fmt.Errorf("%w; give a URL such as postgres://USER:PASSWORD@HOST/DATABASE", err)
	}
	namespace := "exactlyonce_" + strings.ToLower(rand.Text())
	config.RuntimeParams["search_path"] = namespace
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(8) // or each shard would open one
	db.SetMaxIdleConns(8)
	_, err = db.ExecContext(ctx, "CREATE SCHEMA "+namespace)
	if err != nil {
		err = fmt.Errorf("%w; the URL must name a running PostgreSQL and a user who may create a schema", err)
		return nil, errors.Join(err, db.Close())
	}
	remove := func() error {
		_, err := db.ExecContext(context.WithoutCancel(ctx), "DROP SCHEMA "+namespace+" CASCADE")
		return errors.Join(err, db.Close())
	}
	return &database{DB: db, dialect: sqlsink.PostgreSQL, close: remove}, nil
}

// backUp copies both tables at one moment, as pg_dump would.
func (d *database) backUp(ctx context.Context) error {
	return d.alone(ctx, `
		CREATE TABLE saved_positions AS SELECT * FROM kinlease_positions;
		CREATE TABLE saved_balances AS SELECT * FROM balances`)
}

func (d *database) restore(ctx context.Context) error {
	return d.alone(ctx, `
		DELETE FROM kinlease_positions; INSERT INTO kinlease_positions SELECT * FROM saved_positions;
		DELETE FROM balances; INSERT INTO balances SELECT * FROM saved_balances`)
}

// alone runs statements in a transaction that no batch overlaps.
func (d *database) alone(ctx context.Context, statements string) error {
	if d.dialect == sqlsink.PostgreSQL {
		statements = "LOCK TABLE kinlease_positions;" + statements
	}
	tx, err := d.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, statements)
	if err != nil {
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
		var account []byte
		var balance int64
		err := rows.Scan(&account, &balance)
		if err != nil {
			return nil, errors.Join(err, rows.Close())
		}
		balances[string(account)] = balance
	}
	return balances, rows.Err()
}
