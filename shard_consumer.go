package kinlease

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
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
	Client(ctx context.Context, id string) (c model.Client, present bool, err error)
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

	waiting atomic.Int64 // shards that wait for their lease
	notes   noteSchedule
}

// shardResult is how a shard's goroutine ended.
type shardResult struct {
	ending   ending
	advanced bool // some record was acknowledged
	stuck    []syncx.Done
}

// consume takes one shard through one lease. It gives the shard up when wanted ends.
func (c *shardConsumer) consume(wanted context.Context, shard *shardStatus) shardResult {
	c.waiting.Add(1)
	lease, err := c.acquire(wanted, shard)
	c.waiting.Add(-1)
	if errors.Is(err, errNothingToRead) {
		return shardResult{ending: ending{next: claimLater, replan: true}}
	} else if err != nil {
		return shardResult{}
	}
	result := c.hold(wanted, shard, lease)
	c.events.released(shard.describe(), result.ending.err)
	return result
}

var errNothingToRead = errors.New("the shard has been read to its end, or to the stop position")

// watchCost lengthens the watch period when many leases are watched at once, to
// keep a client to about 250 reads a second.
const watchCost = 4 * time.Millisecond

// acquire watches the lease until it can be claimed, and claims it.
func (c *shardConsumer) acquire(wanted context.Context, shard *shardStatus) (model.Lease, error) {
	fleet, began, backoff := c.config.fleet, time.Now(), retry.UntilAnswered()
	var ownerCheckedAt time.Time
	for wanted.Err() == nil {
		lease, err := c.store.Lease(wanted, shard.key)
		if err == nil && (lease.Finished || lease.Reached(c.config.stopAt)) {
			return model.Lease{}, errNothingToRead
		}
		free := lease.Owner == "" || lease.Owner == c.member.id
		if err == nil && !free && time.Since(ownerCheckedAt) >= fleet.checkEvery {
			// Only in this order: an owner that is absent after its lease was read can never be back.
			var present bool
			if _, present, err = c.store.Client(wanted, lease.Owner); err == nil {
				free, ownerCheckedAt = !present, time.Now()
			}
		}
		if wanted.Err() != nil {
			break
		}
		c.events.monitor.Observe(health.LeaseReads, shard.describe(), err)
		wait := min(max(fleet.watchEvery(), time.Duration(c.waiting.Load())*watchCost), fleet.checkEvery)
		switch {
		case err != nil:
			wait = backoff.Next()
		case free:
			if held, ok := c.claim(shard, lease); ok {
				return held, nil
			}
			ownerCheckedAt = time.Time{}
		case time.Since(began) > c.config.delivery.DrainTimeout+4*fleet.checkEvery: // no handover takes this long
			wait = fleet.checkEvery
		}
		_ = retry.Sleep(wanted, wait)
	}
	return model.Lease{}, wanted.Err()
}

// claim is repeated until it is answered, even if the shard is no longer wanted: a
// claim that landed unknown to us would leave the lease with a live client that does
// not read it. When the membership is ending, deleting its row frees such a lease.
func (c *shardConsumer) claim(shard *shardStatus, seen model.Lease) (model.Lease, bool) {
	for backoff, failures := retry.UntilAnswered(), 0; c.member.trusted(); failures++ {
		held, err := c.store.Claim(c.member.alive, seen, c.member.id, failures)
		if err == nil || errors.Is(err, model.ErrFenced) {
			c.events.monitor.Observe(health.LeaseWrites, shard.describe(), nil)
			return held, err == nil
		}
		if c.member.alive.Err() == nil {
			c.events.monitor.Observe(health.LeaseWrites, shard.describe(), err)
		}
		if retry.Sleep(c.member.working, backoff.Next()) != nil {
			break
		}
	}
	return model.Lease{}, false
}

// hold reads a claimed shard until it has been released. Scanning, delivering and
// checkpointing run side by side, so that fetches overlap handler calls and neither
// a stuck handler nor a slow write holds up the rest.
func (c *shardConsumer) hold(wanted context.Context, shard *shardStatus, lease model.Lease) shardResult {
	wanted, drain := context.WithCancel(wanted)
	defer drain()
	held, endLease := context.WithCancelCause(c.member.alive)
	deliveries := delivery.New(c.config.delivery, delivery.Lease[*Record]{
		Held: held, Wanted: wanted, Trusted: c.member.trusted, Stored: lease.Progress,
		App: &application{shard: shard, epoch: lease.Epoch, events: c.events, life: c.life},
	})
	shard.begin(lease, deliveries.Progress)
	c.board.add(shard)
	defer c.board.remove(shard)
	c.events.claimed(shard.describe())

	saver := newCheckpointer(c.config, c.store, c.member, &c.notes, c.events, shard, lease)
	committed := syncx.Go(func() {
		if errors.Is(saver.commitPeriodically(held), model.ErrFenced) {
			drain()
			endLease(ErrLeaseLost)
		}
	})
	var facts leaseFacts
	scanned := syncx.Go(func() {
		facts.shardGone = errors.Is(scan(c.config, lease, shard, deliveries, c.events), source.ErrGone)
	})

	result := deliveries.Run()
	if result.End == delivery.DrainTimedOut {
		c.drainTimedOut(shard, fmt.Errorf("after %s; raise WithDrainTimeout, or answer records sooner", c.config.delivery.DrainTimeout))
	}
	endLease(ErrLeaseLost)
	<-committed
	finished := result.End == delivery.ShardEnded && !deliveries.Progress().Outstanding
	releaseErr := saver.release(c.life, finished, result.Deadline)
	advanced := deliveries.Close().Records > 0
	<-scanned

	facts.end, facts.handedBack, facts.finished = result.End, result.HandedBack, finished
	facts.releaseErr, facts.lapsed = releaseErr, c.member.lapseCause() != nil
	ending := whyEnded(facts)
	if errors.Is(ending.err, ErrDrainTimeout) && result.End != delivery.DrainTimedOut {
		c.drainTimedOut(shard, fmt.Errorf("its last checkpoint could not be stored: %w", releaseErr))
	}
	return shardResult{ending: ending, advanced: advanced, stuck: result.Stuck}
}

