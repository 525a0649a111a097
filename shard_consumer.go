package kinlease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/liveness"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/pace"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

// leaseStore is the leases' rows. A write waits the longer for its answer, the
// more failures in a row have come before it.
type leaseStore interface {
	Lease(ctx context.Context, key model.LeaseKey) (model.Lease, error)
	Claim(ctx context.Context, seen model.Lease, owner string, failures int) (model.Lease, error)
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
	if len(c.events.hooks.acquired) > 0 && c.config.sink == nil {
		listed = c.describe(wanted, shard)
	}
	c.waiting.Add(1)
	lease, err := c.acquire(wanted, shard, again)
	if c.waiting.Add(-1); err != nil {
		shard.End(func() {})
	}
	switch {
	case errors.Is(err, errNothingToRead):
		shard.SetCause(doneCause(shard))
		return shardResult{ending: ending{next: progress.ClaimLater, replan: true}}
	case errors.Is(err, errNotReleased):
		// Its owner may not know that it has the lease, as after a restore. Given the shard, it will claim that.
		c.events.monitor.Report("a lease is not being released", shard.Describe(), err)
		return shardResult{ending: ending{next: progress.LeaveToOthers, replan: true}}
	case err != nil:
		return shardResult{}
	}
	result := c.hold(wanted, shard, lease, listed)
	shard.End(func() { c.events.released(shard, result.ending, result.handedBack) })
	return result
}

var (
	errNothingToRead = errors.New("the shard has been read to its end, or to the stop position")
	errNotReleased   = errors.New("another client has not released the lease")
)

func doneCause(shard *progress.Shard) progress.Cause {
	return progress.Cause{Done: true, Err: fmt.Errorf("%s has no more to deliver, and the leader has not planned what follows", shard.Key.ShardID)}
}

// A claim waits so long for the shard's parents and keys: if listings fail, and if they leave the shard out.
const listingPatience, omissionPatience = 5 * time.Second, 200 * time.Millisecond

// describe gives up in the end, since reading without a sink does not depend on a listing.
func (c *shardConsumer) describe(wanted context.Context, shard *progress.Shard) (listed model.Shard) {
	ctx, cancel := context.WithTimeout(wanted, listingPatience)
	defer cancel()
	var err error
	for backoff, began := retry.UntilAnswered(), time.Now(); ctx.Err() == nil; _ = retry.Sleep(ctx, backoff.Next()) {
		if listed, err = shard.Entry.Shard(ctx, shard.Key.ShardID); err == nil {
			return listed
		} else if errors.Is(err, catalog.ErrUnlisted) && time.Since(began) >= omissionPatience {
			break
		}
	}
	if wanted.Err() == nil {
		c.events.monitor.Report("a shard could not be described", shard.Describe(),
			fmt.Errorf("the Acquired hook of %s gets no parents or hash keys: %w", shard, err))
	}
	return listed
}

// watchCost lengthens the watch period when many leases are watched at once, to
// keep a client to about 250 reads a second.
const watchCost = 4 * time.Millisecond

