package main

import (
	"cmp"
	"context"
	"strconv"
	"sync"

	"github.com/kinlease/kinlease"
)

// sink adds deposits to a balance, each exactly once. It stands for a database:
// each of its methods is one transaction, which changes the balance and the
// shard's row together or not at all.
type sink struct {
	mu     sync.Mutex
	rows   map[shardKey]shardRow
	totals totals
}

type totals struct{ balance, applied, repeats, fenced int }

// shardKey has the StreamID, since epochs and positions start again in a recreated stream.
type shardKey struct{ streamID, shardID string }

type shardRow struct {
	epoch   int64 // of the newest owner
	applied position
}

type position struct {
	sequence    string
	subSequence int
}

// after compares sequence numbers as the numbers that they are.
func (p position) after(q position) bool {
	return cmp.Or(
		cmp.Compare(len(p.sequence), len(q.sequence)),
		cmp.Compare(p.sequence, q.sequence),
		cmp.Compare(p.subSequence, q.subSequence),
	) > 0
}

func newSink() *sink { return &sink{rows: map[shardKey]shardRow{}} }

// fence is the Acquired hook. From here on, no earlier owner of the shard can write.
func (s *sink) fence(_ context.Context, e kinlease.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := shardKey{e.StreamID, e.ShardID}
	row := s.rows[key]
	row.epoch = max(row.epoch, e.LeaseEpoch)
	s.rows[key] = row
	return nil
}

// apply is the handler. One position for each shard is enough as long as its
// records come in order, so do not use WithKeyConcurrency.
func (s *sink) apply(_ context.Context, r *kinlease.Record) error {
	amount, err := strconv.Atoi(string(r.Data))
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	key, at := shardKey{r.StreamID, r.ShardID}, position{r.SequenceNumber, r.SubSequenceNumber}
	switch row := s.rows[key]; {
	case r.LeaseEpoch < row.epoch: // this process was frozen, and the shard has moved on
		s.totals.fenced++
		return kinlease.ErrLeaseLost
	case !at.after(row.applied): // an earlier owner applied it, and stored no checkpoint
		s.totals.repeats++
	default:
		s.totals.balance += amount
		s.totals.applied++
		s.rows[key] = shardRow{r.LeaseEpoch, at}
	}
	return nil
}

func (s *sink) read() totals {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.totals
}
