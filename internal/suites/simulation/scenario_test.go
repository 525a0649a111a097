package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/fake"
)

const ms = time.Millisecond

// dice is a seeded source of choices for any goroutine.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func newDice(seed, use uint64) *dice { return &dice{source: rand.New(rand.NewPCG(seed, use))} }

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source.IntN(n)
}

func (d *dice) percent(p int) bool { return d.below(100) < p }

func (d *dice) between(low, high time.Duration) time.Duration {
	return low + time.Duration(d.below(int((high-low)/ms)+1))*ms
}

func pick[T any](d *dice, from ...T) T { return from[d.below(len(from))] }

// climate is the worst that a scenario may do. Only from hostile on can it excuse a repeat.
type climate int

const (
	planned  climate = iota // joins, stops, reshards and Pause
	benign                  // also faults that no membership should lapse under, and records that fail
	hostile                 // also crashes, freezes, partitions, bad hooks and clients that half work
	damaging                // also one kind of damage
)

func (c climate) String() string { return [...]string{"planned", "benign", "hostile", "damaging"}[c] }

// damage destroys records or rows. A scenario has only one kind, since a fleet
// that has lost its rows cannot know which records it has lost too.
type damage string

const (
	toTables     damage = "rows deleted or restored"
	byRetention  damage = "records that expire"
	byRecreation damage = "recreated streams"
)

// scenario is what a seed stands for.
type scenario struct {
	seed         uint64
	climate      climate
	damage       damage
	aimsAtStalls bool
	hasTables    bool
	// long scenarios last minutes, so that stalls come due. Their periods are about
	// ten times as long, which keeps their cost that of the others.
	long    bool
	streams []string
	shards  []int // by stream
	aws     fake.Options
	answers []string // names the undocumented answers in aws

	clockOffset time.Duration
	tick        time.Duration // of the producer
	length      time.Duration // in which steps begin and records are written
	stopAfter   time.Duration // zero for no stop position
	// absence is added halfway through, and passes with no client running. That costs
	// nothing, and Kinesis cannot state a retention of less than an hour.
	absence             time.Duration
	retentions          []retention     // after the first
	resets              []time.Duration // of a stopped fleet
	errands             []errand
	idleFrom, idleUntil time.Duration // in which no record is written

	aggregates, byLoad, ignoresKeys bool
	poisoned                        bool // some records always fail, and every client skips those
	parks, hasSink                  bool // every client does
	recordsPerTick, padding         int
	founders                        int
	steps                           []step
}

type step struct {
	action
	at, lasts time.Duration
}

func newScenario(seed uint64) scenario {
	d := newDice(seed, 0)
	s := scenario{
		seed: seed, climate: pick(d, planned, planned, benign, benign, hostile, hostile, hostile, hostile, damaging, damaging),
		streams: []string{"a"}, shards: []int{1 + d.below(4)}, long: d.percent(25), tick: 200 * ms,
		length: d.between(8*time.Second, 18*time.Second), founders: 1 + d.below(3),
		aggregates: d.percent(40), byLoad: d.percent(15), recordsPerTick: 1 + d.below(3), padding: pick(d, 0, 0, 400),
	}
	s.aws.KinesisLatency, s.aws.DynamoLatency = d.between(2*ms, 40*ms), d.between(2*ms, 20*ms)
	s.aws.Kinesis.Retention = day
	s.poisoned = s.climate >= benign && d.percent(20)
	if s.climate == damaging {
		s.damage = pick(d, toTables, toTables, byRetention, byRetention, byRecreation)
	}
	s.long = s.long || s.damage == byRetention
	switch {
	case s.long:
		s.shards, s.founders = []int{1 + d.below(2)}, 1+d.below(2)
		s.tick, s.length = 2*time.Second, d.between(60*time.Second, 130*time.Second)
		if d.percent(30) {
			s.idleFrom = d.between(0, s.length/3)
			s.idleUntil = s.idleFrom + 70*time.Second
		}
	case s.byLoad && d.percent(30):
		s.length += 20 * time.Second // a shard's load takes that long to measure
	}
	if s.damage == byRetention {
		s.drawRetention(newDice(seed, 5))
	}
	if d.percent(25) {
		s.streams, s.shards = []string{"a", "b"}, []int{1 + d.below(2), 1 + d.below(2)}
	}
	if d.percent(30) {
		s.clockOffset = d.between(-2*time.Hour, 2*time.Hour)
	}
	if s.damage != byRecreation && d.percent(12) {
		s.stopAfter = s.stretch(d.between(s.length/2, s.length).Truncate(s.tick) + s.tick/2)
	}
	s.drawAnswers(newDice(seed, 3))
	s.drawSteps(d)
	s.drawServices(newDice(seed, 4))
	s.drawResets(newDice(seed, 6))
	s.drawErrands(newDice(seed, 20))
	slices.SortStableFunc(s.steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return s
}

// drawServices adds what needs steps of its own: parking, a sink, and streams that come and go.
func (s *scenario) drawServices(d *dice) {
	add := func(times int, a action) {
		for range times {
			lasts := d.between(300*ms, 7*time.Second)
			if s.long {
				lasts = d.between(5*time.Second, 110*time.Second)
			}
			s.steps = append(s.steps, step{a, s.stretch(d.between(0, s.length)), lasts})
		}
	}
	if s.parks = s.climate >= benign && !s.poisoned && d.percent(20); s.parks {
		add(1+d.below(2), action{"records park their shards", benign, failRecords})
	}
	// The sink stores no skipped record, and its fence and its keys rest on the epochs and on the stream's id.
	s.hasSink = !s.poisoned && s.stopAfter == 0 && s.damage != toTables && s.damage != byRecreation && d.percent(25)
	if s.hasSink && s.climate >= hostile {
		add(d.below(3), action{"the sink is restored", hostile, restoreSink})
	}
	if len(s.streams) > 1 && s.stopAfter == 0 && d.percent(60) {
		add(1+d.below(5), action{"a stream is added or removed", planned, changeStreams})
	}
}

// stretch moves a time in the second half to after the absence.
func (s *scenario) stretch(at time.Duration) time.Duration {
	if at < s.length/2 {
		return at
	}
	return at + s.absence
}

func (s *scenario) drawSteps(d *dice) {
	allowed := slices.DeleteFunc(slices.Concat(actions, partialFaults), func(a action) bool {
		// The checker dates expiry by its own clock, and an old listing must be of the same stream.
		return a.climate > s.climate || a.name == "clock jump" && s.damage == byRetention || a.name == "odd listings" && s.damage == byRecreation
	})
	worst := slices.DeleteFunc(slices.Clone(allowed), func(a action) bool { return a.climate != min(s.climate, hostile) })
	add := func(a action) {
		lasts := d.between(300*ms, 7*time.Second)
		if s.long && a.climate != benign && d.percent(50) {
			lasts = d.between(40*time.Second, 110*time.Second)
		}
		s.steps = append(s.steps, step{a, s.stretch(d.between(0, s.length)), lasts})
	}
	count := 4 + d.below(8)
	if s.long {
		count = 2 + d.below(5)
	}
	for range count {
		add(pick(d, pick(d, allowed, allowed, worst)...))
	}
	if damages := damagingActions[s.damage]; damages != nil {
		for range 1 + d.below(2) {
			add(pick(d, damages...))
		}
	}
}

func (s *scenario) String() string {
	return fmt.Sprintf("%s of steps, absence %s, retention %s, stop after %s, damage %q, answers %q",
		s.length, s.absence, s.aws.Kinesis.Retention, s.stopAfter, s.damage, s.answers)
}
