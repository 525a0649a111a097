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
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/outcome"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

// Delivery is one lease's. One goroutine calls Run, while another offers pages.
type Delivery[R any] struct {
	config  Config[R]
	app     Application[R]
	trusted func() bool
	ledger  *ledger.Ledger[R]

	failedBefore model.Checkpoint

	// callCtx is the parent of the application's contexts. drainCtx ends when the drain begins.
	callCtx, drainCtx context.Context
	endCalls          context.CancelCauseFunc
	drain             context.CancelFunc
	// endingCtx is for the application: it ends with drainCtx, or before that with the last page.
	endingCtx   context.Context
	announceEnd context.CancelFunc

	caller         *caller[R]
	decider        *decider[R]
	intake         *intake[R]
	acquired       chan struct{} // closed when the Acquired hook has agreed
	hook, decision atomic.Pointer[task]
	drainingFailed atomic.Bool

	mu      sync.Mutex
	outcome outcome.Outcome // so far
}

// New returns a Delivery. Run must be called.
func New[R any](config Config[R], lease Lease[R]) *Delivery[R] {
	d := &Delivery[R]{
		config: config, app: lease.App, trusted: lease.Trusted,
		failedBefore: lease.FailedBefore, acquired: make(chan struct{}),
	}
	d.callCtx, d.endCalls = context.WithCancelCause(lease.LeaseCtx)
	d.drainCtx, d.drain = context.WithCancel(lease.DrainCtx)
	d.endingCtx, d.announceEnd = context.WithCancel(d.drainCtx)
	d.ledger = ledger.New(ledger.Config[R]{
		Context: WithEnding(d.callCtx, d.endingCtx.Done()), Drain: d.drainCtx,
		Manual: config.Manual, Timeout: config.AckTimeout,
		MaxUnacked: int64(config.MaxUnacked), TooLate: lease.App.FailedTooLate, Tally: config.Tally,
	}, lease.Stored)
	d.intake = &intake[R]{pages: make(chan *source.Page), drainCtx: d.drainCtx, ledger: d.ledger, app: d.app}
	d.caller = &caller[R]{
		handler: config.Handler, retries: config.Retries, pause: config.Pause, tally: config.Tally,
		leaseCtx: d.callCtx, drainCtx: d.drainCtx, trusted: lease.Trusted,
		ledger: d.ledger, app: d.app, began: time.Now(),
	}
	d.decider = &decider[R]{
		policy: config.Failures, refused: lease.Refused, timeout: config.AckTimeout,
		caller: d.caller, stopping: lease.Stopping, ending: d.endingCtx.Done(),
	}
	if config.Transactions != nil {
		d.caller.transact = d.transact
		d.decider.timeout = config.Transactions.Timeout
	}
	return d
}

// Ready waits until pages may be fetched. The context ends when no more are
// wanted, which may be at once.
func (d *Delivery[R]) Ready() context.Context {
	select {
	case <-d.acquired:
	case <-d.drainCtx.Done():
	}
	return d.drainCtx
}

// Offer waits until the page before has been taken up, and takes over this one.
func (d *Delivery[R]) Offer(page *source.Page) {
	select {
	case d.intake.pages <- page:
	case <-d.drainCtx.Done():
		page.Done()
	}
}

// NoMorePages is for a shard that cannot be read to its end.
func (d *Delivery[R]) NoMorePages() {
	d.note(outcome.ShardGone)
	close(d.intake.pages)
}

// PerRecord returns how long a record of the last finished page took; 0 before the first.
func (d *Delivery[R]) PerRecord() time.Duration { return time.Duration(d.intake.perRecord.Load()) }

// Progress returns what may be stored.
func (d *Delivery[R]) Progress() ledger.Progress { return d.ledger.Progress() }

func (d *Delivery[R]) note(end outcome.End) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.outcome.Add(end)
}

func (d *Delivery[R]) soFar() outcome.Outcome {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.outcome
}

// Run delivers until the pages end or the lease is given up or lost, and waits for the records' answers.
// As it returns it cancels the application's contexts, and lets go of the records. Later answers do nothing.
func (d *Delivery[R]) Run() outcome.Outcome {
	delivering := syncx.Go(d.deliver)
	end, deadline, deciding := d.supervise(delivering)
	cause := model.ErrLeaseLost
	switch end {
	case outcome.Lost:
	case outcome.DrainTimedOut:
		d.ledger.Freeze()
		cause = model.ErrDrainTimeout
	default:
		d.settleUndecided()
	}
	d.drain()
	d.endCalls(cause)
	stuck := stillRunningAfter(guard.Grace, delivering, deciding)
	progress := d.ledger.Close()

	result := d.soFar()
	result.Add(end)
	if result.End == outcome.ShardEnded && progress.Outstanding {
		result.End = outcome.LeftOver
	}
	if result.Tolerance != nil {
		result.Tolerance = new(result.Tolerance.After(progress.Records))
	}
	result.Advanced = progress.Records > 0
	result.Deadline = deadline
	result.Stuck = stuck
	return result
}

