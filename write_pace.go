package kinlease

import (
	"math"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// These were tuned against the fake.
const (
	// idleSpacing keeps a client's idle checkpoints to a few writes a minute, however many shards it holds.
	idleSpacing = 15 * time.Second
	// maxSlowdown is how many commit periods may become one.
	maxSlowdown = 16
	// recoveryPeriods is how many commit periods without a throttle halve the slowdown.
	recoveryPeriods = 4
	// rightOfWay is how long a throttle, or on a throttled table a claim or release, holds checkpoints back.
	rightOfWay = 2 * time.Second
)

// writePace spaces out one client's routine writes to the leases table. It reads no clock. It is
// safe for concurrent use, and the zero value is ready.
type writePace struct {
	mu          sync.Mutex
	lastIdle    time.Time
	slowdown    float64 // as of throttledAt; 0 before the first throttle
	halfLife    time.Duration
	throttledAt time.Time
	heldUntil   time.Time
}

// reserveIdle returns when the caller may store an idle checkpoint.
func (w *writePace) reserveIdle(now time.Time) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastIdle = model.Later(w.lastIdle.Add(idleSpacing), now)
	return w.lastIdle
}

// throttled doubles the time between checkpoints, at most once in a commit period.
func (w *writePace) throttled(commitEvery time.Duration, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now.Sub(w.throttledAt) >= commitEvery {
		w.slowdown = min(2*w.slowdownAt(now), maxSlowdown)
		w.throttledAt = now
		w.halfLife = recoveryPeriods * commitEvery
	}
	w.heldUntil = model.Later(w.heldUntil, now.Add(min(rightOfWay, commitEvery)))
}

func (w *writePace) slowdownAt(now time.Time) float64 {
	if w.slowdown == 0 {
		return 1
	}
	return max(1, w.slowdown*math.Exp2(-float64(now.Sub(w.throttledAt))/float64(w.halfLife)))
}

// pauseCheckpoints is for a claim or a release that is under way or about to be.
func (w *writePace) pauseCheckpoints(now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.slowdownAt(now) > 1 {
		w.heldUntil = now.Add(rightOfWay)
	}
}

// allows reports whether a shard whose last attempt was so many commit periods ago may store a checkpoint.
func (w *writePace) allows(periods int, now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return periods >= maxSlowdown || float64(periods) >= w.slowdownAt(now) && !now.Before(w.heldUntil)
}
