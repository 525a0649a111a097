package ledger

import (
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/source"
)

// runningCall is a handler call, with its retries, that has not finished.
type runningCall[T any] struct {
	first   *entry[T]
	began   time.Duration
	lastErr error
}

// callOf returns the place of a call in running. It needs the lock.
func (l *Ledger[T]) callOf(tickets []Ticket[T]) int {
	first := tickets[0].entry
	return slices.IndexFunc(l.running, func(c runningCall[T]) bool { return c.first == first })
}

// Activity says what the records are waiting for.
type Activity struct {
	// Oldest is the first record that is not acknowledged, if there is one. Held means
	// that its call has returned, and it awaits its Ack.
	Oldest *source.Record
	Held   bool
	// Failed is the record whose failure is being decided, if there is one.
	Failed *source.Record
	// Call is the call that has been running for longest, if there is one.
	Call *RunningCall
	// Finished counts the calls that have returned.
	Finished int64
}

// RunningCall describes a call.
type RunningCall struct {
	Began   time.Duration // as given to Start
	LastErr error         // set if the call is being retried
	// Record is the call's first that has no answer; nil if all have.
	Record *source.Record
}

// Activity returns copies.
func (l *Ledger[T]) Activity() Activity {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := Activity{Finished: l.finished}
	if l.head != nil {
		a.Oldest = new(l.head.origin)
		a.Held = l.head.state == started && !l.head.inCall
	}
	if len(l.failures) > 0 {
		a.Failed = new(l.failures[0].entry.origin)
	}
	if len(l.running) > 0 {
		call := l.running[0]
		a.Call = &RunningCall{Began: call.began, LastErr: call.lastErr, Record: l.unansweredIn(call)}
	}
	return a
}

func (l *Ledger[T]) unansweredIn(call runningCall[T]) *source.Record {
	switch {
	case call.first.state == started:
		return new(call.first.origin)
	case len(l.running) == 1 && l.head != nil && l.head.inCall && l.head.state == started: // a later record of a batch
		return new(l.head.origin)
	}
	return nil
}
