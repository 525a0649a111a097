package kinlease

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

const (
	// noteAfter is how long a shard goes without a write before it stores a note:
	// its ReadUntil alone, which shows that it is idle and has missed nothing.
	noteAfter = time.Hour
	// noteSpacing keeps a client's notes to a few writes a minute, however many shards it holds.
	noteSpacing = 15 * time.Second
)

// checkpointer stores one lease's progress, in writes that only that lease's owner
// can make. It is used by one goroutine at a time.
type checkpointer struct {
	commitEvery, callTimeout time.Duration
	storesLoad               bool

	store  leaseStore
	member *membership
	notes  *noteSchedule
	events *events
	shard  *shardStatus

	lease         model.Lease // as last stored, but for Writes
	storedRecords int64
	storedAt      time.Time
	noteAt        time.Time // the time reserved for a note
	failures      int       // in a row
	fenced        bool
}

func newCheckpointer(config shardConfig, store leaseStore, member *membership, notes *noteSchedule, events *events,
	shard *shardStatus, lease model.Lease,
) *checkpointer {
	return &checkpointer{
		commitEvery: config.commitEvery, callTimeout: config.fleet.callTimeout(), storesLoad: config.balanceByLoad,
		store: store, member: member, notes: notes, events: events, shard: shard, lease: lease, storedAt: time.Now(),
	}
}

// commitPeriodically returns nil when ctx ends, or ErrFenced if the lease has another owner.
func (c *checkpointer) commitPeriodically(ctx context.Context) error {
	backoff := retry.Backoff{Min: min(100*time.Millisecond, c.commitEvery), Max: c.commitEvery}
	// Shards that were claimed together should not write together.
	wait := c.commitEvery - retry.Jitter(c.commitEvery/2)
	for retry.Sleep(ctx, wait) == nil {
		began := time.Now()
		c.shard.measureLoad()
		var err error
		if c.due() {
			err = c.save(ctx, false, false)
		}
		switch {
		case c.fenced:
			return err
		case err == nil:
			backoff.Reset()
			wait = c.commitEvery - time.Since(began)
		case awscall.KindOf(err) == awscall.Throttled:
			wait = c.commitEvery + retry.Jitter(c.commitEvery)
		default:
			wait = backoff.Next()
		}
	}
	return nil
}

func (c *checkpointer) due() bool {
	progress := c.shard.progress()
	switch {
	case progress.Records > c.storedRecords, c.storesLoad && c.lease.Load > 0 && c.shard.load() == 0:
		return true
	case time.Since(c.storedAt) < noteAfter || !progress.ReadUntil.After(c.lease.ReadUntil):
		return false
	case c.noteAt.IsZero():
		c.noteAt = c.notes.reserve()
	}
	return !time.Now().Before(c.noteAt)
}

// release stores the last checkpoint and frees the lease in one write. It is
// repeated until it is answered, since otherwise nobody could claim the lease and
// its records would be repeated. Only a stop gives up: at the deadline, or after a lapse.
func (c *checkpointer) release(life *lifecycle, finished bool, deadline time.Time) error {
	if c.fenced {
		return model.ErrFenced
	}
	for backoff, began := retry.UntilAnswered(), time.Now(); ; time.Sleep(backoff.Next()) {
		if life.stopping.Err() != nil && c.member.lapseCause() != nil {
			c.failures = 0 // keeps each attempt short
		}
		err := c.save(life.values, true, finished)
		if err == nil || c.fenced {
			return err
		}
		if life.stopping.Err() != nil && time.Since(began) >= c.callTimeout && (c.member.lapseCause() != nil || time.Now().After(deadline)) {
			return err
		}
	}
}

// save makes one attempt.
func (c *checkpointer) save(ctx context.Context, release, finished bool) error {
	progress := c.shard.progress()
	c.lease.Writes++
	next := c.lease
	next.Progress = model.Progress{Checkpoint: progress.Checkpoint, ReadUntil: progress.ReadUntil, Finished: finished, Load: c.shard.load()}
	err := c.store.Save(ctx, next, release, c.failures)
	// Nobody takes a lease from a trusted client, so an unanswered release of ours has landed.
	if release && c.failures > 0 && errors.Is(err, model.ErrFenced) && c.member.trusted() {
		err = nil
	}
	if c.fenced = errors.Is(err, model.ErrFenced); err == nil || !c.fenced && ctx.Err() == nil {
		c.events.monitor.Observe(health.LeaseWrites, c.shard.describe(), err)
	}
	if err != nil {
		c.failures++
		return err
	}
	advance := progress.Records - c.storedRecords
	c.lease, c.storedRecords, c.storedAt, c.noteAt, c.failures = next, progress.Records, time.Now(), time.Time{}, 0
	if advance > 0 {
		c.events.checkpointed(c.shard, int(advance))
	}
	return nil
}

// noteSchedule spaces out the notes of one client's shards.
type noteSchedule struct {
	mu   sync.Mutex
	last time.Time
}

// reserve returns when the caller may write its note.
func (s *noteSchedule) reserve() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = model.Later(s.last.Add(noteSpacing), time.Now())
	return s.last
}