// acquire watches the lease until it can be claimed, and claims it.
func (c *shardConsumer) acquire(wanted context.Context, shard *progress.Shard, again bool) (model.Lease, error) {
	fleet, backoff := c.config.fleet, retry.UntilAnswered()
	var waitedFor model.Lease
	var waitedSince, writtenAt time.Time
	for wanted.Err() == nil {
		c.writes.MakeWay(time.Now())
		lease, err := c.store.Lease(wanted, shard.Key)
		if err == nil && (lease.Finished || lease.Reached(c.config.stopAt)) {
			return model.Lease{}, errNothingToRead
		}
		var owner model.Client
		taken := err == nil && lease.Owner != "" && lease.Owner != c.member.id
		if taken {
			owner, taken, err = c.owners.Find(wanted, lease.Owner)
		}
		if wanted.Err() != nil {
			break
		}
		c.events.monitor.Observe(health.LeaseReads, shard.Describe(), err)
		wait := min(max(fleet.watchEvery(), time.Duration(c.waiting.Load())*watchCost), fleet.checkEvery)
		switch {
		case err != nil:
			shard.Attempted(err)
			wait = backoff.Next()
		case !taken:
			shard.ExcuseUntil(time.Time{})
			if held, ok := c.claim(wanted, shard, lease); ok {
				return held, nil
			}
		default:
			if shard.Attempted(nil); lease.Epoch != waitedFor.Epoch {
				waitedSince, writtenAt = time.Now(), time.Now()
			} else if lease.Writes != waitedFor.Writes {
				writtenAt = time.Now()
			}
			waitedFor = lease
			// By then the owner has drained, or has been evicted.
			limit := cmp.Or(owner.DrainTimeout, c.config.delivery.DrainTimeout) + owner.MaxAge + 4*(owner.CheckEvery+fleet.checkEvery)
			if time.Since(waitedSince) > limit {
				err := fmt.Errorf("%w of %s within %s: see the log of client %q, or restart it", errNotReleased, shard, limit, owner.Name)
				shard.SetCause(progress.Cause{Err: err, Reason: health.Other, StillFor: time.Since(writtenAt)})
				return model.Lease{}, err
			} else if !again {
				shard.ExcuseUntil(waitedSince.Add(limit))
			}
		}
		_ = retry.Sleep(wanted, wait)
	}
	return model.Lease{}, wanted.Err()
}

// claim is repeated until its outcome is known, even if the shard is no longer wanted: a
// claim that landed unknown to us would leave the lease with a live client that does
// not read it. When the membership is ending, deleting its row frees such a lease.
func (c *shardConsumer) claim(wanted context.Context, shard *progress.Shard, seen model.Lease) (model.Lease, bool) {
	for backoff, failures := retry.UntilAnswered(), 0; c.member.trusted(); failures++ {
		c.writes.MakeWay(time.Now())
		held, err := c.store.Claim(c.member.alive, seen, c.member.id, failures)
		if err == nil || errors.Is(err, model.ErrFenced) {
			shard.Attempted(nil)
			c.events.monitor.Observe(health.LeaseWrites, shard.Describe(), nil)
			return held, err == nil
		}
		if c.member.alive.Err() == nil {
			shard.Attempted(err)
			c.events.monitor.Observe(health.LeaseWrites, shard.Describe(), err)
		}
		wait := backoff.Next()
		if awscall.KindOf(err) == awscall.Throttled { // releases come first, since a stop waits for them
			c.writes.Throttled(c.config.commitEvery, time.Now())
			wait = max(wait, 250*time.Millisecond+retry.Jitter(time.Second/2))
		}
		if wanted.Err() != nil { // a claim that is known not to have landed is in nobody's way
			if now, err := c.store.Lease(c.member.working, seen.LeaseKey); err == nil && now.Owner != c.member.id {
				shard.Attempted(nil)
			}
		}
		if retry.Sleep(c.member.working, wait) != nil {
			break
		}
	}
	return model.Lease{}, false
}

