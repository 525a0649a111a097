package health

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/backoff"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// Watch judges every shard that a client keeps by its outcome alone: it advances, it is caught up,
// it waits as it should, or it is stalled. Causes are collected only to explain a stall, so one that
// nobody foresaw is found too. A Watch lasts for one Run, and is safe for concurrent use.
type Watch struct {
	problems *Problems

	mu         sync.Mutex
	watched    map[model.LeaseKey]*watched
	fromLeader []Problem
	found      map[finding]bool // by the last look
	lookedAt   time.Time
}

// Assignment is a shard that the client should be reading or, under a key without a
// ShardID, a stream for which it has no plan. Shard is nil while there is no goroutine.
type Assignment struct {
	Stream string
	Shard  Shard
}

type watched struct {
	Assignment
	since time.Time // when the shard came to this client
	last  Look
	clock stallClock
}

type finding struct {
	Key
	topic Topic
}

// NewWatch returns a Watch of streams that have no plan yet.
func NewWatch(problems *Problems, streams []string) *Watch {
	w := &Watch{problems: problems, watched: map[model.LeaseKey]*watched{}}
	for _, name := range streams {
		w.watched[model.LeaseKey{StreamID: name}] = &watched{Assignment: Assignment{Stream: name}}
	}
	return w
}

// Follow replaces what is watched. A shard that stays keeps its clock, from lease to lease.
func (w *Watch) Follow(assignments map[model.LeaseKey]Assignment) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.watched, func(key model.LeaseKey, _ *watched) bool {
		_, assigned := assignments[key]
		return !assigned
	})
	for key, assignment := range assignments {
		s := w.watched[key]
		if s == nil {
			w.watched[key] = &watched{Assignment: assignment, since: time.Now()}
			continue
		}
		if s.Shard == assignment.Shard {
			continue
		}
		if s.Shard != nil && s.Shard.Look().advancedSince(s.last) {
			s.clock.tick(advanced, 0)
		}
		s.Shard = assignment.Shard
		s.last = Look{}
	}
}

// Adopt adds every shard of a plan to what is watched, until the next Follow.
func (w *Watch) Adopt(p model.Plan) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, planned := range p.Streams {
		for shardID := range planned.Shards {
			key := model.LeaseKey{StreamID: planned.ID(), ShardID: shardID}
			if w.watched[key] == nil {
				w.watched[key] = &watched{Assignment: Assignment{Stream: name}, since: time.Now()}
			}
		}
	}
}

// Lead replaces what the leader has found of the shards that no client keeps. A Stall's Err is only its cause.
func (w *Watch) Lead(found []Problem) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fromLeader = found
}

// Surroundings are what concerns all of a client's shards.
type Surroundings struct {
	Paused, Joined bool
	Streams        []string // that the client reads, sorted
}

// verdict is a state that a look has found.
type verdict struct {
	Problem
	explainedBy Topic
}

// Look judges the time that has elapsed since the last look, and sets and clears the
// states that follow. It reports whether a stall has begun or ended.
func (w *Watch) Look(around Surroundings, elapsed time.Duration) (news bool) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dropRemovedStreams(around.Streams)
	w.tick(around.Paused, elapsed, now)
	w.clearLeftovers(now)
	w.lookedAt = now

	verdicts := map[finding]verdict{}
	for _, problem := range w.fromLeader {
		if problem.Topic == Stall {
			problem.Err = stallError(problem.Subject, nil, problem.Err, w.problems.config.StallAfter)
		}
		verdicts[finding{problem.Key(), problem.Topic}] = verdict{Problem: problem}
	}
	for key, s := range w.watched { // the holder knows the cause better than the leader does
		v, troubled := w.judge(key, s, around.Joined)
		if troubled {
			verdicts[finding{v.Key(), v.Topic}] = v
		}
	}
	return w.publish(verdicts)
}

// dropRemovedStreams does not wait for Follow, which is not called while the client is out of its fleet.
func (w *Watch) dropRemovedStreams(streams []string) {
	maps.DeleteFunc(w.watched, func(_ model.LeaseKey, s *watched) bool {
		_, read := slices.BinarySearch(streams, s.Stream)
		return !read && !s.last.Held
	})
}

// tick looks at each shard, and moves its clock on.
func (w *Watch) tick(paused bool, elapsed time.Duration, now time.Time) {
	signs := make(map[model.LeaseKey]sign, len(w.watched))
	var pullsMove, memoryMoves bool
	for key, s := range w.watched {
		before := s.last
		if s.Shard != nil {
			s.last = s.Shard.Look()
			// A hook of an earlier lease may have begun before another client read the shard for a while.
			s.last.BusyFor = min(s.last.BusyFor, now.Sub(s.since))
		}
		signs[key] = w.signOf(Key{s.Stream, key.ShardID}, before, s.last, paused, now)
		callsReturned := s.last.Calls > before.Calls
		pullsMove = pullsMove || callsReturned
		memoryMoves = memoryMoves || callsReturned && s.last.TakesTurns
	}
	for key, s := range w.watched {
		sign := signs[key]
		inMovingQueue := s.last.Queued && pullsMove || s.last.NeedsMemory && memoryMoves
		if inMovingQueue {
			sign = advanced
		}
		s.clock.tick(sign, min(elapsed, now.Sub(s.since)))
		if paused && s.last.Retrying { // the next attempt waits for Resume
			s.clock.unadvanced = 0
		}
	}
}

