package kinlease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
)

// This file is what the sink and the Acquired hooks need before they are called.

// listingPatience is how long a claim waits for the shard's parents and keys.
const listingPatience = 5 * time.Second

// describe gives up in the end, since reading without a sink does not depend on a listing.
func (c *shardConsumer) describe(wanted context.Context, shard *progress.Shard) (listed model.Shard) {
	ctx, cancel := context.WithTimeout(wanted, listingPatience)
	defer cancel()
	var err error
	for backoff := retry.UntilAnswered(); ctx.Err() == nil; _ = retry.Sleep(ctx, backoff.Next()) {
		if listed, err = shard.Entry.Shard(ctx, shard.Key.ShardID); err == nil {
			return listed
		}
	}
	if wanted.Err() == nil {
		c.events.monitor.Report("a shard could not be described", shard.Describe(),
			fmt.Errorf("the Acquired hook of %s gets no parents or hash keys: %w", shard, err))
	}
	return listed
}

// Prepare finds out where reading begins.
func (a *application) Prepare(held, wanted context.Context) bool {
	if a.resume = a.lease; a.config.sink != nil && !a.followSink(held, wanted) {
		return false
	}
	a.shard.SetCause(progress.Cause{})
	a.shard.StartAfter(a.resume.Checkpoint)
	return true
}

// followSink keeps the lease until the sink's position can be resumed from, so that the stall has its cause.
func (a *application) followSink(held, wanted context.Context) bool {
	var refusal error
	inquiry := &sinkInquiry{
		readLease: a.readLease, entry: a.shard.Entry, stream: a.shard.Stream, unpack: a.config.unpack, commands: a.config.commands, began: time.Now(),
		ask: func(_ context.Context, lease model.Lease, shard model.Shard) (Checkpoint, error) {
			answer, err := a.askSink(held, lease, shard)
			refusal = err
			return answer, err
		},
	}
	var mismatch *sinkMismatch
	for backoff := (retry.Backoff{Min: 100 * time.Millisecond, Max: 10 * time.Second}); wanted.Err() == nil; _ = retry.Sleep(wanted, backoff.Next()) {
		var err error
		if a.listed, err = inquiry.describe(wanted, a.lease.ShardID); err == nil {
			a.resume, err = inquiry.resume(wanted, a.lease, a.listed)
		}
		switch found, isMismatch := errors.AsType[*sinkMismatch](err); {
		case refusal != nil:
			a.decline("a shard was given back", fmt.Errorf("the function of WithSinkCheckpoints failed on %s: %w", a.shard, refusal))
			return false
		case err == nil:
			a.reportLostBySink(inquiry, mismatch)
			return true
		case wanted.Err() != nil:
		case isMismatch && mismatch != nil:
			a.shard.Failed(err)
		default:
			if a.shard.Failed(err); isMismatch {
				mismatch, backoff.Min = found, backoff.Max
			}
			a.events.monitor.Report("a shard cannot be resumed from the sink", a.shard.Describe(), fmt.Errorf("%s: %w", a.shard, err))
		}
	}
	return false
}

func (a *application) askSink(ctx context.Context, lease model.Lease, shard model.Shard) (answer Checkpoint, err error) {
	event := a.claimEvent(lease, shard)
	if lease.ShardID != a.lease.ShardID {
		event.Shard, event.Reason = Shard{Stream: event.Stream, StreamID: lease.StreamID, ShardID: lease.ShardID}, ReasonShardEnded
	}
	a.shard.SetCause(progress.Cause{Err: errors.New("the function of WithSinkCheckpoints has not returned")})
	err = guard.Isolate(func() (err error) {
		answer, err = a.config.sink(ctx, event)
		return err
	})
	a.shard.SetCause(progress.Cause{})
	return answer, err
}

// reportLostBySink is for records that the sink no longer has, and that may have expired.
func (a *application) reportLostBySink(inquiry *sinkInquiry, earlier *sinkMismatch) {
	report := func(what string) {
		a.events.monitor.Report("records may have expired unread", a.shard.Describe(), fmt.Errorf("%w: %s", ErrPossibleGap, what))
	}
	for _, id := range slices.Compact(inquiry.expired) {
		report(fmt.Sprintf("the sink lacks records of %s of stream %q that may have expired", id, a.shard.Stream.Name))
	}
	if earlier != nil && slices.ContainsFunc(earlier.short, inquiry.vanished) {
		report(fmt.Sprintf("a parent of %s expired while the sink lacked its last records", a.shard))
	}
}

// claimEvent is what the sink and the Acquired hooks are told of a shard.
func (a *application) claimEvent(lease model.Lease, shard model.Shard) Event {
	parents := append(slices.Clip(shard.Parents), "", "")
	return Event{
		Shard: Shard(a.shard.Describe()), Checkpoint: checkpointAt(lease.LastKnown()),
		ParentShardID: parents[0], AdjacentParentShardID: parents[1], HashKeys: HashKeyRange{shard.FirstKey, shard.LastKey},
	}
}

// decline reports an error by which the application gives a shard back.
func (a *application) decline(consequence string, err error) {
	a.shard.SetCause(progress.Cause{Err: err, Reason: health.Declined})
	a.events.report(consequence, Event{Shard: Shard(a.shard.Describe()), Err: err, Reason: ReasonDeclined})
}
