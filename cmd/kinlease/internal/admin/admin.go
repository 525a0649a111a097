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
	"github.com/kinlease/kinlease/internal/remedy"
	"github.com/kinlease/kinlease/internal/retry"
)

// App is one application's tables.
type App struct {
	Name  string
	Store *dynamo.Store
	// Remedy spells out commands for this application. With AWSFlags appended, they reach the same account.
	Remedy   remedy.App
	AWSFlags string
	// Progress is told of each wait.
	Progress func(string)
}

// rows is what the tables hold about one stream.
type rows struct {
	// stream is zero if the application has never read a stream of this name.
	stream model.Stream
	leases map[string]model.Lease // by shard, for every listed one and any other with a row
	change dynamo.Change
	held   map[string]int // leases in every stream, by owner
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
		r.held = map[string]int{}
		for key, lease := range leases {
			if r.held[lease.Owner]++; key.StreamID == id {
				r.leases[key.ShardID] = lease
			}
		}
		if r.stream, _, err = a.Store.Stream(ctx, s.Name); err == nil {
			r.change, err = a.Store.Change(ctx, s.Name)
		}
		return err
	})
	if r.stream.ARN != "" && r.stream.ARN != s.identity.ARN {
		return r, a.otherStream(r.stream.ARN, s.identity.ARN)
	}
	if r.stream.ID() != id {
		r.stream.Start = time.Time{} // a recreated stream is read from its oldest record
	}
	return r, err
}

// lease returns a shard's, with Start set to where it begins without a checkpoint.
func (r rows) lease(shardID string) model.Lease {
	lease := r.leases[shardID]
	lease.Start = lease.StartIn(r.stream)
	return lease
}

func (a *App) otherStream(stored, given string) error {
	return fmt.Errorf("application %q reads %s, not %s: give that ARN as --stream", a.Name, stored, given)
}

func (a *App) neverRead(stream string) error {
	return fmt.Errorf("application %q has never read stream %q: check the names; "+
		"a new application begins at its WithStartPosition", a.Name, stream)
}

// Streams lists the streams that the application has read. It fails if there is none.
func (a *App) Streams(ctx context.Context) (streams []model.Stream, err error) {
	err = patiently(ctx, func() error { streams, err = a.Store.Streams(ctx); return err })
	if err == nil && len(streams) == 0 {
		err = fmt.Errorf("application %q has never run with these tables: check --app and the table flags", a.Name)
	}
	return streams, err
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