// hold reads a claimed shard until it has been released. Scanning, delivering and
// checkpointing run side by side, so that fetches overlap handler calls and neither
// a stuck handler nor a slow write holds up the rest.
func (c *shardConsumer) hold(wanted context.Context, shard *progress.Shard, lease model.Lease, listed model.Shard) shardResult {
	wanted, drain := context.WithCancel(wanted)
	defer drain()
	held, endLease := context.WithCancelCause(c.member.alive)
	app := &application{config: &c.config, shard: shard, lease: lease, listed: listed, readLease: c.store.Lease, events: c.events, life: c.life}
	deliver := c.config.delivery
	if parked := shard.Parked(); parked != nil && parked.Tolerance != nil {
		deliver.Failures.Tolerance = *parked.Tolerance
	}
	deliveries := delivery.New(deliver, delivery.Lease[*Record]{
		Held: held, Wanted: wanted, Trusted: c.member.trusted, Stored: lease.Checkpoint, App: app,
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
			facts.shardGone = errors.Is(scan(ctx, c.config.readSpec(app.resume, lease, shard), shard, deliveries, c.events), source.ErrGone)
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

// readSpec says how to read a shard from resume, which is the claimed lease unless a sink has chosen another position.
func (c *shardConfig) readSpec(resume, claimed model.Lease, shard *progress.Shard) source.ReadSpec {
	spec := source.ReadSpec{
		ShardID: shard.Key.ShardID, Checkpoint: resume.Checkpoint, FromSink: resume.Checkpoint != claimed.Checkpoint,
		ReadUntil: resume.ReadUntil, ResumeAt: resume.ResumeAt, Start: resume.StartIn(shard.Stream), OwedSince: resume.OwedSince(shard.Stream),
		Stop: c.stopAt, Unpack: c.unpack, Budget: shard.Budget, Pause: c.delivery.Pause,
	}
	if c.delivery.Batch == nil { // a batch's time says little about a record's
		spec.Handlers = c.delivery.KeyConcurrency
	}
	return spec
}

// scan fetches pages, one ahead of the handler, until the last or until no more are
// wanted. It returns ErrGone if the shard has expired or its stream was recreated.
func scan(ctx context.Context, spec source.ReadSpec, shard *progress.Shard, to *delivery.Delivery[*Record], events *events) error {
	reader := shard.Entry.Source.Open(spec)
	defer reader.Close()
	// Each rejection costs a description of the stream, from a quota that the whole account shares.
	rejected := retry.Backoff{Min: 10 * time.Millisecond, Max: 10 * time.Second}
	for last := false; !last && ctx.Err() == nil; {
		hints := shard.Hints()
		hints.PerRecord = to.PerRecord()
		page, err := reader.Next(ctx, hints)
		if spec.FromSink && awscall.KindOf(err) == awscall.Invalid && to.Progress().Records == 0 {
			err = fmt.Errorf("%w; the position is the sink's, so correct it in the sink", err)
		}
		switch {
		case err == nil:
			last = page.Ended || page.Stopped
			rejected.Reset()
			shard.Fetched(page)
			events.monitor.ObserveRead(health.Subject{Stream: shard.Stream.Name}, nil)
			events.fetched(shard, page)
			shard.SetOffering(true)
			to.Offer(page)
			shard.SetOffering(false)
		case ctx.Err() != nil:
		case errors.Is(err, source.ErrPaused):
			events.monitor.ReadsPaused(shard.Stream.Name)
			_ = spec.Pause.Wait(ctx)
		case errors.Is(err, source.ErrGone) || !recoverFrom(ctx, err, shard, events.monitor, &rejected):
			to.NoMorePages()
			return source.ErrGone
		}
	}
	return nil
}

// recoverFrom reports a reader's error. It returns false if the stream has been recreated.
func recoverFrom(ctx context.Context, err error, shard *progress.Shard, monitor *health.Monitor, rejected *retry.Backoff) bool {
	if gap, ok := errors.AsType[*source.GapError](err); ok {
		monitor.Report("records may have expired unread", shard.Describe(), fmt.Errorf(
			"%w: %s %w; it goes on from its oldest record", ErrPossibleGap, shard, gap))
		return true
	}
	recheck, ok := errors.AsType[*source.RecheckError](err)
	if !ok || recheck.Rejected {
		shard.Failed(err)
		monitor.ObserveRead(shard.Describe(), err)
	}
	if !ok {
		return true
	}
	if recheck.Rejected {
		_ = retry.Sleep(ctx, rejected.Next())
	}
	for since, backoff := time.Now(), retry.UntilAnswered(); ; _ = retry.Sleep(ctx, backoff.Next()) {
		err := shard.Entry.Refresh(ctx, since)
		if err == nil || !recheck.Rejected || ctx.Err() != nil {
			return shard.Entry.Stream().ID() == shard.Key.StreamID
		}
		monitor.ObserveRead(shard.Describe(), err)
	}
}
