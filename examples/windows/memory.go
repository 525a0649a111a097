package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
)

// memory is a store in this process, in place of a database.
type memory struct {
	mu           sync.Mutex
	counted      map[shardKey]kinlease.Checkpoint // each shard's last record
	totals       map[time.Time]int64              // by the window's start, in UTC
	closedBefore time.Time
}

// shardKey has the StreamID, since checkpoints start again in a recreated stream.
type shardKey struct{ streamID, shardID string }

func newMemory() *memory {
	return &memory{counted: map[shardKey]kinlease.Checkpoint{}, totals: map[time.Time]int64{}}
}

func (m *memory) add(_ context.Context, r *kinlease.Record, amount int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	shard := shardKey{r.StreamID, r.ShardID}
	if r.Checkpoint().Compare(m.counted[shard]) <= 0 { // a repeat after a crash, or from an owner that was frozen
		return nil
	}
	start := r.ArrivalTime.Truncate(time.Minute)
	if start.Before(m.closedBefore) { // later than the watermark allows for; a closed total never changes
		start = m.closedBefore
	}
	m.totals[start.UTC()] += amount
	m.counted[shard] = r.Checkpoint()
	return nil
}

func (m *memory) closeBefore(_ context.Context, end time.Time) (closed []window, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !end.After(m.closedBefore) { // another client knew it sooner
		return nil, nil
	}
	for start, total := range m.totals {
		if start.Before(end) && !start.Before(m.closedBefore) {
			closed = append(closed, window{start, total})
		}
	}
	m.closedBefore = end
	slices.SortFunc(closed, func(a, b window) int { return a.start.Compare(b.start) })
	return closed, nil
}
