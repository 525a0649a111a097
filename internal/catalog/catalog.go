// Package catalog keeps what a client knows of the streams that it reads: which
// stream of that name each one is, where reading starts and stops, and which
// shards there are. Streams may be added and removed before and while the client runs.
package catalog

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/sources"
	"github.com/kinlease/kinlease/internal/syncx"
)

// Store keeps the streams' rows.
type Store interface {
	Stream(ctx context.Context, name string) (stream model.Stream, present bool, err error)
	EnsureStream(ctx context.Context, want model.Stream, now time.Time, recreated func()) (model.Stream, error)
	BeginBackfill(ctx context.Context, stream model.Stream, asked time.Time) error
}

// Config is fixed for a Catalog's life.
type Config struct {
	// Start counts only for a stream that the application has never read.
	Start Position
	// LeaveWithin is how long the shards of a removed stream wait for their successors.
	LeaveWithin time.Duration
	// MaxShards is how many open shards the streams may have together.
	MaxShards int
}

// Services are what a Catalog needs to do I/O.
type Services struct {
	Open     func(model.StreamRef) source.Source
	Store    Store
	Problems *health.Problems
	Region   string
	// Check prepares a stream that is added after the start.
	Check func(context.Context, *Entry) error
}

// Catalog is the streams of one Consumer, from New on. An Entry is pending until the start has checked it,
// then ready, and from its removal until its last shard is released, leaving. It is safe for concurrent use.
type Catalog struct {
	// Changed is notified when NamesOrARNs changes.
	Changed syncx.Signal

	config  Config
	started chan struct{} // closed when the start has succeeded

	mu       sync.Mutex
	entries  []*Entry        // replaced, never changed
	runCtx   context.Context // nil until Begin
	services Services
}

// New returns a Catalog of pending streams.
func New(config Config, refs []model.StreamRef) *Catalog {
	c := &Catalog{Changed: syncx.NewSignal(), config: config, started: make(chan struct{})}
	for _, ref := range refs {
		c.entries = append(c.entries, c.newEntry(ref, time.Time{}))
	}
	return c
}

func (c *Catalog) newEntry(ref model.StreamRef, asked time.Time) *Entry {
	e := &Entry{
		Ref: ref, Traits: sources.TraitsOf(ref), start: c.config.Start, asked: asked, removed: make(chan struct{}),
	}
	e.DrainCtx, e.Drain = context.WithCancel(context.Background())
	return e
}

// Begin is the beginning of the start. Changes now wait for its end, and are refused once runCtx has ended.
func (c *Catalog) Begin(runCtx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runCtx = runCtx
	for _, e := range c.entries {
		if e.asked.IsZero() { // the stream was given to New
			e.asked = time.Now()
		}
	}
}

// Connect returns the pending streams, for the start to check.
func (c *Catalog) Connect(services Services) []*Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.services = services
	for _, e := range c.entries {
		e.connect(services)
	}
	return c.entries
}

// Started makes the pending streams ready, unless they cannot be read together.
func (c *Catalog) Started() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		err := checkARN(e.alias, e.Stream().ARN)
		if err != nil {
			return err
		}
	}
	err := c.checkOpenShards(c.entries)
	if err != nil {
		return err
	}
	close(c.started)
	c.Changed.Notify()
	return nil
}

// Open returns an Entry that is not in the Catalog. It does no I/O, and is for a Catalog that is connected.
func (c *Catalog) Open(ref model.StreamRef, start Position) *Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.newEntry(ref, time.Now())
	e.start = start
	e.connect(c.services)
	return e
}

// Use returns a stream for a shard's goroutine, which must call done. It returns nil for one that is leaving or gone.
func (c *Catalog) Use(name string) (e *Entry, done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e = find(c.entries, name)
	if e == nil || e.Leaving() {
		return nil, nil
	}
	e.readers++
	return e, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		e.readers--
		c.dropIfUnread(e)
	}
}

// dropIfUnread needs the lock.
func (c *Catalog) dropIfUnread(e *Entry) {
	if e.readers > 0 || !e.Leaving() {
		return
	}
	c.entries = slices.DeleteFunc(slices.Clone(c.entries), func(other *Entry) bool { return other == e })
	if e.problems != nil {
		e.problems.Forget(e.Ref.Name)
	}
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

// Names returns the names of the same streams, sorted.
func (c *Catalog) Names() (names []string) {
	for _, e := range c.Entries() {
		if !e.Leaving() {
			names = append(names, e.Ref.Name)
		}
	}
	slices.Sort(names)
	return names
}

// Reads reports whether a stream is among Names.
func (c *Catalog) Reads(name string) bool {
	e := c.Find(name)
	return e != nil && !e.Leaving()
}

// Region returns that of the streams, if an ARN names it.
func (c *Catalog) Region() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.region()
}

func (c *Catalog) region() string {
	for _, e := range c.entries {
		for _, ref := range []model.StreamRef{e.Ref, e.alias} {
			if ref.Region != "" {
				return ref.Region
			}
		}
	}
	return ""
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
