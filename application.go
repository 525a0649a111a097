package kinlease

import (
	"context"
	"fmt"
	"slices"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/remedy"
	"github.com/kinlease/kinlease/internal/sink"
	"github.com/kinlease/kinlease/internal/source"
)

// application is the application's side of one lease's delivery.
type application struct {
	config *shardConfig
	shard  *progress.Shard
	lease  model.Lease // as claimed
	store  sink.Store
	events *events
	life   *lifecycle

	listed model.Shard // as Kinesis lists it; zero if nothing needs that
}

func (a *application) NewRecord(page *source.Page, from *source.Record) *Record {
	return newRecord(a.shard.Key, a.shard.Stream.Name, a.lease.Epoch, page.Lag, from)
}

func (a *application) Ticket(r *Record) ticket { return r.ticket }

func (a *application) Acquired(ctx context.Context) error {
	return a.runHooks(ctx, a.events.hooks.acquired, a.claimEvent(a.listed, position.Offered(a.lease)), "Acquired", "a shard was given back")
}

func (a *application) Draining(ctx context.Context, end delivery.End) error {
	event := Event{Shard: Shard(a.shard.Describe()), Reason: ReasonHandedOver}
	switch end {
	case delivery.ShardEnded:
		event.Reason = ReasonShardEnded
	case delivery.LeaseLost:
		event.Reason = ReasonLost
	case delivery.Parked:
		event.Reason, event.Record = ReasonParked, parkedRecord(a.shard)
	}
	return a.runHooks(ctx, a.events.hooks.draining, event, "Draining", "a drain was cut short")
}

// runHooks stops at the first that fails, and reports that.
func (a *application) runHooks(ctx context.Context, hooks []func(context.Context, Event) error, event Event, name, consequence string) error {
	for _, hook := range hooks {
		if err := guard.Isolate(func() error { return hook(ctx, event) }); err != nil {
			a.decline(consequence, fmt.Errorf("the %s hook failed on %s: %w", name, event.ShardID, err))
			return err
		}
	}
	return nil
}

var outcomes = [...]struct {
	message string
	reason  Reason
}{
	delivery.Retried:         {"the handler failed and will be retried", ReasonRetried},
	delivery.Skipped:         {"a failed record was skipped", ReasonSkipped},
	delivery.AlreadyAnswered: {"the handler failed after its record was answered", ReasonOther},
	delivery.LeftToNextOwner: {"a record failed during a drain and is left to the next owner", ReasonHandedOver},
}

func (a *application) Report(outcome delivery.Outcome, r *Record, err error) {
	a.events.report(outcomes[outcome].message, Event{
		Shard: Shard(a.shard.Describe()), Err: a.about(r, err), Reason: outcomes[outcome].reason, Record: r.unanswerable(),
	})
}

func (a *application) FailedTooLate(r *Record, err error) {
	err = fmt.Errorf("%w (Fail came after the handler had returned nil, so the record is not delivered again; "+
		"to answer later, use WithManualCheckpointing)", err)
	a.events.queueLateFailure(Event{
		Shard: Shard{Stream: a.shard.Stream.Name, StreamID: a.shard.Key.StreamID, ShardID: a.shard.Key.ShardID, LeaseEpoch: a.lease.Epoch},
		Err:   a.about(r, err), Reason: ReasonSkipped, Record: r.unanswerable(),
	})
}

// Stop leaves the failure in the lease's row, and parks the shard or ends the run.
func (a *application) Stop(r *Record, together int, err error) {
	place := r.Checkpoint().place()
	place.Arrival = r.ArrivalTime
	failure := a.shard.StopOn(model.Failure{
		Record: place, At: a.shard.Entry.Source.Clock().Now(), Text: model.Shorten(err.Error(), model.MaxFailureText),
		Sink: a.config.sink != nil, Whole: !a.config.unpack, Batch: together > 1,
	})
	err = fmt.Errorf("%w; %s", a.about(r, err), a.wayPast(failure))
	if !a.config.delivery.Failures.Park {
		a.life.fail(fmt.Errorf("kinlease: %w", err))
		return
	}
	a.shard.Park(source.Record{Data: r.Data, Key: r.PartitionKey, Checkpoint: place}, err, a.config.fleet.maxAge+health.StallMargin)
	a.events.report("a shard is parked", Event{Shard: Shard(a.shard.Describe()), Err: err, Reason: ReasonParked, Record: r.unanswerable()})
}

// wayPast offers to pass over a record only if that record is at fault, and no other would go with it.
func (a *application) wayPast(f model.Failure) string {
	switch {
	case f.Batch:
		return remedy.SingleOut
	case f.Preceded:
		return "earlier records are not acknowledged yet; once they are, `kinlease status` says how to pass over this one"
	case f.Sink:
		return fmt.Sprintf("to pass over this record, store %s as the shard's position in the sink, "+
			"which decides where reading resumes", f.Record)
	}
	return "to pass over this record, run `" + a.config.commands.Skip(a.shard.Entry.Ref, a.lease.ShardID, f.Record) + "`"
}

// parkedRecord returns nil unless the shard is parked.
func parkedRecord(shard *progress.Shard) *Record {
	parked := shard.Parked()
	if parked == nil {
		return nil
	}
	return troubleEvent(progress.Trouble{Subject: shard.Describe(), Record: &parked.Record}).Record
}

// about says which record an error concerns, without its content.
func (a *application) about(r *Record, err error) error {
	return fmt.Errorf("record %s on %s: %w", model.Checkpoint{Sequence: r.SequenceNumber, Sub: r.SubSequenceNumber}, a.shard, err)
}

// claimEvent is what the sink and the Acquired hooks are told of a shard.
func (a *application) claimEvent(shard model.Shard, checkpoint model.Checkpoint) Event {
	parents := append(slices.Clip(shard.Parents), "", "")
	return Event{
		Shard: Shard(a.shard.Describe()), Checkpoint: checkpointAt(checkpoint),
		ParentShardID: parents[0], AdjacentParentShardID: parents[1], HashKeys: HashKeyRange{shard.FirstKey, shard.LastKey},
	}
}

// decline reports an error by which the application gives a shard back.
func (a *application) decline(consequence string, err error) {
	a.shard.SetCause(progress.Cause{Err: err, Reason: health.Declined})
	a.events.report(consequence, Event{Shard: Shard(a.shard.Describe()), Err: err, Reason: ReasonDeclined})
}
