package sqlsink

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
)

// lease has the epoch, since a call of an old lease may outlast the claim of a new one.
type lease struct {
	shardKey
	epoch int64
}

func leaseOf(shard kinlease.Shard) lease { return lease{keyOf(shard), shard.LeaseEpoch} }

func leaseOfRecord(r *kinlease.Record) lease {
	return lease{shardKey{r.StreamID, r.ShardID}, r.LeaseEpoch}
}

// claim is what this client knows of a shard that it holds.
type claim struct {
	shard kinlease.Shard
	// row is as this client last read or committed it.
	row row
	// lastApply is how long the last call of apply took.
	lastApply time.Duration
}

// claims is safe for concurrent use, and hands out copies.
type claims struct {
	mu   sync.Mutex
	held map[lease]claim
}

// remember does nothing once ctx has ended with its lease, since forget may have run.
func (c *claims) remember(ctx context.Context, shard kinlease.Shard, claimed row) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		c.held = map[lease]claim{}
	}
	if ctx.Err() == nil {
		c.held[leaseOf(shard)] = claim{shard: shard, row: claimed}
	}
}

// update does nothing for a claim that has been forgotten.
func (c *claims) update(next claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := leaseOf(next.shard)
	_, held := c.held[key]
	if held {
		c.held[key] = next
	}
}

func (c *claims) forget(shard kinlease.Shard) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.held, leaseOf(shard))
}

func (c *claims) find(key lease) (found claim, held bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found, held = c.held[key]
	return found, held
}

func (c *claims) all() map[lease]claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.held)
}
