package kinlease

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/pace"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
)

// noteAfter is how long a shard goes without a write before it stores a note:
// how far it has been read, which shows that it is idle and has missed nothing.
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

// next returns what the lease should hold now, and how many records that acknowledges since the claim.
func (c *checkpointer) next() (next model.Progress, records int64) {
	records = c.shard.Progress().Records // first, so that the progress has them all
	next = c.lease.Progress
	if now := c.shard.Standing(); now != nil {
		next = now.Store(c.shard.Stream, c.lease)
		next.Forebears = nil
		if now.Checkpoint.IsZero() {
			next.Forebears = now.Forebears
		}
	}
	next.Load, next.Failure = c.shard.Load(), c.shard.Failure()
	return next, records
}

func (c *checkpointer) due() bool {
	next := c.lease
	progress, records := c.next()
	next.Progress = progress
	stored, now, awaited := position.Current(c.lease), position.Current(next), c.shard.Awaited()
	switch {
	case position.Reached(now, awaited) && !position.Reached(stored, awaited):
		return true
	case records > c.storedRecords, now.Checkpoint != stored.Checkpoint, next.Failure != c.lease.Failure:
		return true
	case !slices.Equal(next.Forebears, c.lease.Forebears), c.storesLoad && c.lease.Load > 0 && next.Load == 0:
		return true
	case time.Since(c.storedAt) < noteAfter || !position.Seen(now).After(position.Seen(stored)):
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
	progress, records := c.next()
	c.lease.Writes++
	next := c.lease
	next.Progress = progress
	if finished {
		next = position.Finish(next)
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
	advance, moved := records-c.storedRecords, next.Checkpoint != c.lease.Checkpoint
	c.lease, c.storedRecords, c.storedAt, c.noteAt, c.failures = next, records, time.Now(), time.Time{}, 0
	c.shard.Saved(next)
	if advance > 0 && moved { // a replay leaves the lease's checkpoint at its highest
		c.events.checkpointed(c.shard, int(advance))
	}
	return nil
}
