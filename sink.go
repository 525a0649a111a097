package kinlease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/sink"
)

// Prepare finds out where reading begins: after the lease's checkpoint, or where the sink says.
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
	mismatched := false
	inquiry := &sink.Inquiry{
		ReadLease: a.readLease, Entry: a.shard.Entry, Stream: a.shard.Stream, Unpack: a.config.unpack, Commands: a.config.commands,
		Ask: func(lease model.Lease, shard model.Shard) (model.Checkpoint, error) {
			if !mismatched { // the stall keeps its remedy while the sink is asked again
				a.shard.SetCause(progress.Cause{Err: errors.New("the function of WithSinkCheckpoints has not returned")})
				defer a.shard.SetCause(progress.Cause{})
			}
			answer, err := a.askSink(held, lease, shard)
			refusal = err
			return answer.place(), err
		},
	}
	for backoff := (retry.Backoff{Min: 100 * time.Millisecond, Max: 10 * time.Second}); wanted.Err() == nil; _ = retry.Sleep(wanted, backoff.Next()) {
		start, err := inquiry.Resume(wanted, a.lease)
		if err == nil || !mismatched && errors.Is(err, sink.ErrMismatch) {
			a.reportExpired(start.Expired)
		}
		switch {
		case refusal != nil:
			a.decline("a shard was given back", fmt.Errorf("the function of WithSinkCheckpoints failed on %s: %w", a.shard, refusal))
			return false
		case err == nil:
			a.resume, a.listed = start.Lease, start.Shard
			return true
		case wanted.Err() != nil:
			return false
		case !mismatched: // a mismatch is reported once here, and again as a stall
			a.events.monitor.Report("a shard is not being read", a.shard.Describe(), fmt.Errorf("%s: %w", a.shard, err))
		}
		if a.shard.Failed(err); errors.Is(err, sink.ErrMismatch) {
			mismatched, backoff.Min = true, backoff.Max
		}
	}
	return false
}

func (a *application) reportExpired(shardIDs []string) {
	for _, id := range shardIDs {
		subject := a.shard.Describe()
		if id != subject.ShardID {
			subject = health.Subject{Stream: subject.Stream, StreamID: subject.StreamID, ShardID: id}
		}
		a.events.monitor.Report("records may have expired unread", subject,
			fmt.Errorf("%w: the sink may lack records of %s of stream %q, or from before it, that have expired", ErrPossibleGap, id, a.shard.Stream.Name))
	}
}

func (a *application) askSink(ctx context.Context, lease model.Lease, shard model.Shard) (answer Checkpoint, err error) {
	event := a.claimEvent(lease, shard)
	if lease.ShardID != a.lease.ShardID {
		event.Shard, event.Reason = Shard{Stream: event.Stream, StreamID: lease.StreamID, ShardID: lease.ShardID}, ReasonShardEnded
	}
	err = guard.Isolate(func() (err error) {
		answer, err = a.config.sink(ctx, event)
		return err
	})
	return answer, err
}
