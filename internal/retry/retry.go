// Package retry paces calls that are repeated.
package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff yields waits that double from Min to Max, each cut by up to half at
// random so that clients do not retry together.
type Backoff struct {
	Min, Max time.Duration
	last     time.Duration
}

// UntilAnswered is the Backoff for a call that is repeated until it gets an answer.
func UntilAnswered() Backoff { return Backoff{Min: 50 * time.Millisecond, Max: time.Second} }

// Next returns the next wait.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(b.Min, 2*b.last), b.Max)
	return b.last - Jitter(b.last/2)
}

// Reset starts again from Min.
func (b *Backoff) Reset() { b.last = 0 }

// Jitter returns a random duration from 0 to limit.
func Jitter(limit time.Duration) time.Duration { return rand.N(limit + 1) }

// Sleep waits for d, or returns ctx's error as soon as it has one.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
