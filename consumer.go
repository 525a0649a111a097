package kinlease

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

// Consumer is one client of an application's fleet. It runs once. Its methods
// may be called from any goroutine.
type Consumer struct {
	settings *settings
	budget   *budget.Budget
	pause    syncx.Gate
	done     chan struct{} // closed as Run returns

	mu         sync.Mutex
	current    *run
	leaveAsked bool
	member     *membership
	held       map[*shardConsumer]struct{}
}

// New returns a Consumer of a stream, given by name or ARN. Consumers with the
// same app share the stream's shards and checkpoints. New does no I/O; its
// error lists every bad option.
func New(app, stream string, opts ...Option) (*Consumer, error) {
	s, err := newSettings(app, stream, opts)
	if err != nil {
		return nil, err
	}
	// The rest is left to the garbage collector, which lets the heap reach twice what is live.
	usable := max(1, s.maxBuffered/5*3)
	return &Consumer{
		settings: s, budget: budget.New(usable), done: make(chan struct{}), held: map[*shardConsumer]struct{}{},
	}, nil
}

// Run joins the fleet and passes the records of this client's shards to h, until
// ctx is cancelled, [Consumer.Shutdown] is called or the stop position is
// reached. It then stops delivering, waits for outstanding records, stores the
// checkpoints, releases its shards and returns nil.
//
// It returns an error, after the same orderly release, only for what the caller
// must mend: a failed record; a missing stream, table or permission at the start;
// tables that it cannot understand; [ErrDrainTimeout]; [ErrOutage]. All other
// trouble is retried, and reported to the log and the Error hook.
func (c *Consumer) Run(ctx context.Context, h Handler) error {
	switch {
	case h == nil:
		return errors.New("kinlease: Run needs a handler")
	case c.settings.batch != nil:
		return errors.New("kinlease: WithBatch is for RunBatch: call that, or leave the option out")
	}
	return c.run(ctx, func(ctx context.Context, records []*Record) error { return h(ctx, records[0]) }, false)
}

// RunBatch is [Consumer.Run] for batches, which [WithBatch] shapes. A batch that
// fails is retried whole; then each of its records has failed.
func (c *Consumer) RunBatch(ctx context.Context, h BatchHandler) error {
	switch {
	case h == nil:
		return errors.New("kinlease: RunBatch needs a handler")
	case c.settings.keyConcurrency > 1:
		return errors.New("kinlease: RunBatch and WithKeyConcurrency: " + whyNoKeyedBatches)
	}
	return c.run(ctx, h, true)
}

func (c *Consumer) run(ctx context.Context, h BatchHandler, batched bool) error {
	r := newRun(ctx, c, h, batched)
	defer r.stop()
	c.mu.Lock()
	ranBefore, leaveAsked := c.current != nil, c.leaveAsked
	if !ranBefore {
		c.current = r
	}
	c.mu.Unlock()
	if ranBefore {
		return errors.New("kinlease: a Consumer runs once: make another with New")
	}
	defer close(c.done)
	if leaveAsked {
		return nil
	}
	return r.execute()
}

// Shutdown stops Run as cancelling its context does, but keeps delivering until
// successors stand ready for the shards: only while another client has room, and
// for at most the client record max age. It returns once Run has.
//
// If ctx ends first, Shutdown returns its error and the stop goes on as a
// cancellation. Given a handler's or a hook's context, it starts the stop and
// returns at once. Called before Run, it makes Run return nil.
func (c *Consumer) Shutdown(ctx context.Context) error {
	c.mu.Lock()
	c.leaveAsked = true
	r := c.current
	c.mu.Unlock()
	if r == nil {
		return nil
	}
	r.leave()
	if ctx.Value(inside{c}) != nil {
		return nil
	}
	select {
	case <-c.done:
	case <-ctx.Done():
		r.stop()
	}
	if isClosed(c.done) {
		return nil
	}
	return ctx.Err()
}

// inside marks the contexts that a Consumer gives out: Run waits for their users.
type inside struct{ consumer *Consumer }

// CreateTables creates the two tables if they are missing, billed on demand, and
// waits until they are usable. Run does the same, unless [WithoutTableCreation] is set.
func (c *Consumer) CreateTables(ctx context.Context) error {
	clients, tables, err := c.settings.connect(ctx)
	if err != nil {
		return fmt.Errorf("kinlease: %w", err)
	}
	defer clients.Close()
	pace := retryPace()
	for attempt := 1; ; attempt++ {
		err := tables.EnsureTables(ctx, true)
		if err == nil {
			return nil
		}
		if attempt == 8 || needsMending(err) || retry.Sleep(ctx, pace.Next()) != nil {
			return fmt.Errorf("kinlease: %w", errors.Join(err, ctx.Err()))
		}
	}
}

// Pause stops fetches and new handler calls until [Consumer.Resume]. Calls under
// way finish; leases, checkpoints and handovers go on.
func (c *Consumer) Pause() { c.pause.Close() }

// Resume undoes [Consumer.Pause].
func (c *Consumer) Resume() { c.pause.Open() }
