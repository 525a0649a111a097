// Package pace spaces out one client's routine writes to the leases table. It reads no clock.
package pace

import (
	"math"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

const (
	// noteSpacing keeps a client's notes to a few writes a minute, however many shards it holds.
	noteSpacing = 15 * time.Second
	// maxSlowdown is how many commit periods may become one.
	maxSlowdown = 16
	// recoveryPeriods is how many commit periods without a throttle halve the slowdown.
	recoveryPeriods = 4
	// rightOfWay is how long a throttle, or on a throttled table a claim or release, holds checkpoints back.
	rightOfWay = 2 * time.Second
)

// Writes is safe for concurrent use. The zero value is ready.
type Writes struct {
	mu          sync.Mutex
	lastNote    time.Time
	slowdown    float64 // as of throttledAt; 0 before the first throttle
	halfLife    time.Duration
	throttledAt time.Time
	heldUntil   time.Time
}

// ReserveNote returns when the caller may write a note, which shows only that its shard is idle.
func (w *Writes) ReserveNote(now time.Time) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastNote = model.Later(w.lastNote.Add(noteSpacing), now)
	return w.lastNote
}

// Throttled doubles the time between checkpoints, at most once in a commit period.
func (w *Writes) Throttled(commitEvery time.Duration, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now.Sub(w.throttledAt) >= commitEvery {
		w.slowdown = min(2*w.slowdownAt(now), maxSlowdown)
		w.throttledAt, w.halfLife = now, recoveryPeriods*commitEvery
	}
	w.heldUntil = model.Later(w.heldUntil, now.Add(min(rightOfWay, commitEvery)))
}

func (w *Writes) slowdownAt(now time.Time) float64 {
	if w.slowdown == 0 {
		return 1
	}
	return max(1, w.slowdown*math.Exp2(-float64(now.Sub(w.throttledAt))/float64(w.halfLife)))
}

// MakeWay says that a claim or a release is under way or about to be.
func (w *Writes) MakeWay(now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.slowdownAt(now) > 1 {
		w.heldUntil = now.Add(rightOfWay)
	}
}

// Allows reports whether a shard whose last attempt was so many commit periods ago may store a checkpoint.
func (w *Writes) Allows(periods int, now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return periods >= maxSlowdown || float64(periods) >= w.slowdownAt(now) && !now.Before(w.heldUntil)
}
