package kinlease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// run is one call of Run: a start, then one membership after another.
type run struct {
	*settings
	consumer *Consumer
	handler  BatchHandler
	batched  bool
	name     string
	log      *slog.Logger
	began    time.Time

	// base has the caller's values and never ends. stopping ends when delivery
	// must stop; leaving ends then too, or earlier at a Shutdown.
	base, stopping, leaving context.Context
	stop, leave             context.CancelFunc

	// Set by start.
	clients *awscall.Clients
	store   *dynamo.Store
	reads   map[string]*stream // by name
	stopAt  time.Time          // by Kinesis's clock; zero for never

	health   health
	troubles troubleLog
	// stuck has the application's calls that outlived their lease. Only the
	// goroutine of Run uses it.
	stuck map[model.LeaseKey][]<-chan struct{}

	mu      sync.Mutex
	failure error
}

func newRun(ctx context.Context, c *Consumer, h BatchHandler, batched bool) *run {
	r := &run{
		settings: c.settings, consumer: c, handler: h, batched: batched, name: c.settings.clientName, began: time.Now(),
		base:  context.WithValue(context.WithoutCancel(ctx), inside{c}, true),
		reads: map[string]*stream{}, stuck: map[model.LeaseKey][]<-chan struct{}{},
	}
	if r.name == "" {
		r.name, _ = os.Hostname() // the name is only for people
	}
	r.log = cmp.Or(r.logger, slog.Default()).With("app", r.app, "client", r.name)
	r.stopping, r.stop = context.WithCancel(ctx)
	r.leaving, r.leave = context.WithCancel(r.stopping)
	return r
}

// now is a monotonic reading, cheap enough to take for each record.
func (r *run) now() time.Duration { return time.Since(r.began) }

// fail stops the run. The first error is the one that Run returns.
func (r *run) fail(err error) {
	r.mu.Lock()
	if r.failure == nil {
		r.failure = err
	}
	r.mu.Unlock()
	r.stop()
}

func (r *run) execute() error {
	// A Shutdown waits for successors for a max age at most, whatever the loops are doing.
	context.AfterFunc(r.leaving, func() {
		_ = retry.Sleep(r.stopping, r.maxAge)
		r.stop()
	})
	var err error
	if r.clients, r.store, err = r.connect(r.leaving); err != nil {
		if r.leaving.Err() != nil {
			return nil
		}
		return fmt.Errorf("kinlease: %w", err)
	}
	defer r.clients.Close()
	if r.start() {
		for r.leaving.Err() == nil {
			if m := r.join(); m != nil {
				m.serve()
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failure
}

func (s *settings) connect(ctx context.Context) (*awscall.Clients, *dynamo.Store, error) {
	clients, err := awscall.Connect(ctx, s.aws, s.region)
	if err != nil {
		return nil, nil, err
	}
	return clients, dynamo.New(dynamo.Config{
		App: s.app, ClientsTable: s.clientsTable, LeaseTable: s.leaseTable,
		Clients: clients.Members, Leases: clients.Leases, Timeout: s.callTimeout(),
	}), nil
}

// start checks the streams and tables, and reports whether to go on. Streams
// come first, so that a mistyped name leaves no tables behind.
func (r *run) start() bool {
	ctx := r.leaving
	for _, ref := range r.streams {
		s := newStream(r, ref)
		r.reads[ref.Name] = s
		if !r.insist(func() error { return s.Ping(ctx) }) {
			return false
		}
	}
	r.health.listing.succeeded()
	if !r.insist(func() error { return r.store.EnsureTables(ctx, r.createTables) }) ||
		!r.insist(func() error { return r.store.TryLeases(ctx) }) {
		return false
	}
	shards := 0
	for _, ref := range r.streams {
		s := r.reads[ref.Name]
		if !r.insist(func() error { return s.prepare(ctx) }) {
			return false
		}
		shards += s.openShards
	}
	if shards > dynamo.MaxShards {
		r.fail(fmt.Errorf("kinlease: the streams have %d open shards and one application supports %d: "+
			"merge shards, or divide the streams among applications", shards, dynamo.MaxShards))
		return false
	}
	r.stopAt = r.reads[r.streams[0].Name].stopTime(ctx)
	return true
}

// insist repeats a step of the start until it succeeds or the run is over.
func (r *run) insist(step func() error) bool {
	var needed dependency
	for pace := retryPace(); ; {
		err := step()
		switch {
		case r.leaving.Err() != nil:
			return false
		case err == nil:
			return true
		case needsMending(err):
			r.fail(fmt.Errorf("kinlease: %w", err))
			return false
		}
		r.observe(&needed, Shard{}, err)
		if retry.Sleep(r.leaving, pace.Next()) != nil {
			return false
		}
	}
}

// needsMending reports whether an error at the start would only be met again.
func needsMending(err error) bool {
	kind := awscall.KindOf(err)
	return kind == awscall.Denied || kind == awscall.Missing || kind == awscall.Invalid || errors.Is(err, model.ErrIncompatible)
}
