package kinlease

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/retry"
)

const (
	// idleCheckpointAfter is how long a shard goes without a write before it stores how
	// far it has been read, which shows that it is idle and has missed nothing.
	idleCheckpointAfter = time.Hour
	// idleWakesInAPeriod is how many moments of a commit period the idle shards share. They are
	// enough to keep the shards' later writes apart. At the defaults they are the moments of the scans.
	idleWakesInAPeriod = 20
	// throttledReleaseWait is shorter than any other write's wait, since a stop waits for releases.
	throttledReleaseWait = 250 * time.Millisecond
)

// checkpointer stores one lease's progress, in writes that only that lease's owner can make.
// One goroutine at a time commits or releases. Any goroutine may call the methods in standing.go.
type checkpointer struct {
	config       *shardConfig
	store        leaseStore
	member       *membership
	pace         *writePace
	events       *events
	shard        *shardRun
	acknowledged func() ledger.Progress

	writes        int64 // attempted in this epoch
	storedRecords int64
	storedAt      time.Time
	idleWriteAt   time.Time // the time reserved for an idle checkpoint
	failures      int       // in a row
	fenced        bool
	// neglected has the first idle checkpoint stored at once, since the leader may be timing the shard.
	neglected bool

	mu    sync.Mutex
	state leaseState
	meter plan.LoadMeter
}

// storing is what came of a write.
type storing struct {
	err error
	// advance is how many records the checkpoint has moved by.
	advance int
}

func newCheckpointer(c *shardConsumer, shard *shardRun, lease model.Lease) *checkpointer {
	state := leaseState{stored: lease, failure: lease.Failure}
	tolerance := c.config.delivery.Failures.Tolerance
	if lease.Breaker.Failed == tolerance.Failed && lease.Breaker.Window == tolerance.Window {
		state.breaker = lease.Breaker
	}
	return &checkpointer{
		config: &c.config, store: c.store, member: c.member, pace: &c.pace, events: c.events, shard: shard,
		writes: lease.Writes, storedAt: time.Now(), neglected: shard.wasNeglected,
		state: state, meter: plan.NewLoadMeter(lease.Load, time.Now()),
	}
}

// commitPeriodically returns nil when ctx ends, or ErrFenced if the lease has another owner.
func (c *checkpointer) commitPeriodically(ctx context.Context) error {
	period := c.config.commitEvery
	backoff := retry.Backoff{Min: min(100*time.Millisecond, period), Max: period}
	wait := period - retry.Jitter(period/2) // shards that were claimed together should not write together
	for periods := 1; retry.Sleep(ctx, wait) == nil; periods++ {
		began := time.Now()
		c.measureLoad()
		var saved storing
		due := c.claimTurn()
		if due && c.pace.allows(periods, began) {
			periods = 0
			saved = c.save(ctx, false, false)
			c.announce(saved)
		}
		switch {
		case c.fenced:
			return saved.err
		case saved.err == nil:
			backoff.Reset()
			next := began.Add(period)
			if !due {
				next = c.config.grid.Floor(next, period/idleWakesInAPeriod)
			}
			wait = time.Until(next)
		case awscall.KindOf(saved.err) == awscall.Throttled:
			wait = period/2 + retry.Jitter(period)
		default:
			wait = backoff.Next()
		}
	}
	return nil
}

// claimTurn reports whether a write is due. For an idle checkpoint, it first reserves a time.
func (c *checkpointer) claimTurn() bool {
	stored := c.storedLease()
	next, records := c.next()
	before := position.Current(stored)
	now := position.Current(next)
	awaited := c.shard.planned.Load().Awaited
	switch {
	case position.Reached(now, awaited) && !position.Reached(before, awaited):
		return true
	case records > c.storedRecords, now.Checkpoint != before.Checkpoint:
		return true
	case next.Failure != stored.Failure, next.Breaker != stored.Breaker:
		return true
	case !slices.Equal(next.Forebears, stored.Forebears):
		return true
	case c.config.balanceByLoad && stored.Load > 0 && next.Load == 0:
		return true
	case !position.Seen(now).After(position.Seen(before)):
		return false
	case c.neglected:
		return true
	case time.Since(c.storedAt) < idleCheckpointAfter:
		return false
	case c.idleWriteAt.IsZero():
		c.idleWriteAt = c.pace.reserveIdle(time.Now())
	}
	return !time.Now().Before(c.idleWriteAt)
}

