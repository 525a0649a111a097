// Package tally counts what an application does with its records, for package otelmetrics.
// Until somebody watches, counting costs one atomic load.
package tally

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Outcome is what became of a record that the application was given.
type Outcome int

// The outcomes.
const (
	Acked   Outcome = iota
	Retried         // it failed, and will be given again
	Skipped         // it failed, and the checkpoint passes it
)

// Watcher is told how long each handler call took.
type Watcher interface{ Called(took time.Duration) }

// Tally is one Consumer's. The zero value is ready, and a nil Tally counts nothing.
type Tally struct {
	watchers atomic.Pointer[[]Watcher] // nil while there are none; what it points to never changes
	counts   [Skipped + 1]atomic.Int64
	mu       sync.Mutex // for changes of watchers
}

// Watch has records counted, and the watcher told of calls, until stop is called.
func (t *Tally) Watch(watcher Watcher) (stop func()) {
	t.change(func(all []Watcher) []Watcher { return append(all, watcher) })
	return func() {
		t.change(func(all []Watcher) []Watcher {
			return slices.DeleteFunc(all, func(w Watcher) bool { return w == watcher })
		})
	}
}

func (t *Tally) change(edit func([]Watcher) []Watcher) {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := edit(slices.Clone(t.current()))
	if len(next) == 0 {
		t.watchers.Store(nil)
		return
	}
	t.watchers.Store(&next)
}

func (t *Tally) current() []Watcher {
	watchers := t.watchers.Load()
	if watchers == nil {
		return nil
	}
	return *watchers
}

// Watched reports whether calls should be timed.
func (t *Tally) Watched() bool { return t != nil && t.watchers.Load() != nil }

// Add counts records.
func (t *Tally) Add(outcome Outcome, records int) {
	if t.Watched() {
		t.counts[outcome].Add(int64(records))
	}
}

// Count returns how many records have had an outcome while the Tally was watched.
func (t *Tally) Count(outcome Outcome) int64 { return t.counts[outcome].Load() }

// Called tells the watchers of one handler call.
func (t *Tally) Called(took time.Duration) {
	for _, watcher := range t.current() {
		watcher.Called(took)
	}
}
