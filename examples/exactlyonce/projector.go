package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/kinlease/kinlease"
)

// sink is what a projector needs of its database. See store.
type sink interface {
	claim(ctx context.Context, shard shardKey, epoch int64) (kinlease.Checkpoint, error)
	position(ctx context.Context, shard shardKey) (position, error)
	advance(ctx context.Context, shard shardKey, from position, to kinlease.Checkpoint, deposits map[string]int64) error
}

// projector adds each deposit of a stream to its account's balance, exactly once.
type projector struct {
	stream   string
	sink     sink
	consumer *kinlease.Consumer

	mu   sync.Mutex
	held map[lease]kinlease.Checkpoint // what this client last read or committed
}

// lease has the epoch, since a call for an old lease may outlast the claim of a new one.
type lease struct {
	shard shardKey
	epoch int64
}

func leaseOf(s kinlease.Shard) lease { return lease{shardKey{s.StreamID, s.ShardID}, s.LeaseEpoch} }

// newProjector must not be given a failure handler or a tolerance: it cannot skip a part of a batch.
func newProjector(app, stream string, sink sink, options ...kinlease.Option) (*projector, error) {
	p := &projector{stream: stream, sink: sink, held: map[lease]kinlease.Checkpoint{}}
	var err error
	p.consumer, err = kinlease.New(app, stream, append([]kinlease.Option{
		kinlease.WithSinkCheckpoints(p.resume),
		kinlease.WithHooks(kinlease.Hooks{Draining: p.checkBeforeEnd, Released: p.forget}),
		kinlease.WithBatch(500, 1<<20, 0),
		// A failed transaction or a bad record stops only its shard, which resumes from the database's position.
		kinlease.WithParking(),
	}, options...)...)
	return p, err
}

// run projects until ctx ends.
func (p *projector) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	watched := make(chan error, 1)
	go func() {
		defer stop()
		watched <- p.watchForRestores(ctx)
	}()
	err := p.consumer.RunBatch(ctx, p.apply)
	stop()
	return errors.Join(err, <-watched)
}

// resume tells the Consumer where a shard's reading begins.
func (p *projector) resume(ctx context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
	l := leaseOf(e.Shard)
	if e.Reason == kinlease.ReasonShardEnded { // a question about a finished parent, which nobody is claiming
		at, err := p.sink.position(ctx, l.shard)
		return at.checkpoint, err
	}
	checkpoint, err := p.sink.claim(ctx, l.shard, l.epoch)
	if err == nil {
		p.remember(ctx, l, checkpoint)
	}
	return checkpoint, err
}

// apply commits a batch in one transaction, as far as its first bad record.
func (p *projector) apply(ctx context.Context, records []*kinlease.Record) error {
	deposits, good, problem := sumDeposits(records)
	if good > 0 {
		if err := p.commit(ctx, deposits, records[good-1]); err != nil {
			return err
		}
	}
	for _, r := range records[good:] {
		r.Fail(problem) // returning it would blame the batch's first record
	}
	return nil
}

func (p *projector) commit(ctx context.Context, deposits map[string]int64, last *kinlease.Record) error {
	l := lease{shardKey{last.StreamID, last.ShardID}, last.LeaseEpoch}
	from, held := p.recall(l)
	if !held {
		return kinlease.ErrLeaseLost
	}
	if err := p.sink.advance(ctx, l.shard, position{l.epoch, from}, last.Checkpoint(), deposits); err != nil {
		return err
	}
	p.remember(ctx, l, last.Checkpoint())
	return nil
}

// sumDeposits stops at the first bad record, and says how many came before it.
func sumDeposits(records []*kinlease.Record) (deposits map[string]int64, good int, problem error) {
	deposits = map[string]int64{}
	for i, r := range records {
		amount, err := parseDeposit(r)
		if err != nil {
			return deposits, i, err
		}
		deposits[r.PartitionKey] += amount
	}
	return deposits, len(records), nil
}

// parseDeposit reads a record whose key is an account and whose data is an amount.
func parseDeposit(r *kinlease.Record) (amount int64, err error) {
	if !utf8.ValidString(r.PartitionKey) || strings.ContainsRune(r.PartitionKey, 0) { // PostgreSQL would refuse the whole batch
		return 0, errors.New("not a deposit: its key must be UTF-8 text without NUL")
	}
	if amount, err = strconv.ParseInt(string(r.Data), 10, 32); err != nil {
		return 0, errors.New("not a deposit: its data must be a decimal integer of 32 bits")
	}
	return amount, nil
}

// remember does nothing once ctx has ended with its lease, since forget may have run.
func (p *projector) remember(ctx context.Context, l lease, checkpoint kinlease.Checkpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() == nil {
		p.held[l] = checkpoint
	}
}

func (p *projector) forget(_ context.Context, e kinlease.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, leaseOf(e.Shard))
}

func (p *projector) recall(l lease) (checkpoint kinlease.Checkpoint, held bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	checkpoint, held = p.held[l]
	return checkpoint, held
}
