package kinlease

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/liveness"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/pace"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/sink"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

// leaseStore is the leases' rows. A write waits the longer for its answer, the
// more failures in a row have come before it.
type leaseStore interface {
	sink.Store
	Claim(ctx context.Context, seen, want model.Lease, failures int) (model.Lease, error)
	Save(ctx context.Context, held model.Lease, release bool, failures int) error
}

// shardConsumer takes shards through their leases: claim, scan, drain, release.
// One serves all of a membership's shards, each in a goroutine of its own.
type shardConsumer struct {
	config shardConfig
	store  leaseStore
	member *membership
	life   *lifecycle
	events *events
	board  *statusBoard
	owners *liveness.Owners

	waiting atomic.Int64 // shards that wait for their lease
	writes  pace.Writes
}

// shardResult is how a shard's goroutine ended.
type shardResult struct {
	ending     ending
	handedBack error // the application's own words, for the log
	advanced   bool  // some record was acknowledged
	stuck      []syncx.Done
}

// consume takes one shard through one lease. It gives the shard up when wanted ends.
// again says that the last attempt did not get as far as a claim.
func (c *shardConsumer) consume(wanted context.Context, shard *progress.Shard, again bool) shardResult {
	var listed model.Shard
	var lease model.Lease
	var err error
	if len(c.events.hooks.acquired) > 0 && c.config.sink == nil {
		listed, err = c.describe(wanted, shard)
	}
	if err == nil {
		lease, err = c.acquire(wanted, shard, again)
	}
	if err != nil {
		shard.End(func() {})
	}
	switch {
	case errors.Is(err, errNothingToRead):
		shard.SetCause(doneCause(shard))
		return shardResult{ending: ending{next: progress.ClaimLater, replan: true}}
	case errors.Is(err, errNotDescribed):
		c.events.monitor.Report("a shard could not be described", shard.Describe(), fmt.Errorf("%s: %w", shard, err))
		return shardResult{ending: ending{next: progress.LeaveToOthers}}
	case errors.Is(err, errNotReleased):
		// After a table restore, the row may name a live client that is not
		// reading the shard. Decline it, so that the leader gives it to that client.
		c.events.monitor.Report("a lease is not being released", shard.Describe(), err)
		return shardResult{ending: ending{next: progress.LeaveToOthers, replan: true}}
	case err != nil:
		return shardResult{}
	}
	result := c.hold(wanted, shard, lease, listed)
	shard.End(func() { c.events.released(shard, result.ending, result.handedBack) })
	return result
}

func doneCause(shard *progress.Shard) progress.Cause {
	return progress.Cause{Done: true, Err: fmt.Errorf("%s has no more to deliver, and the leader has not planned what follows", shard.Key.ShardID)}
}

// hold reads a claimed shard until it has been released. Scanning, delivering and
// checkpointing run side by side, so that fetches overlap handler calls and neither
// a stuck handler nor a slow write holds up the rest.
func (c *shardConsumer) hold(wanted context.Context, shard *progress.Shard, lease model.Lease, listed model.Shard) shardResult {
	wanted, drain := context.WithCancel(wanted)
	defer drain()
	held, endLease := context.WithCancelCause(c.member.alive)
	app := &application{config: &c.config, shard: shard, lease: lease, listed: listed, store: c.store, events: c.events, life: c.life}
	deliver := c.config.delivery
	if parked := shard.Parked(); parked != nil && parked.Tolerance != nil {
		deliver.Failures.Tolerance = *parked.Tolerance
	}
	deliveries := delivery.New(deliver, delivery.Lease[*Record]{
		Held: held, Wanted: wanted, Trusted: c.member.trusted, App: app,
		Stored: lease.Checkpoint, FailedBefore: lease.Failure.Record,
		Stopping: func() bool { return c.life.toldToStop() || shard.Entry.Leaving() },
	})
	shard.Begin(lease, deliveries)
	c.board.add(shard)
	defer c.board.remove(shard)
	c.events.claimed(shard.Describe())

	saver := newCheckpointer(c.config, c.store, c.member, &c.writes, c.events, shard, lease)
	committed := syncx.Go(func() {
		if errors.Is(saver.commitPeriodically(held), model.ErrFenced) {
			drain()
			endLease(ErrLeaseLost)
		}
	})
	var facts leaseFacts
	scanned := syncx.Go(func() {
		if ctx := deliveries.Ready(); ctx.Err() == nil {
			scan := &scanner{spec: c.config.readSpec(lease, shard), shard: shard, to: deliveries, events: c.events}
			facts.shardGone = errors.Is(scan.run(ctx), source.ErrGone)
		}
	})

	result := deliveries.Run()
	if facts.parked = result.Tolerance != nil; facts.parked {
		shard.KeepTolerance(result.Tolerance)
	}
	if result.End == delivery.DrainTimedOut && syncx.Done(deliver.Impatient).Ended() {
		c.drainTimedOut(shard, errors.New("the context of Close ended; answer records before it, or give it longer"))
	} else if result.End == delivery.DrainTimedOut {
		c.drainTimedOut(shard, fmt.Errorf("after %s; raise WithDrainTimeout, or answer records sooner", c.config.delivery.DrainTimeout))
	}
	endLease(ErrLeaseLost)
	<-committed
	finished := result.End == delivery.ShardEnded && !deliveries.Progress().Outstanding
	releaseErr := saver.release(c.life, finished, result.Deadline)
	advanced := deliveries.Close().Records > 0
	<-scanned

	facts.end, facts.handedBack, facts.leftAtStop, facts.finished = result.End, result.HandedBack != nil, result.LeftAtStop, finished
	facts.releaseErr, facts.lapsed = releaseErr, c.member.lapseCause() != nil
	ending := whyEnded(facts)
	if errors.Is(ending.err, ErrDrainTimeout) && result.End != delivery.DrainTimedOut {
		c.drainTimedOut(shard, fmt.Errorf("its last checkpoint could not be stored: %w", releaseErr))
	}
	switch {
	case len(result.Stuck) > 0:
		shard.SetCause(progress.Cause{Err: errors.New("a handler or hook of an earlier lease has not returned"), Reason: health.Reason(ending.reason)})
	case result.HandedBack != nil:
		shard.SetCause(progress.Cause{Err: fmt.Errorf("the handler hands its record back: %w", result.HandedBack), Reason: health.Lost})
	case facts.shardGone:
		shard.Failed(fmt.Errorf("%w, yet the leader goes on planning it", source.ErrGone))
	case finished, result.End == delivery.StopReached:
		shard.SetCause(doneCause(shard))
	case ending.err != nil:
		shard.Failed(ending.err)
	}
	return shardResult{ending: ending, handedBack: result.HandedBack, advanced: advanced, stuck: result.Stuck}
}

