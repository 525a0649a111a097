package position_test

import (
	"cmp"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// This file is the naive model: it says what is owed by looking at every record.

// behind counts the records up to the application's position.
func (h *history) behind(s *shard) int {
	if h.keeper == bySink {
		return s.inSink
	}
	return s.stored
}

// sinkHasBegun reports whether the sink has a record of a shard, or of an ancestor that a listing names.
func (h *history) sinkHasBegun(s *shard) bool {
	return s.inSink > 0 || h.isListed(s) && slices.ContainsFunc(s.parents, h.sinkHasBegun)
}

// owed returns the records that the application has neither been given nor been told of.
func (h *history) owed(s *shard) (owed []*record) {
	start := s.start
	if h.keeper == bySink {
		start = h.firstStart
	}
	if h.keeper == bySink && h.sinkHasBegun(s) {
		start = time.Time{}
	}
	for _, r := range s.records[s.inSink:] {
		excused := h.isGone(r) && (r.reported || r.forgiven)
		if !r.delivered && !excused && !r.Arrival.Before(start) {
			owed = append(owed, r)
		}
	}
	return owed
}

// lost returns the records that are owed and gone, of a shard and its expired ancestors.
func (h *history) lost(s *shard) []*record {
	lost := slices.DeleteFunc(h.owed(s), func(r *record) bool { return !h.isGone(r) })
	for _, parent := range s.parents {
		if !h.isListed(parent) {
			lost = append(lost, h.lost(parent)...)
		}
	}
	return lost
}

// forgiveUnknowable is for a sink that is older than the tables. It cannot be asked about a shard that nothing names.
func (h *history) forgiveUnknowable() {
	listed := h.where(h.isListed)
	for _, s := range h.shards {
		isNamed := slices.ContainsFunc(listed, func(l *shard) bool { return l == s || slices.Contains(l.parents, s) })
		for _, r := range s.records {
			r.forgiven = r.forgiven || !isNamed && r.Arrival.Before(h.firstStart)
		}
	}
}

// report is of a possible gap in or before a shard.
func (h *history) report(s *shard) {
	h.note("a report of a gap covers %s", s.id)
	for _, r := range s.records {
		r.reported = h.isGone(r)
	}
	for _, parent := range s.parents {
		if !h.isListed(parent) {
			h.report(parent)
		}
	}
}

// checkGap requires a report for what has expired, and none where the application has had proof that nothing has.
func (h *history) checkGap(s *shard, gap bool) {
	lost := h.lost(s)
	// A retention that nobody saw shows only if it took the checkpoint's own record, and no other can have.
	arrival := position.Current(h.leases[s.id]).Checkpoint.Arrival
	unseenShows := h.keeper != bySink && arrival.After(h.suspected.Add(lateness))
	for _, r := range lost {
		parentTakenUnseen := h.trimmed.After(h.suspected) && !slices.Contains(s.records, r)
		r.forgiven = !gap && !unseenShows && (parentTakenUnseen || !r.Arrival.Before(h.suspected))
		h.require(gap || r.forgiven, "record %s has expired, and %s reports no gap", r.Sequence, s.id)
	}
	proof := h.proofOfNoGap(s)
	h.require(!gap || proof == "", "%s reports a gap, in spite of %s", s.id, proof)
	h.counts[proof]++
	if gap && len(lost) > 0 {
		h.counts["gaps with a loss"]++
	}
}

// proofOfNoGap names what shows that nothing after a shard's position has expired, if anything does.
func (h *history) proofOfNoGap(s *shard) string {
	count := h.behind(s)
	hasWitness := count > 0 && !h.isGone(s.records[count-1])
	horizon := model.Later(h.suspected, h.trimmed).Add(lateness) // a client cannot be sure of the clock that trims
	known := s.known
	for _, parent := range s.parents { // a shard has no record from a time at which its parent was open
		if count == 0 && h.isListed(parent) {
			known = model.Later(known, parent.idleUntil)
		}
	}
	switch {
	case !horizon.After(h.created):
		return "young streams"
	case hasWitness && known.Before(horizon):
		return "witnesses"
	case known.Before(horizon), h.trimmed.After(h.suspected):
		return ""
	case count > 0 && !hasWitness:
		return "quiet stretches that expired"
	case h.now.Sub(known) > day && h.suspected.After(h.now.Add(-h.retention)):
		return "retentions raised in time"
	}
	return "recent positions"
}

// checkResume takes the index of the record that reading begins with.
func (h *history) checkResume(s *shard, account position.Account, next int) {
	for _, r := range h.owed(s) {
		h.require(s.covered(r.Checkpoint) > next, "%s resumes after record %s, which is owed", s.id, r.Sequence)
	}
	h.require(next >= h.behind(s), "%s resumes before its position", s.id)
	worthwhile := s.idleUntil.Add(-resumeMargin)
	if !s.idleUntil.IsZero() && worthwhile.After(s.checkpointAt(h.behind(s)).Arrival) {
		h.counts["resumes by time"]++
		h.require(!account.ResumeAt.Before(worthwhile), "%s crosses the quiet stretch until %s again", s.id, s.idleUntil)
	}
}

func (h *history) checkConsumed(s *shard, until time.Time) {
	h.require(!until.After(h.now), "%s is consumed until %s, which is in the future", s.id, until)
	for _, r := range h.owed(s) {
		// A late record behind the one at which a stop position has cut the shard counts as of that time.
		due := model.Later(r.Arrival, model.Earlier(r.age, s.cutAt))
		h.require(!due.Before(until), "%s is consumed until %s, and record %s is owed", s.id, until, r.Sequence)
	}
}

// checkTables leaves out a sink's, which is believed only at a claim.
func (h *history) checkTables() {
	if h.keeper == bySink {
		return
	}
	family := h.family()
	for _, s := range h.where(h.isListed) {
		h.checkConsumed(s, family.ConsumedUntil(s.id))
	}
}

// checkStopped is for a shard that has reached the stop position, which cuts it at its first record of that time.
func (h *history) checkStopped(s *shard) {
	h.counts["stops reached"]++
	for _, r := range h.owed(s) {
		h.require(!r.age.Before(h.stop), "%s has reached the stop position, and record %s is owed", s.id, r.Sequence)
	}
}

// checkStored compares a shard's new row with the one that was claimed.
func (h *history) checkStored(s *shard, claimed model.Lease, reading position.Reading) {
	lease := h.leases[s.id]
	furthest := max(s.covered(claimed.Checkpoint), s.covered(reading.Acknowledged))
	h.require(s.covered(lease.Checkpoint) == furthest, "the checkpoint of %s is not its furthest acknowledgement", s.id)

	place := position.Current(lease)
	proved := model.Later(reading.ReadUntil, reading.Acknowledged.Arrival.Add(-lateness))
	proved = model.Later(proved, reading.NextArrival.Add(-lateness))
	h.require(!position.ConsumedUntil(place).Before(proved), "%s is not consumed until %s", s.id, proved)
	atStop := !h.stop.IsZero() && !reading.ReadUntil.Before(h.stop)
	h.require(!atStop || position.Reached(place, h.stop), "%s has not reached the stop position", s.id)
}

func (h *history) checkNothingOwed() {
	for _, s := range h.shards {
		for _, r := range h.owed(s) {
			h.require(false, "record %s of %s was neither delivered nor reported", r.Sequence, s.id)
		}
	}
}

func (h *history) noteDelivery(s *shard, index int) {
	if h.keeper == bySink {
		s.inSink = index + 1
	} else {
		s.records[index].delivered = true
	}
	if h.keeper == byTable {
		return
	}
	for _, unread := range h.where(func(d *shard) bool { return d.descendsFrom(s) && d.idleUntil.IsZero() }) {
		h.forgetQuiet(unread) // for a sink, the grace of a start ends with an ancestor's first record
	}
}

func (h *history) noteCrash(s *shard, reading position.Reading) {
	if h.keeper == bySink && !reading.Acknowledged.IsZero() {
		h.forgetQuiet(s)
	}
}

func (h *history) noteStored(s *shard, reading position.Reading) {
	s.stored = max(s.stored, s.covered(reading.Acknowledged))
	s.idleUntil = model.Later(s.idleUntil, reading.ReadUntil)
	s.known = cmp.Or(reading.Acknowledged.Arrival, s.known) // the grace of a start ends with the first record
	s.known = model.Later(s.known, reading.ReadUntil)
	// For a sink, the row does not tell a reader's Scanned from a reset's.
	if h.keeper != bySink || s.inSink > 0 || !h.leases[s.id].HasStart {
		s.known = model.Later(s.known, reading.Scanned)
	}
}
