package position_test

import (
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// This file is a fleet without goroutines. Its claims are short, so that all it knows must be in the tables.

// observe is what any client or command does first.
func (h *history) observe() {
	h.row = position.WithRetention(h.row, h.retention, h.now)
	h.suspected = model.Later(h.suspected, h.now.Add(-min(h.seenRetention, h.retention)))
	if h.seenRetention != h.retention {
		h.note("the change of the retention is seen")
	}
	h.seenRetention = h.retention
}

func (h *history) family() *position.Family {
	return position.NewFamily(h.listing(), func(id string) model.Lease { return h.leases[id] })
}

// plan does the leader's work, and returns the shards that may be read.
func (h *history) plan() []*shard {
	h.observe()
	if h.keeper == bySink {
		h.forgiveUnknowable()
	}
	for _, s := range h.shards {
		lease, hasRow := h.leases[s.id]
		if !hasRow || h.isListed(s) {
			continue
		}
		if !lease.Finished {
			h.report(s)
		}
		if !lease.Finished || h.percent(50) {
			h.note("the row of the expired %s is deleted", s.id)
			delete(h.leases, s.id)
		}
	}
	readable := h.where(func(s *shard) bool { return h.isListed(s) && !h.leases[s.id].Finished && !h.waitsForParent(s) })
	for _, ancestor := range readable {
		h.rewindDescendants(ancestor)
	}
	return readable
}

func (h *history) rewindDescendants(ancestor *shard) {
	for _, s := range h.shards {
		lease := h.leases[s.id]
		if !s.descendsFrom(ancestor) || !position.Overtook(h.row, lease, h.leases[ancestor.id]) {
			continue
		}
		h.counts["rewinds"]++
		h.note("%s is rewound", s.id)
		h.reopen(s, lease, position.Rewind(h.row, lease))
		s.stored = 0
	}
}

func (h *history) reopen(s *shard, lease model.Lease, detour model.Detour) {
	lease.Epoch++
	lease.Accounted = true
	lease.Placed = false
	lease.Finished = false
	lease.Last = model.Checkpoint{}
	lease.Detour = &detour
	h.leases[s.id] = lease
	h.forgetQuiet(s)
}

// readOne gives a shard one reply. The client may acknowledge only a part of it, or crash.
func (h *history) readOne() {
	readable := h.plan()
	if len(readable) > 0 {
		h.read(pick(h, readable...), pick(h, 0, 1, 2, everything, everything), h.percent(15))
	}
}

const everything = 1 << 20

// catchUp reads until a pass over the readable shards has changed nothing.
func (h *history) catchUp() {
	var last []*shard
	for range 4 * len(h.shards) {
		readable := h.plan()
		claimed := true
		for _, s := range readable {
			claimed = h.read(s, everything, false) && claimed
		}
		if claimed && slices.Equal(readable, last) {
			return
		}
		last = readable
	}
	h.require(false, "the fleet does not catch up")
}

// read acknowledges at most so many records. It reports false if an ancestor must be read first.
func (h *history) read(s *shard, most int, crashes bool) bool {
	if h.waitsForParent(s) {
		return false
	}
	lease := h.leases[s.id]
	if position.Reached(position.Current(lease), h.stop) {
		h.checkStopped(s)
		return true
	}
	lease.Epoch++
	lease.Accounted = true
	lease.Placed = false
	lease.Sink = h.keeper != byTable
	h.leases[s.id] = lease

	account := h.family().Account(h.row, s.id)
	var forebears []model.Forebear
	if h.keeper != byTable {
		search := &search{history: h}
		account = search.resume(s)
		forebears = search.forebears
		if search.waits {
			return false
		}
	}
	h.note("%s is claimed at %+v", s.id, account)
	h.judgeGap(s, account)

	from := account.ResumeAt
	if account.Checkpoint.IsZero() {
		from = model.Later(from, account.Start)
	}
	next := h.seek(s, account.Checkpoint, from)
	h.checkResume(s, account, next)
	if h.hasWitness(s, account.Checkpoint, time.Time{}) { // the reader dates a checkpoint by its record
		account.Checkpoint = s.checkpointAt(s.covered(account.Checkpoint))
	}
	reading, ended := h.deliver(s, next, most)
	account = account.After(reading)
	h.note("it reads %+v; ended %t, crashes %t", reading, ended, crashes)
	h.checkConsumed(s, position.ConsumedUntil(account.Place))
	if crashes {
		h.noteCrash(s, reading)
		return true
	}

	stored := lease
	stored.Progress = account.Store(h.row, lease)
	stored.Forebears = nil
	if account.Checkpoint.IsZero() {
		stored.Forebears = forebears
	}
	if ended {
		stored = position.Finish(stored)
	}
	h.leases[s.id] = stored
	h.noteStored(s, reading)
	h.checkStored(s, lease, reading)
	return true
}

func (h *history) judgeGap(s *shard, account position.Account) {
	retention := position.RetentionOf(h.row)
	risk := retention.Risk(account.OwedSince(), h.now)
	witness := position.WitnessGone
	if h.hasWitness(s, account.Checkpoint, account.OwedSince()) {
		witness = position.WitnessFound
	}
	gap := retention.PossibleGap(risk, witness, account.Checkpoint, h.now)
	h.checkGap(s, gap)
	if gap {
		h.report(s)
	}
}

// deliver gives the application a shard's records from an index on.
func (h *history) deliver(s *shard, next, most int) (reading position.Reading, ended bool) {
	for i, r := range s.records[next:] {
		switch {
		case !h.stop.IsZero() && !r.Arrival.Before(h.stop):
			reading.ReadUntil = h.stop
			s.cutAt = model.Later(s.cutAt, h.stop)
			return reading, false
		case most == 0 && h.percent(50): // the reader is still crossing an empty stretch
			reading.Scanned = r.Arrival.Add(-lateness - h.upTo(time.Hour))
			return reading, false
		case i == most:
			reading.NextArrival = r.Arrival
			return reading, false
		}
		h.noteDelivery(s, next+i)
		reading.Acknowledged = r.Checkpoint
	}
	if s.isOpen() {
		reading.ReadUntil = h.now.Add(-lateness)
	}
	return reading, !s.isOpen()
}
