package main

import (
	"context"
	"database/sql"
	"errors"
	"strconv"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/sqlsink"
)

// project adds each deposit of the stream to its account's balance, exactly once, until ctx ends.
func project(ctx context.Context, db *sql.DB, dialect sqlsink.Dialect, options ...kinlease.Option) error {
	sink, err := sqlsink.New(db, dialect, "bank", "deposits", options...)
	if err != nil {
		return err
	}
	return sink.Run(ctx, addDeposits)
}

// addDeposits reads records whose key is an account and whose data is an amount.
func addDeposits(ctx context.Context, tx *sql.Tx, records []*kinlease.Record) error {
	for _, r := range records {
		amount, err := strconv.ParseInt(string(r.Data), 10, 32)
		if err != nil {
			return &kinlease.RecordError{Record: r, Err: errors.New("the data is not an amount of 32 bits")}
		}
		// The account is bytes, since PostgreSQL refuses some keys as text.
		_, err = tx.ExecContext(ctx, `
			INSERT INTO balances (account, balance) VALUES ($1, $2)
			ON CONFLICT (account) DO UPDATE SET balance = balances.balance + $2`, []byte(r.PartitionKey), amount)
		if err != nil {
			return err // no record is at fault, so the batch is tried again
		}
	}
	return nil
}
