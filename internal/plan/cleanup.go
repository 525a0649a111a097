package plan

import (
	"github.com/kinlease/kinlease/internal/model"
)

// maxDeletions keeps one pass short.
const maxDeletions = 16

// Cleanup is what follows from shards and records that have expired.
type Cleanup struct {
	// Gaps are to be reported before the deletions, which destroy the evidence.
	Gaps []Gap
	// Delete has the leases of shards that are gone. Unfinished says that there are more.
	Delete     []model.Lease
	Unfinished bool
	// Unlisted has, by stream name, the shards that the tables name and the listing does not.
	Unlisted map[string][]string
}

// Gap is a shard whose records may have expired unread.
type Gap struct {
	model.LeaseKey
	Stream string
	Why    string // completes "SHARD of stream NAME"
}

func (s Snapshot) cleanup(next model.Plan) Cleanup {
	c := Cleanup{Unlisted: map[string][]string{}}
	for name, listing := range s.Listings {
		for key, lease := range s.Leases {
			_, listed := listing.Shards[key.ShardID]
			current := key.StreamID == listing.Stream.ID()
			if listing.Shards == nil || current && listed {
				continue
			}
			if current {
				c.Unlisted[name] = append(c.Unlisted[name], key.ShardID)
			}
			if gone := current && listing.Missing[key.ShardID] || listing.Stream.Replaces(key.StreamID); !gone || s.isLive(lease.Owner) {
				continue
			}
			if len(c.Delete) == maxDeletions {
				c.Unfinished = true
				continue
			}
			if c.Delete = append(c.Delete, lease); current && !lease.Finished {
				c.Gaps = append(c.Gaps, Gap{key, name, "expired before it was read to its end"})
			}
		}
		for shardID := range next.Streams[name].Shards {
			if shard, listed := listing.Shards[shardID]; !listed {
				c.Unlisted[name] = append(c.Unlisted[name], shardID)
			} else if lease := s.lease(listing.Stream.ID(), shardID); len(shard.Parents) == 0 && startExpired(listing, lease) {
				c.Gaps = append(c.Gaps, Gap{lease.LeaseKey, name, "no longer reaches back to its start position"})
			}
		}
	}
	return c
}

// startExpired reports whether a shard as old as the stream has never been read,
// and has lost some of the time since its start position.
func startExpired(listing model.Listing, lease model.Lease) bool {
	start, horizon := lease.StartIn(listing.Stream), listing.At.Add(-listing.Stream.Retention)
	return lease.Checkpoint.IsZero() && lease.ReadUntil.IsZero() &&
		!start.IsZero() && start.Before(horizon) && listing.Stream.Created.Before(horizon)
}