// release stores the last checkpoint and frees the lease in one write. It is
// repeated until it is answered, since otherwise nobody could claim the lease and
// its records would be repeated. A stop gives up at the deadline, or after a lapse. So
// does a client that has lapsed and has been able to rejoin for a max age, since it cannot before.
func (c *checkpointer) release(life *lifecycle, finished bool, deadline time.Time) storing {
	if c.fenced {
		return storing{err: model.ErrFenced}
	}
	began := time.Now()
	backoff := retry.UntilAnswered()
	var couldRejoinSince time.Time
	var lastErr error
	for {
		c.pace.pauseCheckpoints(time.Now())
		if life.stopping.Err() != nil && c.member.lapseCause() != nil {
			c.failures = 0 // keeps each attempt short
		}
		saved := c.save(life.lastCalls, true, finished)
		switch {
		case saved.err == nil || c.fenced:
			c.shard.attempted(nil)
			return saved
		case life.lastCalls.Err() != nil: // an earlier attempt says more than a cancelled one
			return storing{err: cmp.Or(lastErr, saved.err)}
		}
		lastErr = saved.err
		c.shard.attempted(saved.err)

		switch {
		case awscall.KindOf(saved.err) == awscall.Throttled:
			backoff.Max = throttledReleaseWait
		case c.member.couldRejoin():
			couldRejoinSince = cmp.Or(couldRejoinSince, time.Now())
		default:
			couldRejoinSince = time.Time{}
		}
		shouldRejoin := !couldRejoinSince.IsZero() && time.Since(couldRejoinSince) >= c.config.fleet.maxAge
		stopHasTried := life.stopping.Err() != nil && time.Since(began) >= c.config.fleet.callTimeout()
		if shouldRejoin || stopHasTried && (c.member.lapseCause() != nil || time.Now().After(deadline)) {
			return saved
		}
		_ = retry.Sleep(life.lastCalls, backoff.Next())
	}
}

// save makes one attempt.
func (c *checkpointer) save(ctx context.Context, release, finished bool) storing {
	before := c.storedLease()
	next, records := c.next()
	c.writes++
	next.Writes = c.writes
	if finished {
		next = position.Finish(next)
	}
	err := c.store.Save(ctx, next, release, c.failures)
	// Nobody takes a lease from a trusted client, so an unanswered release of ours has landed.
	if release && c.failures > 0 && errors.Is(err, model.ErrFenced) && c.member.trusted() {
		err = nil
	}
	c.fenced = errors.Is(err, model.ErrFenced)
	if err == nil || !c.fenced && ctx.Err() == nil {
		c.events.problems.Observe(c.subject(), health.LeaseWrites, err)
	}
	if awscall.KindOf(err) == awscall.Throttled {
		c.pace.throttled(c.config.commitEvery, time.Now())
	}
	if err != nil {
		c.failures++
		return storing{err: err}
	}

	var saved storing
	if next.Checkpoint != before.Checkpoint { // a replay leaves the lease's checkpoint at its highest
		saved.advance = int(records - c.storedRecords)
	}
	c.noteStored(next)
	c.storedRecords = records
	c.storedAt = time.Now()
	c.idleWriteAt = time.Time{}
	c.failures = 0
	c.neglected = false
	return saved
}

// subject leaves out the lease once the application has been told of its end.
func (c *checkpointer) subject() health.Subject {
	if c.shard.current().ended {
		return c.shard.subject()
	}
	return c.shard.Describe()
}

// announce calls the Checkpointed hook, if the checkpoint has moved.
func (c *checkpointer) announce(saved storing) {
	if saved.advance > 0 {
		c.events.checkpointed(c.shard.Describe(), saved.advance, c.storedLease().Checkpoint)
	}
}
