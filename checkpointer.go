package kinlease

import (
	"context"
	"errors"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

const (
	// noteAfter is how long a shard goes without a write before it notes that it is idle.
	noteAfter = time.Hour
	// A shard's load is its bytes over a window, smoothed; it is 0 after a few empty ones.
	loadWindow, idleWindows = 20 * time.Second, 3
)

// checkpointer stores one lease's acknowledged prefix, in writes that only that
// lease's owner can make. It is used by one goroutine at a time.
type checkpointer struct {
	*shardConsumer
	lease         model.Lease // as last stored, but for Writes
	storedRecords int64
	storedAt      time.Time
	noteAt        time.Time // the turn reserved for an idle note
	failures      int       // in a row
	fenced        bool

	windowBegan  time.Time
	emptyWindows int
	smoothing    bool // not from the first window with bytes, in which they may have just begun
}

func newCheckpointer(s *shardConsumer, lease model.Lease) *checkpointer {
	s.load.Store(lease.Load)
	return &checkpointer{shardConsumer: s, lease: lease, storedAt: time.Now(), windowBegan: time.Now(), smoothing: lease.Load > 0}
}

func (c *checkpointer) commitPeriodically(ctx context.Context) {
	pace := retry.Backoff{Min: min(100*time.Millisecond, c.commitEvery), Max: c.commitEvery}
	// Shards that were claimed together should not write together.
	wait := c.commitEvery - retry.Jitter(c.commitEvery/2)
	for retry.Sleep(ctx, wait) == nil {
		began := time.Now()
		c.measureLoad()
		var err error
		if c.due() {
			err = c.save(ctx, false, false)
		}
		switch {
		case c.fenced:
			c.drain()
			c.endLease(ErrLeaseLost)
			return
		case err == nil:
			pace.Reset()
			wait = c.commitEvery - time.Since(began)
		case awscall.KindOf(err) == awscall.Throttled:
			wait = c.commitEvery + retry.Jitter(c.commitEvery)
		default:
			wait = pace.Next()
		}
	}
}

func (c *checkpointer) due() bool {
	progress := c.ledger.Progress()
	switch {
	case progress.Records > c.storedRecords, c.balanceByLoad && c.lease.Load > 0 && c.load.Load() == 0:
		return true
	case time.Since(c.storedAt) < noteAfter || !progress.ReadUntil.After(c.lease.ReadUntil):
		return false
	case c.noteAt.IsZero():
		c.noteAt = c.reserveNote()
	}
	return !time.Now().Before(c.noteAt)
}

func (c *checkpointer) measureLoad() {
	elapsed := time.Since(c.windowBegan)
	if elapsed < loadWindow {
		return
	}
	rate, load := int64(float64(c.fetchedBytes.Swap(0))/elapsed.Seconds()), c.load.Load()
	if c.emptyWindows++; rate > 0 {
		c.emptyWindows = 0
	}
	if c.smoothing && c.emptyWindows < idleWindows {
		rate = (3*load + rate) / 4
	}
	c.smoothing = load > 0 && rate > 0
	c.load.Store(rate)
	c.windowBegan = time.Now()
}

// release stores the last checkpoint and frees the lease in one write. It is
// repeated until it is answered, since the lease would otherwise be stranded and
// its records repeated. Only a stop gives up: at drainBy, or once it has lapsed.
func (c *checkpointer) release(finished bool, drainBy time.Time) error {
	if c.fenced {
		return model.ErrFenced
	}
	for pace, began := retryPace(), time.Now(); ; time.Sleep(pace.Next()) {
		if c.stopping.Err() != nil && c.lapsed.Load() != nil {
			c.failures = 0 // no time to be patient
		}
		err := c.save(c.base, true, finished)
		if err == nil || c.fenced {
			return err
		}
		if c.stopping.Err() != nil && time.Since(began) >= c.callTimeout() && (c.lapsed.Load() != nil || time.Now().After(drainBy)) {
			return err
		}
	}
}

// save makes one attempt.
func (c *checkpointer) save(ctx context.Context, release, finished bool) error {
	progress := c.ledger.Progress()
	c.lease.Writes++
	next := c.lease
	next.Progress = model.Progress{Checkpoint: progress.Checkpoint, ReadUntil: progress.ReadUntil, Finished: finished, Load: c.load.Load()}
	err := c.store.Patient(c.failures).Save(ctx, next, release)
	// Nobody takes a lease from a trusted client, so an unanswered release of ours has landed.
	if release && c.failures > 0 && errors.Is(err, model.ErrFenced) && c.trusted(c.now()) {
		err = nil
	}
	if c.fenced = errors.Is(err, model.ErrFenced); err != nil {
		if c.failures++; !c.fenced && ctx.Err() == nil {
			c.observe(&c.health.leaseWrites, c.describe(), err)
		}
		return err
	}
	c.failures = 0
	c.health.leaseWrites.succeeded()
	advance := progress.Records - c.storedRecords
	c.lease, c.storedRecords, c.storedAt, c.noteAt = next, progress.Records, time.Now(), time.Time{}
	if advance > 0 && len(c.hooks.checkpointed) > 0 {
		c.tell(c.hooks.checkpointed, Event{Shard: c.describe(), Records: int(advance)})
	}
	return nil
}
