//go:build integration && unix

package localstack

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

// consumer returns a Consumer of the application. It stores checkpoints only when it releases
// a shard, and its limits are so long that a slow server cannot look like a crash.
func (a *app) consumer(options ...kinlease.Option) *kinlease.Consumer {
	all := []kinlease.Option{
		kinlease.WithAWSConfig(config),
		kinlease.WithLogger(slog.New(slog.NewTextHandler(a.t.Output(), nil))),
		kinlease.WithClientRecordMaxAge(patience),
		kinlease.WithDrainTimeout(patience),
		kinlease.WithCommitFrequency(time.Hour),
		kinlease.WithScanInterval(time.Second),
	}
	if a.fanOut != "" {
		all = append(all, kinlease.WithEnhancedFanOut(a.fanOut))
	}
	c, err := kinlease.New(a.name, a.stream, append(all, options...)...)
	require.NoError(a.t, err)
	return c
}

// client is a Consumer that runs in the test's process, and what it has acknowledged.
type client struct {
	*kinlease.Consumer
	app    *app
	cancel context.CancelFunc
	ended  chan struct{}
	err    error // of Run, once ended is closed

	mu      sync.Mutex
	handled []*kinlease.Record
}

// start runs a client that acknowledges every record.
func (a *app) start(options ...kinlease.Option) *client {
	return a.startWith(func(context.Context, *kinlease.Record) error { return nil }, options...)
}

func (a *app) startWith(handler kinlease.Handler, options ...kinlease.Option) *client {
	ctx, cancel := context.WithCancel(a.t.Context())
	c := &client{Consumer: a.consumer(options...), app: a, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		c.err = c.Run(ctx, func(ctx context.Context, r *kinlease.Record) error {
			err := handler(ctx, r)
			if err == nil {
				c.note(r)
			}
			return err
		})
	}()
	a.t.Cleanup(func() { <-c.ended })
	return c
}

// readThrough runs a client until it has handled the given payload, and returns all that it handled.
func (a *app) readThrough(last string, options ...kinlease.Option) []string {
	a.t.Helper()
	c := a.start(options...)
	c.await(last)
	c.stop()
	return c.data()
}

func (c *client) note(r *kinlease.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handled = append(c.handled, r)
}

func (c *client) records() []*kinlease.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.handled)
}

// data returns the payloads handled so far, in order.
func (c *client) data() (payloads []string) {
	for _, r := range c.records() {
		payloads = append(payloads, string(r.Data))
	}
	return payloads
}

func (c *client) hasEnded() bool { return isClosed(c.ended) }

// await waits until each payload has been handled.
func (c *client) await(payloads ...string) {
	c.app.t.Helper()
	for _, payload := range payloads {
		c.app.until(payload+" is handled", func() bool { return c.hasEnded() || slices.Contains(c.data(), payload) })
		if c.hasEnded() {
			require.Contains(c.app.t, c.data(), payload, "Run has returned: %v", c.err)
		}
	}
}

// awaitFetch waits until Kinesis has answered for one of the client's shards.
func (c *client) awaitFetch() {
	c.app.t.Helper()
	fetched := func(shard kinlease.Shard) bool { return !shard.LastFetch.IsZero() }
	c.app.until("a shard has been fetched from", func() bool { return slices.ContainsFunc(c.Status().Shards, fetched) })
}

// wait returns the result of Run.
func (c *client) wait() error {
	c.app.t.Helper()
	c.app.until("Run returns", c.hasEnded)
	return c.err
}

func (c *client) stop() {
	c.app.t.Helper()
	c.cancel()
	require.NoError(c.app.t, c.wait())
}

// failOn returns a handler that fails on one payload.
func failOn(payload string, err error) kinlease.Handler {
	return func(_ context.Context, r *kinlease.Record) error {
		if string(r.Data) == payload {
			return err
		}
		return nil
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
