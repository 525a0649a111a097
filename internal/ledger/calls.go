package ledger

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/tally"
)

// group is the records started within a short time of each other. They share
// a context and a deadline, so that neither costs anything per record.
type group struct {
	ctx            context.Context
	cancel         context.CancelCauseFunc
	opened, latest time.Duration
	unanswered     int
	calls          int  // still running
	sealed         bool // takes no more records
}

// A group takes records for a span of time, which is how late a timeout may come.
const (
	spansInATimeout = 50
	longestSpan     = 100 * time.Millisecond
)

// Call is one handler call, with its retries.
type Call struct {
	group *group
	Began time.Duration // as given to Start
}

// Context is the handler's.
func (c Call) Context() context.Context { return c.group.ctx }

// Start begins a call for consecutive records. now is any monotonic reading.
// evenInDrain admits them even in a drain, as a half-filled batch must be.
//
// The call has the first n of the records, which MaxUnacked may make fewer than all. If n
// is 0, they must not be delivered: not yet, if there is a channel to wait on, and otherwise
// never. A drain ends the wait for MaxUnacked without closing the channel.
func (l *Ledger[T]) Start(tickets []Ticket[T], now time.Duration, evenInDrain bool,
) (call Call, n int, wait <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := tickets[0].Ordinal()
	switch {
	case l.closed, first >= l.limit:
		return Call{}, 0, nil
	case !evenInDrain && first > l.lastStarted && l.config.Drain.Err() != nil:
		return Call{}, 0, nil
	case len(l.failures) > 0:
		return Call{}, 0, l.decided
	case l.config.MaxUnacked > 0 && l.config.Drain.Err() == nil:
		room := l.config.MaxUnacked - (first - l.head.ordinal)
		if room <= 0 {
			if l.advanced == nil {
				l.advanced = make(chan struct{})
			}
			return Call{}, 0, l.advanced
		}
		tickets = tickets[:min(int64(len(tickets)), room)]
	}
	g := l.currentGroup(now)
	g.latest = now
	g.calls++
	l.running = append(l.running, runningCall[T]{first: tickets[0].entry, began: now})
	g.unanswered += len(tickets)
	for _, t := range tickets {
		t.entry.state = started
		t.entry.group = g
		t.entry.callGroup = g
		t.entry.inCall = true
	}
	l.lastStarted = max(l.lastStarted, tickets[len(tickets)-1].Ordinal())
	return Call{group: g, Began: now}, len(tickets), nil
}

func (l *Ledger[T]) currentGroup(now time.Duration) *group {
	n := len(l.groups)
	if n > 0 && !l.groups[n-1].sealed {
		g := l.groups[n-1]
		if g.unanswered+g.calls == 0 {
			g.opened = now
		}
		span := min(l.config.Timeout/spansInATimeout, longestSpan)
		if l.config.Timeout == 0 || now-g.opened <= span {
			return g
		}
		g.sealed = true
	}
	for len(l.groups) > 0 && l.groups[0].unanswered == 0 {
		l.groups = l.groups[1:]
	}
	g := &group{opened: now}
	g.ctx, g.cancel = context.WithCancelCause(l.config.Context)
	l.groups = append(l.groups, g)
	return g
}

func (l *Ledger[T]) leaveGroup(e *entry[T]) {
	g := e.group
	if g == nil {
		return
	}
	e.group = nil
	g.unanswered--
	g.cancelIfDone()
}

// cancelIfDone frees the context, which its parent would otherwise keep.
func (g *group) cancelIfDone() {
	if g.sealed && g.unanswered+g.calls == 0 {
		g.cancel(nil)
	}
}

// AttemptFailed notes a handler's error, and reports whether any of the records still awaits its answer.
func (l *Ledger[T]) AttemptFailed(tickets []Ticket[T], err error) (unanswered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running[l.callOf(tickets)].lastErr = err
	for _, t := range tickets {
		if t.entry.state == started {
			t.entry.lastErr = err
			unanswered = true
		}
	}
	return unanswered
}

// Deciding returns a channel to wait on while a failure is being decided, and otherwise nil.
func (l *Ledger[T]) Deciding() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.failures) == 0 {
		return nil
	}
	return l.decided
}

// Finish ends a call. An error fails its unanswered records; in automatic mode
// nil acknowledges them.
func (l *Ledger[T]) Finish(call Call, tickets []Ticket[T], err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	failure := Failure[T]{Err: err}
	for _, t := range tickets {
		if err != nil && t.entry.state == started {
			failure.Together++
		}
	}
	for _, t := range tickets {
		t.entry.inCall = false
		switch {
		case t.entry.state != started:
		case err != nil:
			l.fail(t.entry, failure)
		case !l.config.Manual:
			l.acknowledge(t.entry, accepted, tally.Acked)
		default:
			t.entry.origin.Data = nil
		}
	}
	i := l.callOf(tickets)
	l.running = slices.Delete(l.running, i, i+1)
	l.finished++
	call.group.calls--
	call.group.cancelIfDone()
}

// Expire fails the records whose time is up, and returns how long it will be
// until another's can be. It is not for a Ledger without a Timeout.
func (l *Ledger[T]) Expire(now time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, g := range l.groups {
		if g.unanswered == 0 {
			continue
		}
		left := l.config.Timeout - (now - g.latest)
		if left > 0 {
			return left
		}
		g.sealed = true
		g.cancel(model.ErrAckTimeout)
		together := g.unanswered
		for e := l.head; e != nil && g.unanswered > 0; e = e.next {
			if e.group != g {
				continue
			}
			err := model.ErrAckTimeout
			if e.lastErr != nil {
				err = fmt.Errorf("%w; its last attempt failed: %w", err, e.lastErr)
			}
			l.fail(e, Failure[T]{Err: err, Together: together})
		}
	}
	return l.config.Timeout
}

// Accept acknowledges some records of a call that goes on, as its handler's nil would.
func (l *Ledger[T]) Accept(tickets []Ticket[T], outcome tally.Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range tickets {
		if t.entry.state == started {
			l.acknowledge(t.entry, accepted, outcome)
		}
	}
}
