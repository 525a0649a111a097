package kinlease

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/source"
)

// Event is what a hook is told. Its Shard is empty, or names only the stream,
// when the event concerns no one shard.
type Event struct {
	Shard
	// Records and Bytes say how much was fetched, counting a KPL aggregate as one
	// record. For Checkpointed, Records is how many the checkpoint advanced by.
	Records, Bytes int
	Err            error
}

// Hooks are told what a Consumer does. Any field may be nil. Hooks of different
// shards run side by side, and any of them may call the Consumer's methods.
//
// Acquired and Draining take turns with the shard's handler calls and may block;
// their context ends with the lease. The others run beside handler calls and
// must return quickly.
type Hooks struct {
	// Acquired runs before a shard's first record. An error gives the shard back.
	Acquired func(context.Context, Event) error
	// Draining runs after a shard's last handler call, at the shard's end too, but
	// not if the lease was lost: flush and acknowledge here. An error ends the
	// drain at once, and leaves what is unacknowledged to the next owner.
	Draining func(context.Context, Event) error
	// Released is the last event of each lease. Its Err is nil, [ErrShardEnded],
	// [ErrLeaseLost] or [ErrDrainTimeout].
	Released func(context.Context, Event)
	// Fetched runs for each reply from Kinesis, even an empty one, and
	// Checkpointed for each stored checkpoint.
	Fetched, Checkpointed func(context.Context, Event)
	// Error is told of trouble that does not stop Run: whatever is being retried,
	// skipped records, shards that nobody has room for, and [ErrPossibleGap].
	Error func(context.Context, Event)
}

// hookSet is every Hooks given, by event.
type hookSet struct {
	acquired, draining                      []func(context.Context, Event) error
	released, fetched, checkpointed, errors []func(context.Context, Event)
}

func (s *hookSet) add(h Hooks) {
	s.acquired, s.draining = appendHook(s.acquired, h.Acquired), appendHook(s.draining, h.Draining)
	s.released, s.errors = appendHook(s.released, h.Released), appendHook(s.errors, h.Error)
	s.fetched, s.checkpointed = appendHook(s.fetched, h.Fetched), appendHook(s.checkpointed, h.Checkpointed)
}

func appendHook[F func(context.Context, Event) | func(context.Context, Event) error](hooks []F, hook F) []F {
	if hook == nil {
		return hooks
	}
	return append(hooks, hook)
}

// events tells the application what happens, through its hooks and its log.
type events struct {
	hooks   hookSet
	ctx     context.Context // for the hooks that return no error
	log     *slog.Logger
	monitor *health.Monitor
}

func newEvents(c *config, log *slog.Logger, life *lifecycle) *events {
	e := &events{hooks: c.hooks, ctx: life.values, log: log}
	e.monitor = health.New(health.Config{
		Log: log, Stopping: life.stopping, Fail: life.fail,
		OutageLimit: c.outageLimit, StartWindow: c.fleet.maxAge + 4*c.fleet.checkEvery,
		Notify: func(subject health.Subject, err error) {
			e.notify(e.hooks.errors, Event{Shard: Shard(subject), Err: err})
		},
	})
	return e
}

func (e *events) claimed(shard health.Subject) {
	e.log.InfoContext(e.ctx, "kinlease: acquired a shard", shard.LogKeys()...)
}

func (e *events) released(shard health.Subject, reason error) {
	keys := shard.LogKeys()
	if reason != nil {
		keys = append(keys, "reason", reason)
	}
	e.log.InfoContext(e.ctx, "kinlease: released a shard", keys...)
	e.notify(e.hooks.released, Event{Shard: Shard(shard), Err: reason})
}

func (e *events) fetched(shard *shardStatus, page *source.Page) {
	if len(e.hooks.fetched) > 0 {
		e.notify(e.hooks.fetched, Event{Shard: Shard(shard.describe()), Records: page.Count, Bytes: page.Bytes})
	}
}

func (e *events) checkpointed(shard *shardStatus, records int) {
	e.notify(e.hooks.checkpointed, Event{Shard: Shard(shard.describe()), Records: records})
}

// notify runs hooks that return no error.
func (e *events) notify(hooks []func(context.Context, Event), event Event) {
	for _, hook := range hooks {
		if err := delivery.Protect(func() error { hook(e.ctx, event); return nil }); err != nil {
			e.monitor.Warn("a hook panicked", health.Subject(event.Shard), err)
		}
	}
}

// application is the application's side of one lease's delivery.
type application struct {
	shard  *shardStatus
	epoch  int64
	events *events
	life   *lifecycle
}

func (a *application) NewRecord(page *source.Page, from *source.Record) *Record {
	return &Record{
		Data: from.Data, PartitionKey: from.Key, SequenceNumber: from.Sequence, SubSequenceNumber: from.Sub,
		Stream: a.shard.stream.Name, StreamID: a.shard.key.StreamID, ShardID: a.shard.key.ShardID, LeaseEpoch: a.epoch,
		ArrivalTime: from.Arrival, MillisBehindLatest: page.Lag.Milliseconds(),
	}
}

func (a *application) SetTicket(r *Record, t ticket) { r.ticket = t }

func (a *application) Acquired(ctx context.Context) error {
	return a.runHooks(ctx, a.events.hooks.acquired, "Acquired", "a shard was given back")
}

func (a *application) Draining(ctx context.Context) error {
	return a.runHooks(ctx, a.events.hooks.draining, "Draining", "a drain was cut short")
}

// runHooks stops at the first that fails, and reports that.
func (a *application) runHooks(ctx context.Context, hooks []func(context.Context, Event) error, name, consequence string) error {
	event := Event{Shard: Shard(a.shard.describe())}
	for _, hook := range hooks {
		if err := delivery.Protect(func() error { return hook(ctx, event) }); err != nil {
			a.events.monitor.Report(consequence, a.shard.describe(), fmt.Errorf("the %s hook failed on %s: %w", name, event.ShardID, err))
			return err
		}
	}
	return nil
}

func (a *application) Report(message string, r *Record, err error) {
	a.events.monitor.Report(message, a.shard.describe(), a.about(r, err))
}

func (a *application) Fail(r *Record, err error) {
	a.life.fail(fmt.Errorf("kinlease: %w", a.about(r, err)))
}

// about says which record an error concerns, without its content.
func (a *application) about(r *Record, err error) error {
	place := r.SequenceNumber
	if r.SubSequenceNumber > 0 {
		place += "/" + strconv.Itoa(r.SubSequenceNumber)
	}
	return fmt.Errorf("record %s on %s: %w", place, a.shard, err)
}
