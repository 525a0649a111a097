package kinlease

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/kinesis"
	"github.com/kinlease/kinlease/internal/liveness"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/sink"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

// run connects the parts of a client. It checks the streams and tables, and then
// joins the fleet, again after each lapse, until the run is to end.
func run(c *config, deliver delivery.Config[*Record], life *lifecycle, asked *catalog.Set, board *statusBoard) error {
	began, name := time.Now(), c.clientName
	if name == "" {
		name, _ = os.Hostname() // the name is only for people
	}
	first, ready := asked.Take()
	defer ready(nil)
	names := asked.Names()
	events := newEvents(c, names, cmp.Or(c.logger, slog.Default()).With("app", c.app, "client", name), life)
	events.starting(c, names, deliver)
	monitor, watch := events.monitor, progress.NewWatch(c.fleet.maxAge, names)
	watching, stopWatching := context.WithCancel(life.values)
	watched := syncx.Go(func() { watchProgress(watching, watch, board, events, deliver.Pause) })
	defer func() { stopWatching(); <-watched }()

	clients, store, err := c.connect(life.leaving, asked.Region())
	if err != nil {
		if life.leaving.Err() != nil {
			return nil
		}
		return fmt.Errorf("kinlease: %w", err)
	}
	defer clients.Close()
	reading := c.reading
	reading.GridOrigin, reading.SubscribeVia = began.Add(-retry.Jitter(reading.Interval)), clients.ForSubscriptions
	openSource := func(ref model.StreamRef) source.Source { return kinesis.New(clients.Kinesis, ref, reading) }
	streams := catalog.New(openSource, store, monitor)
	if err := start(life.leaving, c, first, began, streams, store, monitor); err != nil {
		if life.leaving.Err() == nil {
			life.fail(fmt.Errorf("kinlease: %w", err))
		}
		return life.result()
	}

	ready(&runningStreams{config: c, catalog: streams, region: clients.Region(), life: life, monitor: monitor, watch: watch})

	row := model.Client{
		Name: name, MaxAge: c.fleet.maxAge, CheckEvery: c.fleet.checkEvery, MaxShards: c.maxShards, DrainTimeout: deliver.DrainTimeout,
		BalanceByLoad: c.balanceByLoad, Sink: c.sink != nil,
	}
	if entries := streams.Entries(); len(entries) > 0 { // only a client without a stop position can have none
		row.StopAt = entries[0].StopTime(life.leaving, c.stop.position)
	}
	shardConfig := shardConfig{
		fleet: c.fleet, commitEvery: c.commitEvery, balanceByLoad: c.balanceByLoad,
		unpack: c.unpack, stopAt: row.StopAt, delivery: deliver, commands: c.commands(),
		sink: c.sink, sinkBlanks: &sink.Blanks{},
	}
	history := progress.NewHistory(c.fleet.checkEvery)
	for life.leaving.Err() == nil {
		row.Streams = streams.NamesOrARNs()
		member := join(row, c.fleet, store, life, monitor, watch.Summary)
		if member == nil {
			break
		}
		events.log.DebugContext(life.values, "kinlease: joined", "id", member.id)
		consumers := &shardConsumer{
			config: shardConfig, store: store, member: member, life: life, events: events, board: board,
			owners: liveness.NewOwners(store.Client, c.fleet.checkEvery),
		}
		coordinator := &coordinator{
			config: c.fleet, member: member, life: life, monitor: monitor, marks: &board.watermarks,
			watcher: newFleetWatcher(member, c.fleet, store, events.log),
			leader:  newLeader(member, c.fleet, store, streams, monitor, watch, events.log),
			shards:  newShardSet(member, row, streams, deliver.Budget, consumers.consume, history, monitor, watch),
		}
		board.setMember(member)
		life.joined.Notify()
		member.whileBeating(func() {
			defer board.setMember(nil)
			coordinator.run()
		})
	}
	return life.result()
}

func (c *config) connect(ctx context.Context, region string) (*awscall.Clients, *dynamo.Store, error) {
	clients, err := awscall.Connect(ctx, c.aws, region)
	if err != nil {
		return nil, nil, err
	}
	return clients, dynamo.New(dynamo.Config{
		App: c.app, ClientsTable: c.clientsTable, LeaseTable: c.leaseTable,
		Clients: clients.Members, Heartbeats: clients.Heartbeats, Leases: clients.Leases, Timeout: c.fleet.callTimeout(),
	}), nil
}

// tableStore is what the start needs of the tables.
type tableStore interface {
	EnsureTables(ctx context.Context, create bool) error
	TryLeases(ctx context.Context) error
}

// start checks the streams and tables, and adds the streams to the catalog. Streams
// come first, so that a mistyped name leaves no tables behind.
func start(ctx context.Context, c *config, first []catalog.First, began time.Time, streams *catalog.Catalog, tables tableStore, monitor *health.Monitor) error {
	var entries []*catalog.Entry
	var steps []func(context.Context) error
	for _, stream := range first {
		entry := streams.Open(stream.Ref, c.start.position, cmp.Or(stream.AddedAt, began))
		entries, steps = append(entries, entry), append(steps, c.firstCall(entry))
	}
	steps = append(steps, func(ctx context.Context) error { return tables.EnsureTables(ctx, c.createTables) }, tables.TryLeases)
	for _, entry := range entries {
		steps = append(steps, entry.Prepare)
		if c.bounded() {
			steps = append(steps, func(ctx context.Context) error { return entry.BeginBackfill(ctx, c.commands()) })
		}
	}
	for _, step := range steps {
		if err := retryUntilDone(ctx, func(err error) { monitor.Observe(health.Starting, health.Subject{}, err) }, step); err != nil {
			return err
		}
	}
	monitor.Observe(health.Listing, health.Subject{}, nil) // each first call was a listing
	for _, entry := range entries {
		streams.Add(entry)
	}
	return checkOpenShards(streams.Entries())
}

// firstCall shows that a stream can be listed. If the application will be told of shards' parents and
// keys, it lists them all, so that no takeover has to wait for that.
func (c *config) firstCall(entry *catalog.Entry) func(context.Context) error {
	if c.sink != nil || len(c.hooks.acquired) > 0 {
		return entry.ListShards
	}
	return entry.Ping
}
