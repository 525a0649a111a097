package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease"
)

// violation is a broken promise.
type violation struct {
	verdict, detail string
	shard           shardName
	after           int // how many events had happened
}

// checker replays a history. It may rely on the order of events, but never on
// which of two goroutines runs first.
type checker struct {
	climate    climate
	counts     map[string]int
	violations []violation
	seen       int

	records   []*fate
	lastOfKey map[string]*fate
	shards    map[shardName]*shardState
	members   map[string]string // client row id -> name
	clients   map[string]*clientState
	repeats   []repeat
	coverage  time.Duration // how long a readable shard may go unowned; zero while that is not judged
}

// fate is what has become of a record.
type fate struct {
	record
	index    int   // in its shard
	previous *fate // of the same key
	acked    bool
	tenure   *tenure // that last delivered it
}

type shardState struct {
	parents      []shardName
	closed       bool
	records      []*fate
	lease        leaseRow
	stored       int // how many records the checkpoint covers
	tenures      map[int64]*tenure
	unowned      bool
	unownedSince time.Duration
}

type clientState struct {
	gone, crashed bool
	paused        bool
	pausedAt      time.Duration
	cutOffUntil   time.Duration // zero if it never was
}

func newChecker(climate climate, counts map[string]int) *checker {
	return &checker{
		climate: climate, counts: counts, lastOfKey: map[string]*fate{}, shards: map[shardName]*shardState{},
		members: map[string]string{}, clients: map[string]*clientState{},
	}
}

func (c *checker) blame(verdict string, shard shardName, format string, args ...any) {
	c.violations = append(c.violations, violation{verdict, fmt.Sprintf(format, args...), shard, c.seen})
}

func (c *checker) client(name string) *clientState {
	if c.clients[name] == nil {
		c.clients[name] = &clientState{}
	}
	return c.clients[name]
}

func (c *checker) read(events []*event) {
	for _, e := range events {
		c.seen++
		c.apply(e)
		if e.ids == nil && e.kind != inspected {
			c.checkCoverage(e.at)
		}
	}
}

func (c *checker) apply(e *event) {
	switch e.kind {
	case created:
		c.shards[e.shard] = &shardState{parents: e.parents, tenures: map[int64]*tenure{}}
		for _, parent := range e.parents {
			c.shards[parent].closed = true
		}
	case put:
		s := c.shards[e.record.shard]
		r := &fate{record: e.record, index: len(s.records), previous: c.lastOfKey[e.record.key]}
		c.records, s.records, c.lastOfKey[r.key] = append(c.records, r), append(s.records, r), r
		c.counts["records"]++
	case joined:
		c.members[e.member] = e.text
	case left:
		delete(c.members, e.member)
	case wrote:
		c.checkWrite(e)
	case called:
		c.checkCall(e)
	case returned, failed, acked:
		c.noteAnswer(e)
	case released:
		c.checkRelease(e)
	case crashed:
		state := c.client(e.client.name)
		state.gone, state.crashed = true, true
	case cutOff:
		state := c.client(e.client.name)
		state.cutOffUntil = max(state.cutOffUntil, e.at+e.lasts)
	case paused, resumed:
		state := c.client(e.client.name)
		state.paused, state.pausedAt = e.kind == paused, e.at
	case exited:
		state := c.client(e.client.name)
		state.gone = true
		if e.err != nil && (!errors.Is(e.err, kinlease.ErrDrainTimeout) || !e.client.impatient && state.cutOffUntil == 0) {
			c.blame("unexpected error", "", "Run of %s returned: %v", e.client.name, e.err)
		}
	case inspected:
		// The reply in hand must be counted, and only one may stand outside the budget.
		if e.buffered <= 0 || e.buffered > e.client.budget+e.largestReply {
			c.blame("budget", "", "%s counts %d bytes during a handler call, with a budget of %d", e.client.name, e.buffered, e.client.budget)
		}
	case calmed:
		c.coverage = e.lasts
	}
}

func compareDecimals(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

func (c *checker) checkWrite(e *event) {
	s, row := c.shards[e.shard], e.lease
	covered := 0
	for _, r := range s.records {
		order := compareDecimals(r.sequence, row.sequence)
		if order < 0 || order == 0 && (!row.insideAggregate || int64(r.sub) <= row.sub) {
			covered++
		}
	}
	if covered < s.stored || row.epoch < s.lease.epoch || s.lease.finished && !row.finished {
		c.blame("checkpoint backwards", e.shard, "from %d records at epoch %d to %d at epoch %d", s.stored, s.lease.epoch, covered, row.epoch)
	}
	due := s.records[:covered]
	if row.finished {
		if due = s.records; !s.closed {
			c.blame("checkpoint ahead", e.shard, "an open shard is marked finished")
		}
	}
	if i := slices.IndexFunc(due, func(r *fate) bool { return !r.acked }); i >= 0 {
		c.blame("checkpoint ahead", e.shard, "it passes record %d, which is not acknowledged", due[i].id)
	}
	if row.epoch > s.lease.epoch {
		s.tenures[row.epoch] = &tenure{
			epoch: row.epoch, client: c.members[row.owner], claimedAt: e.at, from: covered,
			running: map[string]int{}, highest: map[string]int{},
		}
		c.counts["leases claimed"]++
	}
	if row.insideAggregate {
		c.counts["checkpoints inside an aggregate"]++
	}
	s.lease, s.stored = row, covered
}

// coverageBound is the design's 4T and a drain for planned changes. After faults it
// is A + 4T, from when a call that fell silent has timed out and been repeated.
func coverageBound(climate climate, maxAge, check time.Duration) time.Duration {
	const drain, silentCall = 3 * time.Second, 3 * time.Second
	if climate == planned {
		return 4*check + drain
	}
	return maxAge + 4*check + silentCall
}

func (c *checker) readable(s *shardState) bool {
	return !s.lease.finished && !slices.ContainsFunc(s.parents, func(p shardName) bool { return !c.shards[p].lease.finished })
}

func (c *checker) checkCoverage(now time.Duration) {
	if c.coverage == 0 {
		return
	}
	for name, s := range c.shards {
		if s.unowned && now-s.unownedSince > c.coverage {
			c.blame("unowned", name, "it has had no owner since %s, and the bound is %s", s.unownedSince, c.coverage)
			s.unowned = false
		}
		owner, member := c.members[s.lease.owner]
		unowned := c.readable(s) && (!member || c.client(owner).gone)
		if unowned && !s.unowned {
			s.unownedSince = now
		}
		s.unowned = unowned
	}
}

func (c *checker) firstUnacknowledged() *fate {
	for _, r := range c.records {
		if !r.acked && !r.beyondStop {
			return r
		}
	}
	return nil
}

func (c *checker) caughtUp() bool {
	for _, s := range c.shards {
		if s.unowned || s.closed && !s.lease.finished {
			return false
		}
	}
	return c.firstUnacknowledged() == nil
}

// conclude judges what should have been done by the time the fleet is stopped.
func (c *checker) conclude(now time.Duration) {
	c.checkCoverage(now)
	if r := c.firstUnacknowledged(); r != nil {
		c.blame("loss", r.shard, "record %d was never acknowledged", r.id)
	}
	for name, s := range c.shards {
		if c.coverage > 0 && s.closed && c.readable(s) {
			c.blame("unfinished", name, "it is closed and was never marked finished")
		}
	}
	c.coverage = 0
}
