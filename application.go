package kinlease

import (
	"context"
	"fmt"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/source"
)

// application is the application's side of one lease's delivery.
type application struct {
	shard  *progress.Shard
	epoch  int64
	events *events
	life   *lifecycle
}

func (a *application) NewRecord(page *source.Page, from *source.Record) *Record {
	return newRecord(a.shard.Key, a.shard.Stream.Name, a.epoch, page.Lag, from)
}

func (a *application) SetTicket(r *Record, t ticket) { r.ticket = t }

func (a *application) Acquired(ctx context.Context) error {
	return a.runHooks(ctx, a.events.hooks.acquired, "", "Acquired", "a shard was given back")
}

func (a *application) Draining(ctx context.Context, end delivery.End) error {
	reason := ReasonHandedOver
	switch end {
	case delivery.ShardEnded:
		reason = ReasonShardEnded
	case delivery.LeaseLost:
		reason = ReasonLost
	}
	return a.runHooks(ctx, a.events.hooks.draining, reason, "Draining", "a drain was cut short")
}

// runHooks stops at the first that fails, and reports that.
func (a *application) runHooks(ctx context.Context, hooks []func(context.Context, Event) error, reason Reason, name, consequence string) error {
	event := Event{Shard: Shard(a.shard.Describe()), Reason: reason}
	for _, hook := range hooks {
		if err := guard.Isolate(func() error { return hook(ctx, event) }); err != nil {
			err = fmt.Errorf("the %s hook failed on %s: %w", name, event.ShardID, err)
			a.shard.SetCause(progress.Cause{Err: err, Reason: health.Declined})
			a.events.report(consequence, Event{Shard: Shard(a.shard.Describe()), Err: err, Reason: ReasonDeclined})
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
		Shard: Shard{Stream: a.shard.Stream.Name, StreamID: a.shard.Key.StreamID, ShardID: a.shard.Key.ShardID, LeaseEpoch: a.epoch},
		Err:   a.about(r, err), Reason: ReasonSkipped, Record: r.unanswerable(),
	})
}

func (a *application) Fail(r *Record, err error) {
	a.life.fail(fmt.Errorf("kinlease: %w", a.about(r, err)))
}

// about says which record an error concerns, without its content.
func (a *application) about(r *Record, err error) error {
	return fmt.Errorf("record %s on %s: %w", model.Checkpoint{Sequence: r.SequenceNumber, Sub: r.SubSequenceNumber}, a.shard, err)
}
