// Package delivery runs the application's code for one lease: it turns pages into
// handler calls, retries them, decides what becomes of failed records, and waits
// for the last answers when the lease is given up.
//
// R is the application's record type, of which this package knows nothing.
package delivery

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

// Config is the same for all of a Consumer's shards.
type Config[R any] struct {
	Handler func(context.Context, []R) error
	// Queue takes the place of Handler, for an application that pulls. It needs Batch and Manual.
	Queue *Queue[R]
	// Batch is nil to give the handler one record at a time.
	Batch          *BatchLimits
	KeyConcurrency int
	Manual         bool
	MaxUnacked     int // 0 for no limit
	Retries        Retries
	Failures       FailurePolicy[R]

	AckTimeout, DrainTimeout time.Duration // the first may be 0, for none
	// Impatient is closed when drains are to time out at once. It may be nil.
	Impatient <-chan struct{}

	Pause  *syncx.Gate
	Budget *budget.Budget
}

// Lease is what delivery needs of one lease.
type Lease[R any] struct {
	// Held ends when the lease is lost, and Wanted when it is to be given up.
	Held, Wanted context.Context
	// Trusted reports whether nobody else can own the shard yet.
	Trusted func() bool
	// Stopping reports whether the run has been told to stop. Wanted may end later.
	Stopping func() bool
	Stored   model.Checkpoint
	// FailedBefore is a record that has stopped an earlier lease; zero for none.
	FailedBefore model.Checkpoint
	App          Application[R]
}

// Application is the application's side of one lease.
type Application[R any] interface {
	NewRecord(*source.Page, *source.Record) R
	// Ticket returns that of a [ledger.Slot] which NewRecord has made for the record.
	Ticket(R) ledger.Ticket[R]
	// Prepare runs first. It may wait for as long as the lease is wanted, and reports whether delivery may begin.
	Prepare(held, wanted context.Context) bool
	// Acquired runs before the first handler call, and Draining after the last.
	Acquired(context.Context) error
	Draining(context.Context, End) error
	// Report is for a failure that the shard outlasts.
	Report(Outcome, R, error)
	// Stop is for one that parks it or ends the run. together counts the records that failed by the same error.
	Stop(record R, together int, err error)
	// FailedTooLate must not block.
	FailedTooLate(R, error)
}

// Outcome is what came of a failure.
type Outcome int

// The outcomes that the run outlasts.
const (
	Retried Outcome = iota
	Skipped
	AlreadyAnswered
	LeftToNextOwner
)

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
	// Parked is only ever told to Draining.
	Parked
)

// Result is what Run returns.
type Result struct {
	End End
	// HandedBack is the failure that was left to the next owner with ErrLeaseLost, if there was one.
	HandedBack error
	// LeftAtStop says that one was left to it because of a stop.
	LeftAtStop bool
	// Tolerance is set if the shard has parked: the count of failures for its next lease.
	Tolerance *ledger.Tolerance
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

	failedBefore model.Checkpoint

	// calls is the parent of the application's contexts. wanted ends when the drain begins.
	calls, wanted context.Context
	endCalls      context.CancelCauseFunc
	drain         context.CancelFunc
	// ending is for the application: it ends with wanted, or before that with the last page.
	ending      context.Context
	announceEnd context.CancelFunc

	caller     *caller[R]
	intake     *intake[R]
	acquired   chan struct{} // closed when the Acquired hook has agreed
	end        End           // set by deliver
	stopping   func() bool
	inHook     atomic.Pointer[string]
	handedBack atomic.Pointer[error]
	leftAtStop atomic.Bool
	parked     atomic.Pointer[ledger.Tolerance]
}

// New returns a Delivery. Run must be called.
func New[R any](config Config[R], lease Lease[R]) *Delivery[R] {
	d := &Delivery[R]{config: config, app: lease.App, trusted: lease.Trusted, stopping: lease.Stopping, acquired: make(chan struct{})}
	d.failedBefore = lease.FailedBefore
	d.calls, d.endCalls = context.WithCancelCause(lease.Held)
	d.wanted, d.drain = context.WithCancel(lease.Wanted)
	d.ending, d.announceEnd = context.WithCancel(d.wanted)
	d.ledger = ledger.New(ledger.Config[R]{
		Context: WithEnding(d.calls, d.ending.Done()), Drain: d.wanted, Manual: config.Manual, Timeout: config.AckTimeout,
		MaxUnacked: int64(config.MaxUnacked), TooLate: lease.App.FailedTooLate,
	}, lease.Stored)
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
		d.settleUndecided()
	}
	d.drain()
	d.endCalls(cause)
	result.Stuck = stillRunningAfter(guard.Grace, delivering, deciding)
	if result.LeftAtStop = d.leftAtStop.Load(); d.handedBack.Load() != nil {
		result.HandedBack = *d.handedBack.Load()
	}
	if counted := d.parked.Load(); counted != nil {
		result.Tolerance = new(counted.After(d.ledger.Progress().Records))
	}
	return result
}

