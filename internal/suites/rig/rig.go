// Package rig runs real Consumers against the in-process AWS in virtual time,
// and records what they deliver. It is for this project's tests.
package rig

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
)

// The names that a Rig uses unless told otherwise.
const (
	App    = "app"
	Stream = "orders"
)

// The settings under which the project's figures are stated.
const (
	Check  = 500 * time.Millisecond
	MaxAge = 3 * time.Second
	Commit = time.Second
	Scan   = 250 * time.Millisecond
)

// Rig is one account with one stream, and the clients started on it.
type Rig struct {
	*fake.Server
	T *testing.T
	// Logger is given to clients. It discards everything unless it is replaced.
	Logger *slog.Logger

	ctx        context.Context // ends with the test
	background sync.WaitGroup

	mu         sync.Mutex
	clients    []*Client
	produced   int
	deliveries []Delivery
}

// Run calls test in a synctest bubble, with a stream of the given shards, 10 ms
// to Kinesis and 4 ms to DynamoDB. The test fails if a goroutine outlives its clients.
func Run(t *testing.T, shards int, test func(*testing.T, *Rig), tweaks ...func(*fake.Options)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		options := fake.Options{KinesisLatency: 10 * time.Millisecond, DynamoLatency: 4 * time.Millisecond}
		for _, tweak := range tweaks {
			tweak(&options)
		}
		ctx, cancel := context.WithCancel(context.Background())
		r := &Rig{Server: fake.New(options), T: t, Logger: slog.New(slog.DiscardHandler), ctx: ctx}
		defer r.Close()
		defer r.background.Wait()
		defer cancel()
		require.NoError(t, r.Kinesis.CreateStream(Stream, shards))
		test(t, r)
	})
}

// Background runs f until the test ends, which cancels its context and waits for it.
func (r *Rig) Background(f func(context.Context)) { r.background.Go(func() { f(r.ctx) }) }

// Put writes n records over 1,000 keys. Each record's data is its number, counted from 0.
func (r *Rig) Put(n int) {
	for range n {
		id := r.nextID()
		_, _, err := r.Kinesis.Put(Stream, fmt.Sprintf("key-%d", id%1000), []byte(strconv.Itoa(id)))
		if err != nil {
			r.T.Errorf("put: %v", err)
		}
	}
}

func (r *Rig) nextID() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.produced++
	return r.produced - 1
}

// Produce calls Put(n) every period, until the returned function is called.
func (r *Rig) Produce(n int, period time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	stopped := make(chan struct{})
	r.background.Go(func() {
		defer close(stopped)
		for tick := time.Tick(period); ctx.Err() == nil; {
			r.Put(n)
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
	})
	return func() { cancel(); <-stopped }
}

// Until lets virtual time pass until done holds, and returns how much that took.
func (r *Rig) Until(limit time.Duration, what string, done func() bool) time.Duration {
	r.T.Helper()
	began := time.Now()
	for synctest.Wait(); !done(); synctest.Wait() {
		require.Less(r.T, time.Since(began), limit, "waiting until %s", what)
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(began)
}

// Break applies a fault to the calls that match, until the returned function is called.
func (r *Rig) Break(fault fake.Fault, match func(fake.Call) bool) (heal func()) {
	return r.Inject(func(c fake.Call) fake.Fault {
		if match(c) {
			return fault
		}
		return fake.Fault{}
	})
}

// Calls collects the results of the calls that match, from now on.
func (r *Rig) Calls(match func(fake.Result) bool) (sofar func() []fake.Result) {
	var mu sync.Mutex
	var results []fake.Result
	r.Observe(func(result fake.Result) {
		if match(result) {
			mu.Lock()
			defer mu.Unlock()
			results = append(results, result)
		}
	})
	return func() []fake.Result {
		mu.Lock()
		defer mu.Unlock()
		return results[:len(results):len(results)]
	}
}
