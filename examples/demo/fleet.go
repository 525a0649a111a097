package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

// These are far shorter than the defaults, to keep the demo brief.
const (
	checkEvery  = 200 * time.Millisecond
	maxAge      = 2 * time.Second
	commitEvery = time.Second
)

// fleet stands for the processes of one application.
type fleet struct {
	ctx     context.Context
	server  *testutil.Server
	tally   tally
	live    map[string]*client
	split   bool
	running sync.WaitGroup
}

type client struct {
	*kinlease.Consumer
	network *testutil.Client
	cancel  context.CancelFunc
	result  chan error
}

func newFleet(ctx context.Context, server *testutil.Server) *fleet {
	return &fleet{ctx: ctx, server: server, live: map[string]*client{}}
}

func (f *fleet) join(name string) error {
	network := f.server.Client(name)
	consumer, err := kinlease.New("demo", stream,
		kinlease.WithAWSConfig(network.Config()), kinlease.WithClientName(name), kinlease.WithLogger(slog.New(slog.DiscardHandler)),
		kinlease.WithShardCheckFrequency(checkEvery), kinlease.WithClientRecordMaxAge(maxAge), kinlease.WithCommitFrequency(commitEvery))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(f.ctx)
	c := &client{consumer, network, cancel, make(chan error, 1)}
	f.live[name] = c
	f.running.Go(func() {
		defer cancel()
		c.result <- consumer.Run(ctx, f.tally.handle)
	})
	return nil
}

func (f *fleet) shutDown(name string) error {
	c := f.live[name]
	delete(f.live, name)
	return errors.Join(c.Shutdown(f.ctx), <-c.result)
}

func (f *fleet) crash(name string) {
	c := f.live[name]
	c.network.Crash(c.cancel)
	delete(f.live, name)
}

func (f *fleet) splitFirstShard() error {
	f.split = true
	_, err := f.server.Split(stream, shardID(0))
	return err
}

func (f *fleet) stop() (err error) {
	for _, c := range f.live {
		c.cancel()
		err = errors.Join(err, <-c.result)
	}
	f.running.Wait()
	return err
}

func shardID(n int) string { return fmt.Sprintf("shardId-%012d", n) }

func (f *fleet) isOpen(shard int) bool {
	if f.split {
		return shard > 0
	}
	return shard < firstShards
}

// owners asks the live clients what they hold, and returns their names by shard, or "-".
func (f *fleet) owners() []string {
	byID := map[string]string{}
	for name, c := range f.live {
		for _, shard := range c.Status().Shards {
			byID[shard.ShardID] += name
		}
	}
	owners := make([]string, allShards)
	for n := range owners {
		owners[n] = cmp.Or(byID[shardID(n)], nobody)
	}
	return owners
}

const nobody = "-"

// settled reports whether just the open shards are held, and held evenly.
func (f *fleet) settled() bool {
	held := map[string]int{}
	for n, owner := range f.owners() {
		if f.isOpen(n) != (owner != nobody) {
			return false
		}
		held[owner]++
	}
	least, most := allShards, 0
	for name := range f.live {
		least, most = min(least, held[name]), max(most, held[name])
	}
	return most-least <= 1
}
