// Package rig runs real Consumers against the in-process AWS in virtual time,
// and records what they deliver and store. It is for this project's tests.
//
// A test of behaviour calls Scenario, or ScenarioPerTransport to cover both
// polling and enhanced fan-out, and Each for its variants.
package rig

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
)

// The names that a Rig uses unless told otherwise.
const (
	App          = "app"
	Stream       = "orders"
	ClientsTable = App + "-clients"
	LeasesTable  = App + "-leases"
)

// Rig is one account with one stream, and the clients started on it.
type Rig struct {
	*fake.Server
	T *testing.T
	// Logger is given to clients. It discards everything unless it is replaced.
	Logger *slog.Logger
	// Options are given to every client made from now on. A client's own override them.
	Options []kinlease.Option
	// WithoutAcquired spares the clients made from now on the wait for a listing, which that hook needs.
	WithoutAcquired bool
	// Source is what clients read and Put writes to: Stream, or in a TableScenario TableStream.
	Source string

	ctx        context.Context // ends with the test
	background sync.WaitGroup
	clients    List[*Client]

	mu         sync.Mutex
	produced   int
	deliveries []Delivery
	rows       map[string]dynamo.Item // of both tables, by sort key
	deleted    []string               // sort keys
}

// Run calls test in a synctest bubble, with a stream of the given shards, 10 ms
// to Kinesis and 4 ms to DynamoDB. The test fails if a goroutine outlives its clients.
//
// Unlike Scenario, it can be called several times in one test, and it lets a
// checkpoint go back, as the command's reset makes it do.
func Run(t *testing.T, shards int, test func(*testing.T, *Rig), tweaks ...func(*fake.Options)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		options := fake.Options{KinesisLatency: 10 * time.Millisecond, DynamoLatency: 4 * time.Millisecond}
		for _, tweak := range tweaks {
			tweak(&options)
		}
		ctx, cancel := context.WithCancel(context.Background())
		r := &Rig{
			Server: fake.New(options), T: t, Logger: slog.New(slog.DiscardHandler),
			Source: Stream, ctx: ctx, rows: map[string]dynamo.Item{},
		}
		defer r.Close()
		defer r.background.Wait()
		defer cancel()
		r.DB.OnWrite(r.recordWrite)
		require.NoError(t, r.Kinesis.CreateStream(Stream, shards))
		test(t, r)
	})
}

// Background runs f until the test ends, which cancels its context and waits for it.
func (r *Rig) Background(f func(context.Context)) { r.background.Go(func() { f(r.ctx) }) }
