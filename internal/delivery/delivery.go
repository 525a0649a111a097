// Package delivery runs the application's code for one lease: it turns pages into
// handler calls, retries them, decides what becomes of failed records, and waits
// for the last answers when the lease is given up.
//
// R is the application's record type, of which this package knows nothing.
package delivery

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

// cancelGrace is how long a handler gets to notice that its context was cancelled.
const cancelGrace = 100 * time.Millisecond

// Config is the same for all of a Consumer's shards.
type Config[R any] struct {
	Handler func(context.Context, []R) error
	// Batch is nil to give the handler one record at a time.
	Batch          *BatchLimits
	KeyConcurrency int
	Manual         bool
	Retries        Retries
	Failures       FailurePolicy[R]

	AckTimeout, DrainTimeout time.Duration

	Pause  *syncx.Gate
	Budget *budget.Budget
}

// Lease is what delivery needs of one lease.
type Lease[R any] struct {
	// Held ends when the lease is lost, and Wanted when it is to be given up.
	Held, Wanted context.Context
	// Trusted reports whether nobody else can own the shard yet.
	Trusted func() bool
	Stored  model.Progress
	App     Application[R]
}

// Application is the application's side of one lease.
type Application[R any] interface {
	NewRecord(*source.Page, *source.Record) R
	// SetTicket lets the application answer a record.
	SetTicket(R, ledger.Ticket[R])
	// Acquired runs before the first handler call, and Draining after the last.
	Acquired(context.Context) error
	Draining(context.Context) error
	// Report is for a failure that the run outlasts, and Fail for one that ends it.
	Report(message string, record R, err error)
	Fail(record R, err error)
}

// End is how a delivery ended.
type End int

// The first five are in good order: every record that will be acknowledged has been.
const (
	Drained End = iota
	ShardEnded
	StopReached
	AcquiredFailed
	DrainingFailed
	LeaseLost
	DrainTimedOut
)

// Result is what Run returns.
type Result struct {
	End End
	// HandedBack says that a failed record was left to the next owner with ErrLeaseLost.
	HandedBack bool
	// Deadline is when the drain times out.
	Deadline time.Time
	// Stuck has the goroutines that are still in the application's code.
	Stuck []syncx.Done
}

// Delivery is one lease's. One goroutine calls Run, while another offers pages.
type Delivery[R any] struct {
	config  Config[R]
	app     Application[R]
	trusted func() bool
	ledger  *ledger.Ledger[R]

	// calls is the parent of the application's contexts. wanted ends when the drain begins.
	calls, wanted context.Context
	endCalls      context.CancelCauseFunc
	drain         context.CancelFunc

	caller     *caller[R]
	intake     *intake[R]
	acquired   chan struct{} // closed when the Acquired hook has agreed
	end        End           // set by deliver
	handedBack atomic.Bool
}

// New returns a Delivery. Run must be called.
func New[R any](config Config[R], lease Lease[R]) *Delivery[R] {
	d := &Delivery[R]{config: config, app: lease.App, trusted: lease.Trusted, acquired: make(chan struct{})}
	d.calls, d.endCalls = context.WithCancelCause(lease.Held)
	d.wanted, d.drain = context.WithCancel(lease.Wanted)
	d.ledger = ledger.New[R](
		ledger.Config{Context: d.calls, Drain: d.wanted, Manual: config.Manual, Timeout: config.AckTimeout},
		ledger.Progress{Checkpoint: lease.Stored.Checkpoint, ReadUntil: lease.Stored.ReadUntil})
	d.intake = &intake[R]{pages: make(chan *source.Page), wanted: d.wanted, ledger: d.ledger, app: d.app}
	d.caller = &caller[R]{
		handler: config.Handler, retries: config.Retries, pause: config.Pause,
		held: d.calls, wanted: d.wanted, trusted: lease.Trusted, ledger: d.ledger, app: d.app, began: time.Now(),
	}
	return d
}

// Ready waits until pages may be fetched. The context ends when no more are
// wanted, which may be at once.
func (d *Delivery[R]) Ready() context.Context {
	select {
	case <-d.acquired:
	case <-d.wanted.Done():
	}
	return d.wanted
}

// Offer waits until the page before has been taken up, and takes over this one.
func (d *Delivery[R]) Offer(page *source.Page) {
	select {
	case d.intake.pages <- page:
	case <-d.wanted.Done():
		page.Done()
	}
}

// NoMorePages is for a shard that cannot be read to its end.
func (d *Delivery[R]) NoMorePages() { close(d.intake.pages) }

// PerRecord returns how long a record of the last finished page took; 0 before the first.
func (d *Delivery[R]) PerRecord() time.Duration { return time.Duration(d.intake.perRecord.Load()) }

// Progress returns what may be stored.
func (d *Delivery[R]) Progress() ledger.Progress { return d.ledger.Progress() }

// Close makes later answers do nothing, and returns the last Progress.
func (d *Delivery[R]) Close() ledger.Progress { return d.ledger.Close() }

