package main

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

const stream = "sales"

// fleet runs clients on the embedded servers, for main and the tests.
type fleet struct {
	server  *testutil.Server
	totals  store
	options []kinlease.Option
	clients []*client
	closed  chan window
	sold    map[time.Time]int64 // what the totals should come to
}

func newFleet(options ...kinlease.Option) (*fleet, error) {
	f := &fleet{
		server: testutil.NewServer(), totals: newMemory(), options: options,
		closed: make(chan window, 100), sold: map[time.Time]int64{},
	}
	return f, f.server.CreateStream(stream, 4)
}

func (f *fleet) close() {
	for _, c := range f.clients {
		_ = c.stop() // one that was killed returns an error
	}
	f.server.Close()
}

type client struct {
	stop func() error
	kill func()
}

func (f *fleet) join(name string) (*client, error) {
	network := f.server.Client(name)
	options := []kinlease.Option{
		kinlease.WithAWSConfig(network.Config()), kinlease.WithLogger(slog.New(slog.DiscardHandler)),
	}
	consumer, err := kinlease.New("windows", stream, append(options, f.options...)...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	results, totals := make(chan error), f.totals
	go func() { results <- count(ctx, consumer, totals) }()
	go func() { results <- closeWindows(ctx, consumer, stream, totals, func(w window) { f.closed <- w }) }()
	c := &client{
		stop: sync.OnceValue(func() error {
			cancel()
			return errors.Join(<-results, <-results)
		}),
		kill: func() { network.Crash(cancel) },
	}
	f.clients = append(f.clients, c)
	return c, nil
}

// sell puts a sale of 1, under a key that differs from second to second.
func (f *fleet) sell() error {
	now := time.Now()
	f.sold[now.Truncate(time.Minute).UTC()]++
	_, _, err := f.server.Put(stream, now.Format(time.TimeOnly), []byte("1"))
	return err
}