func (c *shardConsumer) drainTimedOut(shard *progress.Shard, detail error) {
	err := fmt.Errorf("%w on %s, whose next owner will repeat records: %w", ErrDrainTimeout, shard, detail)
	if c.life.leaving.Err() != nil {
		c.life.fail(err)
	} else {
		c.events.monitor.Report("a drain timed out", shard.Describe(), err)
	}
}

// leaseFacts is what happened during a lease.
type leaseFacts struct {
	end               delivery.End
	handedBack        bool // the application returned ErrLeaseLost
	leftAtStop        bool // a failed record was left to the next owner because of a stop
	shardGone, parked bool
	finished          bool // the shard is acknowledged to its end
	lapsed            bool
	releaseErr        error
}

// ending is why a lease ended, and what follows from that.
type ending struct {
	err    error // for the Released hook
	reason Reason
	next   progress.NextClaim
	replan bool // the leader should read the leases
}

func whyEnded(f leaseFacts) ending {
	fenced := errors.Is(f.releaseErr, model.ErrFenced)
	e := ending{reason: ReasonHandedOver, replan: f.finished || f.end == delivery.StopReached || f.shardGone}
	switch {
	case f.finished && f.releaseErr == nil:
		e.err, e.reason = ErrShardEnded, ReasonShardEnded
	case f.end == delivery.DrainTimedOut:
		e.err, e.reason = ErrDrainTimeout, ReasonDrainTimeout
	case f.end == delivery.LeaseLost, f.lapsed, f.handedBack, fenced:
		e.err, e.reason = ErrLeaseLost, ReasonLost
	case f.releaseErr != nil:
		e.err, e.reason = ErrDrainTimeout, ReasonDrainTimeout
	case f.parked:
		e.reason = ReasonParked
	case f.end == delivery.AcquiredFailed, f.end == delivery.DrainingFailed:
		e.reason = ReasonDeclined
	}
	switch {
	case f.parked:
		e.next = progress.ClaimAfterParking
	case f.end == delivery.AcquiredFailed:
		e.next = progress.LeaveToOthers
	case e.replan, f.handedBack, f.leftAtStop, f.end == delivery.ShardEnded, f.end == delivery.DrainingFailed:
		e.next = progress.ClaimLater
	}
	e.replan = e.replan || fenced && !f.lapsed // the row may have been deleted or restored
	return e
}

// readSpec says how to read a claimed shard from where it stands.
func (c *shardConfig) readSpec(claimed model.Lease, shard *progress.Shard) source.ReadSpec {
	from := shard.Standing().Account
	spec := source.ReadSpec{
		ShardID: shard.Key.ShardID, Account: from, FromSink: c.sink != nil && from.Checkpoint != claimed.Checkpoint,
		Stop: c.stopAt, Unpack: c.unpack, Budget: shard.Budget, Pause: c.delivery.Pause,
	}
	if c.delivery.Batch == nil { // a batch's time says little about a record's
		spec.Handlers = c.delivery.KeyConcurrency
	}
	return spec
}
