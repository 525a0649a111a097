package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// ErrUnlisted completes a sentence that begins with a shard's name.
var ErrUnlisted = errors.New("is not in Kinesis's listing")

// shardCache keeps a stream's last listing, since a shard's parents and keys never change.
type shardCache struct {
	// listing is held by the one goroutine that lists for Shard, and guards the failure.
	listing  chan struct{}
	failure  error
	failedAt time.Time

	mu     sync.Mutex
	shards map[string]model.Shard // replaced, never changed
	// streamID is whose they are. It is empty if they were listed before the first description.
	streamID string
}

func (c *shardCache) keep(streamID string, shards map[string]model.Shard) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streamID, c.shards = streamID, shards
}

// described is told the stream's ID once that is known.
func (c *shardCache) described(streamID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streamID = cmp.Or(c.streamID, streamID)
}

func (c *shardCache) find(streamID, shardID string) (model.Shard, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if shard := c.shards[shardID]; c.streamID == streamID && shard.FirstKey != "" {
		return shard, true
	}
	return model.Shard{}, false
}

// LearnShards takes in the shards that a plan describes.
func (e *Entry) LearnShards(planned model.StreamPlan) {
	c := &e.shards
	c.mu.Lock()
	defer c.mu.Unlock()
	isNew := func(shard model.Shard) bool { return c.shards[shard.ID].FirstKey == "" }
	if c.shards == nil || !slices.ContainsFunc(planned.Fresh, isNew) || c.streamID != planned.ID() {
		return
	}
	c.shards = maps.Clone(c.shards)
	for _, shard := range planned.Fresh {
		c.shards[shard.ID] = shard
	}
}

// ListShards lists the stream, and keeps the shards for Shard.
func (e *Entry) ListShards(ctx context.Context) error {
	var streamID string
	if stream := e.Stream(); stream.ARN != "" {
		streamID = stream.ID()
	}
	listed, err := e.Source.List(ctx)
	if err != nil {
		return err
	}
	shards := make(map[string]model.Shard, len(listed))
	for _, shard := range listed {
		shards[shard.ID] = shard
	}
	e.shards.keep(streamID, shards)
	return nil
}

// Shard returns a shard as Kinesis lists it. Calls that come together share one listing.
func (e *Entry) Shard(ctx context.Context, id string) (model.Shard, error) {
	cache, streamID, asked := &e.shards, e.Stream().ID(), time.Now()
	if shard, ok := cache.find(streamID, id); ok {
		return shard, nil
	}
	select {
	case cache.listing <- struct{}{}:
		defer func() { <-cache.listing }()
	case <-ctx.Done():
		return model.Shard{}, ctx.Err()
	}
	err := cache.failure
	if _, ok := cache.find(streamID, id); !ok && !cache.failedAt.After(asked) {
		if err = e.ListShards(ctx); err != nil && ctx.Err() == nil {
			cache.failure, cache.failedAt = err, time.Now()
		}
	}
	if shard, ok := cache.find(streamID, id); ok {
		return shard, nil
	}
	return model.Shard{}, cmp.Or(err, fmt.Errorf("%s of stream %q %w", id, e.Ref.Name, ErrUnlisted))
}
