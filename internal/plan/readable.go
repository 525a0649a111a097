package plan

import (
	"slices"

	"github.com/kinlease/kinlease/internal/lineage"
	"github.com/kinlease/kinlease/internal/model"
)

// readable returns a stream's part of the next plan, with no shards yet, and the
// shards to place in it. ok is false if nothing is known of the stream.
func (s Snapshot) readable(name string) (planned model.StreamPlan, shards []Candidate, ok bool) {
	before, listing := s.Plan.Streams[name], s.Listings[name]
	if listing.Shards == nil {
		// Until the stream has been listed, what was readable still is.
		if listing.Stream = before.Stream; before.Shards == nil {
			return planned, nil, false
		}
	}
	id := listing.Stream.ID()
	if before.ID() != id {
		before = model.StreamPlan{}
	}
	known := s.lineageOf(listing, before)
	planned = model.StreamPlan{Stream: listing.Stream, Shards: map[string]string{}}
	for i, shardID := range lineage.Readable(known) {
		lease := s.lease(id, shardID)
		shards = append(shards, Candidate{Lease: lease, Stream: name, Planned: before.Shards[shardID]})
		if i == 0 || lease.ReadUntil.Before(planned.ReadUntil) {
			planned.ReadUntil = lease.ReadUntil
		}
	}
	anyStop := slices.ContainsFunc(s.Clients, func(c model.Client) bool { return !c.StopAt.IsZero() })
	if !anyStop || !lineage.Whole(known) {
		planned.ReadUntil = before.ReadUntil
	}
	return planned, shards, true
}

// lease returns a free lease for a shard that has no row.
func (s Snapshot) lease(streamID, shardID string) model.Lease {
	key := model.LeaseKey{StreamID: streamID, ShardID: shardID}
	lease := s.Leases[key]
	lease.LeaseKey = key
	return lease
}

func (s Snapshot) lineageOf(listing model.Listing, before model.StreamPlan) lineage.Stream {
	id := listing.Stream.ID()
	known := lineage.Stream{Listed: listing.Shards, Finished: map[string]bool{}, Gone: map[string]bool{}, Readable: map[string]bool{}}
	for key, lease := range s.Leases {
		if key.StreamID == id && lease.Finished {
			known.Finished[key.ShardID] = true
		}
	}
	for shardID := range listing.Missing {
		known.Gone[shardID] = !s.isLive(s.lease(id, shardID).Owner) // a live owner may still be delivering
	}
	// A shard that was planned and claimed proves that its ancestors were done, even
	// if their rows have been deleted and an old listing still shows them.
	var finishAncestors func(shardID string)
	finishAncestors = func(shardID string) {
		for _, parent := range listing.Shards[shardID].Parents {
			if _, hasRow := s.Leases[model.LeaseKey{StreamID: id, ShardID: parent}]; !hasRow && !known.Finished[parent] {
				known.Finished[parent] = true
				finishAncestors(parent)
			}
		}
	}
	for shardID := range before.Shards {
		if known.Readable[shardID] = true; s.lease(id, shardID).Epoch > 0 {
			finishAncestors(shardID)
		}
	}
	return known
}