// signOf also clears the states that the look shows to be over.
func (w *Watch) signOf(key Key, before, look Look, paused bool, now time.Time) sign {
	p := w.problems
	p.mu.Lock()
	defer p.mu.Unlock()
	hasAdvanced := look.advancedSince(before)
	p.clear(key, func(s *state) bool {
		switch {
		case !s.setAt.Before(now): // the look has not seen what led to the state
			return false
		case s.Topic == Parking:
			return look.PastFailure
		}
		// A state from after the last look may have followed the advance.
		return s.Topic.is(setback) && (look.Excused || hasAdvanced && s.setAt.Before(w.lookedAt))
	})
	// A shard that has just been named as parked is not named again, unless something else has gone wrong since.
	parking := p.states[key][Parking]
	justParked := parking != nil && now.Sub(parking.setAt) < backoff.LongestDelay
	if justParked && look.BusyFor > 0 && parking.setAt.Before(w.lookedAt) { // the next attempt has begun
		justParked = false
	}
	blocked := false
	for _, s := range p.states[key] {
		blocked = blocked || s.Topic.is(blocker) && s.lasted(now) >= NoticeAfter
		justParked = justParked && (!s.Topic.is(call|setback) || !s.setAt.After(parking.setAt))
	}
	switch {
	case hasAdvanced, justParked:
		return advanced
	case look.Excused && !blocked, paused && look.Held:
		return excused
	}
	return still
}

// clearLeftovers ends the states that nobody else will: those of shards
// that are no longer this client's, and those of calls that are no longer made.
func (w *Watch) clearLeftovers(now time.Time) {
	kept := make(map[Key]bool, len(w.watched))
	for key, s := range w.watched {
		kept[Key{s.Stream, key.ShardID}] = true
	}
	w.problems.clearAll(func(s *state) bool {
		if s.Topic.is(call) {
			return now.Sub(s.setAt) >= w.problems.config.StallAfter
		}
		// A shard's goroutine may set a state just before the shard is watched.
		return (s.Topic.is(setback|blocker) || s.Topic == Parking) && !kept[s.Key()] && !s.setAt.After(w.lookedAt)
	})
}

func (w *Watch) judge(key model.LeaseKey, s *watched, joined bool) (v verdict, troubled bool) {
	limit := w.problems.config.StallAfter
	cause := w.problems.latestCause(Key{s.Stream, key.ShardID})
	if cause.Topic == Unreleased { // the wait for the lease was excused in vain
		s.clock.still = max(s.clock.still, cause.setAt.Sub(cause.Since))
	}
	stillFor := s.clock.stillFor(s.last)
	if stillFor < NoticeAfter || stillFor < limit && !s.last.Retrying {
		return verdict{}, false
	}

	v.Subject = Subject{Stream: s.Stream}
	concernsStream := key.ShardID == "" || cause.Topic == Completion
	if !concernsStream {
		v.Subject = s.describe(key)
	}
	if s.last.Record != nil {
		v.Record = &Record{Record: *s.last.Record, Lag: v.Lag}
	}
	if stillFor < limit {
		v.Topic = retrying
		v.Err = fmt.Errorf("%s: %w", v.Name(), s.last.WaitsFor)
		return v, true
	}

	var why error
	switch {
	case !joined:
		why = errors.New("this client is not in its fleet, and cannot tell whether another is reading")
	case s.last.WaitsFor != nil:
		why = s.last.WaitsFor
	case key.ShardID == "":
		why = errors.New("the leader has made no plan for it")
	case cause.Err != nil:
		why = cause.Err
		v.explainedBy = cause.Topic
	default:
		why = errors.New("no call has failed, and none has brought a record or reached the tip")
	}
	if !joined || concernsStream {
		why = w.withFailingCall(why)
	}
	v.Topic = Stall
	v.Err = stallError(v.Subject, s.last.Record, why, limit)
	return v, true
}

func (s *watched) describe(key model.LeaseKey) Subject {
	if s.Shard != nil {
		return s.Shard.Describe()
	}
	return Subject{Stream: s.Stream, StreamID: key.StreamID, ShardID: key.ShardID}
}

// latestCause returns the last state that was set of those that can hold a shard up. It is zero if there is none.
func (p *Problems) latestCause(key Key) (latest state) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for topic, s := range p.states[key] {
		if topic.is(call|setback|blocker) && s.setAt.After(latest.setAt) {
			latest = *s
		}
	}
	return latest
}

// withFailingCall adds the most basic call that keeps failing, to a cause that is not one shard's own.
func (w *Watch) withFailingCall(cause error) error {
	for _, problem := range w.problems.Trouble() {
		if problem.Topic.is(essential) && problem.Topic != Reading {
			return fmt.Errorf("%w: %w", cause, problem.Err)
		}
	}
	return cause
}

// publish reports whether a stall has begun or ended.
func (w *Watch) publish(verdicts map[finding]verdict) (news bool) {
	for before := range w.found {
		_, goesOn := verdicts[before]
		if !goesOn {
			w.problems.Clear(Subject{Stream: before.Stream, ShardID: before.ShardID}, before.topic)
			news = news || before.topic == Stall
		}
	}
	found := make(map[finding]bool, len(verdicts))
	for _, f := range slices.SortedFunc(maps.Keys(verdicts), byShard) {
		w.problems.set(verdicts[f].Problem, verdicts[f].explainedBy)
		found[f] = true
		news = news || f.topic == Stall && !w.found[f]
	}
	w.found = found
	return news
}

func byShard(a, b finding) int {
	return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.ShardID, b.ShardID))
}

func stallError(subject Subject, record *source.Record, cause error, limit time.Duration) error {
	at := ""
	if record != nil {
		at = ", at record " + record.String()
	}
	return fmt.Errorf("%w: %s has stood still for over %s%s: %w", model.ErrStalled, subject.Name(), limit, at, cause)
}
