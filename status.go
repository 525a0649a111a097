package kinlease

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

// Status is a snapshot of one Consumer.
type Status struct {
	// Joined says that the Consumer is a live member of its fleet, whether or not
	// it holds shards. Use it as the readiness probe.
	Joined, Leader, Stopping bool
	// Shards are those held, sorted by stream and id.
	Shards []Shard
	// Streams are the names of those that the Consumer is to read, sorted.
	Streams []string
	// BufferedBytes is the part of [WithMaxBufferedBytes] in use.
	BufferedBytes int64
	// Trouble is what is wrong now, one for each shard or cause, with stalls first and parked shards next. Err
	// is never nil. A failure is listed once it has lasted for 5 s, and until it ends.
	Trouble []Event
}

// Shard describes a shard that a Consumer holds.
type Shard struct {
	Stream, StreamID, ShardID string
	LeaseEpoch                int64
	// Lag is the age of the oldest unacknowledged record, so it grows while a
	// handler is stuck. With none, it is how far the last reply was from the tip.
	Lag time.Duration
	// LastFetch is when Kinesis last answered; zero until it has.
	LastFetch time.Time
	// Retention is how long the stream keeps records; zero in an Event about a shard that this client does not read.
	Retention time.Duration
}

// Status does no I/O, and may be called at any time from any goroutine.
func (c *Consumer) Status() Status {
	c.mu.Lock()
	status := Status{Stopping: c.shutdownAsked || c.life != nil && c.life.leaving.Err() != nil, BufferedBytes: c.budget.Used()}
	c.mu.Unlock()

	status.Streams = c.streams.Names()
	shown := c.board.read()
	status.Joined = shown.member != nil && shown.member.trusted()
	status.Leader = status.Joined && shown.member.leading.Load()
	for _, shard := range c.board.shards() {
		status.Shards = append(status.Shards, Shard(shard.Describe()))
	}
	if shown.watch != nil {
		for _, trouble := range shown.watch.Trouble() {
			status.Trouble = append(status.Trouble, troubleEvent(trouble))
		}
		status.Trouble = append(status.Trouble, shown.events.blockedHooks()...)
	}
	slices.SortFunc(status.Shards, func(a, b Shard) int {
		return cmp.Or(cmp.Compare(a.StreamID, b.StreamID), cmp.Compare(a.ShardID, b.ShardID))
	})
	return status
}

// statusBoard is where a run shows itself to Status.
type statusBoard struct {
	watermarks watermarks

	mu    sync.Mutex
	shown shownRun
	held  map[*progress.Shard]bool
}

// shownRun has nil for what does not exist just now.
type shownRun struct {
	member *membership
	watch  *progress.Watch
	events *events
}

func (b *statusBoard) read() shownRun {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.shown
}

func (b *statusBoard) shards() []*progress.Shard {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.held))
}

func (b *statusBoard) setRun(watch *progress.Watch, events *events) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shown.watch, b.shown.events = watch, events
}

// setMember is called while no shard is held.
func (b *statusBoard) setMember(m *membership) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shown.member, b.held = m, map[*progress.Shard]bool{}
}

func (b *statusBoard) add(shard *progress.Shard) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held[shard] = true
}

func (b *statusBoard) remove(shard *progress.Shard) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.held, shard)
}

// watchProgress reports stalls until ctx ends. It has a goroutine of its own, since any other may be what is stuck.
func watchProgress(ctx context.Context, watch *progress.Watch, board *statusBoard, events *events, pause *syncx.Gate) {
	board.setRun(watch, events)
	defer board.setRun(nil, nil)
	defer events.flush(true)
	period := max(watch.StallAfter()/60, time.Second)
	for retry.Sleep(ctx, period) == nil {
		member := board.read().member
		stalls, news := watch.Look(progress.Surroundings{
			Paused: pause.IsClosed(), Joined: member != nil && member.lapseCause() == nil,
			Failing: events.monitor.Failing(progress.NoticeAfter, watch.StallAfter()),
		}, period, time.Now())
		if news && member != nil {
			member.beatNow.Notify()
		}
		for _, stall := range stalls {
			events.report("reading has stalled", troubleEvent(stall))
		}
		events.flush(false)
	}
}
