package kinlease

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// health has a dependency for each kind of call that a run cannot do without.
// They are apart so that one kind's success does not hide another's failure.
type health struct {
	joining, heartbeats, coordination, leaseReads, leaseWrites, listing, reading dependency

	joined atomic.Pointer[time.Time] // for the first time
}

// dependency remembers how one kind of call has been going.
type dependency struct {
	mu           sync.Mutex
	worked       bool
	since, until time.Time // of the present run of failures
}

func (d *dependency) succeeded() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.worked, d.since, d.until = true, time.Time{}, time.Now()
}

// forget ends a run of failures without a success.
func (d *dependency) forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.since = time.Time{}
}

// failed returns how long calls have done nothing but fail, and whether any ever worked.
func (d *dependency) failed(err error) (span time.Duration, worked bool) {
	began := time.Now()
	if call, ok := errors.AsType[*awscall.Error](err); ok {
		began = call.Began
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.since.IsZero() && began.Before(d.until): // another call has worked meanwhile
		d.since = d.until
	case d.since.IsZero() || began.Sub(d.until) > time.Minute: // nothing is known of a time without calls
		d.since = began
	}
	d.until = time.Now()
	return d.until.Sub(d.since), d.worked
}

func (d *dependency) failingFor() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.since.IsZero() {
		return 0
	}
	return time.Since(d.since)
}

// observe takes the outcome of a call that will be repeated, and stops the run
// if repeating it is no use.
func (r *run) observe(d *dependency, shard Shard, err error) {
	if err == nil {
		d.succeeded()
		return
	}
	span, worked := d.failed(err)
	switch {
	case errors.Is(err, model.ErrIncompatible), !worked && r.deniedAtStart(err):
		r.fail(fmt.Errorf("kinlease: %w", err))
	case r.outageLimit > 0 && span >= r.outageLimit && r.stopping.Err() == nil:
		r.fail(fmt.Errorf("%w after %s: %w", ErrOutage, span.Round(time.Millisecond), err))
	default:
		r.report(retrying, shard, err)
	}
}

// observeRead is observe for reading a shard.
func (r *run) observeRead(s *stream, shard Shard, err error) {
	if errors.Is(err, source.ErrSilent) {
		r.report(retrying, shard, err)
		return
	}
	if kind := awscall.KindOf(err); err == nil || kind == awscall.Throttled || kind == awscall.InUse {
		// Kinesis is there and would let us read: another client would fare no better.
		s.reading.succeeded()
		r.health.reading.succeeded()
		if err != nil {
			r.report("a shard is shared with another reader", shard, err)
		}
		return
	}
	if _, worked := s.reading.failed(err); !worked && r.deniedAtStart(err) {
		r.fail(fmt.Errorf("kinlease: %w", err))
		return
	}
	r.observe(&r.health.reading, shard, err)
}

// deniedAtStart tells a permission that was never granted, which the caller must
// mend, from one that has lapsed and may come back.
func (r *run) deniedAtStart(err error) bool {
	joined := r.health.joined.Load()
	return awscall.KindOf(err) == awscall.Denied && (joined == nil || time.Since(*joined) < r.maxAge+4*r.checkEvery)
}

const retrying = "an AWS call failed and will be retried"

// report passes on trouble that does not stop the run.
func (r *run) report(message string, shard Shard, err error) {
	r.logTrouble(message, shard, err)
	r.tell(r.hooks.errors, Event{Shard: shard, Err: err})
}

// repeatAfter is how long the same trouble stays out of the log.
const repeatAfter = 30 * time.Second

// troubleLog remembers what has been logged of late.
type troubleLog struct {
	mu     sync.Mutex
	recent map[troubleKind]*logged
}

type troubleKind struct{ message, stream, action, code string }

type logged struct {
	at         time.Time
	suppressed int
}

func (t *troubleLog) admit(kind troubleKind) (suppressed int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	last := t.recent[kind]
	if last != nil && time.Since(last.at) < repeatAfter {
		last.suppressed++
		return 0, false
	}
	if last != nil {
		suppressed = last.suppressed
	} else if t.recent == nil {
		t.recent = map[troubleKind]*logged{}
	}
	t.recent[kind] = &logged{at: time.Now()}
	return suppressed, true
}

func (r *run) logTrouble(message string, shard Shard, err error) {
	kind := troubleKind{message: message, stream: shard.Stream}
	if call, ok := errors.AsType[*awscall.Error](err); ok {
		kind.action, kind.code = call.Action, awscall.Code(err)
	}
	if suppressed, ok := r.troubles.admit(kind); ok {
		r.log.WarnContext(r.base, "kinlease: "+message, append(shard.logKeys(), "error", err, "suppressed", suppressed)...)
	}
}

func (s Shard) logKeys() []any {
	switch {
	case s.ShardID != "":
		return []any{"stream", s.Stream, "shard", s.ShardID, "epoch", s.LeaseEpoch}
	case s.Stream != "":
		return []any{"stream", s.Stream}
	}
	return nil
}