// settleUndecided is for a record that failed during the drain. If a later record's failure parked the shard, the
// later record cannot be skipped before this one, and would be the first to fail each time. So this one takes over.
func (d *Delivery[R]) settleUndecided() {
	failure := d.ledger.Undecided()
	parked := d.soFar().Tolerance != nil
	switch {
	case failure.Err == nil:
	case failure.Answered && parked && !causedByTheEnd(failure.Err):
		d.app.Stop(Stop[R]{Failure: failure, Why: failure.Err})
	default:
		d.caller.reportLeft(failure)
	}
}

// supervise keeps the timeouts, and has failures decided. It runs none of the application's code,
// so that it returns in time whatever that code does. A drain that ends in good order gives HandedOver.
func (d *Delivery[R]) supervise(delivering syncx.Done) (end outcome.End, deadline time.Time, deciding syncx.Done) {
	ackTimer := time.NewTimer(cmp.Or(d.config.AckTimeout, math.MaxInt64))
	defer ackTimer.Stop()
	var drainTimer <-chan time.Time
	var aborted <-chan struct{}
	draining := d.drainCtx.Done()
	for {
		select {
		case <-d.callCtx.Done():
			return outcome.Lost, deadline, deciding
		case <-drainTimer:
			return outcome.DrainTimedOut, deadline, deciding
		case <-draining:
			draining = nil
			aborted = d.config.DrainAborted
			drainTimer = time.After(d.config.DrainTimeout)
			deadline = time.Now().Add(d.config.DrainTimeout)
		case <-aborted:
			aborted = nil
			drainTimer = time.After(guard.Grace) // lets a drain that has nothing to wait for end in good order
		case <-delivering:
			delivering = nil
		case <-deciding:
			deciding = nil
		case <-ackTimer.C:
			ackTimer.Reset(d.ledger.Expire(d.caller.now()))
		case <-d.ledger.Changed():
		}
		_, failed := d.ledger.NextFailure()
		if failed && deciding == nil {
			deciding = syncx.Go(d.decideFailures)
		}
		if delivering != nil || deciding != nil || d.callCtx.Err() != nil {
			continue
		}
		if d.drainingFailed.Load() || d.ledger.Settled() {
			return outcome.HandedOver, cmp.Or(deadline, time.Now().Add(d.config.DrainTimeout)), nil
		}
	}
}

// decideFailures skips each failed record, leaves it to the next owner or stops on it.
func (d *Delivery[R]) decideFailures() {
	defer d.decision.Store(nil)
	failure, failed := d.ledger.NextFailure()
	if errors.Is(failure.Err, context.Canceled) {
		// The handler may have seen a stop that has yet to reach Run's context.
		_ = retry.Sleep(d.drainCtx, guard.Grace)
	}
	for failed {
		d.decision.Store(&task{name: "the failure handler", began: time.Now()})
		skip := d.decide(failure)
		if !d.ledger.Decide(skip) {
			return
		}
		failure, failed = d.ledger.NextFailure()
	}
}

func (d *Delivery[R]) decide(failure ledger.Failure[R]) (skip bool) {
	refused, verdict := d.decider.verdict(failure)
	switch {
	case verdict == nil:
		return true
	case errors.Is(verdict, errLeftAtStop):
		d.note(outcome.LeftOver)
		d.drain()
		d.caller.reportLeft(failure)
	case errors.Is(verdict, model.ErrLeaseLost):
		d.HandBack(verdict)
	default:
		d.app.Stop(Stop[R]{Failure: failure, Why: verdict, Refused: refused})
		if d.config.Failures.Park {
			d.park()
		}
	}
	return false
}

func (d *Delivery[R]) park() {
	d.mu.Lock()
	d.outcome.Add(outcome.Parked)
	d.outcome.Tolerance = new(d.decider.policy.Tolerance) // no failure is counted after this one
	d.mu.Unlock()
	d.drain()
}

// stillRunningAfter waits for goroutines, of which any may be nil, and returns those that outlast the grace.
func stillRunningAfter(grace time.Duration, goroutines ...syncx.Done) (running []syncx.Done) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	for _, done := range goroutines {
		if done != nil && done.Wait(ctx) != nil {
			running = append(running, done)
		}
	}
	return running
}
