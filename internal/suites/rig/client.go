package rig

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
)

// Client is a Consumer on a Rig. Its name is the Caller of its calls.
type Client struct {
	*kinlease.Consumer
	Name string

	app    string
	rig    *Rig
	cancel context.CancelFunc
	ended  chan struct{}
	err    error
	killed atomic.Bool
	events List[Event]
}

// New makes a client with Figures, which options may override.
func (r *Rig) New(name string, options ...kinlease.Option) *Client {
	r.T.Helper()
	return r.newClient(App, r.Source, name, slices.Concat(Figures(), r.Options, options))
}

// NewOf makes a client of any application and stream, with the library's default settings.
func (r *Rig) NewOf(app, stream, name string, options ...kinlease.Option) *Client {
	r.T.Helper()
	return r.newClient(app, stream, name, slices.Concat(r.Options, options))
}

func (r *Rig) newClient(app, stream, name string, options []kinlease.Option) *Client {
	r.T.Helper()
	c := &Client{Name: name, app: app, rig: r, ended: make(chan struct{})}
	hooks := recordingHooks(&c.events)
	if r.WithoutAcquired {
		hooks.Acquired = nil
	}
	var err error
	c.Consumer, err = kinlease.New(app, stream, append([]kinlease.Option{
		kinlease.WithAWSConfig(r.Config(name)), kinlease.WithClientName(name), kinlease.WithLogger(r.Logger),
		kinlease.WithHooks(hooks),
	}, options...)...)
	require.NoError(r.T, err)
	r.clients.Add(c)
	return c
}

// Start makes a client and runs it with a handler that only records.
func (r *Rig) Start(name string, options ...kinlease.Option) *Client {
	r.T.Helper()
	return r.New(name, options...).Go(nil)
}

// Go calls Run in the background. Each delivery is recorded, then given to h if there is one.
func (c *Client) Go(h kinlease.Handler) *Client {
	return c.launch(func(ctx context.Context) error {
		return c.Run(ctx, func(ctx context.Context, record *kinlease.Record) error {
			if !c.record(record) || h == nil {
				return nil
			}
			return h(ctx, record)
		})
	})
}

// GoBatch is Go for RunBatch.
func (c *Client) GoBatch(h kinlease.BatchHandler) *Client {
	return c.launch(func(ctx context.Context) error {
		return c.RunBatch(ctx, func(ctx context.Context, records []*kinlease.Record) error {
			if !c.record(records...) || h == nil {
				return nil
			}
			return h(ctx, records)
		})
	})
}

func (c *Client) launch(run func(context.Context) error) *Client {
	var ctx context.Context
	ctx, c.cancel = context.WithCancel(c.rig.ctx)
	c.rig.background.Go(func() {
		defer close(c.ended)
		c.err = run(ctx)
	})
	return c
}

func (c *Client) record(records ...*kinlease.Record) bool {
	if c.killed.Load() {
		return false
	}
	c.rig.mu.Lock()
	defer c.rig.mu.Unlock()
	for _, record := range records {
		c.rig.deliveries = append(c.rig.deliveries, Delivery{record, c.Name, time.Now(), c.app})
	}
	return true
}

// Wait returns Run's result. The test fails if that takes longer than limit.
func (c *Client) Wait(limit time.Duration) error {
	c.rig.T.Helper()
	select {
	case <-c.ended:
	case <-time.After(limit):
		require.FailNow(c.rig.T, "Run has not returned", "client %s, after %s", c.Name, limit)
	}
	return c.err
}

// Running reports whether Run has yet to return.
func (c *Client) Running() bool {
	select {
	case <-c.ended:
		return false
	default:
		return true
	}
}

// Stop cancels Run's context and returns its result.
func (c *Client) Stop() error {
	c.rig.T.Helper()
	c.cancel()
	return c.Wait(time.Minute)
}

// ShutdownAndWait calls Shutdown, and returns its error joined with Run's.
func (c *Client) ShutdownAndWait() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return errors.Join(c.Shutdown(ctx), c.Wait(time.Millisecond))
}

// MustShutdown requires ShutdownAndWait to succeed, and returns how long it took.
func (c *Client) MustShutdown() time.Duration {
	c.rig.T.Helper()
	began := time.Now()
	require.NoError(c.rig.T, c.ShutdownAndWait())
	return time.Since(began)
}

// Stops are the two ways to end Run.
var Stops = map[string]func(*Client) error{"cancel": (*Client).Stop, "Shutdown": (*Client).ShutdownAndWait}

// Kill imitates a crash: nothing that the client does from now on has any effect.
func (c *Client) Kill() {
	c.killed.Store(true)
	c.rig.Break(Reset, func(call fake.Call) bool { return call.Caller == c.Name })
	c.cancel()
}

// Killed reports whether Kill has been called.
func (c *Client) Killed() bool { return c.killed.Load() }

// Holds returns how many shards the client holds.
func (c *Client) Holds() int { return len(c.Status().Shards) }

// Pull calls Start, and has the Reader closed when the test ends. It records no deliveries.
func (c *Client) Pull() *kinlease.Reader {
	c.rig.T.Helper()
	reader, err := c.Start(context.Background())
	require.NoError(c.rig.T, err)
	c.launch(func(ctx context.Context) error {
		<-ctx.Done()
		return reader.Close(ctx)
	})
	return reader
}

// GoPull is Go for a client that pulls with one goroutine. It answers each record with the result of h.
func (c *Client) GoPull(h kinlease.Handler) *Client {
	return c.launch(func(ctx context.Context) error {
		reader, err := c.Start(ctx)
		if err != nil {
			return err
		}
		for record, err := range reader.All(ctx) {
			if err != nil {
				break
			}
			if c.record(record) && h != nil {
				err = h(record.Context(), record)
			}
			if err != nil {
				record.Fail(err)
			}
			record.Ack()
		}
		return reader.Close(context.Background())
	})
}

// Ways are the ways of reading, each with a handler whose nil acknowledges.
var Ways = map[string]func(*Client, kinlease.Handler) *Client{
	"Run": (*Client).Go, "Start": (*Client).GoPull,
}