// settleUndecided is for a record that failed during the drain. If a later record's failure parked the shard,
// that one cannot be skipped before this, and would be the first to fail each time. So this one takes its place.
func (d *Delivery[R]) settleUndecided() {
	f := d.ledger.Undecided()
	switch {
	case f.Err == nil:
	case f.Answered && d.parked.Load() != nil && !causedByTheEnd(f.Err):
		d.app.Stop(f.Item, f.Together, f.Err)
	default:
		d.caller.reportLeft(f)
	}
}

// supervise keeps the timeouts, and has failures decided. It runs none of the
// application's code, so that it returns in time whatever that does.
func (d *Delivery[R]) supervise(delivering syncx.Done) (result Result, deciding syncx.Done) {
	ackTimer := time.NewTimer(cmp.Or(d.config.AckTimeout, math.MaxInt64))
	defer ackTimer.Stop()
	var drainTimer <-chan time.Time
	draining := d.wanted.Done()
	var impatient <-chan struct{}
	decider := &decider[R]{policy: d.config.Failures, timeout: d.config.AckTimeout, caller: d.caller, stopping: d.stopping, ending: d.ending.Done()}
	for {
		select {
		case <-d.calls.Done():
			result.End = LeaseLost
			return result, deciding
		case <-drainTimer:
			result.End = DrainTimedOut
			return result, deciding
		case <-draining:
			draining, impatient, drainTimer = nil, d.config.Impatient, time.After(d.config.DrainTimeout)
			result.Deadline = time.Now().Add(d.config.DrainTimeout)
		case <-impatient: // the grace lets a drain that has nothing to wait for end in good order
			impatient, drainTimer, result.Deadline = nil, time.After(guard.Grace), time.Now()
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

// decideFailures skips each failed record, leaves it to the next owner or stops on it.
func (d *Delivery[R]) decideFailures(decider *decider[R]) {
	failure, ok := d.ledger.NextFailure()
	if errors.Is(failure.Err, context.Canceled) {
		// The handler may have seen a stop that has yet to reach Run's context.
		_ = retry.Sleep(d.wanted, guard.Grace)
	}
	for ; ok; failure, ok = d.ledger.NextFailure() {
		verdict := decider.verdict(failure)
		switch {
		case verdict == nil:
		case errors.Is(verdict, errLeftAtStop):
			d.leftAtStop.Store(true)
			d.drain()
			d.caller.reportLeft(failure)
		case errors.Is(verdict, model.ErrLeaseLost):
			d.handedBack.Store(&verdict)
			d.drain()
		default:
			d.app.Stop(failure.Item, failure.Together, verdict)
			if d.config.Failures.Park {
				d.parked.Store(new(decider.policy.Tolerance)) // no failure is counted after this one
				d.drain()
			}
		}
		d.ledger.Decide(verdict == nil)
	}
}

// deliver runs the hooks and the handler calls.
func (d *Delivery[R]) deliver() {
	if !d.trusted() {
		return
	}
	if !d.app.Prepare(d.calls, d.wanted) {
		if d.wanted.Err() == nil {
			d.end = AcquiredFailed
		}
		return
	}
	if !d.trusted() { // preparing may have taken long
		return
	}
	if d.runHook("Acquired", func() error { return d.app.Acquired(d.calls) }) != nil {
		d.end = AcquiredFailed
		return
	}
	close(d.acquired)
	end := Drained
	<-syncx.Go(func() { end = d.deliverPages() }) // a handler may end its goroutine
	if d.announceEnd(); !d.trusted() || d.calls.Err() != nil {
		return
	}
	why := end
	if d.handedBack.Load() != nil {
		why = LeaseLost
	} else if d.parked.Load() != nil {
		why = Parked
	}
	if d.runHook("Draining", func() error { return d.app.Draining(d.calls, why) }) != nil {
		end = DrainingFailed
	}
	d.end = end
}

func (d *Delivery[R]) runHook(name string, hook func() error) error {
	d.inHook.Store(&name)
	defer d.inHook.Store(nil)
	return hook()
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
