package rig

import "sync"

// List is an append-only slice that is safe for concurrent use.
type List[T any] struct {
	mu    sync.Mutex
	items []T
}

// Add appends items.
func (l *List[T]) Add(items ...T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, items...)
}

// All returns the items so far, which the caller must not change.
func (l *List[T]) All() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.items[:len(l.items):len(l.items)]
}

// Len returns the number of items.
func (l *List[T]) Len() int { return len(l.All()) }

// Gauge counts the calls that are under way at once.
type Gauge struct {
	mu        sync.Mutex
	now, peak int
}

// Enter counts a call, until the returned function is called.
func (g *Gauge) Enter() (leave func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now++
	g.peak = max(g.peak, g.now)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.now--
	}
}

// Peak returns the highest count so far.
func (g *Gauge) Peak() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.peak
}
