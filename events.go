package kinlease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
	"github.com/kinlease/kinlease/internal/version"
)

const (
	// hookLimit is how long a hook that returns no error is waited for.
	hookLimit = 5 * time.Second
	// maxOverdue bounds the goroutines that one blocked hook holds, for each shard.
	// While it has that many calls running, it gets no more.
	maxOverdue = 3
)

// events tells the application what happens, through its hooks and its log.
type events struct {
	hooks        hookSet
	releaseLimit time.Duration
	ctx          context.Context // for the hooks that return no error
	log          *slog.Logger
	monitor      *health.Monitor

	mu      sync.Mutex
	overdue map[hookKey]*overdueHook
	queued  []Event // for the Error hook, from callers that must not wait
	closed  bool
}

// hookKey names one of the hooks for one shard, or an Error hook for all.
type hookKey struct {
	name  string
	index int
	shard model.LeaseKey
}

type overdueHook struct {
	calls   []syncx.Done
	trouble Event
}

func newEvents(c *config, streams []string, log *slog.Logger, life *lifecycle) *events {
	e := &events{
		hooks: c.hooks, releaseLimit: max(hookLimit, c.delivery.DrainTimeout), ctx: life.values, log: log,
		overdue: map[hookKey]*overdueHook{},
	}
	e.monitor = health.New(health.Config{
		Log: log, Stopping: life.stopping, Fail: life.fail,
		OutageLimit: c.outageLimit, StartWindow: c.fleet.maxAge + 4*c.fleet.checkEvery, Streams: streams,
		Notify: func(message string, subject health.Subject, err error) {
			e.report(message, Event{Shard: Shard(subject), Err: err, Reason: Reason(health.ReasonOf(err))})
		},
	})
	return e
}

func (e *events) starting(c *config, streams []string, deliver delivery.Config[*Record]) {
	reading := slog.Duration("scan_interval", c.reading.Interval)
	if c.fanOut {
		reading = slog.String("fan_out", c.reading.FanOut)
	}
	e.log.InfoContext(e.ctx, "kinlease: starting", "version", version.String(), "streams", streams,
		"clients_table", c.clientsTable, "leases_table", c.leaseTable, reading,
		"max_age", c.fleet.maxAge, "check_every", c.fleet.checkEvery, "commit_every", c.commitEvery,
		"drain_timeout", deliver.DrainTimeout, "ack_timeout", deliver.AckTimeout, "max_buffered_bytes", c.maxBuffered,
		"manual", deliver.Manual, "parking", deliver.Failures.Park, "sink", c.sink != nil)
}

func (e *events) claimed(shard health.Subject) {
	e.log.InfoContext(e.ctx, "kinlease: acquired a shard", shard.LogKeys()...)
}

func (e *events) released(shard *progress.Shard, end ending, handedBack error) {
	event := Event{Shard: Shard(shard.Describe()), Err: end.err, Reason: end.reason, Checkpoint: checkpointAt(shard.Stored().Checkpoint)}
	keys := append(health.Subject(event.Shard).LogKeys(), "reason", string(end.reason))
	if end.err != nil {
		keys = append(keys, "error", cmp.Or(handedBack, end.err))
	} else if end.reason == ReasonParked {
		event.Record = parkedRecord(shard)
	}
	e.log.InfoContext(e.ctx, "kinlease: released a shard", keys...)
	e.notify("Released", e.hooks.released, e.releaseLimit, event)
}

func (e *events) fetched(shard *progress.Shard, page *source.Page) {
	if len(e.hooks.fetched) > 0 {
		e.notify("Fetched", e.hooks.fetched, hookLimit, Event{Shard: Shard(shard.Describe()), Records: page.Count, Bytes: page.Bytes})
	}
}

func (e *events) checkpointed(shard *progress.Shard, records int) {
	e.notify("Checkpointed", e.hooks.checkpointed, hookLimit, Event{
		Shard: Shard(shard.Describe()), Records: records, Checkpoint: checkpointAt(shard.Stored().Checkpoint),
	})
}

// report passes trouble to the log and the Error hook.
func (e *events) report(message string, event Event) {
	e.warn(message, event)
	e.notify("Error", e.hooks.errors, hookLimit, event)
}

func (e *events) warn(message string, event Event) {
	e.monitor.Warn(message, health.Reason(event.Reason), health.Subject(event.Shard), event.Err)
}

// notify runs hooks that return no error.
func (e *events) notify(name string, hooks []func(context.Context, Event), limit time.Duration, event Event) {
	for i, hook := range hooks {
		key := hookKey{name: name, index: i}
		if name != "Error" {
			key.shard = model.LeaseKey{StreamID: event.StreamID, ShardID: event.ShardID}
		}
		if e.blocked(key) {
			continue
		}
		running, err := guard.Within(e.ctx, limit, func(ctx context.Context) { hook(ctx, event) })
		if err == nil {
			continue
		}
		trouble := Event{Shard: event.Shard, Reason: ReasonOther, Err: fmt.Errorf("the %s hook failed: %w", name, err)}
		message := "a hook panicked"
		if errors.Is(err, guard.ErrOverdue) {
			message = "a hook is blocking"
			trouble.Err = fmt.Errorf("the %s hook did not return within %s: do slow work in a goroutine of its own", name, limit)
		}
		if e.noteOverdue(key, running, trouble); name == "Error" {
			e.warn(message, trouble)
		} else {
			e.report(message, trouble)
		}
	}
}

func (e *events) blocked(key hookKey) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	hook := e.overdue[key]
	return hook != nil && hook.stillRunning() >= maxOverdue
}

func (h *overdueHook) stillRunning() int {
	h.calls = slices.DeleteFunc(h.calls, syncx.Done.Ended)
	return len(h.calls)
}

func (e *events) noteOverdue(key hookKey, call syncx.Done, trouble Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if call == nil {
		return
	} else if e.overdue[key] == nil {
		e.overdue[key] = &overdueHook{trouble: trouble}
	}
	e.overdue[key].calls = append(e.overdue[key].calls, call)
}

// blockedHooks returns the trouble of each hook that has an overdue call running.
func (e *events) blockedHooks() (trouble []Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for key, hook := range e.overdue {
		if hook.stillRunning() == 0 {
			delete(e.overdue, key)
		} else {
			trouble = append(trouble, hook.trouble)
		}
	}
	return trouble
}

const failedTooLate = "a record failed after it was acknowledged"

// queueLateFailure leaves the report to flush. Once Run has returned, only the log is told.
func (e *events) queueLateFailure(event Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		go e.warn(failedTooLate, event)
	} else {
		e.queued = append(e.queued, event)
	}
}

// flush makes the reports that were queued.
func (e *events) flush(last bool) {
	e.mu.Lock()
	queued := e.queued
	e.queued, e.closed = nil, last
	e.mu.Unlock()
	for _, event := range queued {
		e.report(failedTooLate, event)
	}
}

func troubleEvent(t progress.Trouble) Event {
	event := Event{Shard: Shard(t.Subject), Err: t.Err, Reason: Reason(t.Reason)}
	if t.Record != nil {
		event.Record = newRecord(model.LeaseKey{StreamID: t.StreamID, ShardID: t.ShardID}, t.Stream, t.LeaseEpoch, t.Lag, t.Record)
	}
	return event
}
