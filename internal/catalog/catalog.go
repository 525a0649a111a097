// Package catalog keeps what a client knows of the streams that it reads: which
// stream of that name each one is, where reading starts and stops, and for the
// leader which shards there are.
package catalog

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// Store keeps the streams' rows.
type Store interface {
	Stream(ctx context.Context, name string) (stream model.Stream, present bool, err error)
	EnsureStream(ctx context.Context, want model.Stream, recreated func()) (model.Stream, error)
}

// Catalog is safe for concurrent use.
type Catalog struct {
	open    func(model.StreamRef) source.Source
	store   Store
	monitor *health.Monitor

	mu      sync.Mutex
	entries []*Entry
}

// New returns an empty Catalog.
func New(open func(model.StreamRef) source.Source, store Store, monitor *health.Monitor) *Catalog {
	return &Catalog{open: open, store: store, monitor: monitor}
}

// Open returns an Entry that is not in the Catalog. start counts only for a
// stream that the application has never read. Open does no I/O.
func (c *Catalog) Open(ref model.StreamRef, start Position, runBegan time.Time) *Entry {
	return &Entry{
		Ref: ref, Source: c.open(ref), store: c.store, monitor: c.monitor,
		start: start, runBegan: runBegan, describing: make(chan struct{}, 1),
	}
}

// Add makes a prepared Entry one of the streams that this client reads.
func (c *Catalog) Add(e *Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = append(slices.Clip(c.entries), e)
}

// Entries returns the streams that this client reads, in the order of their adding.
func (c *Catalog) Entries() []*Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries
}

// Find returns nil for a stream that this client does not read.
func (c *Catalog) Find(name string) *Entry {
	for _, e := range c.Entries() {
		if e.Ref.Name == name {
			return e
		}
	}
	return nil
}
