package kinlease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/sink"
)

// Prepare finds out where reading begins: where the lease says, or the sink.
func (a *application) Prepare(held, wanted context.Context) bool {
	origin := progress.Origin{Account: position.Of(a.shard.Stream, a.lease, a.inherited())}
	if a.config.sink != nil {
		start, ok := a.followSink(held, wanted)
		if !ok {
			return false
		}
		a.listed = start.Shard
		origin = progress.Origin{Account: start.Account, Forebears: start.Forebears}
		origin.Lost = position.LostBySink(a.lease, start.Checkpoint, a.shard.Entry.Source.Clock().Now())
	}
	a.shard.SetCause(progress.Cause{})
	a.shard.StartAt(origin)
	return true
}

// inherited returns the time from which the shard's ancestors say that it is owed records.
func (a *application) inherited() time.Time {
	if a.shard.Inherited == nil { // an earlier release's leader reports what expired before the claim
		return a.shard.Entry.Source.Clock().Now()
	}
	return a.shard.Inherited[a.lease.ShardID]
}

// followSink keeps the lease until the sink's position can be resumed from, so that a stall has its cause.
func (a *application) followSink(held, wanted context.Context) (sink.Start, bool) {
	var refusal, last error
	resolver := &sink.Resolver{
		Store: a.store, Entry: a.shard.Entry, Stream: a.shard.Stream,
		Unpack: a.config.unpack, Commands: a.config.commands, Blanks: a.config.sinkBlanks,
		Ask: func(shard model.Shard, offered model.Checkpoint) (model.Checkpoint, error) {
			if last == nil { // otherwise the stall keeps its remedy while the sink is asked again
				a.shard.SetCause(progress.Cause{Err: errors.New("the function of WithSinkCheckpoints has not returned")})
				defer a.shard.SetCause(progress.Cause{})
			}
			answer, err := a.askSink(held, shard, offered)
			refusal = err
			return answer.place(), err
		},
	}
	backoff := retry.Backoff{Min: 100 * time.Millisecond, Max: 10 * time.Second}
	reported := map[string]bool{}
	for wanted.Err() == nil {
		start, err := resolver.Resume(wanted, a.lease)
		a.reportOnAncestors(start, reported)
		switch {
		case refusal != nil:
			a.decline("a shard was given back", fmt.Errorf("the function of WithSinkCheckpoints failed on %s: %w", a.shard, refusal))
			return start, false
		case err == nil:
			return start, true
		case wanted.Err() != nil:
			return start, false
		case errors.Is(err, sink.ErrAncestorFirst):
			a.shard.AskForPlan()
			a.shard.SetCause(progress.Cause{Err: err})
			backoff.Min = min(a.config.fleet.checkEvery, backoff.Max)
		case errors.Is(err, sink.ErrMismatch) && errors.Is(last, sink.ErrMismatch): // the stall reports it again
			a.shard.Failed(err)
			backoff.Min = backoff.Max
		default:
			a.events.monitor.Report("a shard is not being read", a.shard.Describe(), fmt.Errorf("%s: %w", a.shard, err))
			a.shard.Failed(err)
		}
		last = err
		_ = retry.Sleep(wanted, backoff.Next())
	}
	return sink.Start{}, false
}

// reportOnAncestors reports each expired shard once.
func (a *application) reportOnAncestors(start sink.Start, reported map[string]bool) {
	about := func(shardID string) health.Subject {
		subject := a.shard.Describe()
		if shardID != subject.ShardID {
			subject = health.Subject{Stream: subject.Stream, StreamID: subject.StreamID, ShardID: shardID}
		}
		return subject
	}
	for _, id := range start.Reopened {
		a.events.log.WarnContext(a.life.values, "kinlease: reopened a shard, since the sink lacks some of its records", about(id).LogKeys()...)
	}
	for _, id := range start.Expired {
		if reported[id] {
			continue
		}
		reported[id] = true
		a.events.monitor.Report("records may have expired unread", about(id), fmt.Errorf(
			"%w: the sink may lack records of %s of stream %q, or from before it, that cannot be read any more",
			ErrPossibleGap, id, a.shard.Stream.Name))
	}
}

func (a *application) askSink(ctx context.Context, shard model.Shard, offered model.Checkpoint) (answer Checkpoint, err error) {
	event := a.claimEvent(shard, offered)
	if shard.ID != a.lease.ShardID {
		event.Shard = Shard{Stream: event.Stream, StreamID: event.StreamID, ShardID: shard.ID}
		event.Reason = ReasonShardEnded
	}
	err = guard.Isolate(func() (err error) {
		answer, err = a.config.sink(ctx, event)
		return err
	})
	return answer, err
}
