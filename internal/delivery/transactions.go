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
	"github.com/kinlease/kinlease/internal/outcome"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/tally"
)

// The waits between the attempts at one transaction.
const firstTransactionWait, longestTransactionWait = 100 * time.Millisecond, 5 * time.Second

// Transactions is for a handler that commits its records to a sink, together with their position.
// It needs parking, and no AckTimeout.
type Transactions[R any] struct {
	// Blamed returns the index of the record that a handler's error blames, or len(records).
	Blamed func(records []R, err error) int
	// Skip commits the position of a skipped record.
	Skip func(context.Context, R) error
	// Timeout is for a first attempt, and for the failure handler. It is 0 for none.
	Timeout time.Duration
}

// HandBack gives the lease up, as a handler's ErrLeaseLost does. It may be called from any goroutine.
func (d *Delivery[R]) HandBack(cause error) {
	d.mu.Lock()
	d.outcome.Add(outcome.HandedBack)
	d.outcome.HandedBack = cause
	d.mu.Unlock()
	d.drain()
}

// transact commits or skips the records of one call, in order, and acknowledges each only after its commit.
// Its error matches ErrLeaseLost, so that the rest are left to the next owner and none is blamed.
func (d *Delivery[R]) transact(ctx context.Context, records []R, tickets []ledger.Ticket[R]) error {
	for next := 0; next < len(records); {
		committed, fault, err := d.commitUntilFault(ctx, records[next:], tickets)
		if err != nil {
			return err
		}
		d.ledger.Accept(tickets[next:next+committed], tally.Acked)
		next += committed
		if fault == nil {
			continue
		}

		failure := ledger.Failure[R]{Ticket: tickets[next], Item: records[next], Err: fault, Together: 1}
		skipped := d.refer(ctx, failure)
		if !skipped {
			return model.ErrLeaseLost
		}
		skip := func(ctx context.Context) error { return d.config.Transactions.Skip(ctx, failure.Item) }
		err = d.persist(ctx, tickets, 0, skip)
		if err != nil {
			return err
		}
		d.ledger.Accept(tickets[next:next+1], tally.Skipped)
		next++
	}
	return nil
}

// commitUntilFault returns how many records it has committed, and the error of the one that follows them.
func (d *Delivery[R]) commitUntilFault(ctx context.Context, records []R,
	call []ledger.Ticket[R],
) (committed int, fault, err error) {
	for len(records) > 0 {
		sound := len(records)
		err = d.persist(ctx, call, len(records), func(ctx context.Context) error {
			defer d.caller.timeAttempt(d.caller.now())
			err := guard.Vet(d.config.Handler(ctx, slices.Clone(records)))
			if ctx.Err() != nil { // the handler may blame the record that it was cancelled at
				return err
			}
			sound = d.config.Transactions.Blamed(records, err)
			if sound == len(records) {
				return err
			}
			fault = err
			return nil
		})
		if err != nil || sound == len(records) {
			return sound, fault, err
		}
		records = records[:sound]
	}
	return 0, fault, nil
}

// refer gives a record to the failure options. Unless they skip it, the drain has begun.
func (d *Delivery[R]) refer(ctx context.Context, failure ledger.Failure[R]) (skipped bool) {
	// The handler may have called Fail, and failures are decided one at a time.
	decided := d.ledger.Deciding()
	if decided != nil {
		select {
		case <-decided:
		case <-ctx.Done():
			return false
		}
	}
	d.hook.Store(&task{name: "the failure handler", began: time.Now()})
	defer d.hook.Store(nil)
	return d.decide(failure)
}

// persist repeats a transaction until it succeeds or the lease is ending. call has the tickets of the whole call,
// and the transaction gives the handler so many records.
func (d *Delivery[R]) persist(ctx context.Context, call []ledger.Ticket[R], records int,
	transaction func(context.Context) error,
) error {
	defer d.ledger.AttemptFailed(call, nil)
	backoff := retry.Backoff{Min: firstTransactionWait, Max: longestTransactionWait}
	timeout := d.config.Transactions.Timeout
	for due := d.caller.mayCall(); due; {
		timedOut, err := attempt(ctx, timeout, transaction)
		switch {
		case err == nil, errors.Is(err, model.ErrLeaseLost):
			return err
		case ctx.Err() != nil:
			return model.ErrLeaseLost
		case timedOut:
			err = fmt.Errorf("%w (it was cancelled after %s; see WithAckTimeout)", err, timeout)
			timeout *= 2
		}
		d.ledger.AttemptFailed(call, err)
		d.config.Tally.Add(tally.Retried, records)
		d.app.ReportTransaction(err)
		due = d.caller.awaitRetry(ctx, backoff.Next())
	}
	return model.ErrLeaseLost
}

// attempt takes a timeout of 0 for none.
func attempt(ctx context.Context, timeout time.Duration,
	transaction func(context.Context) error,
) (timedOut bool, err error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, model.ErrAckTimeout)
		defer cancel()
	}
	err = guard.Isolate(func() error { return transaction(ctx) })
	return ctx.Err() != nil, err
}
