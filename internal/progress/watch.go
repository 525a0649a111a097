// Package progress judges every shard that a client is responsible for by its outcome
// alone: it advances, it is caught up, it waits as it was asked to, or it is stalled.
// Causes are collected only to explain a stall, so one that nobody foresaw is found too.
package progress

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// NoticeAfter is how long a failure must last to be shown as trouble before it is a stall.
	NoticeAfter = 5 * time.Second
	// repeatAfter is how often a stall that goes on is reported again.
	repeatAfter = 2 * time.Minute
	// These keep a client's row small, whatever is wrong.
	maxUnproven, maxParked, maxStallTexts, maxStallText = 16, 16, 3, 600
)

// Trouble is something that is wrong now.
type Trouble struct {
	health.Subject
	Reason health.Reason
	Err    error
	Record *source.Record
}

func (t Trouble) name() string { return model.DeclinedName(t.Stream, t.ShardID) }

// Assignment is a shard that the client should be reading, or without a ShardID a
// stream for which it has no plan. Shard is nil while there is no goroutine for it.
type Assignment struct {
	Stream string
	Shard  *Shard
}

// Watch lasts for one Run, through any number of leases and memberships. It is safe for concurrent use.
type Watch struct {
	stallAfter time.Duration

	mu         sync.Mutex
	watched    map[model.LeaseKey]*watched
	fromLeader []Trouble
	trouble    []Trouble            // at the last Look, stalls first
	reportedAt map[string]time.Time // of each stall, by name
	unproven   bool                 // some shard was, at the last Look
	unplanned  map[string]span      // by stream: its last wait for a plan
}

type span struct{ from, to time.Time }

type watched struct {
	Assignment
	last  look // at Shard
	cause Cause
	clock health.StallClock
	fresh bool // not yet looked at
}

// NewWatch returns a Watch of streams that have no plan yet.
func NewWatch(maxAge time.Duration, streams []string) *Watch {
	w := &Watch{stallAfter: maxAge + health.StallMargin, unplanned: map[string]span{}}
	unplanned := map[model.LeaseKey]Assignment{}
	for _, name := range streams {
		unplanned[model.LeaseKey{StreamID: name}] = Assignment{Stream: name}
	}
	w.Follow(unplanned)
	return w
}

// StallAfter is how long a shard must stand still to be stalled.
func (w *Watch) StallAfter() time.Duration { return w.stallAfter }

// Follow replaces what is watched. A shard that stays keeps its clock.
func (w *Watch) Follow(assignments map[model.LeaseKey]Assignment) {
	w.mu.Lock()
	defer w.mu.Unlock()
	next := make(map[model.LeaseKey]*watched, len(assignments))
	for key, a := range assignments {
		s := w.watched[key]
		if s == nil {
			s = &watched{Assignment: a, fresh: true}
		} else if s.Shard != a.Shard {
			if s.update(time.Now()) {
				s.clock.Look(health.Advanced, 0)
			}
			s.Shard, s.last, s.clock.Proven = a.Shard, look{}, false
		}
		next[key] = s
	}
	for key, s := range w.watched {
		if now := time.Now(); key.ShardID == "" && next[key] == nil {
			w.unplanned[s.Stream] = span{now.Add(-s.clock.StillFor()), now}
		}
	}
	w.watched = next
}

// Adopt adds every shard of a plan to what is watched, until the next Follow.
func (w *Watch) Adopt(p model.Plan) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, planned := range p.Streams {
		for shardID := range planned.Shards {
			key := model.LeaseKey{StreamID: planned.ID(), ShardID: shardID}
			w.watched[key] = cmp.Or(w.watched[key], &watched{Assignment: Assignment{Stream: name}, fresh: true})
		}
	}
}

// Forget is for a stream that is no longer read. Follow may not be called for long, if the client is out of its fleet.
func (w *Watch) Forget(stream string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.watched, func(_ model.LeaseKey, s *watched) bool { return s.Stream == stream })
	w.trouble = slices.DeleteFunc(slices.Clone(w.trouble), func(t Trouble) bool { return t.Stream == stream })
	delete(w.unplanned, stream)
}

// vouchesFor reports whether the leader may take a shard to be well. The leader times one that
// has begun to stand still as well, since a move would start its holder's clock again.
func (w *Watch) vouchesFor(s *watched) bool {
	return s.clock.Proven && s.clock.StillFor() < w.stallAfter/4
}

