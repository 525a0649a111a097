package kinlease

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/pace"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
)

// noteAfter is how long a shard goes without a write before it stores a note:
// its ReadUntil alone, which shows that it is idle and has missed nothing.
const noteAfter = time.Hour

// checkpointer stores one lease's progress, in writes that only that lease's owner
// can make. It is used by one goroutine at a time.
type checkpointer struct {
	commitEvery, callTimeout time.Duration
	storesLoad               bool

	store  leaseStore
	member *membership
	writes *pace.Writes
	events *events
	shard  *progress.Shard

	lease         model.Lease // as last stored, but for Writes
	storedRecords int64
	storedAt      time.Time
	noteAt        time.Time // the time reserved for a note
	failures      int       // in a row
	fenced        bool
}

func newCheckpointer(config shardConfig, store leaseStore, member *membership, writes *pace.Writes, events *events,
	shard *progress.Shard, lease model.Lease,
) *checkpointer {
	return &checkpointer{
		commitEvery: config.commitEvery, callTimeout: config.fleet.callTimeout(), storesLoad: config.balanceByLoad,
		store: store, member: member, writes: writes, events: events, shard: shard, lease: lease, storedAt: time.Now(),
	}
}

// commitPeriodically returns nil when ctx ends, or ErrFenced if the lease has another owner.
func (c *checkpointer) commitPeriodically(ctx context.Context) error {
	backoff := retry.Backoff{Min: min(100*time.Millisecond, c.commitEvery), Max: c.commitEvery}
	// Shards that were claimed together should not write together.
	wait := c.commitEvery - retry.Jitter(c.commitEvery/2)
	for periods := 1; retry.Sleep(ctx, wait) == nil; periods++ {
		began := time.Now()
		c.shard.MeasureLoad()
		var err error
		if c.due() && c.writes.Allows(periods, began) {
			periods, err = 0, c.save(ctx, false, false)
		}
		switch {
		case c.fenced:
			return err
		case err == nil:
			backoff.Reset()
			wait = c.commitEvery - time.Since(began)
		case awscall.KindOf(err) == awscall.Throttled:
			wait = c.commitEvery/2 + retry.Jitter(c.commitEvery)
		default:
			wait = backoff.Next()
		}
	}
	return nil
}

// acknowledged returns what may be stored. It differs from the delivery's progress only if a sink has chosen the position.
func (c *checkpointer) acknowledged() ledger.Progress {
	acked := c.shard.Progress()
	if !c.lease.Checkpoint.Behind(acked.Checkpoint) { // a replay leaves the lease at its highest
		acked.Checkpoint, c.storedRecords = c.lease.Checkpoint, acked.Records
	}
	if acked.Checkpoint.Behind(c.shard.Start()) { // the records in between were never acknowledged, so they are no idle stretch
		acked.ReadUntil = time.Time{}
	}
	return acked
}

func (c *checkpointer) due() bool {
	acked, awaited := c.acknowledged(), c.shard.Hints().Awaited
	switch {
	case !awaited.IsZero() && !c.lease.Reached(awaited) && !acked.ReadUntil.Before(awaited):
		return true
	case acked.Records > c.storedRecords, c.lease.Failure != c.shard.Failure(), c.storesLoad && c.lease.Load > 0 && c.shard.Load() == 0:
		return true
	case time.Since(c.storedAt) < noteAfter || !acked.ReadUntil.After(c.lease.ReadUntil):
		return false
	case c.noteAt.IsZero():
		c.noteAt = c.writes.ReserveNote(time.Now())
	}
	return !time.Now().Before(c.noteAt)
}

// release stores the last checkpoint and frees the lease in one write. It is
// repeated until it is answered, since otherwise nobody could claim the lease and
// its records would be repeated. A stop gives up at the deadline, or after a lapse. So
// does a client that has lapsed and has been able to rejoin for a max age, since it cannot before.
func (c *checkpointer) release(life *lifecycle, finished bool, deadline time.Time) error {
	if c.fenced {
		return model.ErrFenced
	}
	var couldRejoin time.Time
	for backoff, began := retry.UntilAnswered(), time.Now(); ; time.Sleep(backoff.Next()) {
		c.writes.MakeWay(time.Now())
		if life.stopping.Err() != nil && c.member.lapseCause() != nil {
			c.failures = 0 // keeps each attempt short
		}
		err := c.save(life.values, true, finished)
		if err == nil || c.fenced {
			c.shard.Attempted(nil)
			return err
		}
		if c.shard.Attempted(err); awscall.KindOf(err) == awscall.Throttled {
			backoff.Max = 250 * time.Millisecond // sooner than any other write
		} else if !c.member.couldRejoin() {
			couldRejoin = time.Time{}
		} else if couldRejoin = cmp.Or(couldRejoin, time.Now()); time.Since(couldRejoin) >= c.member.config.maxAge {
			return err
		}
		if life.stopping.Err() != nil && time.Since(began) >= c.callTimeout && (c.member.lapseCause() != nil || time.Now().After(deadline)) {
			return err
		}
	}
}

// save makes one attempt.
func (c *checkpointer) save(ctx context.Context, release, finished bool) error {
	acked := c.acknowledged()
	c.lease.Writes++
	next := c.lease
	next.Progress = model.Progress{
		Checkpoint: acked.Checkpoint, ReadUntil: model.Later(c.lease.ReadUntil, acked.ReadUntil), Finished: finished, Load: c.shard.Load(),
		// Never from the stored ReadUntil, which an earlier release may have guessed.
		ResumeAt: source.ResumePoint(acked.Checkpoint, c.lease.ResumeAt, acked.ReadUntil),
	}
	if start := c.shard.Start(); !finished {
		next.Failure = c.shard.Failure()
	} else if acked.Checkpoint.Behind(start) {
		next.Last = start
	}
	err := c.store.Save(ctx, next, release, c.failures)
	// Nobody takes a lease from a trusted client, so an unanswered release of ours has landed.
	if release && c.failures > 0 && errors.Is(err, model.ErrFenced) && c.member.trusted() {
		err = nil
	}
	if c.fenced = errors.Is(err, model.ErrFenced); err == nil || !c.fenced && ctx.Err() == nil {
		c.events.monitor.Observe(health.LeaseWrites, c.shard.Describe(), err)
	}
	if awscall.KindOf(err) == awscall.Throttled {
		c.writes.Throttled(c.commitEvery, time.Now())
	}
	if err != nil {
		c.failures++
		return err
	}
	advance := acked.Records - c.storedRecords
	c.lease, c.storedRecords, c.storedAt, c.noteAt, c.failures = next, acked.Records, time.Now(), time.Time{}, 0
	if c.shard.Saved(next.Progress); advance > 0 {
		c.events.checkpointed(c.shard, int(advance))
	}
	return nil
}
