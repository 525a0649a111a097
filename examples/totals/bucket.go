package main

import (
	"context"
	"sync"

	"github.com/kinlease/kinlease"
)

// bucket keeps snapshots in memory, in place of durable storage.
type bucket struct {
	mu      sync.Mutex
	objects map[shardKey]object
}

type object struct {
	snapshot
	epoch int64 // of the newest owner
}

func newBucket() *bucket { return &bucket{objects: map[shardKey]object{}} }

func (b *bucket) load(_ context.Context, shard shardKey) (snapshot, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.objects[shard].snapshot, nil
}

func (b *bucket) claim(_ context.Context, shard shardKey, epoch int64) (snapshot, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	last := b.objects[shard].snapshot
	return last, b.put(shard, object{last, epoch})
}

func (b *bucket) save(_ context.Context, shard shardKey, epoch int64, s snapshot) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.put(shard, object{s, epoch})
}

func (b *bucket) put(shard shardKey, o object) error {
	if o.epoch < b.objects[shard].epoch {
		return kinlease.ErrLeaseLost
	}
	b.objects[shard] = o
	return nil
}
