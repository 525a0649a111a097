package kinlease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
)

// This file is a shard's way to its lease.

var (
	errNothingToRead = errors.New("the shard has been read to its end, or to the stop position")
	errNotReleased   = errors.New("another client has not released the lease")
	errNotDescribed  = errors.New("the Acquired hook waits for the shard's parents and hash keys")
)

// describe waits for a listing that has the shard, since a hook that is told of no parents would start its keys'
// state anew. In the end it leaves the shard to a client that can list. Only an expired shard goes without.
func (c *shardConsumer) describe(wanted context.Context, shard *progress.Shard) (model.Shard, error) {
	began, backoff := time.Now(), retry.UntilAnswered()
	for {
		listed, err := shard.Entry.Shard(wanted, shard.Key.ShardID)
		if err == nil || wanted.Err() != nil {
			return listed, wanted.Err()
		}
		settled := time.Since(began) >= catalog.SettleAfter
		expired := shard.Entry.HasExpired(shard.Key.ShardID) || settled && shard.Hints().Closed
		if expired && errors.Is(err, catalog.ErrUnlisted) {
			c.events.monitor.Report("a shard could not be described", shard.Describe(),
				fmt.Errorf("the Acquired hook of %s gets no parents or hash keys: %w", shard, err))
			return model.Shard{}, nil
		}
		err = fmt.Errorf("%w: %w", errNotDescribed, err)
		shard.Failed(err)
		if settled {
			return model.Shard{}, err
		}
		_ = retry.Sleep(wanted, backoff.Next())
	}
}

// watchCost lengthens the watch period when many leases are watched at once, to
// keep a client to about 250 reads a second.
const watchCost = 4 * time.Millisecond

// acquire watches the lease until it can be claimed, and claims it.
func (c *shardConsumer) acquire(wanted context.Context, shard *progress.Shard, again bool) (model.Lease, error) {
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	fleet, backoff := c.config.fleet, retry.UntilAnswered()
	var wait leaseWait
	for wanted.Err() == nil {
		c.writes.MakeWay(time.Now())
		lease, err := c.store.Lease(wanted, shard.Key)
		if err == nil && (lease.Finished || position.Reached(position.Current(lease), c.config.stopAt)) {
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
		pause := min(max(fleet.watchEvery(), time.Duration(c.waiting.Load())*watchCost), fleet.checkEvery)
		if taken {
			wait.observe(lease, owner, shard.Stream.Name)
		}
		// By then the owner has drained, or has been evicted.
		limit := cmp.Or(owner.DrainTimeout, c.config.delivery.DrainTimeout) + owner.MaxAge + 4*(owner.CheckEvery+fleet.checkEvery)
		switch {
		case err != nil:
			shard.Attempted(err)
			pause = backoff.Next()
		case !taken || wait.abandonedFor() > limit+owner.MaxAge:
			shard.ExcuseUntil(time.Time{})
			held, ok := c.claim(wanted, shard, lease)
			if ok {
				return held, nil
			}
		case wait.abandonedFor() == 0 && time.Since(wait.since) > limit:
			err := fmt.Errorf("%w of %s within %s: see the log of client %q, or restart it", errNotReleased, shard, limit, owner.Name)
			shard.Attempted(nil)
			shard.SetCause(progress.Cause{Err: err, Reason: health.Other, StillFor: time.Since(wait.writtenAt)})
			return model.Lease{}, err
		default:
			shard.Attempted(nil)
			if !again {
				shard.ExcuseUntil(wait.since.Add(limit))
			}
		}
		_ = retry.Sleep(wanted, pause)
	}
	return model.Lease{}, wanted.Err()
}

// leaseWait times the wait for a lease that a live client has.
type leaseWait struct {
	lease            model.Lease
	since, writtenAt time.Time // of the lease's epoch, and its last write
	// abandonedAt is set while the owner does not read the lease's stream. A client drains a stream
	// that it has removed within its max age and drain timeout. If the lease names it after that, as when
	// the row has been restored, it will never claim or release the lease.
	abandonedAt time.Time
}

func (w *leaseWait) observe(lease model.Lease, owner model.Client, stream string) {
	now := time.Now()
	if lease.Epoch != w.lease.Epoch {
		*w = leaseWait{since: now, writtenAt: now}
	} else if lease.Writes != w.lease.Writes {
		w.writtenAt, w.abandonedAt = now, time.Time{}
	}
	w.lease = lease
	if owner.Reads(stream) || owner.Unusable != nil {
		w.abandonedAt = time.Time{}
	} else if w.abandonedAt.IsZero() {
		w.abandonedAt = now
	}
}

func (w *leaseWait) abandonedFor() time.Duration {
	if w.abandonedAt.IsZero() {
		return 0
	}
	return max(1, time.Since(w.abandonedAt))
}

// claim is repeated until its outcome is known, even if the shard is no longer wanted: a
// claim that landed unknown to us would leave the lease with a live client that does
// not read it. When the membership is ending, deleting its row frees such a lease.
func (c *shardConsumer) claim(wanted context.Context, shard *progress.Shard, seen model.Lease) (model.Lease, bool) {
	want := model.Lease{Owner: c.member.id, Epoch: seen.Epoch + 1, Sink: c.config.sink != nil}
	for backoff, failures := retry.UntilAnswered(), 0; c.member.trusted(); failures++ {
		// The row may have been deleted or restored, and Kinesis's clock is ahead of every epoch that it has had.
		want.Epoch = max(want.Epoch, shard.Entry.Source.Clock().Now().UnixMilli())
		c.writes.MakeWay(time.Now())
		held, err := c.store.Claim(c.member.alive, seen, want, failures)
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
