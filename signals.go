package kinlease

import (
	"context"
	"sync/atomic"
)

// gate holds goroutines back while it is shut. The zero value is open.
type gate struct{ opened atomic.Pointer[chan struct{}] }

func (g *gate) shut() {
	opened := make(chan struct{})
	g.opened.CompareAndSwap(nil, &opened)
}

func (g *gate) open() {
	if opened := g.opened.Swap(nil); opened != nil {
		close(*opened)
	}
}

func (g *gate) isShut() bool { return g.opened.Load() != nil }

// pass returns nil once the gate is open, or ctx's error.
func (g *gate) pass(ctx context.Context) error {
	for opened := g.opened.Load(); opened != nil; opened = g.opened.Load() {
		select {
		case <-*opened:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// bell wakes one goroutine. Rings that it has not yet heard count as one.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// spawn runs f in a goroutine, and closes the channel when that ends.
func spawn(f func()) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		f()
	}()
	return ended
}
