package ledger

import (
	"context"
	"time"
)

// cohort is the records started within a short time of each other. They share
// a context and a deadline, so that neither costs anything per record.
type cohort struct {
	ctx            context.Context
	cancel         context.CancelCauseFunc
	opened, latest time.Duration
	unanswered     int
	calls          int  // still running
	sealed         bool // takes no more records
}

// Call is one handler call, with its retries.
type Call struct{ cohort *cohort }

// Context is the handler's.
func (c Call) Context() context.Context { return c.cohort.ctx }

// Start begins a call for consecutive records. now is any monotonic reading.
// flush admits them even in a drain, as a half-filled batch must be.
//
// If ok is false the records must not be delivered: not yet, if there is a
// channel to wait on while a failure is judged, and otherwise never.
func (l *Ledger[T]) Start(tickets []Ticket[T], now time.Duration, flush bool) (call Call, wait <-chan struct{}, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := tickets[0].ordinal
	switch {
	case l.closed || first >= l.limit || !flush && first > l.lastStarted && l.config.Drain.Err() != nil:
		return Call{}, nil, false
	case len(l.failures) > 0:
		return Call{}, l.judged, false
	}
	c := l.currentCohort(now)
	c.latest = now
	c.calls++
	c.unanswered += len(tickets)
	for _, t := range tickets {
		t.entry.state, t.entry.cohort = started, c
	}
	l.lastStarted = max(l.lastStarted, tickets[len(tickets)-1].ordinal)
	return Call{c}, nil, true
}

func (l *Ledger[T]) currentCohort(now time.Duration) *cohort {
	if n := len(l.cohorts); n > 0 && !l.cohorts[n-1].sealed {
		c := l.cohorts[n-1]
		if c.unanswered+c.calls == 0 {
			c.opened = now
		}
		// The span is how late a timeout may come.
		if now-c.opened <= min(l.config.Timeout/50, 100*time.Millisecond) {
			return c
		}
		c.sealed = true
	}
	for len(l.cohorts) > 0 && l.cohorts[0].unanswered == 0 {
		l.cohorts = l.cohorts[1:]
	}
	c := &cohort{opened: now}
	c.ctx, c.cancel = context.WithCancelCause(l.config.Context)
	l.cohorts = append(l.cohorts, c)
	return c
}

func (l *Ledger[T]) leaveCohort(e *entry[T]) {
	if c := e.cohort; c != nil {
		e.cohort = nil
		c.unanswered--
		c.retireIfDone()
	}
}

// retireIfDone frees the context, which its parent would otherwise keep.
func (c *cohort) retireIfDone() {
	if c.sealed && c.unanswered+c.calls == 0 {
		c.cancel(nil)
	}
}

// Unanswered reports whether any of the records still awaits its answer.
func (l *Ledger[T]) Unanswered(tickets []Ticket[T]) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range tickets {
		if t.is(started) {
			return true
		}
	}
	return false
}

// Finish ends a call. An error fails its unanswered records; in automatic mode
// nil acknowledges them.
func (l *Ledger[T]) Finish(call Call, tickets []Ticket[T], err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range tickets {
		switch {
		case !t.is(started):
		case err != nil:
			l.fail(t.entry, err)
		case !l.config.Manual:
			l.acknowledge(t.entry)
		}
	}
	call.cohort.calls--
	call.cohort.retireIfDone()
}

// Expire fails the records whose time is up, and returns how long it will be
// until another's can be.
func (l *Ledger[T]) Expire(now time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.cohorts {
		if c.unanswered == 0 {
			continue
		}
		if left := l.config.Timeout - (now - c.latest); left > 0 {
			return left
		}
		c.sealed = true
		c.cancel(l.config.TimeoutErr)
		for e := l.head; e != nil && c.unanswered > 0; e = e.next {
			if e.cohort == c {
				l.fail(e, l.config.TimeoutErr)
			}
		}
	}
	return l.config.Timeout
}
