package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// This file leaves paused shards out of the plan. Each keeps a seat with a client, and counts
// towards that client's share, so that no other shard moves when the pause begins or ends.

// Paused is a readable shard that a pause keeps from being read.
type Paused struct {
	Stream  model.Stream
	ShardID string
	By      model.Pause
}

// seat is a shard that is placed, and yet given to no client.
type seat struct {
	Candidate
	// yields says that a shard which could be read comes first, if there is not room for both.
	yields bool
}

// addPauses marks a stream's paused shards in the plan. It returns the others, and the seats to place.
func (s Snapshot) addPauses(name string, readable []Candidate, d *Decision) (unpaused []Candidate, seats []seat) {
	planned, found := d.Plan.Streams[name]
	if !found {
		return readable, nil
	}
	stored := s.Pauses.Streams[name]
	pauses := stored.InForce(planned.ID())
	holds := model.NewHolds(pauses, s.Listings[name].Shards)
	planned.Rewind = stored.Rewind
	planned.Resetting = slices.ContainsFunc(pauses, model.Pause.ByReset)
	if planned.Resetting { // the leases that have reached a stop position may be about to go back
		planned.ReadUntil = time.Time{}
	}
	if slices.ContainsFunc(pauses, model.Pause.Whole) { // no shard would be read, whatever the listing lacks
		delete(d.Incomplete, name)
	}
	planned.Paused = map[string]bool{}
	planned.Seats = map[string]string{}
	d.Plan.Streams[name] = planned

	isReadable := make(map[string]bool, len(readable))
	for _, shard := range readable {
		isReadable[shard.ShardID] = true
		pause, held := holds.On(shard.ShardID)
		if !held {
			unpaused = append(unpaused, shard)
			continue
		}
		planned.Shards[shard.ShardID] = ""
		planned.Paused[shard.ShardID] = true
		d.Paused = append(d.Paused, Paused{Stream: planned.Stream, ShardID: shard.ShardID, By: pause})
		seats = append(seats, pausedSeat(shard, pause))
	}
	return unpaused, append(seats, s.waitingSeats(name, planned.ID(), isReadable)...)
}

// waitingSeats are of the shards that had a seat, and now wait for an ancestor which a reset has reopened.
func (s Snapshot) waitingSeats(name, streamID string, isReadable map[string]bool) (seats []seat) {
	before := s.Plan.Streams[name]
	listing := s.Listings[name]
	if before.ID() != streamID {
		return nil
	}
	for _, shardID := range slices.Sorted(maps.Keys(before.Seats)) {
		lease := s.lease(streamID, shardID)
		if isReadable[shardID] || lease.Finished || listing.Missing[shardID] {
			continue
		}
		_, listed := listing.Shards[shardID]
		if listed || lease.Epoch > 0 {
			shard := Candidate{Lease: lease, Stream: name, Planned: before.Seats[shardID]}
			seats = append(seats, seat{Candidate: shard, yields: true})
		}
	}
	return seats
}

// pausedSeat is for a shard that a pause holds up. The placement moves free shards first, which suits a reset.
// An operator's pause may be long, so its shards count as held, or a client that joins would get only those.
func pausedSeat(shard Candidate, pause model.Pause) seat {
	if pause.ByReset() {
		return seat{Candidate: shard}
	}
	shard.Owner = cmp.Or(shard.Planned, shard.Owner)
	return seat{Candidate: shard, yields: true}
}

// place gives the input's shards their holders in the plan, and the seats their clients.
func (s Snapshot) place(in Input, seats []seat, state LeaderState, now time.Time, d *Decision) {
	toRead := len(in.Shards)
	in.Shards = slices.Clip(in.Shards)
	all := in
	for _, seat := range seats {
		all.Shards = append(all.Shards, seat.Candidate)
	}
	all.Fit = s.fit(all, state, now)
	holders := Place(all)
	noRoom := lackRoom(all, holders[:toRead])
	yields := func(seat seat) bool { return seat.yields }
	if len(noRoom) > 0 && slices.ContainsFunc(seats, yields) {
		s.place(in, slices.DeleteFunc(seats, yields), state, now, d)
		return
	}
	d.NoRoom = noRoom
	for i, shard := range all.Shards {
		planned := d.Plan.Streams[shard.Stream]
		switch {
		case i < toRead:
			planned.Shards[shard.ShardID] = holders[i]
		case holders[i] != "":
			planned.Seats[shard.ShardID] = holders[i]
		}
	}
}

// lackRoom returns the shards without a holder that some client would take if it had room.
func lackRoom(in Input, holders []string) map[model.LeaseKey]bool {
	noRoom := map[model.LeaseKey]bool{}
	for shard, holder := range holders {
		for client := 0; holder == "" && client < len(in.Clients); client++ {
			if in.Fit(client, shard) != Never {
				noRoom[in.Shards[shard].LeaseKey] = true
				break
			}
		}
	}
	return noRoom
}
