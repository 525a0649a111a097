// Package operate does the work of the kinlease command and of package admin: it inspects
// an application, pauses it, moves its positions, and reads a stream without it.
package operate

import (
	"cmp"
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

// explainAfter is how long a wait may go unexplained. Healthy clients with the default settings have all beaten by then.
const explainAfter = 3 * time.Second

// App is one application's tables.
type App struct {
	Name  string
	Store *dynamo.Store
	// Remedy spells out commands for this application. With AWSFlags appended, they reach the same account.
	Remedy   remedy.App
	AWSFlags string
	// Progress is told of each wait.
	Progress func(string)

	// changeAsFound, if set, takes the place of the unfinished change that the tables hold.
	changeAsFound *model.Change
}

// Tables returns the names of an application's tables.
func Tables(app remedy.App) (clients, leases string) {
	clients, leases = dynamo.DefaultTables(app.Name)
	return cmp.Or(app.ClientsTable, clients), cmp.Or(app.LeaseTable, leases)
}

// NewApp returns an App that tells of no progress. It does no I/O.
func NewApp(app remedy.App, clients *awscall.Clients) *App {
	clientsTable, leaseTable := Tables(app)
	store := dynamo.New(dynamo.Config{
		App: app.Name, ClientsTable: clientsTable, LeaseTable: leaseTable,
		Clients: clients.Members, Leases: clients.Leases, Timeout: 3 * time.Second,
	})
	return &App{Name: app.Name, Store: store, Remedy: app, Progress: func(string) {}}
}

// CreateTables makes the tables that are missing, and waits until both are usable.
func (a *App) CreateTables(ctx context.Context, tags map[string]string) error {
	return patiently(ctx, func() error { return a.Store.CreateTables(ctx, tags) })
}

func (a *App) otherStream(stored, given string) error {
	return fmt.Errorf("application %q reads %s, not %s: give that ARN as --stream", a.Name, stored, given)
}

var errNeverRead = errors.New("has never read")

func (a *App) neverRead(stream string) error {
	return fmt.Errorf("application %q %w stream %q: check the names; "+
		"a new application begins at its WithStartPosition", a.Name, errNeverRead, stream)
}

// Streams lists the streams that the application has read. It fails if there is none.
func (a *App) Streams(ctx context.Context) (streams []model.Stream, err error) {
	err = patiently(ctx, func() error { streams, err = a.Store.Streams(ctx); return err })
	if err == nil && len(streams) == 0 {
		err = fmt.Errorf("application %q has never run with these tables: check --app and the table flags", a.Name)
	}
	return streams, err
}

// StreamsOrAll returns the given names or ARNs or, with none, the ARNs of all that the application has read.
func (a *App) StreamsOrAll(ctx context.Context, given []string) (streams []string, err error) {
	if len(given) > 0 {
		return given, nil
	}
	stored, err := a.Streams(ctx)
	for _, stream := range stored {
		streams = append(streams, stream.ARN)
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
	return inParallelUpTo(ctx, parallelCalls, items, visit)
}

func inParallelUpTo[T any](ctx context.Context, limit int, items []T, visit func(context.Context, T) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	slots := make(chan struct{}, limit)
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
