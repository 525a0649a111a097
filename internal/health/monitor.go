// Package health follows what is going wrong in one Run. It decides whether a
// failed call is reported and repeated, or ends the run.
package health

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// Subject is what trouble concerns: a shard, a stream, or if it is zero the
// whole client. It converts to kinlease.Shard.
type Subject struct {
	Stream, StreamID, ShardID string
	LeaseEpoch                int64
	Lag                       time.Duration
	LastFetch                 time.Time
	Retention                 time.Duration
}

// Calls is a kind of call that a run cannot do without. Each kind is timed
// apart, so that one kind's success does not hide another's failure.
type Calls int

// The kinds of call.
const (
	Starting Calls = iota
	Joining
	Heartbeats
	Coordination
	LeaseReads
	LeaseWrites
	Listing
	ShardChecks
	reading
	kindsOfCall
)

// Retrying is the log's message for a failed call.
const Retrying = "an AWS call failed and will be retried"

// Config is fixed for a Monitor's life.
type Config struct {
	Log *slog.Logger
	// Stopping ends when the run stops. Log lines get its values.
	Stopping context.Context
	// OutageLimit is how long a kind of call may fail; 0 for ever.
	OutageLimit time.Duration
	// StartWindow is how long after joining a denied call that has never worked ends the run.
	// That holds only for the Streams that the run began with, so that one added later cannot end it.
	StartWindow time.Duration
	Streams     []string
	// Notify is told of trouble that the run outlasts, and Fail of trouble that ends it.
	Notify func(message string, subject Subject, err error)
	Fail   func(error)
}

// Monitor is safe for concurrent use.
type Monitor struct {
	config Config

	mu      sync.Mutex
	calls   [kindsOfCall]Streak
	latest  [kindsOfCall]Failure // of each kind
	reads   map[string]Streak    // by stream name
	joined  time.Time            // for the first time
	limiter logLimiter
}

// New returns a Monitor.
func New(config Config) *Monitor {
	return &Monitor{config: config, reads: map[string]Streak{}, limiter: logLimiter{}}
}

// Observe takes the outcome of a call that is repeated when it fails, and ends
// the run if repeating it is no use.
func (m *Monitor) Observe(calls Calls, subject Subject, err error) {
	now := time.Now()
	m.mu.Lock()
	if err == nil {
		m.calls[calls].Succeeded(now)
		if calls == Joining && m.joined.IsZero() {
			m.joined = now
		}
		m.mu.Unlock()
		return
	}
	m.calls[calls].Failed(Began(err, now), now)
	m.latest[calls] = Failure{subject, err}
	streak, neverAllowed := m.calls[calls], m.neverAllowed(m.calls[calls], subject, err, now)
	m.mu.Unlock()

	switch span := streak.FailingFor(now); {
	case neverAllowed, errors.Is(err, model.ErrIncompatible):
		m.config.Fail(fmt.Errorf("kinlease: %w", err))
	case m.config.OutageLimit > 0 && span >= m.config.OutageLimit && m.config.Stopping.Err() == nil:
		m.config.Fail(fmt.Errorf("%w after %s: %w", model.ErrOutage, span.Round(time.Millisecond), err))
	case calls == reading && busy(err):
		m.Report("a shard is shared with another reader", subject, err)
	default:
		m.Report(Retrying, subject, err)
	}
}

// busy is true of an error which shows that this client can reach a shard, so that another client would do no better.
func busy(err error) bool {
	kind := awscall.KindOf(err)
	return kind == awscall.Throttled || kind == awscall.InUse
}

// Failure is a call that failed.
type Failure struct {
	Subject Subject
	Err     error
}

// Failing returns the latest failure of each kind of call, other than reads of shards, that has
// done nothing but fail for atLeast. It leaves out a kind that has not been tried within forget.
func (m *Monitor) Failing(atLeast, forget time.Duration) (failures []Failure) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	for calls, streak := range m.calls[:reading] {
		if streak.FailingFor(streak.latest) >= atLeast && now.Sub(streak.latest) < forget {
			failures = append(failures, m.latest[calls])
		}
	}
	return failures
}

// ObserveRead is Observe for reading the subject's stream.
func (m *Monitor) ObserveRead(subject Subject, err error) {
	if errors.Is(err, source.ErrSilent) {
		m.Report(Retrying, subject, err)
		return
	}
	now := time.Now()
	m.mu.Lock()
	streak := m.reads[subject.Stream]
	if err == nil || busy(err) {
		streak.Succeeded(now)
	} else {
		streak.Failed(Began(err, now), now)
	}
	m.reads[subject.Stream] = streak
	neverAllowed := m.neverAllowed(streak, subject, err, now)
	m.mu.Unlock()

	if neverAllowed {
		m.config.Fail(fmt.Errorf("kinlease: %w", err))
	} else {
		m.Observe(reading, subject, err)
	}
}

// ReadsPaused keeps the time of a pause from counting as an outage.
func (m *Monitor) ReadsPaused(stream string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	streak := m.reads[stream]
	streak.Reset()
	m.reads[stream] = streak
	m.calls[reading].Reset()
}

// Forget is for a stream that is no longer read: no call will come to end its failures.
func (m *Monitor) Forget(stream string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.reads, stream)
	maps.DeleteFunc(m.limiter, func(key logKey, _ logged) bool { return key.stream == stream })
	for calls, failure := range m.latest {
		if failure.Subject.Stream == stream {
			m.calls[calls].Reset()
		}
	}
}

// ReadsFailingFor returns how long every read of a stream has failed.
func (m *Monitor) ReadsFailingFor(stream string) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.reads[stream].FailingFor(time.Now())
}

// neverAllowed tells a permission that was never granted, which the user must
// add, from one that was withdrawn and may come back.
func (m *Monitor) neverAllowed(streak Streak, subject Subject, err error, now time.Time) bool {
	return !streak.worked && awscall.KindOf(err) == awscall.Denied && (subject.Stream == "" || slices.Contains(m.config.Streams, subject.Stream)) &&
		(m.joined.IsZero() || now.Sub(m.joined) < m.config.StartWindow)
}

// Report passes on trouble that does not stop the run.
func (m *Monitor) Report(message string, subject Subject, err error) {
	m.config.Notify(message, subject, err)
}

// Warn writes trouble to the log, unless the same kind was there lately.
func (m *Monitor) Warn(message string, reason Reason, subject Subject, err error) {
	key := logKeyOf(message, reason, subject, err)
	m.mu.Lock()
	suppressed, ok := m.limiter.admit(key, time.Now())
	m.mu.Unlock()
	if ok {
		m.config.Log.WarnContext(context.WithoutCancel(m.config.Stopping), "kinlease: "+message,
			append(subject.LogKeys(), "reason", string(reason), "error", err, "suppressed", suppressed)...)
	}
}

// Began returns when the call that failed with err began, or now if err does not say.
func Began(err error, now time.Time) time.Time {
	if call, ok := errors.AsType[*awscall.Error](err); ok {
		return call.Began
	}
	return now
}
