package kinlease

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/outcome"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/remedy"
	"github.com/kinlease/kinlease/internal/sink"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
	"github.com/kinlease/kinlease/internal/tally"
)

// application is the application's side of one lease's delivery.
type application struct {
	config       *shardConfig
	shard        *shardRun
	lease        model.Lease // as claimed
	checkpointer *checkpointer
	store        sink.Store
	events       *events
	life         *lifecycle

	listed   model.Shard            // as Kinesis lists it; zero if nothing needs that
	parkedOn atomic.Pointer[Record] // until the lease ends
	// abandoned is a question to the sink that the drain did not wait for.
	abandoned atomic.Pointer[syncx.Done]
}

func (a *application) NewRecord(page *source.Page, from *source.Record) *Record {
	return newRecord(a.shard.key, a.shard.stream.Name, a.lease.Epoch, page.Lag, from)
}

func (a *application) Ticket(r *Record) ticket { return r.ticket }

func (a *application) Acquired(ctx context.Context) error {
	err := runHooks(ctx, "Acquired", a.events.hooks.acquired, a.claimEvent(a.listed, position.Offered(a.lease)))
	if err != nil && ctx.Err() == nil {
		a.events.problems.Set(a.shard.problem(health.Decline, err))
	}
	return err
}

func (a *application) Draining(ctx context.Context, end outcome.End) error {
	ending := outcome.Outcome{End: end, Paused: a.shard.paused.Load()}
	event := Event{Shard: Shard(a.shard.Describe()), Reason: Reason(ending.Rule().Reason)}
	if end == outcome.Parked {
		event.Record = a.parkedOn.Load()
	}
	err := runHooks(ctx, "Draining", a.events.hooks.draining, event)
	if err != nil {
		a.events.problems.Set(a.shard.problem(health.DrainCut, err))
	}
	return err
}

// runHooks stops at the first that fails.
func runHooks(ctx context.Context, name string, hooks []func(context.Context, Event) error, event Event) error {
	for _, hook := range hooks {
		err := guard.Isolate(func() error { return hook(ctx, event) })
		if err != nil {
			return guard.Quote(fmt.Sprintf("the %s hook failed on %s", name, event.ShardID), err)
		}
	}
	return nil
}

// claimEvent is what the sink and the Acquired hooks are told of a shard.
func (a *application) claimEvent(shard model.Shard, checkpoint model.Checkpoint) Event {
	parents := append(slices.Clip(shard.Parents), "", "")
	return Event{
		Shard: Shard(a.shard.Describe()), Checkpoint: checkpointAt(checkpoint),
		ParentShardID: parents[0], AdjacentParentShardID: parents[1],
		HashKeys: HashKeyRange{shard.FirstKey, shard.LastKey},
	}
}

func (a *application) Report(topic health.Topic, r *Record, err error) {
	a.events.problems.Emit(recordProblem(a.shard.Describe(), topic, r, err))
}

// FailedTooLate is called with the ledger locked, so it cannot describe the shard.
func (a *application) FailedTooLate(r *Record, err error) {
	err = fmt.Errorf("%w (Fail came after the handler had returned nil, so the record is not delivered again; "+
		"to answer later, use WithManualCheckpointing)", err)
	shard := a.shard.subject()
	shard.LeaseEpoch = a.lease.Epoch
	a.events.problems.Emit(recordProblem(shard, health.LateSkip, r, err))
}

func recordProblem(shard health.Subject, topic health.Topic, r *Record, err error) health.Problem {
	if !strings.HasPrefix(err.Error(), r.name()) { // as a RecordError's text has
		err = fmt.Errorf("%s: %w", r.name(), err)
	}
	problem := shard.Has(topic, err)
	place := model.Checkpoint{Sequence: r.SequenceNumber, Sub: r.SubSequenceNumber, Arrival: r.ArrivalTime}
	problem.Record = &health.Record{
		Record: source.Record{Data: r.Data, Key: r.PartitionKey, Checkpoint: place},
		Lag:    time.Duration(r.MillisBehindLatest) * time.Millisecond,
	}
	return problem
}

// Stop leaves the failure in the lease's row, and parks the shard or ends the run.
func (a *application) Stop(stop delivery.Stop[*Record]) {
	r := stop.Item
	place := r.Checkpoint().place()
	place.Arrival = r.ArrivalTime
	failure := a.checkpointer.stopOn(model.Failure{
		Record: place, At: a.shard.entry.Source.Clock().Now(), Text: a.storedText(stop),
		Sink: a.config.sink != nil, Whole: !a.config.unpack, Batch: stop.Together > 1,
	}, stop.Refused)
	wayPast := cmp.Or(a.sinkAdvice(r), a.wayPast(failure))
	problem := recordProblem(a.shard.Describe(), health.Parking, r, fmt.Errorf("%w; %s", stop.Why, wayPast))
	if a.config.delivery.Failures.Park {
		a.config.delivery.Tally.Add(tally.Retried, max(1, stop.Together))
		a.parkedOn.Store(r.unanswerable())
		a.events.problems.Set(problem)
		return
	}
	a.life.fail(stoppedByRecord{
		error:  fmt.Errorf("kinlease: %w", problem.Err),
		record: &RecordError{Record: r.unanswerable(), Records: max(1, stop.Together), Err: stop.Err},
	})
}

// storedText is what the lease's row says of a failure. The error's own text may quote the record.
func (a *application) storedText(stop delivery.Stop[*Record]) string {
	text := fmt.Sprintf("in client %q, %s", a.config.clientName, guard.Describe(stop.Err))
	if stop.Refused {
		text += ", and one more than WithFailureTolerance allows"
	}
	if a.config.storesErrorText {
		text = stop.Why.Error()
	}
	return model.Shorten(text, model.MaxFailureText)
}

// wayPast offers to pass over a record only if that record is at fault, and no other would go with it.
func (a *application) wayPast(f model.Failure) string {
	switch {
	case f.Batch:
		return remedy.SingleOut
	case f.Preceded:
		return "earlier records are not acknowledged yet; " +
			"once they are, `kinlease status` says how to pass over this one"
	case f.Sink:
		return fmt.Sprintf("to pass over this record, store %s as the shard's position in the sink, "+
			"which decides where reading resumes", f.Record)
	}
	skip := a.config.commands.Skip(a.shard.entry.Ref, a.lease.ShardID, f.Record)
	return "to pass over this record, run `" + skip + "`"
}
