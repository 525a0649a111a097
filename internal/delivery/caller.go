package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

var errHandlerExited = fmt.Errorf("the handler failed: %w", guard.ErrGoexit)

// Retries says how often a handler that failed is called again.
type Retries struct {
	Count   int
	Backoff time.Duration
}

// caller makes handler calls. It is the one place where a call starts.
type caller[R any] struct {
	handler      func(context.Context, []R) error
	retries      Retries
	pause        *syncx.Gate
	held, wanted context.Context
	trusted      func() bool
	ledger       *ledger.Ledger[R]
	app          Application[R]
	began        time.Time
}

// now is a monotonic reading for the ledger, cheap enough to take for each record.
func (c *caller[R]) now() time.Duration { return time.Since(c.began) }

// mayCall is the check that keeps a shard to one reader. The lease's context is
// not enough: in a process that was frozen, nothing has cancelled it yet.
func (c *caller[R]) mayCall() bool { return c.trusted() && c.held.Err() == nil }

// call gives consecutive records to the handler. It reports false if they, and so
// all later ones, must not be delivered. A batch is delivered even during a drain.
func (c *caller[R]) call(records []R, tickets []ledger.Ticket[R], isBatch bool) bool {
	call, ok := c.admit(tickets, isBatch)
	if ok {
		err := errHandlerExited
		defer func() { c.ledger.Finish(call, tickets, err) }()
		err = c.handle(call.Context(), records, tickets, isBatch)
	}
	return ok
}

// admit waits until a call may start.
func (c *caller[R]) admit(tickets []ledger.Ticket[R], evenInDrain bool) (ledger.Call, bool) {
	for {
		if c.pause.Wait(c.wanted) != nil {
			evenInDrain = false
		}
		if !c.mayCall() {
			return ledger.Call{}, false
		}
		call, decided, ok := c.ledger.Start(tickets, c.now(), evenInDrain)
		if ok || decided == nil {
			return call, ok
		}
		select {
		case <-decided:
		case <-c.held.Done():
		}
	}
}

// handle runs the handler, with retries, and returns its last result.
func (c *caller[R]) handle(ctx context.Context, records []R, tickets []ledger.Ticket[R], isBatch bool) error {
	first := records[0]
	for left := c.retries.Count; ; left-- {
		given := records
		if isBatch && left > 0 { // the handler may change its slice
			given = slices.Clone(records)
		}
		err := guard.Call(func() error { return c.handler(ctx, given) })
		if err == nil || errors.Is(err, model.ErrLeaseLost) || ctx.Err() != nil || c.wanted.Err() != nil {
			return err
		}
		if !c.ledger.AttemptFailed(tickets, err) {
			c.app.Report(AlreadyAnswered, first, err)
			return err
		}
		if left == 0 {
			return err
		}
		c.app.Report(Retried, first, err)
		if !c.awaitRetry(ctx) {
			return err
		}
	}
}

func (c *caller[R]) awaitRetry(call context.Context) bool {
	ctx, cancel := context.WithCancel(c.wanted)
	defer cancel()
	defer context.AfterFunc(call, cancel)()
	_ = retry.Sleep(ctx, c.retries.Backoff)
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
	if !errors.Is(f.Err, model.ErrLeaseLost) && !errors.Is(f.Err, context.Canceled) {
		c.app.Report(LeftToNextOwner, f.Item, f.Err)
	}
}
