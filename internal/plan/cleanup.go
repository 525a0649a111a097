package plan

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

const (
	// maxDeletions keeps one pass short.
	maxDeletions = 16
	// firstReadWithin is how long a newly planned shard is allowed until its first read.
	firstReadWithin = 2 * time.Minute
)

// Cleanup is what follows from shards and records that have expired.
type Cleanup struct {
	// Gaps are to be reported before the deletions, which destroy the evidence.
	Gaps []Finding
	// OutOfOrder has the shards that are to be read although their children have been.
	OutOfOrder []Finding
	// Delete has the leases of shards that are gone. Unfinished says that there are more.
	Delete     []model.Lease
	Unfinished bool
	// Check has, by stream name, the shards that Kinesis should be asked about one by one.
	Check map[string][]string
}

// Finding is something to report of a shard.
type Finding struct {
	model.LeaseKey
	Stream string
	Why    string // completes "SHARD of stream NAME"
}

func (s Snapshot) addCleanup(d *Decision) {
	for name, listing := range s.Listings {
		if listing.Shards == nil {
			continue
		}
		s.addDeletions(name, listing, &d.Cleanup)
		id, owed := listing.Stream.ID(), map[string]time.Time{}
		for shardID := range d.Plan.Streams[name].Shards {
			lease := s.lease(id, shardID)
			if _, listed := listing.Shards[shardID]; !listed {
				d.Check[name] = append(d.Check[name], shardID)
			} else if since := s.owedSince(listing, shardID, owed); neverRead(lease) &&
				!since.IsZero() && listing.At.Add(firstReadWithin).Sub(since) > listing.Stream.Retention {
				d.Gaps = append(d.Gaps, Finding{lease.LeaseKey, name, "has never been read, and may no longer reach back to where it should begin"})
			}
		}
		for shardID, shard := range listing.Shards {
			for _, parent := range shard.Parents {
				_, planned := d.Plan.Streams[name].Shards[parent]
				if lease := s.lease(id, parent); planned && lease.Epoch == 0 && !s.lease(id, shardID).Checkpoint.IsZero() {
					d.OutOfOrder = append(d.OutOfOrder, Finding{lease.LeaseKey, name, "has no lease, although its child " + shardID + " has been read"})
				}
			}
		}
	}
}

func neverRead(lease model.Lease) bool { return lease.Checkpoint.IsZero() && lease.ReadUntil.IsZero() }

func (s Snapshot) addDeletions(name string, listing model.Listing, c *Cleanup) {
	for key, lease := range s.Leases {
		_, listed := listing.Shards[key.ShardID]
		current := key.StreamID == listing.Stream.ID()
		if current && listed {
			continue
		} else if current {
			c.Check[name] = append(c.Check[name], key.ShardID)
		}
		if gone := current && listing.Missing[key.ShardID] || listing.Stream.Replaces(key.StreamID); !gone || s.isLive(lease.Owner) {
			continue
		}
		if len(c.Delete) == maxDeletions {
			c.Unfinished = true
		} else if c.Delete = append(c.Delete, lease); current && !lease.Finished {
			c.Gaps = append(c.Gaps, Finding{key, name, "expired before it was read to its end"})
		}
	}
}

// owedSince returns a time that no record which the application is owed from a shard
// can be older than. It is zero if that is unknown. found keeps the answers so far.
func (s Snapshot) owedSince(listing model.Listing, shardID string, found map[string]time.Time) time.Time {
	if since, ok := found[shardID]; ok {
		return since
	}
	stream := listing.Stream
	since := s.lease(stream.ID(), shardID).OwedSince(stream)
	found[shardID] = since                                   // also ends a cycle in a corrupt listing
	for _, parent := range listing.Shards[shardID].Parents { // a shard opens after its parents' last records
		since = model.Later(since, model.Later(s.lease(stream.ID(), parent).Covers(), s.owedSince(listing, parent, found)))
	}
	found[shardID] = since
	return since
}
