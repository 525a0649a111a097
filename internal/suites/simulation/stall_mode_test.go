package simulation

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
)

// This file has the scenarios that aim at stalls: many shards, faults that outlast the stall limit, and slow hooks.

var errDeclined = errors.New("the shard's local state is damaged")

// stallFaults each hold some shards up for as long as they last.
var stallFaults = []action{
	{"handlers hang", hostile, afflict(handlersHang)},
	{"handlers hang", hostile, afflict(handlersHang)},
	{"Acquired declines", hostile, afflict(acquiredDeclines)},
	{"crash loop that cannot read", hostile, blindCrashLoop},
}

func newStallScenario(seed uint64) scenario {
	d := newDice(seed, 10)
	s := scenario{
		seed: seed, aimsAtStalls: true, climate: hostile, long: true, tick: 2 * time.Second,
		streams: []string{"a"}, shards: []int{6 + d.below(15)}, founders: 1 + d.below(3),
		length: d.between(60*time.Second, 100*time.Second), aggregates: d.percent(20), parks: d.percent(20),
	}
	s.recordsPerTick = 1 + s.shards[0]/5
	s.aws.KinesisLatency = d.between(2*ms, 40*ms)
	s.aws.DynamoLatency = d.between(2*ms, 20*ms)
	s.aws.Kinesis.Retention = day
	s.hasSink = d.percent(15)

	add := func(a action, least, most time.Duration) {
		s.steps = append(s.steps, step{a, d.between(0, s.length/2), d.between(least, most)})
	}
	add(pick(d, stallFaults...), 60*time.Second, 200*time.Second)
	for range d.below(3) {
		add(pick(d, slices.Concat(stallFaults, partialFaults)...), 20*time.Second, 110*time.Second)
	}
	for range d.below(4) {
		add(pick(d, actions...), 300*ms, 7*time.Second)
	}
	if d.percent(60) {
		add(action{"slow hooks", hostile, afflict(hooksAreSlow)}, 60*time.Second, 200*time.Second)
	}
	if s.parks {
		add(action{"records park their shards", benign, failRecords}, 5*time.Second, 110*time.Second)
	}
	slices.SortStableFunc(s.steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return s
}

type ailment int

const (
	handlersHang ailment = iota
	acquiredDeclines
	hooksAreSlow
)

// affliction is an ailment of the application on some shards.
type affliction struct {
	ailment
	client string // empty for every client
	oneIn  int    // of the shards
	until  time.Duration
}

// afflictions is safe for concurrent use.
type afflictions struct {
	mu  sync.Mutex
	all []affliction
}

func afflict(what ailment) func(*world, *client, time.Duration) {
	return func(w *world, c *client, lasts time.Duration) {
		w.hinder(lasts)
		a := affliction{
			ailment: what, client: pick(w.plot, c.name, ""), oneIn: pick(w.plot, 1, 2, 5), until: w.now() + lasts,
		}
		w.afflictions.mu.Lock()
		defer w.afflictions.mu.Unlock()
		w.afflictions.all = append(w.afflictions.all, a)
	}
}

// afflictedFor returns how much longer the client has an ailment on a shard.
func (c *client) afflictedFor(what ailment, shardID string) (left time.Duration) {
	number := 0
	if shardID != "" {
		number = int(shardID[len(shardID)-1] - '0')
	}
	w := c.world
	w.afflictions.mu.Lock()
	defer w.afflictions.mu.Unlock()
	for _, a := range w.afflictions.all {
		if a.ailment == what && cmp.Or(a.client, c.name) == c.name && number%a.oneIn == 0 {
			left = max(left, a.until-w.now())
		}
	}
	return left
}

// dawdle makes a hook slow, but within the time that a hook is allowed.
func (c *client) dawdle(e kinlease.Event) {
	if c.afflictedFor(hooksAreSlow, e.ShardID) > 0 {
		c.world.busy.Add(1)
		defer c.world.busy.Add(-1)
		time.Sleep(c.world.chance.between(time.Second, 4*time.Second))
	}
}

// blindCrashLoop keeps restarting a client that can claim shards and never read them. The other clients
// may decline them meanwhile, so that they pass from one life to the next and only the leader can name them.
func blindCrashLoop(w *world, _ *client, lasts time.Duration) {
	w.hinder(lasts)
	if w.plot.percent(60) {
		w.afflictions.mu.Lock()
		declines := affliction{ailment: acquiredDeclines, oneIn: 5, until: w.now() + lasts}
		w.afflictions.all = append(w.afflictions.all, declines)
		w.afflictions.mu.Unlock()
	}
	var blind sync.Map // of client names
	w.inject(lasts, func(call fake.Call) fake.Fault {
		_, isBlind := blind.Load(call.Caller)
		if isBlind && call.Service == fake.Kinesis && call.Shard != "" {
			return fake.Fault{Break: fake.Silence}
		}
		return fake.Fault{}
	})
	life := w.plot.between(lasts/12, 30*time.Second+lasts/12)
	for at := time.Duration(0); at+life <= lasts; at += life {
		w.after(at, func() {
			if len(w.clients) >= mostStarts/2 {
				return
			}
			p := w.newProfile(len(w.clients))
			blind.Store(p.name, true)
			w.start(p)
			started := w.clients[len(w.clients)-1]
			w.after(life-ms, func() { crash(w, started, 0) })
		})
	}
}
