package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

const stream, firstShard = "scores", "shardId-000000000000"

// A split puts blue in the lower half, and the others in the upper.
var players = []string{"red", "green", "blue", "gold"}

// fleet runs counters on the embedded servers, for main and the tests.
type fleet struct {
	server  *testutil.Server
	bucket  *bucket
	options []kinlease.Option
	clients []*client
	scored  map[string]int64

	mu   sync.Mutex
	told map[string]int64 // the last total that any counter gave for each key
}

func newFleet(options ...kinlease.Option) (*fleet, error) {
	f := &fleet{server: testutil.NewServer(), bucket: newBucket(), options: options, scored: map[string]int64{}, told: map[string]int64{}}
	return f, f.server.CreateStream(stream, 1)
}

func (f *fleet) close() {
	for _, c := range f.clients {
		_ = c.stop() // one that has crashed returns an error
	}
	f.server.Close()
}

type client struct {
	network *testutil.Client
	cancel  context.CancelFunc
	stop    func() error
}

func (f *fleet) join(name string, storage snapshots) *client {
	ctx, cancel := context.WithCancel(context.Background())
	network, result := f.server.Client(name), make(chan error, 1)
	go func() {
		result <- (&counter{snapshots: storage, changed: f.tell}).run(ctx, "totals", stream, append([]kinlease.Option{
			kinlease.WithAWSConfig(network.Config()), kinlease.WithLogger(slog.New(slog.DiscardHandler)),
		}, f.options...)...)
	}()
	c := &client{network, cancel, sync.OnceValue(func() error {
		cancel()
		return <-result
	})}
	f.clients = append(f.clients, c)
	return c
}

func (c *client) crash() { c.network.Crash(c.cancel) }

func (f *fleet) tell(key string, total int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.told[key] = total
}

func (f *fleet) totals() map[string]int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.told)
}

// score gives 1 to the first player, 2 to the second, and so on.
func (f *fleet) score() (err error) {
	for i, player := range players {
		_, _, putErr := f.server.Put(stream, player, []byte(strconv.Itoa(i+1)))
		err = errors.Join(err, putErr)
		f.scored[player] += int64(i + 1)
	}
	return err
}

// settle waits until the counters have told the right totals.
func (f *fleet) settle() error {
	for began := time.Now(); !maps.Equal(f.totals(), f.scored); time.Sleep(50 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			return fmt.Errorf("the totals are %v, and should be %v", f.totals(), f.scored)
		}
	}
	return nil
}
