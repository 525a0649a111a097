package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kinlease/kinlease"
)

// The statements of this file run unchanged on PostgreSQL and SQLite.
const schema = `
CREATE TABLE IF NOT EXISTS balances (
	account TEXT PRIMARY KEY,
	balance BIGINT NOT NULL
);
CREATE TABLE IF NOT EXISTS positions (
	stream_id   TEXT NOT NULL,
	shard_id    TEXT NOT NULL,
	lease_epoch BIGINT NOT NULL,
	checkpoint  TEXT,
	PRIMARY KEY (stream_id, shard_id)
)`

// shardKey has the StreamID, since checkpoints start again in a recreated stream.
type shardKey struct{ streamID, shardID string }

// position is a shard's row.
type position struct {
	epoch      int64               // of its newest owner
	checkpoint kinlease.Checkpoint // of its last record in the balances
}

// These wrap ErrLeaseLost, by which a handler gives its shard back.
var (
	errFenced = fmt.Errorf("%w: the database has seen a newer owner", kinlease.ErrLeaseLost)
	errMoved  = fmt.Errorf("%w: the database's position is not as this client left it, as after a restore", kinlease.ErrLeaseLost)
)

// store keeps the balances and the positions in one database, so that every backup has the two in step.
type store struct{ db *sql.DB }

// claim refuses all later writes of earlier owners, and returns how far they got.
// It is one statement, so that none of them can write in between.
func (s store) claim(ctx context.Context, shard shardKey, epoch int64) (checkpoint kinlease.Checkpoint, err error) {
	err = s.db.QueryRowContext(ctx, `
		INSERT INTO positions (stream_id, shard_id, lease_epoch) VALUES ($1, $2, $3)
		ON CONFLICT (stream_id, shard_id) DO UPDATE SET lease_epoch = $3 WHERE positions.lease_epoch <= $3
		RETURNING checkpoint`, shard.streamID, shard.shardID, epoch).Scan(&checkpoint)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("the database has seen a later lease epoch than %d, so the shard has a newer owner", epoch)
	}
	return checkpoint, err
}

func (s store) position(ctx context.Context, shard shardKey) (position, error) {
	return scanPosition(s.db.QueryRowContext(ctx,
		`SELECT lease_epoch, checkpoint FROM positions WHERE stream_id = $1 AND shard_id = $2`, shard.streamID, shard.shardID))
}

// scanPosition returns zero if there is no row.
func scanPosition(row *sql.Row) (at position, err error) {
	if err = row.Scan(&at.epoch, &at.checkpoint); errors.Is(err, sql.ErrNoRows) {
		return position{}, nil
	}
	return at, err
}

// advance adds the deposits and moves the shard's checkpoint, or does neither.
func (s store) advance(ctx context.Context, shard shardKey, from position, to kinlease.Checkpoint, deposits map[string]int64) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after a commit

	// This locks the row and reads it, as SELECT FOR UPDATE would, which SQLite lacks.
	at, err := scanPosition(tx.QueryRowContext(ctx, `
		UPDATE positions SET lease_epoch = lease_epoch WHERE stream_id = $1 AND shard_id = $2
		RETURNING lease_epoch, checkpoint`, shard.streamID, shard.shardID))
	switch {
	case err != nil:
		return err
	case at.epoch > from.epoch:
		return errFenced
	case at != from: // the epoch alone would miss a backup that was taken during this lease
		return errMoved
	}
	if _, err := tx.ExecContext(ctx, `UPDATE positions SET checkpoint = $1 WHERE stream_id = $2 AND shard_id = $3`,
		to, shard.streamID, shard.shardID); err != nil {
		return err
	}

	// Your own writes go here. In sorted order, two transactions cannot deadlock.
	for _, account := range slices.Sorted(maps.Keys(deposits)) {
		if _, err := tx.ExecContext(ctx, `
			INSERT INTO balances (account, balance) VALUES ($1, $2)
			ON CONFLICT (account) DO UPDATE SET balance = balances.balance + $2`, account, deposits[account]); err != nil {
			return err
		}
	}
	return tx.Commit()
}