// Run delivers until the pages end or the lease is given up or lost, and waits
// for the records' answers. It cancels the application's contexts as it returns.
func (d *Delivery[R]) Run() Result {
	delivering := syncx.Go(d.deliver)
	result, deciding := d.supervise(delivering)
	cause := model.ErrLeaseLost
	switch result.End {
	case LeaseLost:
	case DrainTimedOut:
		d.ledger.Close()
		cause = model.ErrDrainTimeout
	default:
		if f := d.ledger.Undecided(); f.Err != nil && !errors.Is(f.Err, model.ErrLeaseLost) && !errors.Is(f.Err, context.Canceled) {
			d.app.Report("a record failed during a drain and is left to the next owner", f.Item, f.Err)
		}
	}
	d.drain()
	d.endCalls(cause)
	result.Stuck = stillRunningAfter(cancelGrace, delivering, deciding)
	result.HandedBack = d.handedBack.Load()
	return result
}

// supervise keeps the timeouts, and has failures decided. It runs none of the
// application's code, so that it returns in time whatever that does.
func (d *Delivery[R]) supervise(delivering syncx.Done) (result Result, deciding syncx.Done) {
	ackTimer := time.NewTimer(d.config.AckTimeout)
	defer ackTimer.Stop()
	var drainTimer <-chan time.Time
	draining := d.wanted.Done()
	decider := &decider[R]{policy: d.config.Failures, timeout: d.config.AckTimeout, caller: d.caller}
	for {
		select {
		case <-d.calls.Done():
			result.End = LeaseLost
			return result, deciding
		case <-drainTimer:
			result.End = DrainTimedOut
			return result, deciding
		case <-draining:
			draining, drainTimer = nil, time.After(d.config.DrainTimeout)
			result.Deadline = time.Now().Add(d.config.DrainTimeout)
		case <-delivering:
			delivering = nil
		case <-deciding:
			deciding = nil
		case <-ackTimer.C:
			ackTimer.Reset(d.ledger.Expire(d.caller.now()))
		case <-d.ledger.Changed():
		}
		if _, failed := d.ledger.NextFailure(); failed && deciding == nil {
			deciding = syncx.Go(func() { d.decideFailures(decider) })
		}
		if delivering == nil && deciding == nil && d.calls.Err() == nil && (d.end == DrainingFailed || d.ledger.Settled()) {
			if result.End = d.end; result.Deadline.IsZero() {
				result.Deadline = time.Now().Add(d.config.DrainTimeout)
			}
			return result, nil
		}
	}
}

// decideFailures skips each failed record, hands it back or ends the run.
func (d *Delivery[R]) decideFailures(decider *decider[R]) {
	for failure, ok := d.ledger.NextFailure(); ok; failure, ok = d.ledger.NextFailure() {
		decider.decide(failure, func(verdict error) {
			if errors.Is(verdict, model.ErrLeaseLost) {
				d.handedBack.Store(true)
				d.drain()
			} else if verdict != nil {
				d.app.Fail(failure.Item, verdict)
			}
			d.ledger.Decide(verdict == nil)
		})
	}
}

// deliver runs the hooks and the handler calls.
func (d *Delivery[R]) deliver() {
	if !d.trusted() {
		return
	}
	if d.app.Acquired(d.calls) != nil {
		d.end = AcquiredFailed
		return
	}
	close(d.acquired)
	end := d.deliverPages()
	if !d.trusted() || d.calls.Err() != nil {
		return
	}
	if d.app.Draining(d.calls) != nil {
		end = DrainingFailed
	}
	d.end = end
}

// dispatcher is a way of grouping records into handler calls.
type dispatcher interface {
	// next waits for a page; nil means that there are no more to deliver.
	next() *page
	// dispatch reports whether it admitted all the page's records.
	dispatch(*page) bool
	// finish completes the calls that are still due.
	finish()
}

func (d *Delivery[R]) newDispatcher() dispatcher {
	switch c := d.config; {
	case c.Batch != nil:
		return &batcher[R]{intake: d.intake, caller: d.caller, limits: *c.Batch, budget: c.Budget}
	case c.KeyConcurrency > 1:
		return newKeyed(d.intake, d.caller, c.KeyConcurrency, c.DrainTimeout)
	}
	return &sequential[R]{intake: d.intake, caller: d.caller}
}

func (d *Delivery[R]) deliverPages() End {
	calls := d.newDispatcher()
	defer calls.finish()
	dispatch := func(p *page) bool {
		defer p.release()
		return calls.dispatch(p)
	}
	for p := calls.next(); p != nil && dispatch(p); p = calls.next() {
		if !p.ReadUntil.IsZero() {
			d.ledger.Note(p.ReadUntil)
		}
		if p.Ended {
			return ShardEnded
		} else if p.Stopped {
			return StopReached
		}
	}
	return Drained
}

// stillRunningAfter waits for goroutines, of which any may be nil, and returns those that outlast the grace.
func stillRunningAfter(grace time.Duration, goroutines ...syncx.Done) (running []syncx.Done) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	for _, done := range goroutines {
		if done == nil {
			continue
		}
		select {
		case <-done:
		case <-ctx.Done():
			running = append(running, done)
		}
	}
	return running
}