// update takes another look, and reports whether the shard has advanced.
func (s *watched) update(now time.Time) (advanced bool) {
	if s.Shard == nil {
		return false
	}
	before := s.last
	s.last = s.Shard.look(now)
	if advanced = s.last.advancedSince(before); s.last.cause.Err != nil || advanced || s.last.excused {
		s.cause = s.last.cause
	}
	return advanced
}

// Lead replaces what the leader has found. A wait is a stall once it has lasted for limit.
func (w *Watch) Lead(waits []plan.Wait, limit time.Duration, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var found []Trouble
	for _, wait := range waits {
		// A shard that has had no room ever since it was planned has also waited for that plan.
		if before := w.unplanned[wait.Stream]; errors.Is(wait.Cause, model.ErrNoRoom) && !wait.Since.After(before.to) && before.from.Before(wait.Since) {
			wait.Since = before.from
		}
		subject := health.Subject{Stream: wait.Stream, StreamID: wait.StreamID, ShardID: wait.ShardID}
		if now.Sub(wait.Since) >= limit {
			found = append(found, w.stall(subject, wait.Cause, nil))
		} else if errors.Is(wait.Cause, model.ErrNoRoom) {
			found = append(found, early(subject, Cause{Err: wait.Cause, Reason: health.NoRoom}, nil))
		}
	}
	w.fromLeader = found
}

// Surroundings are what concerns all of a client's shards.
type Surroundings struct {
	Paused, Joined bool
	Failing        []health.Failure
}

// Look judges the time that has elapsed since the last. It returns the stalls to report
// now, and whether the leader should hear of the change without waiting for a heartbeat.
func (w *Watch) Look(around Surroundings, elapsed time.Duration, now time.Time) (report []Trouble, news bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	found, wasUnproven := map[string]Trouble{}, w.unproven
	for _, t := range w.fromLeader {
		found[t.name()] = t
	}
	w.unproven = false
	for key, sign := range w.signs(around.Paused, now) {
		s := w.watched[key]
		if s.clock.Look(sign, elapsed); s.fresh && sign == health.Still { // it came at some time since the last look
			s.clock = health.StallClock{}
		}
		s.clock.Revoke(s.last.cause.StillFor)
		s.fresh, w.unproven = false, w.unproven || !w.vouchesFor(s) && key.ShardID != ""
		// The holder knows the cause better than the leader does.
		if t, ok := w.judge(key, s, around); ok && (t.Reason == health.Stalled || found[t.name()].Reason != health.Stalled) {
			found[t.name()] = t
		}
	}
	w.trouble = slices.SortedFunc(maps.Values(found), func(a, b Trouble) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), byName(a, b))
	})
	for _, failure := range around.Failing {
		if _, named := found[Trouble{Subject: failure.Subject}.name()]; !named {
			w.trouble = append(w.trouble, Trouble{Subject: failure.Subject, Reason: health.ReasonOf(failure.Err), Err: failure.Err})
		}
	}
	report, changed := w.due(now)
	return report, changed || wasUnproven && !w.unproven
}

func rank(t Trouble) int {
	if t.Reason == health.Stalled {
		return 0
	}
	return 1
}

func (w *Watch) signs(paused bool, now time.Time) map[model.LeaseKey]health.Sign {
	memoryMoves := false
	signs, callsReturned := make(map[model.LeaseKey]health.Sign, len(w.watched)), false
	for key, s := range w.watched {
		calls := s.last.calls
		switch {
		case s.update(now), s.last.parked: // which is reported as that
			signs[key] = health.Advanced
		case s.last.excused || paused && s.last.held:
			signs[key] = health.Excused
		default:
			signs[key] = health.Still
		}
		callsReturned = callsReturned || s.last.calls > calls
		memoryMoves = memoryMoves || s.last.calls > calls && s.last.takesTurns
	}
	for key, s := range w.watched {
		if s.last.queued && callsReturned || s.last.needsMemory && memoryMoves { // it is in a queue that moves
			signs[key] = health.Advanced
		}
	}
	return signs
}

