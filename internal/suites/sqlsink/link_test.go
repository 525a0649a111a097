package sqlsink

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/kinlease/kinlease/internal/suites/rig"
)

var errUnreachable = errors.New("the database is out of reach")

// link is one client's way to its database through the real driver. A test can break it.
type link struct {
	driver driver.Driver
	dsn    string

	down atomic.Bool
	// frozen keeps connections from being closed, so that the server goes on waiting for them.
	frozen     atomic.Bool
	unclosed   rig.List[driver.Conn]
	statements atomic.Int64
	// onCommit takes the place of each commit, if it is set.
	onCommit atomic.Pointer[func(context.Context, driver.Tx) error]
}

func (l *link) Driver() driver.Driver { return l.driver }

func (l *link) Connect(context.Context) (driver.Conn, error) {
	if l.down.Load() {
		return nil, errUnreachable
	}
	opened, err := l.driver.Open(l.dsn)
	if err != nil {
		return nil, err
	}
	return &linkConn{fullConn: opened.(fullConn), link: l}, nil
}

// fullConn is what all three drivers' connections have.
type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
}

type linkConn struct {
	fullConn
	link *link
}

func (c *linkConn) IsValid() bool {
	validator, canTell := c.fullConn.(driver.Validator)
	return !canTell || validator.IsValid()
}

func (c *linkConn) Close() error {
	if c.link.frozen.Load() {
		c.link.unclosed.Add(c.fullConn)
		return nil
	}
	return c.fullConn.Close()
}

// freezeAtCommit leaves the next transaction open on the server, as a frozen process
// would, and fails every later statement. wake sends the commit, and returns its error.
func (l *link) freezeAtCommit() (frozen <-chan struct{}, wake func() error) {
	began := make(chan struct{})
	var open driver.Tx
	l.onCommit.Store(new(func(_ context.Context, tx driver.Tx) error {
		open = tx
		l.frozen.Store(true)
		l.down.Store(true)
		close(began)
		return driver.ErrBadConn
	}))
	return began, sync.OnceValue(func() error {
		err := open.Commit()
		l.frozen.Store(false)
		for _, conn := range l.unclosed.All() {
			_ = conn.Close()
		}
		l.onCommit.Store(nil)
		l.down.Store(false)
		return err
	})
}

func (c *linkConn) admit() error {
	c.link.statements.Add(1)
	if c.link.down.Load() {
		return errUnreachable
	}
	return nil
}

func (c *linkConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	err := c.admit()
	if err != nil {
		return nil, err
	}
	return c.fullConn.ExecContext(ctx, query, args)
}

func (c *linkConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	err := c.admit()
	if err != nil {
		return nil, err
	}
	return c.fullConn.QueryContext(ctx, query, args)
}

func (c *linkConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	err := c.admit()
	if err != nil {
		return nil, err
	}
	// pgx would refuse the commit of a frozen transaction by its context, without asking the server.
	tx, err := c.fullConn.BeginTx(context.WithoutCancel(ctx), options)
	if err != nil {
		return nil, err
	}
	return linkTx{Tx: tx, ctx: ctx, link: c.link}, nil
}

type linkTx struct {
	driver.Tx
	ctx  context.Context
	link *link
}

func (t linkTx) Commit() error {
	instead := t.link.onCommit.Load()
	switch {
	case t.link.down.Load():
		return errors.Join(errUnreachable, t.Rollback())
	case instead != nil:
		return (*instead)(t.ctx, t.Tx)
	}
	return t.Tx.Commit()
}
