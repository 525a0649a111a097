// Package syncx has the few ways of waiting that package sync lacks. All of them
// wait on channels, so they can be used in a select.
package syncx

import (
	"context"
	"sync/atomic"
)

// Gate holds goroutines back while it is closed. The zero value is open.
type Gate struct{ opened atomic.Pointer[chan struct{}] }

// Close may be repeated.
func (g *Gate) Close() {
	opened := make(chan struct{})
	g.opened.CompareAndSwap(nil, &opened)
}

// Open may be repeated.
func (g *Gate) Open() {
	opened := g.opened.Swap(nil)
	if opened != nil {
		close(*opened)
	}
}

// IsClosed is false for a nil Gate.
func (g *Gate) IsClosed() bool { return g != nil && g.opened.Load() != nil }

// Opened returns a channel to wait on while the gate is closed, and otherwise nil.
func (g *Gate) Opened() <-chan struct{} {
	opened := g.opened.Load()
	if opened != nil {
		return *opened
	}
	return nil
}

// Wait returns nil once the gate is open, or ctx's error.
func (g *Gate) Wait(ctx context.Context) error {
	for opened := g.opened.Load(); opened != nil; opened = g.opened.Load() {
		select {
		case <-*opened:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Signal wakes one goroutine. Notifications that it has not yet received count as one.
type Signal chan struct{}

// NewSignal returns a Signal with no notification pending.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Done is closed when a goroutine has ended.
type Done <-chan struct{}

// Go runs f in a goroutine.
func Go(f func()) Done {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

// Wait returns nil once the goroutine has ended, even if ctx has too, or else ctx's error.
func (d Done) Wait(ctx context.Context) error {
	select {
	case <-d:
	case <-ctx.Done():
	}
	if d.Ended() {
		return nil
	}
	return ctx.Err()
}

// Ended does not wait.
func (d Done) Ended() bool {
	select {
	case <-d:
		return true
	default:
		return false
	}
}
