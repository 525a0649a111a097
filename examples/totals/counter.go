package main

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
)

// shardKey has the StreamID, since epochs and checkpoints start again in a recreated stream.
type shardKey struct{ streamID, shardID string }

// snapshot has the totals of a shard's keys, from the start of the stream up to its checkpoint.
// Its map is never changed.
type snapshot struct {
	checkpoint kinlease.Checkpoint
	totals     map[string]int64
}

// snapshots is storage that the whole fleet shares, such as a bucket with conditional writes.
// Keep a finished shard's snapshot: its children begin from it.
type snapshots interface {
	// load returns zero if the shard has none.
	load(ctx context.Context, shard shardKey) (snapshot, error)
	// claim is load, and in the same step makes claims and saves of earlier epochs fail with ErrLeaseLost.
	claim(ctx context.Context, shard shardKey, epoch int64) (snapshot, error)
	save(ctx context.Context, shard shardKey, epoch int64, s snapshot) error
}

// counter keeps a running total for each key, in the memory of the client that holds the key's shard.
// A snapshot has its checkpoint with it, so the totals are exact after a crash too.
//
// Keys must choose their shards: records put with an explicit hash key may be refused. A key's
// total starts again if one of its shards expires unread, which is reported as ErrPossibleGap.
type counter struct {
	snapshots snapshots
	// changed is told each new total once it is saved. A crash in between loses the call, and a
	// freeze makes it late. Neither changes the total.
	changed func(key string, total int64)

	mu   sync.Mutex
	held map[lease]*tally
}

// lease has the epoch, since a call for an old lease may outlast the claim of a new one.
type lease struct {
	shard shardKey
	epoch int64
}

func leaseOf(e kinlease.Event) lease { return lease{shardKey{e.StreamID, e.ShardID}, e.LeaseEpoch} }

// tally needs no lock, since a lease's hooks and handler calls take turns.
type tally struct {
	snapshot
	keys kinlease.HashKeyRange
}

// run must not be given a failure handler or a tolerance: it cannot skip a part of a batch.
func (c *counter) run(ctx context.Context, app, stream string, options ...kinlease.Option) error {
	c.held = map[lease]*tally{}
	consumer, err := kinlease.New(app, stream, append([]kinlease.Option{
		kinlease.WithSinkCheckpoints(c.resume),
		kinlease.WithHooks(kinlease.Hooks{Acquired: c.inherit, Released: c.forget}),
		kinlease.WithBatch(10_000, 10<<20, time.Second), // each batch costs one snapshot
		kinlease.WithParking(),
	}, options...)...)
	if err != nil {
		return err
	}
	return consumer.RunBatch(ctx, c.add)
}

// resume has a shard read from just after its snapshot.
func (c *counter) resume(ctx context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
	l := leaseOf(e)
	if e.Reason == kinlease.ReasonShardEnded { // a question about a finished parent, which nobody is claiming
		last, err := c.snapshots.load(ctx, l.shard)
		return last.checkpoint, err
	}
	last, err := c.snapshots.claim(ctx, l.shard, l.epoch)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && ctx.Err() == nil { // once the lease has ended, forget may have run
		c.held[l] = &tally{last, e.HashKeys}
	}
	return last.checkpoint, err
}

// inherit gives a new shard its share of its parents' totals.
// Those are final: the Consumer has checked that their snapshots reach their last records.
func (c *counter) inherit(ctx context.Context, e kinlease.Event) error {
	l := leaseOf(e)
	t, err := c.tally(l)
	if err != nil || len(t.totals) > 0 {
		return err
	}
	t.totals = map[string]int64{}
	for _, parentID := range []string{e.ParentShardID, e.AdjacentParentShardID} {
		if parentID == "" {
			continue
		}
		parent, err := c.snapshots.load(ctx, shardKey{e.StreamID, parentID})
		if err != nil {
			return err
		}
		for key, total := range parent.totals {
			if e.HashKeys.Contains(key) {
				t.totals[key] = total
			}
		}
	}
	// The shard may end without a record, and its children look no further back.
	return c.snapshots.save(ctx, l.shard, l.epoch, t.snapshot)
}

// add counts a batch as far as its first bad record.
func (c *counter) add(ctx context.Context, records []*kinlease.Record) error {
	l := lease{shardKey{records[0].StreamID, records[0].ShardID}, records[0].LeaseEpoch}
	t, err := c.tally(l)
	if err != nil {
		return err
	}
	next := snapshot{t.checkpoint, maps.Clone(t.totals)}
	var running []int64
	var problem error
	for _, r := range records {
		var amount int64
		if amount, problem = t.amountOf(r); problem != nil {
			break
		}
		next.totals[r.PartitionKey] += amount
		next.checkpoint, running = r.Checkpoint(), append(running, next.totals[r.PartitionKey])
	}
	if err := c.snapshots.save(ctx, l.shard, l.epoch, next); err != nil {
		return err
	}
	t.snapshot = next
	for i, total := range running {
		c.changed(records[i].PartitionKey, total)
	}
	for _, r := range records[len(running):] {
		r.Fail(problem) // returning it would blame the batch's first record
	}
	return nil
}

func (t *tally) amountOf(r *kinlease.Record) (int64, error) {
	if !t.keys.Contains(r.PartitionKey) {
		return 0, errors.New("its key belongs to another shard, so its total would be split: put records without explicit hash keys")
	}
	amount, err := strconv.ParseInt(string(r.Data), 10, 32)
	if err != nil {
		return 0, errors.New("its data must be a decimal integer of 32 bits")
	}
	return amount, nil
}

func (c *counter) tally(l lease) (*tally, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t, held := c.held[l]; held {
		return t, nil
	}
	return nil, kinlease.ErrLeaseLost
}

func (c *counter) forget(_ context.Context, e kinlease.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.held, leaseOf(e))
}
