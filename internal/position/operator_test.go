package position_test

import (
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// This file has what an operator does, with the rows that result and the records that are then owed.

// begin starts the application on new tables. Its sink may be older, and then the start is no earlier than before.
func (h *history) begin() {
	start := pick(h, time.Time{}, time.Time{}, h.now, h.drawTime(), h.now.Add(h.upTo(time.Hour)))
	h.firstStart = model.Later(h.firstStart, start)
	h.note("the application begins at %s", h.firstStart)
	h.row = model.Stream{Created: h.created, Retention: h.retention}.BegunAt(h.firstStart, h.now)
	h.leases = map[string]model.Lease{}
	h.laterShardsStart = h.firstStart
	h.seenRetention = h.retention
	h.suspected = h.now.Add(-h.retention)
	for _, s := range h.shards {
		h.oweFrom(s, h.firstStart)
		if h.sinkHasBegun(s) {
			h.forgetQuiet(s)
		}
	}
}

// oweFrom moves a shard's table to a time, which is zero for the oldest record.
func (h *history) oweFrom(s *shard, start time.Time) {
	s.start = start
	s.stored = 0
	s.known = start
	s.idleUntil = time.Time{}
	if start.IsZero() {
		s.known = h.suspected.Add(grace)
	}
	for _, r := range s.records {
		if h.keeper != bySink { // what a sink has been told does not depend on the tables
			r.delivered = false
			r.reported = false
			r.forgiven = false
		}
		r.forgiven = r.forgiven || start.IsZero() && r.Arrival.Before(s.known)
	}
}

// place writes a lease as the command does.
func (h *history) place(s *shard, next model.Lease) {
	next.Epoch = h.leases[s.id].Epoch + 1
	next.Placed = true
	next.Accounted = true
	next.Sink = h.keeper != byTable
	if next.HasStart && next.Start.IsZero() {
		next.Scanned = position.OwedFromOldest(position.RetentionOf(h.row).Horizon(h.now), h.now)
	}
	h.leases[s.id] = next
	h.abandonExpiredParents(s)
}

func (h *history) abandonExpiredParents(s *shard) {
	for _, parent := range s.parents {
		if h.isListed(parent) || h.keeper == bySink {
			continue
		}
		forgive(parent)
		h.abandonExpiredParents(parent)
	}
}

// startAt places a shard at a time. That changes nothing for a sink.
func (h *history) startAt(s *shard, start time.Time) {
	h.place(s, model.Lease{HasStart: true, Start: start})
	if h.keeper == bySink {
		h.forgetQuiet(s)
		return
	}
	h.oweFrom(s, start)
}

func (h *history) reset() {
	h.observe()
	to := pick(h, time.Time{}, h.now, h.drawTime(), h.drawTime())
	if position.RetentionOf(h.row).Outlived(to, h.now) {
		to = time.Time{}
	}
	if h.percent(30) {
		h.resetShard(pick(h, h.where(h.isListed)...), to)
		return
	}
	h.row.Start = model.Earlier(h.row.Start, to)
	h.laterShardsStart = model.Earlier(h.laterShardsStart, to)
	for _, s := range h.where(h.isListed) {
		h.move(s, to)
	}
}

// resetShard also rewinds the shard's descendants, but has none of them skip ahead.
func (h *history) resetShard(chosen *shard, to time.Time) {
	if !h.move(chosen, to) {
		return
	}
	for _, s := range h.shards {
		lease := h.leases[s.id]
		// Only a descendant's start would show that a shard without a row has expired unread.
		if lease.Epoch == 0 && h.keeper != bySink && s != chosen && h.feedsInto(s, chosen) {
			forgive(s)
		}
		account := position.Of(h.row, lease, time.Time{})
		at := account.Checkpoint.Arrival
		if account.Checkpoint.IsZero() {
			at = account.Start
		}
		if s.descendsFrom(chosen) && (lease.Finished || !at.Before(to)) {
			h.move(s, to)
		}
	}
}

// feedsInto reports whether a shard is an ancestor of another, or of one of its descendants.
func (h *history) feedsInto(s, other *shard) bool {
	return slices.ContainsFunc(h.shards, func(d *shard) bool {
		return d.descendsFrom(s) && (d == other || d.descendsFrom(other))
	})
}

func forgive(s *shard) {
	for _, r := range s.records {
		r.forgiven = true
	}
}

// move reports false for a finished shard that has no record of that time.
func (h *history) move(s *shard, to time.Time) bool {
	lease := h.leases[s.id]
	last := position.Current(lease).Checkpoint.Arrival
	if lease.Finished && !last.IsZero() && last.Add(position.LateMargin).Before(to) {
		return false
	}
	h.note("%s is reset to %s", s.id, to)
	h.startAt(s, to)
	return true
}

// importPositions takes over from an application that has finished some shards, is within some, and has not begun
// the rest.
func (h *history) importPositions() {
	h.observe()
	h.row.Start = time.Time{}
	h.laterShardsStart = time.Time{}
	for _, s := range h.where(h.isListed) {
		count := h.dice.IntN(len(s.records) + 1)
		switch {
		case h.waitsForParent(s), count == 0:
			h.note("import: %s begins at its oldest record", s.id)
			h.startAt(s, time.Time{})
		case !s.isOpen() && h.percent(60):
			h.note("import: %s is finished", s.id)
			h.place(s, model.Lease{Progress: model.Progress{Finished: true}})
			h.oweAfter(s, len(s.records))
		default:
			at := s.checkpointAt(count)
			if h.isGone(s.records[count-1]) {
				at.Arrival = time.Time{}
			}
			h.note("import: %s is at record %s", s.id, at.Sequence)
			h.place(s, model.Lease{Progress: model.Progress{Place: model.Place{Checkpoint: at}}})
			h.oweAfter(s, count)
		}
	}
}

// oweAfter moves a shard's table to just after so many records.
func (h *history) oweAfter(s *shard, count int) {
	h.forgetQuiet(s)
	if h.keeper == bySink {
		return
	}
	s.start = time.Time{}
	s.stored = count
	for i, r := range s.records {
		r.delivered = i < count
		r.reported = false
		r.forgiven = false
	}
}

// forgetQuiet is for a shard whose position is no longer the one that the tables know a quiet stretch after.
func (h *history) forgetQuiet(s *shard) {
	s.known = time.Time{}
	s.idleUntil = time.Time{}
}

func (h *history) backUp() {
	backup := map[*shard]int{}
	for _, s := range h.shards {
		backup[s] = s.inSink
	}
	h.backups = append(h.backups, backup)
}

// restore takes the sink back to a backup, or empties it.
func (h *history) restore() {
	kept := h.dice.IntN(len(h.backups) + 1)
	h.backups = h.backups[:kept]
	var backup map[*shard]int
	if kept > 0 {
		backup = h.backups[kept-1]
	}
	for _, s := range h.shards {
		if backup[s] < s.inSink {
			h.note("the sink's %s goes from %d records to %d", s.id, s.inSink, backup[s])
		}
		s.inSink = backup[s]
		h.forgetQuiet(s)
	}
}

// reopenParent deletes the row of a finished shard, which is then read again from the stream's start.
func (h *history) reopenParent() {
	finished := h.where(func(s *shard) bool { return h.isListed(s) && h.leases[s.id].Finished })
	if len(finished) == 0 {
		return
	}
	parent := pick(h, finished...)
	h.note("the row of %s is deleted", parent.id)
	delete(h.leases, parent.id)
	parent.stored = 0
	for _, s := range h.shards {
		if s == parent || s.descendsFrom(parent) {
			h.forgetQuiet(s)
		}
	}
}

func (h *history) waitsForParent(s *shard) bool {
	return slices.ContainsFunc(s.parents, func(parent *shard) bool {
		return h.isListed(parent) && (!h.leases[parent.id].Finished || h.waitsForParent(parent))
	})
}