func (c *shardConsumer) drainTimedOut(shard *shardStatus, detail error) {
	err := fmt.Errorf("%w on %s, whose next owner will repeat records: %w", ErrDrainTimeout, shard, detail)
	if c.life.leaving.Err() != nil {
		c.life.fail(err)
	} else {
		c.events.monitor.Report("a drain timed out", shard.describe(), err)
	}
}

// leaseFacts is what happened during a lease.
type leaseFacts struct {
	end        delivery.End
	handedBack bool // the application returned ErrLeaseLost
	shardGone  bool
	finished   bool // the shard is acknowledged to its end
	lapsed     bool
	releaseErr error
}

// ending is why a lease ended, and what follows from that.
type ending struct {
	err    error // for the Released hook
	next   nextClaim
	replan bool // the leader should read the leases
}

// nextClaim says when this client may claim a shard again.
type nextClaim int

const (
	claimAtOnce nextClaim = iota
	claimLater
	leaveToOthers // later, and only if no other client takes it
)

func whyEnded(f leaseFacts) ending {
	e := ending{replan: f.finished || f.end == delivery.StopReached || f.shardGone}
	switch {
	case f.finished && f.releaseErr == nil:
		e.err = ErrShardEnded
	case f.end == delivery.DrainTimedOut:
		e.err = ErrDrainTimeout
	case f.end == delivery.LeaseLost, f.lapsed, f.handedBack, errors.Is(f.releaseErr, model.ErrFenced):
		e.err = ErrLeaseLost
	case f.releaseErr != nil:
		e.err = ErrDrainTimeout
	}
	switch {
	case f.end == delivery.AcquiredFailed:
		e.next = leaveToOthers
	case e.replan, f.handedBack, f.end == delivery.ShardEnded, f.end == delivery.DrainingFailed:
		e.next = claimLater
	}
	return e
}

// scan fetches pages, one ahead of the handler, until the last or until no more are
// wanted. It returns ErrGone if the shard has expired or its stream was recreated.
func scan(config shardConfig, lease model.Lease, shard *shardStatus, to *delivery.Delivery[*Record], events *events) error {
	ctx := to.Ready()
	if ctx.Err() != nil {
		return nil
	}
	spec := source.ReadSpec{
		ShardID: shard.key.ShardID, Checkpoint: lease.Checkpoint, ReadUntil: lease.ReadUntil, Start: lease.StartIn(shard.stream),
		Stop: config.stopAt, Unpack: config.unpack, Budget: config.delivery.Budget, Pause: config.delivery.Pause,
	}
	if config.delivery.Batch == nil { // a batch's time says little about a record's
		spec.Handlers = config.delivery.KeyConcurrency
	}
	reader := shard.entry.Source.Open(spec)
	defer reader.Close()
	for last := false; !last && ctx.Err() == nil; {
		page, err := reader.Next(ctx, source.Hints{PerRecord: to.PerRecord(), Retention: shard.entry.Stream().Retention})
		switch {
		case err == nil:
			last = page.Ended || page.Stopped
			shard.fetched(page)
			events.monitor.ObserveRead(health.Subject{Stream: shard.stream.Name}, nil)
			events.fetched(shard, page)
			shard.setOffering(true)
			to.Offer(page)
			shard.setOffering(false)
		case ctx.Err() != nil:
		case errors.Is(err, source.ErrPaused):
			events.monitor.ReadsPaused(shard.stream.Name)
			_ = spec.Pause.Wait(ctx)
		case errors.Is(err, source.ErrGone) || !recoverFrom(ctx, err, shard, events.monitor):
			to.NoMorePages()
			return source.ErrGone
		}
	}
	return nil
}

// recoverFrom reports a reader's error. It returns false if the stream has been recreated.
func recoverFrom(ctx context.Context, err error, shard *shardStatus, monitor *health.Monitor) bool {
	if gap, ok := errors.AsType[*source.GapError](err); ok {
		monitor.Report("records may have expired unread", shard.describe(), fmt.Errorf(
			"%w: %s was last read up to %s, beyond its retention of %s; it goes on from its oldest record",
			ErrPossibleGap, shard, gap.Since.UTC().Format(time.RFC3339), shard.entry.Stream().Retention))
		return true
	}
	recheck, ok := errors.AsType[*source.RecheckError](err)
	if !ok || recheck.Rejected {
		monitor.ObserveRead(shard.describe(), err)
	}
	if !ok {
		return true
	}
	for since, backoff := time.Now(), retry.UntilAnswered(); ; _ = retry.Sleep(ctx, backoff.Next()) {
		err := shard.entry.Refresh(ctx, since)
		if err == nil || !recheck.Rejected || ctx.Err() != nil {
			return shard.entry.Stream().ID() == shard.key.StreamID
		}
		monitor.ObserveRead(shard.describe(), err)
	}
}
