package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// Outages says when failed calls end the run.
type Outages struct {
	// Limit is how long a kind of call may fail; 0 for ever.
	Limit time.Duration
	// StartWindow is how long after joining a denied call that has never worked ends the run. That
	// holds only for the Streams that the run began with, so that one added later cannot end it.
	StartWindow time.Duration
	Streams     []string
	Stopping    context.Context // ends when the run stops
	Fail        func(error)     // ends the run
}

// streaks times the failures of each kind of call, whatever their subjects.
type streaks struct {
	calls      map[Topic]*Streak
	lastStream map[Topic]string   // of each kind's last failure
	reads      map[string]*Streak // by stream name
	joinedAt   time.Time          // for the first time
}

func newStreaks() streaks {
	return streaks{calls: map[Topic]*Streak{}, lastStream: map[Topic]string{}, reads: map[string]*Streak{}}
}

func streakOf[K comparable](streaks map[K]*Streak, key K) *Streak {
	if streaks[key] == nil {
		streaks[key] = &Streak{}
	}
	return streaks[key]
}

func (s *streaks) forget(stream string) {
	delete(s.reads, stream)
	for topic, last := range s.lastStream {
		if last == stream {
			s.calls[topic].Reset()
		}
	}
}

// Observe takes the outcome of a call that is repeated when it fails. It sets or clears
// the call's state, or ends the run if repeating the call is no use.
func (p *Problems) Observe(subject Subject, topic Topic, err error) {
	now := time.Now()
	if err == nil {
		p.succeeded(subject, topic, now)
		return
	}
	problem := subject.Has(topic, err)
	problem.Since = Began(err, now)
	// Whether the source can be reached shows only when a silent subscription is renewed.
	if topic.is(essential) && !errors.Is(err, source.ErrSilent) {
		fatal := p.failed(problem, now)
		if fatal != nil {
			p.config.Fail(fatal)
			return
		}
	}
	p.Set(problem)
}

func (p *Problems) succeeded(subject Subject, topic Topic, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	streakOf(p.streaks.calls, topic).Succeeded(now)
	if topic == Reading {
		streakOf(p.streaks.reads, subject.Stream).Succeeded(now)
	}
	if topic == Joining && p.streaks.joinedAt.IsZero() {
		p.streaks.joinedAt = now
	}
	if len(p.states) > 0 {
		p.clear(subject.Key(), func(s *state) bool { return s.Topic == topic })
	}
}

// failed returns the error that is to end the run, if any.
func (p *Problems) failed(problem Problem, now time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	streak := streakOf(p.streaks.calls, problem.Topic)
	streak.Failed(problem.Since, now)
	p.streaks.lastStream[problem.Topic] = problem.Stream
	hasWorked := streak.worked
	if problem.Topic == Reading {
		reads := streakOf(p.streaks.reads, problem.Stream)
		if busy(problem.Err) {
			reads.Succeeded(now)
		} else {
			reads.Failed(problem.Since, now)
		}
		hasWorked = hasWorked && reads.worked
	}

	span := streak.FailingFor(now)
	switch {
	case !hasWorked && p.isDeniedAtStart(problem, now), errors.Is(problem.Err, model.ErrIncompatible):
		return fmt.Errorf("kinlease: %w", problem.Err)
	case p.config.Limit > 0 && span >= p.config.Limit && p.config.Stopping.Err() == nil:
		return fmt.Errorf("%w after %s: %w", model.ErrOutage, span.Round(time.Millisecond), problem.Err)
	}
	return nil
}

// isDeniedAtStart tells a permission that was never granted, which the user must
// add, from one that was withdrawn and may come back.
func (p *Problems) isDeniedAtStart(problem Problem, now time.Time) bool {
	joinedAt := p.streaks.joinedAt
	atStart := joinedAt.IsZero() || now.Sub(joinedAt) < p.config.StartWindow
	startedWith := problem.Stream == "" || slices.Contains(p.config.Streams, problem.Stream)
	return atStart && startedWith && awscall.KindOf(problem.Err) == awscall.Denied
}

// busy is true of an error which shows that this client can reach a shard, so that another client would do no better.
func busy(err error) bool {
	kind := awscall.KindOf(err)
	return kind == awscall.Throttled || kind == awscall.InUse
}

// ReadsPaused keeps the time of a pause from counting as an outage.
func (p *Problems) ReadsPaused(shard Subject) {
	p.Clear(shard, Reading, EmptyReplies)
	p.mu.Lock()
	defer p.mu.Unlock()
	streakOf(p.streaks.reads, shard.Stream).Reset()
	streakOf(p.streaks.calls, Reading).Reset()
}

// ReadsFailingFor returns how long every read of a stream has failed.
func (p *Problems) ReadsFailingFor(stream string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	reads := p.streaks.reads[stream]
	if reads == nil {
		return 0
	}
	return reads.FailingFor(time.Now())
}

// Began returns when the call that failed with err began, or now if err does not say.
func Began(err error, now time.Time) time.Time {
	call, isCall := errors.AsType[*awscall.Error](err)
	if isCall {
		return call.Began
	}
	return now
}
