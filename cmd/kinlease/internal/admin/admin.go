// Package admin does the work of the kinlease command: it inspects an
// application, moves its positions, and reads a stream without it.
package admin

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// App is one application's tables.
type App struct {
	Name  string
	Store *dynamo.Store
	// Progress is told of each wait.
	Progress func(string)
}

// rows is what the tables hold about one stream.
type rows struct {
	// stream is zero if the application has never read a stream of this name.
	stream model.Stream
	leases map[string]model.Lease // by shard, for every listed one and any other with a row
	change dynamo.Change
}

func (a *App) read(ctx context.Context, s *Stream) (rows, error) {
	r := rows{leases: map[string]model.Lease{}}
	id := s.identity.ID()
	for shardID := range s.shards {
		r.leases[shardID] = model.Lease{LeaseKey: model.LeaseKey{StreamID: id, ShardID: shardID}}
	}
	err := patiently(ctx, func() error {
		leases, err := a.Store.Leases(ctx)
		if err != nil {
			return err
		}
		for key, lease := range leases {
			if key.StreamID == id {
				r.leases[key.ShardID] = lease
			}
		}
		if r.stream, _, err = a.Store.Stream(ctx, s.Name); err == nil {
			r.change, err = a.Store.Change(ctx, s.Name)
		}
		return err
	})
	if r.stream.ARN != "" && r.stream.ARN != s.identity.ARN {
		return r, fmt.Errorf("application %q reads %s, not %s: give that ARN as --stream", a.Name, r.stream.ARN, s.identity.ARN)
	}
	if r.stream.ID() != id {
		r.stream.Start = time.Time{} // a recreated stream is read from its oldest record
	}
	return r, err
}

// start is where a shard without a checkpoint begins.
func (r rows) start(lease model.Lease) time.Time {
	if lease.HasStart {
		return lease.Start
	}
	return r.stream.Start
}

func missing(err error) bool { return awscall.KindOf(err) == awscall.Missing }

// patiently repeats a step through throttling and brief trouble, but not
// for longer than someone at a terminal would wait.
func patiently(ctx context.Context, step func() error) error {
	pace, began := retry.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}, time.Now()
	for {
		err := step()
		failure, ok := errors.AsType[*awscall.Error](err)
		var patience time.Duration
		switch {
		case ok && (failure.Kind == awscall.Throttled || failure.Kind == awscall.Full):
			patience = 30 * time.Second
		case ok && failure.Kind == awscall.Transient:
			patience = 3 * time.Second
		}
		if time.Since(began) >= patience || retry.Sleep(ctx, pace.Next()) != nil {
			return err
		}
	}
}

// parallelCalls bounds the calls in flight, to leave the application its share of every quota.
const parallelCalls = 16

// inParallel visits every item, and stops at the first error.
func inParallel[T any](ctx context.Context, items []T, visit func(context.Context, T) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	slots := make(chan struct{}, parallelCalls)
	for _, item := range items {
		if slots <- struct{}{}; ctx.Err() != nil {
			break
		}
		running.Go(func() {
			defer func() { <-slots }()
			if err := visit(ctx, item); err != nil {
				fail(err)
			}
		})
	}
	running.Wait()
	return context.Cause(ctx)
}
