package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease"
)

// A shard's next transaction finds out that the database was restored. This file is for shards that have none.

const restoreCheckEvery = 10 * time.Second

var errRestored = errors.New("the database was restored, and lacks records that this client applied")

// watchForRestores has the shards claimed again after a restore, so that quiet ones get their records back too.
func (p *projector) watchForRestores(ctx context.Context) error {
	for tick := time.Tick(restoreCheckEvery); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		// A database that does not answer is asked again at the next tick.
		if !slices.ContainsFunc(p.consumer.Status().Shards, func(s kinlease.Shard) bool { return errors.Is(p.check(ctx, s), errRestored) }) {
			continue
		}
		err := p.consumer.RemoveStream(ctx, p.stream)
		if err == nil {
			err = p.consumer.AddStream(ctx, p.stream)
		}
		if err != nil && ctx.Err() == nil {
			return fmt.Errorf("claim the shards again after a restore: %w", err)
		}
	}
}

// checkBeforeEnd keeps a closed shard from being marked as finished while the database lacks some of it.
func (p *projector) checkBeforeEnd(ctx context.Context, e kinlease.Event) error {
	if e.Reason != kinlease.ReasonShardEnded {
		return nil
	}
	return p.check(ctx, e.Shard)
}

func (p *projector) check(ctx context.Context, shard kinlease.Shard) error {
	l := leaseOf(shard)
	committed, held := p.recall(l) // first, so that a commit in between can only put the database ahead
	if !held {
		return nil
	}
	at, err := p.sink.position(ctx, l.shard)
	if err == nil && (at.epoch < l.epoch || at.checkpoint.Compare(committed) < 0) {
		return errRestored
	}
	return err
}
