package kinlease

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Status is a snapshot of one Consumer.
type Status struct {
	// Joined says that the Consumer is a live member of its fleet, whether or not
	// it holds shards. Use it as the readiness probe.
	Joined, Leader, Stopping bool
	// Shards are those held, sorted by stream and id.
	Shards []Shard
	// BufferedBytes is the part of [WithMaxBufferedBytes] in use.
	BufferedBytes int64
}

// Shard describes a shard that a Consumer holds.
type Shard struct {
	Stream, StreamID, ShardID string
	LeaseEpoch                int64
	// Lag is the age of the oldest unacknowledged record, so it grows while a
	// handler is stuck. With none, it is how far the last reply was from the tip.
	Lag time.Duration
	// LastFetch is when Kinesis last answered; zero until it has.
	LastFetch time.Time
}

// Status does no I/O, and may be called at any time from any goroutine.
func (c *Consumer) Status() Status {
	c.mu.Lock()
	status := Status{Stopping: c.leaveAsked || c.current != nil && c.current.leaving.Err() != nil}
	member, held := c.member, slices.Collect(maps.Keys(c.held))
	c.mu.Unlock()

	status.Joined = member != nil && member.trusted(member.now())
	status.Leader = status.Joined && member.leading.Load()
	status.BufferedBytes = c.budget.Used()
	for _, shard := range held {
		status.Shards = append(status.Shards, shard.describe())
	}
	slices.SortFunc(status.Shards, func(a, b Shard) int {
		return cmp.Or(cmp.Compare(a.StreamID, b.StreamID), cmp.Compare(a.ShardID, b.ShardID))
	})
	return status
}

func (c *Consumer) setMember(m *membership) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.member = m
}

func (c *Consumer) setHeld(shard *shardConsumer, held bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held {
		c.held[shard] = struct{}{}
	} else {
		delete(c.held, shard)
	}
}
