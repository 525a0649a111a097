package health

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/model"
)

// NoticeAfter is how long a failure must last to be listed as trouble.
const NoticeAfter = 5 * time.Second

// Config is fixed for the life of a set of Problems.
type Config struct {
	// Tell passes a problem to the log and the Error hook. It waits for them only if the topic is Awaited.
	Tell func(Problem)
	// StallAfter is how long a shard must stand still to be stalled.
	StallAfter time.Duration
	Outages
}

// Problems has the states that hold now. A state is set and cleared. An event, such
// as a skip, is emitted. It is safe for concurrent use.
type Problems struct {
	config Config

	mu      sync.Mutex
	states  map[Key]map[Topic]*state
	streaks streaks
}

type state struct {
	Problem       // as last set, but Since is as first set
	setAt, toldAt time.Time
	// explainedBy is the state that a stall gives as its cause, and that is not listed beside the stall.
	explainedBy Topic
}

// New returns an empty set.
func New(config Config) *Problems {
	return &Problems{config: config, states: map[Key]map[Topic]*state{}, streaks: newStreaks()}
}

// Emit tells of an event.
func (p *Problems) Emit(problem Problem) {
	if problem.Topic.headline != "" {
		p.config.Tell(problem)
	}
}

// Set begins a state, or notes that the state goes on. It tells of that too, as often as the topic allows.
func (p *Problems) Set(problem Problem) { p.set(problem, nil) }

func (p *Problems) set(problem Problem, explainedBy Topic) {
	now := time.Now()
	next := &state{Problem: problem.Trimmed(), setAt: now, explainedBy: explainedBy}
	next.Since = cmp.Or(problem.Since, now)

	p.mu.Lock()
	states := p.states[problem.Key()]
	if states == nil {
		states = map[Topic]*state{}
		p.states[problem.Key()] = states
	}
	before := states[problem.Topic]
	if before != nil && !isNewParking(before.Problem, problem) {
		next.Since = model.Earlier(before.Since, next.Since)
		next.toldAt = before.toldAt
	}
	due := now.Sub(next.toldAt) >= problem.Topic.repeatAfter
	if due {
		next.toldAt = now
	}
	states[problem.Topic] = next
	p.mu.Unlock()

	if due {
		p.Emit(problem)
	}
}

func isNewParking(before, next Problem) bool {
	return next.Topic == Parking && before.Record.Compare(next.Record.Checkpoint) != 0
}

// Clear ends those of a subject's states that it has.
func (p *Problems) Clear(subject Subject, topics ...Topic) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear(subject.Key(), func(s *state) bool { return slices.Contains(topics, s.Topic) })
}

// clear needs the lock.
func (p *Problems) clear(key Key, ended func(*state) bool) {
	states := p.states[key]
	maps.DeleteFunc(states, func(_ Topic, s *state) bool { return ended(s) })
	if len(states) == 0 {
		delete(p.states, key)
	}
}

// clearAll ends the states of any subject that the function picks.
func (p *Problems) clearAll(ended func(*state) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key := range p.states {
		p.clear(key, ended)
	}
}

// Forget is for a stream that is no longer read: no call will come to end its failures.
func (p *Problems) Forget(stream string) {
	p.clearAll(func(s *state) bool { return s.Stream == stream && s.Topic != HookBlock && s.Topic != ErrorHookBlock })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streaks.forget(stream)
}

// End is for the end of the run. Only the failure of a pulled run stays, since nobody may come to ask for it.
func (p *Problems) End() {
	p.clearAll(func(s *state) bool { return s.Topic != PulledRunFailed })
}

// lasted is how long a state is known to have held. Only another attempt shows that a call still fails.
func (s *state) lasted(now time.Time) time.Duration {
	if s.Topic.is(call | blocker) {
		return s.setAt.Sub(s.Since)
	}
	return now.Sub(s.Since)
}

// Trouble returns the states that are listed, with stalls first and parked shards next.
func (p *Problems) Trouble() []Problem {
	now := time.Now()
	var trouble []Problem
	p.mu.Lock()
	for _, states := range p.states {
		stall := states[Stall]
		for topic, s := range states {
			lasted := s.lasted(now)
			switch {
			case stall != nil && stall.explainedBy == topic:
			case topic == Parking && lasted >= p.config.StallAfter:
				parked := s.Problem
				parked.Err = stallError(parked.Subject, nil, parked.Err, p.config.StallAfter)
				trouble = append(trouble, parked)
			case topic.is(urgent), topic.is(listed) && lasted >= NoticeAfter:
				trouble = append(trouble, s.Problem)
			}
		}
	}
	p.mu.Unlock()
	slices.SortFunc(trouble, func(a, b Problem) int {
		return cmp.Or(
			cmp.Compare(a.Topic.rank, b.Topic.rank),
			cmp.Compare(a.Stream, b.Stream),
			cmp.Compare(a.ShardID, b.ShardID),
			a.Since.Compare(b.Since),
		)
	})
	return trouble
}

// These keep a client's row small, whatever is wrong.
const maxParked, maxStallTexts, maxStallText = 16, 3, 600

// Summary returns what the client's row should say. The application's own words are in it only if withText is set.
func (p *Problems) Summary(withText bool) model.ClientProgress {
	summary := model.ClientProgress{Stalls: map[string]string{}}
	for _, problem := range p.Trouble() {
		name := model.QualifiedShardID(problem.Stream, problem.ShardID)
		if problem.Topic == Parking && len(summary.Parked) < maxParked {
			summary.Parked = append(summary.Parked, name)
		}
		if problem.Topic != Stall {
			continue
		}
		summary.Stalled++
		if len(summary.Stalls) == maxStallTexts {
			continue
		}
		text := guard.Redact(problem.Err)
		if withText {
			text = problem.Err.Error()
		}
		summary.Stalls[name] = model.Shorten(text, maxStallText)
	}
	return summary
}
