package simulation

import (
	"cmp"
	"slices"
	"time"
)

func compareDecimals(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// covered counts the records that a row puts behind it. A sink does not go by the row's start.
func (c *checker) covered(s *shardState, row leaseRow) (n int) {
	for _, r := range s.records {
		order := compareDecimals(r.sequence, row.sequence)
		checkpointed := order < 0 || order == 0 && (!row.insideAggregate || int64(r.sub) <= row.sub)
		if checkpointed || !c.hasSink && r.arrival.Before(row.start) {
			n++
		}
	}
	return n
}

func (c *checker) checkWrite(e *event) {
	s, row := c.shards[e.shard], e.lease
	if row.placed {
		c.notePlaced(s, row)
		return
	}
	covered := c.covered(s, row)
	// A shard is reopened for a sink that has gone back, or that a reset has left behind.
	mayReopen := c.sinkRestored || c.hasSink && c.wasReset
	reopened := s.lease.finished && !row.finished
	if !c.tampered && (covered < s.stored || row.epoch < s.lease.epoch || reopened && !mayReopen) {
		c.blame("checkpoint backwards", e.shard, "from %s to %s", s.lease, row)
	}
	due := s.records[:covered]
	if row.finished {
		if due = s.records; !s.closed && s.deletedAt == 0 {
			c.blame("checkpoint ahead", e.shard, "an open shard is marked finished")
		}
	}
	if i := slices.IndexFunc(due, func(r *fate) bool { return !r.acked && !r.maySkip && !r.waived && !c.isGone(r) }); i >= 0 {
		c.blame("checkpoint ahead", e.shard, "it passes record %d, which is not acknowledged", due[i].id)
	}
	if row.restored {
		c.noteJump(s, row, due)
	}
	if row.claimed {
		c.checkEpoch(s, row)
		s.tenures[row.epoch] = &tenure{
			epoch: row.epoch, client: c.members[row.owner], claimedAt: e.at, from: covered,
			running: map[string]int{}, highest: map[string]int{},
		}
		if s.lastHolder != c.members[row.owner] {
			s.watch.takenAt = e.at
		}
		s.lastHolder, s.watch.toldAt = c.members[row.owner], s.watch.wellAt
		c.counts["leases claimed"]++
	}
	if row.insideAggregate {
		c.counts["checkpoints inside an aggregate"]++
	}
	if covered > s.stored || row.finished && !s.lease.finished {
		c.noteCheckpoint(s)
	}
	s.watch.advancedAt = e.at // a client counts a checkpoint when one of its attempts is answered
	s.lease, s.stored = row, covered
}

// checkEpoch requires a claim to be above every earlier one, whatever has become of the row.
func (c *checker) checkEpoch(s *shardState, claim leaseRow) {
	if s.claims[claim.epoch] == claim.owner { // the same write has landed again
		return
	}
	// A write may land well after its attempt has timed out, and an epoch is from a clock that tells whole seconds.
	const stalest = 2*latestWrite + time.Second
	for epoch, owner := range s.claims {
		// An earlier attempt at a claim may land after the next, on a row that is gone. No record may come under it.
		if owner == claim.owner && epoch > claim.epoch && epoch-claim.epoch <= stalest.Milliseconds() {
			s.overtaken = append(s.overtaken, claim.epoch)
			return
		}
	}
	for epoch := range s.claims {
		if epoch >= claim.epoch {
			c.blame("epoch", s.name, "it was claimed at epoch %d, after a claim at %d", claim.epoch, epoch)
		}
	}
	s.claims[claim.epoch] = claim.owner
}

func (c *checker) checkDrop(e *event) {
	s := c.shards[e.shard]
	if s.turnedOff && s.lease.finished { // the fleet has gone on to the next stream
		return
	}
	if !c.tampered && !c.isShardGone(s) {
		c.blame("checkpoint backwards", e.shard, "its lease was deleted while Kinesis has the shard")
	}
	s.lease, s.stored, s.dropped = leaseRow{}, 0, true
}

// longestBackoff is how long a shard may be kept from a client that has failed to read it.
const longestBackoff = time.Minute

// coverageBound is the design's 4T and a drain for planned changes. After faults it
// is A + 4T, from when a call that fell silent has timed out and been repeated.
func (c *checker) coverageBound() time.Duration {
	const drain, silentCall = 3 * time.Second, 3 * time.Second
	bound := 4*c.longest.check + c.delays
	if c.longest.maxShards > 0 { // a client that is full takes a shard only once another has drained
		bound += c.longest.ackTime
	}
	switch {
	case c.climate == planned:
		return bound + drain
	case c.hinderedUntil > 0 || c.climate == damaging:
		bound += longestBackoff
	}
	return bound + c.longest.maxAge + silentCall
}

func (c *checker) checkCoverage(now time.Duration) {
	if c.coverage == 0 || c.tampered { // an owner with nothing to write goes on reading under a row that has changed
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

func (c *checker) caughtUp() bool {
	for _, s := range c.shards {
		if s.unowned || s.closed && !c.isOver(s) || c.firstWaiting(s) != nil {
			return false
		}
	}
	return c.firstOutdated() == nil
}

// jump is a restore that has moved a row forward, and so over records that were to be read again.
type jump struct{ owner string } // the client that held the lease, if any

func (c *checker) noteJump(s *shardState, row leaseRow, passed []*fate) {
	if s.lease.finished || row.rewound && !row.finished || row.epoch >= s.lease.epoch && s.lease.epoch > 0 {
		return
	}
	if !s.lease.rewound {
		passed = passed[min(s.stored, len(passed)):]
	}
	j := &jump{}
	t := s.tenures[s.lease.epoch]
	if t != nil && s.lease.owner != "" {
		j.owner = t.client
	}
	for _, r := range passed {
		r.jump = j
	}
}

// leftNoTrace reports whether nobody could undo a jump. The tables are then just what they would be had the
// records never been read again, so only an owner that lived, and could reach the leases, knew better.
func (c *checker) leftNoTrace(j *jump) bool {
	if j == nil {
		return false
	}
	owner := c.client(j.owner)
	return j.owner == "" || owner.crashed || owner.cutOffUntil > 0 || c.hinderedUntil > 0
}

// firstOutdated returns a key's latest record, if the application has been given an earlier one since.
func (c *checker) firstOutdated() *fate {
	for key, given := range c.lastGiven {
		for r := c.lastOfKey[key]; r != given; r = r.previous {
			if r.delivered && !r.waived && !c.isGone(r) && !c.leftNoTrace(r.jump) {
				return r
			}
		}
	}
	return nil
}

// conclude judges what should have been done by the time the fleet is stopped.
func (c *checker) conclude(now time.Duration) {
	c.advance(now)
	c.checkCoverage(now)
	c.checkLoss()
	if r := c.firstOutdated(); r != nil {
		c.blame("outdated key", r.shard, "record %d came last, after %d", c.lastGiven[r.key].id, r.id)
	}
	for name, s := range c.shards {
		if c.coverage > 0 && s.closed && c.readable(s) && !c.tampered { // the mark may have been deleted
			c.blame("unfinished", name, "it is closed and was never marked finished")
		}
	}
	c.coverage = 0
}