func (w *Watch) judge(key model.LeaseKey, s *watched, around Surroundings) (t Trouble, troubled bool) {
	still, cause := s.clock.StillFor(), s.cause
	if still < NoticeAfter || still < w.stallAfter && cause.Reason == "" {
		return t, false
	}
	subject := health.Subject{Stream: s.Stream}
	if key.ShardID != "" && !cause.Done {
		if subject.StreamID, subject.ShardID = key.StreamID, key.ShardID; s.Shard != nil {
			subject = s.Shard.Describe()
		}
	}
	if still < w.stallAfter {
		return early(subject, cause, s.last.record), true
	}
	switch {
	case !around.Joined:
		cause.Err = errors.New("this client is not in its fleet, and cannot tell whether another is reading")
	case cause.Err == nil && key.ShardID == "":
		cause.Err = errors.New("the leader has made no plan for it")
	case cause.Err == nil && s.Shard == nil:
		cause.Err = errors.New("this client has no room for it until another shard has drained; see WithMaxShards")
	}
	if len(around.Failing) > 0 && (!around.Joined || key.ShardID == "" || cause.Done) {
		cause.Err = fmt.Errorf("%w: %w", cause.Err, around.Failing[0].Err)
	}
	return w.stall(subject, cause.Err, s.last.record), true
}

func early(subject health.Subject, cause Cause, record *source.Record) Trouble {
	return Trouble{subject, cause.Reason, fmt.Errorf("%s: %w", shardName(subject.ShardID, subject.Stream), cause.Err), record}
}

func (w *Watch) stall(subject health.Subject, cause error, record *source.Record) Trouble {
	at := ""
	if record != nil {
		at = ", at record " + record.String()
	}
	return Trouble{subject, health.Stalled, fmt.Errorf("%w: %s has stood still for over %s%s: %w",
		model.ErrStalled, shardName(subject.ShardID, subject.Stream), w.stallAfter, at, cmp.Or(cause, errUnknown)), record}
}

var errUnknown = errors.New("no call has failed, and none has brought a record or reached the tip")

// due returns the stalls that are new or have not been reported lately, and whether any has begun or ended.
func (w *Watch) due(now time.Time) (report []Trouble, changed bool) {
	reportedAt := map[string]time.Time{}
	for _, t := range w.trouble {
		if t.Reason != health.Stalled {
			break
		}
		at, known := w.reportedAt[t.name()]
		if changed = changed || !known; !known || now.Sub(at) >= max(repeatAfter, w.stallAfter) {
			at, report = now, append(report, t)
		}
		reportedAt[t.name()] = at
	}
	changed, w.reportedAt = changed || len(reportedAt) != len(w.reportedAt), reportedAt
	return report, changed
}

// Trouble returns what the last Look found, with the shards that are parked now after the stalls.
func (w *Watch) Trouble() []Trouble {
	w.mu.Lock()
	defer w.mu.Unlock()
	parked := w.parked(time.Now())
	trouble := slices.DeleteFunc(slices.Clone(w.trouble), func(t Trouble) bool {
		_, found := slices.BinarySearchFunc(parked, t, byName)
		return found
	})
	trouble = append(parked, trouble...)
	slices.SortStableFunc(trouble, func(a, b Trouble) int { return cmp.Compare(rank(a), rank(b)) })
	return trouble
}

func byName(a, b Trouble) int { return cmp.Compare(a.name(), b.name()) }

func (w *Watch) parked(now time.Time) (trouble []Trouble) {
	for _, s := range w.watched {
		if s.Shard == nil {
			continue
		} else if p := s.Shard.Parked(); p != nil {
			t := Trouble{s.Shard.Describe(), health.Parked, p.Err, &p.Record}
			if now.Sub(p.since) >= w.stallAfter {
				t.Err = w.stall(t.Subject, p.Err, nil).Err
			}
			trouble = append(trouble, t)
		}
	}
	slices.SortFunc(trouble, byName)
	return trouble
}

// Summary returns what the client's row should say.
func (w *Watch) Summary() model.ClientProgress {
	w.mu.Lock()
	defer w.mu.Unlock()
	summary := model.ClientProgress{Stalls: map[string]string{}, Stalled: len(w.reportedAt)}
	for key, s := range w.watched {
		if key.ShardID != "" && !w.vouchesFor(s) {
			summary.Unproven = append(summary.Unproven, model.DeclinedName(s.Stream, key.ShardID))
		}
	}
	slices.Sort(summary.Unproven)
	summary.Unproven = summary.Unproven[:min(len(summary.Unproven), maxUnproven)]
	for _, t := range w.parked(time.Now()) {
		if len(summary.Parked) < maxParked {
			summary.Parked = append(summary.Parked, t.name())
		}
	}
	for _, t := range w.trouble {
		if t.Reason == health.Stalled && len(summary.Stalls) < maxStallTexts {
			summary.Stalls[t.name()] = model.Shorten(t.Err.Error(), maxStallText)
		}
	}
	return summary
}
