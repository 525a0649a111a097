package syncx

import (
	"context"
	"sync"
	"time"
)

// Shared lets goroutines that need the same answer share one call. The zero value is ready.
type Shared struct {
	once sync.Once
	turn chan struct{} // held by the one goroutine that is in Do; guards the rest

	failure  error
	failedAt time.Time
}

// Do makes the call, unless another goroutine's call has answered by the time that it is this one's turn, or
// has failed while this one waited. answered and call run one at a time, so they may share state without a lock.
func (s *Shared) Do(ctx context.Context, answered func() bool, call func() error) error {
	s.once.Do(func() { s.turn = make(chan struct{}, 1) })
	asked := time.Now()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if answered() {
		return nil
	}
	if s.failedAt.After(asked) {
		return s.failure
	}
	err := call()
	if err != nil && ctx.Err() == nil { // the end of one caller's context says nothing to the others
		s.failure = err
		s.failedAt = time.Now()
	}
	return err
}
