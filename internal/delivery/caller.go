package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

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
		err := errGoexit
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
		err := Protect(func() error { return c.handler(ctx, given) })
		if err == nil || errors.Is(err, model.ErrLeaseLost) || ctx.Err() != nil || c.wanted.Err() != nil {
			return err
		}
		if !c.ledger.Unanswered(tickets) {
			c.app.Report("the handler failed after its record was answered", first, err)
			return err
		}
		if left == 0 {
			return err
		}
		c.app.Report("the handler failed and will be retried", first, err)
		if !c.awaitRetry(ctx) {
			return err
		}
	}
}

func (c *caller[R]) awaitRetry(call context.Context) bool {
	ctx, cancel := context.WithCancel(c.wanted)
	defer cancel()
	defer context.AfterFunc(call, cancel)()
	return retry.Sleep(ctx, c.retries.Backoff) == nil && c.pause.Wait(ctx) == nil && call.Err() == nil && c.mayCall()
}
