package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
	"github.com/kinlease/kinlease/internal/tally"
)

var errHandlerExited = fmt.Errorf("the handler failed: %w", guard.ErrGoexit)

// Retries says how often a handler that failed is called again.
type Retries struct {
	Count   int
	Backoff time.Duration
	// MaxBackoff, unless it is 0, makes Backoff double up to it.
	MaxBackoff time.Duration
}

// waits returns the function that gives each wait of one call.
func (r Retries) waits() func() time.Duration {
	if r.MaxBackoff == 0 {
		return func() time.Duration { return r.Backoff }
	}
	return (&retry.Backoff{Min: r.Backoff, Max: r.MaxBackoff}).Next
}

// caller makes handler calls. It is the one place where a call starts.
type caller[R any] struct {
	handler            func(context.Context, []R) error
	retries            Retries
	pause              *syncx.Gate
	leaseCtx, drainCtx context.Context
	trusted            func() bool
	ledger             *ledger.Ledger[R]
	app                Application[R]
	tally              *tally.Tally
	began              time.Time
	// transact, if set, takes the place of handler and retries.
	transact func(context.Context, []R, []ledger.Ticket[R]) error
}

// now is a monotonic reading for the ledger, cheap enough to take for each record.
func (c *caller[R]) now() time.Duration { return time.Since(c.began) }

// mayCall is the check that keeps a shard to one reader. The lease's context is
// not enough: in a process that was frozen, nothing has cancelled it yet.
func (c *caller[R]) mayCall() bool { return c.trusted() && c.leaseCtx.Err() == nil }

// call gives consecutive records to the handler, in several calls if MaxUnacked has only some
// go at once. It reports false if the rest, and so all later ones, must not be delivered.
// A batch is delivered even during a drain.
func (c *caller[R]) call(records []R, tickets []ledger.Ticket[R], isBatch bool) bool {
	for len(records) > 0 {
		call, n := c.admit(tickets, isBatch)
		if n == 0 {
			return false
		}
		c.run(call, records[:n:n], tickets[:n], isBatch)
		records = records[n:]
		tickets = tickets[n:]
	}
	return true
}

func (c *caller[R]) run(call ledger.Call, records []R, tickets []ledger.Ticket[R], isBatch bool) {
	err := errHandlerExited
	defer func() { c.ledger.Finish(call, tickets, err) }()
	err = c.handle(call, records, tickets, isBatch)
}

// admit waits until a call may start, and returns how many of the records it has.
func (c *caller[R]) admit(tickets []ledger.Ticket[R], evenInDrain bool) (ledger.Call, int) {
	draining := c.drainCtx
	for {
		err := c.pause.Wait(c.drainCtx)
		if err != nil {
			evenInDrain = false
		}
		call, n, wait := c.start(tickets, evenInDrain)
		if wait == nil {
			return call, n
		}
		select {
		case <-wait:
		case <-c.leaseCtx.Done():
		case <-draining.Done():
			draining = c.leaseCtx // a drain changes the answer only once
		}
	}
}

// start is [ledger.Ledger.Start], after the check that keeps a shard to one reader.
func (c *caller[R]) start(tickets []ledger.Ticket[R], evenInDrain bool) (ledger.Call, int, <-chan struct{}) {
	if !c.mayCall() {
		return ledger.Call{}, 0, nil
	}
	return c.ledger.Start(tickets, c.now(), evenInDrain)
}

// handle runs the handler, with retries, and returns its last result.
func (c *caller[R]) handle(call ledger.Call, records []R, tickets []ledger.Ticket[R], isBatch bool) error {
	ctx := call.Context()
	if c.transact != nil {
		return c.transact(ctx, records, tickets)
	}
	began := call.Began
	first := records[0]
	var nextWait func() time.Duration
	for left := c.retries.Count; ; left-- {
		given := records
		if isBatch && left > 0 { // the handler may change its slice
			given = slices.Clone(records)
		}
		err := guard.Call(func() error { return c.handler(ctx, given) })
		c.timeAttempt(began)
		if err == nil || errors.Is(err, model.ErrLeaseLost) || ctx.Err() != nil || c.drainCtx.Err() != nil {
			return err
		}
		unanswered := c.ledger.AttemptFailed(tickets, err)
		if !unanswered {
			c.app.Report(health.LateError, first, err)
			return err
		}
		if left == 0 {
			return err
		}
		c.tally.Add(tally.Retried, len(records))
		c.app.Report(health.Retry, first, err)
		if nextWait == nil {
			nextWait = c.retries.waits()
		}
		if !c.awaitRetry(ctx, nextWait()) {
			return err
		}
		began = c.now()
	}
}

// timeAttempt is for a handler that has just returned. It reads the clock only if somebody watches.
func (c *caller[R]) timeAttempt(began time.Duration) {
	if c.tally.Watched() {
		c.tally.Called(c.now() - began)
	}
}

func (c *caller[R]) awaitRetry(call context.Context, wait time.Duration) bool {
	ctx, cancel := context.WithCancel(c.drainCtx)
	defer cancel()
	defer context.AfterFunc(call, cancel)()
	_ = retry.Sleep(ctx, wait)
	for c.pause.Wait(ctx) == nil && ctx.Err() == nil {
		decided := c.ledger.Deciding()
		if decided == nil {
			return call.Err() == nil && c.mayCall()
		}
		select {
		case <-decided:
		case <-ctx.Done():
		}
	}
	return false
}

// reportLeft is silent about a failure that the end of the lease has caused.
func (c *caller[R]) reportLeft(f ledger.Failure[R]) {
	if !causedByTheEnd(f.Err) {
		c.app.Report(health.LeftOver, f.Item, f.Err)
	}
}

func causedByTheEnd(err error) bool {
	return errors.Is(err, model.ErrLeaseLost) || errors.Is(err, context.Canceled)
}
