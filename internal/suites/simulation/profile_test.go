package simulation

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/kinlease/kinlease"
)

const tinyBudget = 4 << 10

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
	thinsScans                  bool // it scans more often than scan says, except while a shard is quiet
	// Each call, and each manual acknowledgement, takes a random time up to these.
	callTime, ackTime time.Duration
	flaky             bool // some calls fail, and are retried
	impatient         bool // its drain timeout is too short for its handler
	slow              bool // in a long scenario: calls or acknowledgements take many seconds
	obedient          bool // calls fail once the context given to Run is cancelled
	// With either of these, a record that has failed is skipped.
	deadLetters, tolerant        bool
	ackTimeout                   time.Duration // zero for the default, which is never reached
	noAckTimeout, growingBackoff bool
	pulls, parks, hasSink        bool
	maxUnacked                   int
	hoards                       bool // it holds its acknowledgements for longer than a drain, unless it is told of one
}

func (p *profile) skips() bool { return p.deadLetters || p.tolerant }

func (s *scenario) newProfile(n int) *profile {
	d := newDice(s.seed, uint64(100+n))
	p := &profile{
		name: fmt.Sprint("c", n), streams: s.streams,
		maxAge: pick(d, 2000*ms, 3000*ms, 4000*ms), check: pick(d, 400*ms, 500*ms, 1000*ms),
		commit: pick(d, 300*ms, 1000*ms, 3000*ms), scan: pick(d, 250*ms, 500*ms, 1000*ms),
		budget: pick[int64](d, 1, tinyBudget, 64<<10, 256<<20, 256<<20), maxRecords: pick(d, 10, 10_000, 10_000),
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
	if s.poisoned {
		p.deadLetters = d.percent(60)
		p.tolerant, p.obedient = !p.deadLetters || d.percent(30), d.percent(50)
		p.ackTimeout = pick(d, 0, 1500*ms, 3000*ms)
	}
	if s.long {
		p.lengthen(d)
	}
	p.fanOut = p.fanOut && !s.hasTables
	p.parks, p.hasSink = s.parks, s.hasSink
	p.drawFlow(d)
	p.thinsScans = !p.fanOut && d.percent(30)
	return p
}

func (p *profile) drawFlow(d *dice) {
	if p.pulls = d.percent(25); p.pulls {
		p.manual, p.flaky = true, false
		p.callTime = min(p.callTime, 40*ms) // one goroutine pulls for every shard
	}
	if p.pulls || p.hasSink {
		p.keyConcurrency = 1
	}
	p.noAckTimeout, p.growingBackoff = p.ackTimeout == 0 && d.percent(30), p.flaky && d.percent(50)
	switch {
	case p.slow:
	case p.manual && p.ackTimeout == 0 && d.percent(15):
		p.hoards = true
	case d.percent(25) && (!p.manual || p.ackTime <= 100*ms && p.ackTimeout == 0):
		p.maxUnacked = pick(d, 1, 3, 20)
	}
}

// lengthen suits a profile to a long scenario. Some of its waits outlast the time
// after which a stall is reported, and are none.
func (p *profile) lengthen(d *dice) {
	const s = time.Second
	p.maxAge, p.check = pick(d, 12*s, 20*s), pick(d, 3*s, 5*s)
	p.commit, p.scan = pick(d, 3*s, 10*s), pick(d, 2*s, 2*s, 5*s, 5*s, 5*s, 60*s)
	if p.batch > 0 && d.percent(30) {
		p.batchWait = 60 * s
	}
	if p.slow = !p.impatient && p.ackTimeout == 0 && d.percent(25); p.slow {
		p.callTime, p.ackTime = pick(d, 0, 6*s), 70*s
	}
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
	add(p.noAckTimeout, kinlease.WithAckTimeout(0))
	add(p.growingBackoff, kinlease.WithMaxRetryBackoff(time.Second))
	add(p.parks, kinlease.WithParking())
	add(p.maxUnacked > 0, kinlease.WithMaxUnacked(p.maxUnacked))
	add(p.manual && !p.pulls, kinlease.WithManualCheckpointing())
	add(p.fanOut, kinlease.WithEnhancedFanOut("simulation"))
	add(p.thinsScans, kinlease.WithScanInterval(max(200*ms, p.scan/4)))
	add(p.thinsScans, kinlease.WithMaxScanInterval(p.scan))
	add(p.rescan, kinlease.WithImmediateRescan())
	add(p.byLoad, kinlease.WithBalanceByLoad())
	add(p.flaky, kinlease.WithRetries(1, 50*ms))
	add(p.impatient, kinlease.WithDrainTimeout(50*ms))
	add(p.slow, kinlease.WithDrainTimeout(5*time.Minute))
	add(p.tolerant, kinlease.WithFailureTolerance(1000, 1000))
	add(p.ackTimeout > 0, kinlease.WithAckTimeout(p.ackTimeout))
	return options
}

// features names what a client exercises, for the totals.
func (p *profile) features() map[string]bool {
	return map[string]bool{
		"several streams": len(p.streams) > 1, "max shards": p.maxShards > 0, "key concurrency": p.keyConcurrency > 1,
		"batches": p.batched, "manual acks": p.manual, "fan-out": p.fanOut, "balance by load": p.byLoad,
		"a tiny budget": p.budget <= tinyBudget, "retries": p.flaky, "a slow application": p.slow, "a failure handler": p.deadLetters,
		"a failure tolerance": p.tolerant, "an ack timeout": p.ackTimeout > 0, "too short a drain": p.impatient,
		"pulling": p.pulls, "parking": p.parks, "a sink": p.hasSink, "max unacked": p.maxUnacked > 0, "acks at a drain": p.hoards,
		"no ack timeout": p.noAckTimeout, "a growing backoff": p.growingBackoff, "a max scan interval": p.thinsScans,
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
