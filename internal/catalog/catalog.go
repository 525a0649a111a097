// Package catalog keeps what a client knows of the streams that it reads: which
// stream of that name each one is, where reading starts and stops, and which
// shards there are. Streams may be added and removed while the client runs.
package catalog

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

// Store keeps the streams' rows.
type Store interface {
	Stream(ctx context.Context, name string) (stream model.Stream, present bool, err error)
	EnsureStream(ctx context.Context, want model.Stream, now time.Time, recreated func()) (model.Stream, error)
	BeginBackfill(ctx context.Context, stream model.Stream, asked time.Time) error
}

// Catalog is safe for concurrent use.
type Catalog struct {
	// Changed is notified when NamesOrARNs changes.
	Changed syncx.Signal

	open    func(model.StreamRef) source.Source
	store   Store
	monitor *health.Monitor

	mu      sync.Mutex
	entries []*Entry       // replaced, never changed
	readers map[*Entry]int // shard goroutines
}

// New returns an empty Catalog.
func New(open func(model.StreamRef) source.Source, store Store, monitor *health.Monitor) *Catalog {
	return &Catalog{Changed: syncx.NewSignal(), open: open, store: store, monitor: monitor, readers: map[*Entry]int{}}
}

// Open returns an Entry that is not in the Catalog. start counts only for a stream that
// the application has never read, and Latest means the moment asked. Open does no I/O.
func (c *Catalog) Open(ref model.StreamRef, start Position, asked time.Time) *Entry {
	e := &Entry{
		Ref: ref, Source: c.open(ref), store: c.store, monitor: c.monitor,
		start: start, asked: asked, describing: make(chan struct{}, 1), removed: make(chan struct{}),
	}
	e.confirming = make(chan struct{}, 1)
	e.shards.listing = make(chan struct{}, 1)
	e.Wanted, e.StopReading = context.WithCancel(context.Background())
	return e
}

// Add makes a prepared Entry one of the streams that this client reads, unless one of its name is.
func (c *Catalog) Add(e *Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if find(c.entries, e.Ref.Name) == nil {
		c.entries = append(slices.Clip(c.entries), e)
		c.Changed.Notify()
	}
}

// Remove takes a stream out of NamesOrARNs, so that the leader gives its shards to others, and
// stops reading them after the given time. The Entry stays until the last has been released.
func (c *Catalog) Remove(e *Entry, within time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !e.leaving.Swap(true) {
		time.AfterFunc(within, e.StopReading)
		c.dropIfUnread(e)
		c.Changed.Notify()
	}
}

// Use returns a stream for a shard's goroutine, which must call done. It returns nil for one that is leaving or gone.
func (c *Catalog) Use(name string) (e *Entry, done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e = find(c.entries, name); e == nil || e.Leaving() {
		return nil, nil
	}
	c.readers[e]++
	return e, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.readers[e]--
		c.dropIfUnread(e)
	}
}

func (c *Catalog) dropIfUnread(e *Entry) {
	if c.readers[e] > 0 || !e.Leaving() {
		return
	}
	delete(c.readers, e)
	c.entries = slices.DeleteFunc(slices.Clone(c.entries), func(other *Entry) bool { return other == e })
	c.monitor.Forget(e.Ref.Name)
	close(e.removed)
}

// Entries returns the streams, leaving ones too, in the order of their adding.
func (c *Catalog) Entries() []*Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries
}

// NamesOrARNs returns the streams that this client is to be given shards of.
func (c *Catalog) NamesOrARNs() (streams []string) {
	for _, e := range c.Entries() {
		if !e.Leaving() {
			streams = append(streams, e.Ref.String())
		}
	}
	return streams
}

// Find returns nil for a stream that is not among Entries.
func (c *Catalog) Find(name string) *Entry { return find(c.Entries(), name) }

func find(entries []*Entry, name string) *Entry {
	for _, e := range entries {
		if e.Ref.Name == name {
			return e
		}
	}
	return nil
}
