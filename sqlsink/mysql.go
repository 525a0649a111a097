package sqlsink

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"
)

// MySQL has an idle limit only for a whole connection. And it ends a transaction at a deadlock, and then
// commits each later statement by itself unless autocommit is off. So a transaction borrows both settings.
const (
	borrowSettings = "SET @kinlease_wait_timeout = @@SESSION.wait_timeout, " +
		"@kinlease_autocommit = @@SESSION.autocommit, SESSION wait_timeout = %d, SESSION autocommit = 0"
	returnSettings = "SET SESSION wait_timeout = @kinlease_wait_timeout, SESSION autocommit = @kinlease_autocommit"
)

// beginOnMySQL gives the connection back to the application's pool with its own settings, or not at all.
func (t *table) beginOnMySQL(ctx context.Context, idle time.Duration) (tx *sql.Tx, end func(), err error) {
	conn, err := t.db.Conn(ctx)
	if err != nil {
		return nil, nil, err
	}
	discard := func() { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }
	_, err = conn.ExecContext(ctx, fmt.Sprintf(borrowSettings, int(idle.Seconds())))
	if err == nil {
		tx, err = conn.BeginTx(ctx, nil)
	}
	if err != nil {
		discard()
		return nil, nil, err
	}
	return tx, deferOrAtCancel(ctx, func() {
		err := tx.Rollback()
		if err == nil || errors.Is(err, sql.ErrTxDone) {
			_, err = conn.ExecContext(ctx, returnSettings)
		}
		if err != nil {
			discard()
		}
		_ = conn.Close()
	}), nil
}

// confirmOnMySQL makes sure that the transaction still has the new position.
func (t *table) confirmOnMySQL(ctx context.Context, tx *sql.Tx, want row) error {
	var matches int
	statement := "SELECT COUNT(*) FROM kinlease_positions" + ofShard + " AND claim = ? AND checkpoint = ?"
	result := tx.QueryRowContext(ctx, statement, t.app, want.streamID, want.shardID, want.claim, want.checkpoint)
	err := result.Scan(&matches)
	if err == nil && matches == 0 {
		return errors.New("the database has rolled the transaction back, and apply has not returned the error")
	}
	return err
}
