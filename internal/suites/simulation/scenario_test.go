package simulation

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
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

// climate is the worst that a scenario may do. Only a hostile one can excuse a repeat.
type climate int

const (
	planned climate = iota // joins, stops, reshards and Pause
	benign                 // also faults that no membership should lapse under
	hostile                // also crashes, freezes, partitions and drains that time out
)

func (c climate) String() string { return [...]string{"planned", "benign", "hostile"}[c] }

// scenario is what a seed stands for.
type scenario struct {
	seed                          uint64
	climate                       climate
	streams                       []string
	shards                        []int // by stream
	kinesisLatency, dynamoLatency time.Duration
	clockOffset                   time.Duration
	length                        time.Duration // in which steps begin and records are written
	stopAfter                     time.Duration // zero for no stop position
	aggregates, byLoad            bool
	recordsPerTick, padding       int
	founders                      int
	steps                         []step
}

type step struct {
	action
	at, lasts time.Duration
}

func newScenario(seed uint64) scenario {
	d := newDice(seed, 0)
	s := scenario{
		seed: seed, climate: pick(d, planned, benign, hostile, hostile, hostile),
		streams: []string{"a"}, shards: []int{1 + d.below(4)},
		kinesisLatency: d.between(2*ms, 40*ms), dynamoLatency: d.between(2*ms, 20*ms),
		length: d.between(8*time.Second, 18*time.Second), founders: 1 + d.below(3),
		aggregates: d.percent(40), byLoad: d.percent(15), recordsPerTick: 1 + d.below(3), padding: pick(d, 0, 0, 400),
	}
	if d.percent(25) {
		s.streams, s.shards = []string{"a", "b"}, []int{1 + d.below(2), 1 + d.below(2)}
	}
	if s.byLoad && d.percent(30) {
		s.length += 20 * time.Second // a shard's load takes that long to measure
	}
	if d.percent(30) {
		s.clockOffset = d.between(-2*time.Hour, 2*time.Hour)
	}
	if d.percent(12) {
		s.stopAfter = d.between(s.length/2, s.length).Truncate(producerTick) + producerTick/2
	}
	allowed := slices.DeleteFunc(slices.Clone(actions), func(a action) bool { return a.climate > s.climate })
	worst := slices.DeleteFunc(slices.Clone(actions), func(a action) bool { return a.climate != s.climate })
	for range 4 + d.below(8) {
		s.steps = append(s.steps, step{pick(d, pick(d, allowed, allowed, worst)...), d.between(0, s.length), d.between(300*ms, 7*time.Second)})
	}
	slices.SortStableFunc(s.steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return s
}

// profile is one client's settings, and how its application behaves.
type profile struct {
	name                        string
	streams                     []string
	maxAge, check, commit, scan time.Duration
	budget                      int64
	maxShards, maxRecords       int
	keyConcurrency, batch       int
	batchWait                   time.Duration
	batched, manual, fanOut     bool
	rescan, byLoad              bool
	// Each call, and each manual acknowledgement, takes a random time up to these.
	callTime, ackTime time.Duration
	flaky             bool // some calls fail, and are retried
	impatient         bool // its drain timeout is too short for its handler
}

func (s *scenario) newProfile(n int) *profile {
	d := newDice(s.seed, uint64(100+n))
	p := &profile{
		name: fmt.Sprint("c", n), streams: s.streams,
		maxAge: pick(d, 2000*ms, 3000*ms, 4000*ms), check: pick(d, 400*ms, 500*ms, 1000*ms),
		commit: pick(d, 300*ms, 1000*ms, 3000*ms), scan: pick(d, 250*ms, 500*ms, 1000*ms),
		budget: pick[int64](d, 1, 4<<10, 64<<10, 256<<20, 256<<20), maxRecords: pick(d, 10, 10_000, 10_000),
		maxShards: pick(d, 0, 0, 0, 1, 2), keyConcurrency: 1,
		manual: d.percent(45), fanOut: d.percent(25), rescan: d.percent(50), byLoad: s.byLoad && d.percent(90),
		callTime: pick(d, 0, 5*ms, 40*ms, 120*ms), ackTime: pick(d, 0, 100*ms, 900*ms),
		flaky: s.climate >= benign && d.percent(15), impatient: s.climate == hostile && d.percent(15),
	}
	if p.impatient {
		p.callTime, p.ackTime = 200*ms, 900*ms
	}
	if s.stopAfter == 0 && d.percent(20) {
		p.streams = s.streams[:1]
	}
	switch d.below(4) {
	case 0:
		p.keyConcurrency = pick(d, 2, 8)
	case 1:
		p.batched, p.batch, p.batchWait = true, pick(d, 0, 3, 20), pick(d, 50*ms, 1500*ms)
	}
	return p
}

func (p *profile) options() []kinlease.Option {
	options := []kinlease.Option{
		kinlease.WithClientName(p.name), kinlease.WithLogger(slog.New(slog.DiscardHandler)),
		kinlease.WithClientRecordMaxAge(p.maxAge), kinlease.WithShardCheckFrequency(p.check),
		kinlease.WithCommitFrequency(p.commit), kinlease.WithScanInterval(p.scan),
		kinlease.WithMaxBufferedBytes(p.budget), kinlease.WithMaxRecords(p.maxRecords),
	}
	add := func(wanted bool, option kinlease.Option) {
		if wanted {
			options = append(options, option)
		}
	}
	add(len(p.streams) > 1, kinlease.WithStreams(p.streams[1:]...))
	add(p.maxShards > 0, kinlease.WithMaxShards(p.maxShards))
	add(p.keyConcurrency > 1, kinlease.WithKeyConcurrency(p.keyConcurrency))
	add(p.batch > 0, kinlease.WithBatch(p.batch, 4<<10, p.batchWait))
	add(p.manual, kinlease.WithManualCheckpointing())
	add(p.fanOut, kinlease.WithEnhancedFanOut("simulation"))
	add(p.rescan, kinlease.WithImmediateRescan())
	add(p.byLoad, kinlease.WithBalanceByLoad())
	add(p.flaky, kinlease.WithRetries(1, 50*ms))
	add(p.impatient, kinlease.WithDrainTimeout(50*ms))
	return options
}

// features names what a client exercises, for the totals.
func (p *profile) features() map[string]bool {
	return map[string]bool{
		"several streams": len(p.streams) > 1, "max shards": p.maxShards > 0, "key concurrency": p.keyConcurrency > 1,
		"batches": p.batched, "manual acks": p.manual, "fan-out": p.fanOut, "balance by load": p.byLoad,
		"a tiny budget": p.budget <= 4<<10, "retries": p.flaky,
	}
}

func (p *profile) String() string {
	var features []string
	for feature, used := range p.features() {
		if used {
			features = append(features, feature)
		}
	}
	slices.Sort(features)
	return fmt.Sprintf("%s: max age %s, check %s, commit %s, scan %s, budget %d, calls up to %s, with %q",
		p.name, p.maxAge, p.check, p.commit, p.scan, p.budget, p.callTime, features)
}
