package kinlease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/backoff"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/sink"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/sources"
	"github.com/kinlease/kinlease/internal/syncx"
)

// client is the parts of a Consumer that last for its whole run.
type client struct {
	config  *config
	deliver delivery.Config[*Record]
	name    string
	life    *lifecycle
	streams *catalog.Catalog
	board   *statusBoard
	events  *events
	watch   *health.Watch
	grid    retry.Grid // for the timers of all shards
}

// run connects the parts of a client. It checks the streams and tables, and then
// joins the fleet, again after each lapse, until the run is to end.
func run(c *config, deliver delivery.Config[*Record], life *lifecycle, streams *catalog.Catalog,
	board *statusBoard,
) error {
	name := c.clientName
	if name == "" {
		name, _ = os.Hostname() // the name is only for people
	}
	streams.Begin(life.leaving)
	names := streams.Names()
	log := cmp.Or(c.logger, slog.Default()).With("app", c.app, "client", name)
	events := newEvents(c, names, log, life, deliver.Budget)
	defer events.close()
	events.starting(c, names, deliver)
	board.problems.Store(events.problems)
	self := &client{
		config: c, deliver: deliver, name: name, life: life, streams: streams, board: board,
		events: events, watch: health.NewWatch(events.problems, names),
		grid: retry.NewGrid(max(c.reading.Interval, c.reading.MaxInterval)),
	}
	stopWatching := self.startWatching()
	defer stopWatching()

	clients, store, err := c.connect(life.leaving, streams.Region())
	if err == nil {
		defer clients.Close()
		err = self.start(clients, store)
	}
	if err == nil {
		self.stayInFleet(store)
	} else if life.leaving.Err() == nil {
		life.fail(fmt.Errorf("kinlease: %w", err))
	}
	return life.result()
}

// startWatching gives the watch a goroutine of its own, since any other may be what is stuck.
func (c *client) startWatching() (stop func()) {
	ctx, cancel := context.WithCancel(c.life.values)
	stopped := syncx.Go(func() {
		period := c.config.fleet.lookEvery()
		for retry.Sleep(ctx, period) == nil {
			c.events.tidy()
			member := c.board.member.Load()
			news := c.watch.Look(health.Surroundings{
				Paused:  c.deliver.Pause.IsClosed(),
				Joined:  member != nil && member.lapseCause() == nil,
				Streams: c.streams.Names(),
			}, period)
			if news && member != nil {
				member.beatNow.Notify()
			}
		}
	})
	return func() {
		cancel()
		<-stopped
	}
}

// start checks the streams and tables. Streams come first, so that a mistyped name leaves no tables behind.
func (c *client) start(clients *awscall.Clients, store *dynamo.Store) error {
	problems := c.events.problems
	reading := c.config.reading
	reading.Grid = c.grid
	reading.SubscribeVia = clients.ForSubscriptions
	reading.LongRepliesVia = clients.ForLongReplies()
	entries := c.streams.Connect(catalog.Services{
		Open:  func(ref model.StreamRef) source.Source { return sources.Open(clients, ref, reading) },
		Store: store, Problems: problems, Region: clients.Region(),
		Check: func(ctx context.Context, e *catalog.Entry) error { return c.config.checkAddedStream(ctx, e, problems) },
	})

	var steps []func(context.Context) error
	for _, entry := range entries {
		steps = append(steps, c.config.firstCall(entry))
	}
	waiting := sync.OnceFunc(func() { c.events.waitingForTables(c.config) })
	ensureTables := func(ctx context.Context) error { return store.EnsureTables(ctx, c.config.createTables, waiting) }
	steps = append(steps, ensureTables, store.TryLeases)
	for _, entry := range entries {
		steps = append(steps, entry.Prepare)
		if c.config.bounded() {
			begin := func(ctx context.Context) error { return entry.BeginBackfill(ctx, c.config.commands()) }
			steps = append(steps, begin)
		}
	}
	observe := func(err error) { problems.Observe(health.Subject{}, health.Starting, err) }
	for _, step := range steps {
		err := retryUntilDone(c.life.leaving, observe, step)
		if err != nil {
			return err
		}
	}
	unlisted := slices.ContainsFunc(entries, func(e *catalog.Entry) bool { return e.Traits.ScarceListings })
	if !unlisted { // each first call was a listing
		problems.Observe(health.Subject{}, health.Listing, nil)
	}
	return c.streams.Started()
}

// stayInFleet joins the fleet, again after each lapse, until the run is to end.
func (c *client) stayInFleet(store *dynamo.Store) {
	config := c.config
	problems := c.events.problems
	if c.deliver.Queue != nil { // the goroutine that would learn the error from Close may be what has hung
		c.life.tellFailure(func(err error) { problems.Set(pulledRunFailure(err)) })
	}
	row := model.Client{
		Name: c.name, MaxAge: config.fleet.maxAge, CheckEvery: config.fleet.checkEvery, MaxShards: config.maxShards,
		DrainTimeout: c.deliver.DrainTimeout, BalanceByLoad: config.balanceByLoad, Sink: config.sink != nil,
	}
	row.StopAt = c.streams.StopTime(c.life.leaving, config.stop.position)
	shardConfig := shardConfig{
		fleet: config.fleet, commitEvery: config.commitEvery, balanceByLoad: config.balanceByLoad,
		unpack: config.unpack, stopAt: row.StopAt, delivery: c.deliver, commands: config.commands(),
		sink: config.sink, sinkBlanks: &sink.Blanks{}, clientName: c.name, storesErrorText: config.storesErrorText,
		transactions: config.transactions, grid: c.grid,
	}
	backoffs := backoff.New(config.fleet.checkEvery)
	silences := newSilences(c.events.log)
	for c.life.leaving.Err() == nil {
		row.Streams = c.streams.NamesOrARNs()
		member := join(row, config.fleet, store, c.life, problems, c.condition)
		if member == nil {
			return
		}
		c.events.log.DebugContext(c.life.values, "kinlease: joined", "id", member.id)
		consumers := &shardConsumer{
			config: shardConfig, store: store, member: member, life: c.life, events: c.events, board: c.board,
			owners: newOwners(store.Client, config.fleet.checkEvery, silences), room: newRoom(config.maxShards),
		}
		coordinator := &coordinator{
			config: config.fleet, member: member, life: c.life, problems: problems, marks: &c.board.watermarks,
			watcher: newFleetWatcher(member, store, c.events.log, silences),
			leader:  newLeader(member, store, c.streams, problems, c.watch, c.events.log),
			shards:  newShardSet(member, row, c.streams, consumers, backoffs, c.watch),
		}
		c.board.member.Store(member)
		c.life.joined.Notify()
		member.whileBeating(func() {
			defer c.board.member.Store(nil)
			coordinator.run()
		})
	}
}

// pulledRunFailure leaves the record out of the error, since Status.Trouble keeps no large data.
func pulledRunFailure(err error) health.Problem {
	stopped, byRecord := errors.AsType[stoppedByRecord](err)
	if byRecord {
		err = stopped.error
	}
	return health.Subject{}.Has(health.PulledRunFailed, fmt.Errorf("%w; call Close", err))
}

// condition returns what each heartbeat says of the client's health.
func (c *client) condition() (progress model.ClientProgress, paused bool) {
	return c.events.problems.Summary(c.config.storesErrorText), c.deliver.Pause.IsClosed()
}

func (c *config) connect(ctx context.Context, region string) (*awscall.Clients, *dynamo.Store, error) {
	clients, err := awscall.Connect(ctx, c.aws, region)
	if err != nil {
		return nil, nil, err
	}
	return clients, dynamo.New(dynamo.Config{
		App: c.app, ClientsTable: c.clientsTable, LeaseTable: c.leaseTable,
		Clients: clients.Members, Heartbeats: clients.Heartbeats, Leases: clients.Leases,
		Timeout: c.fleet.callTimeout(),
	}), nil
}

// firstCall shows that a stream can be listed. If the application will be told of shards' parents and
// keys, it lists them all, so that no takeover has to wait for that. If listings are scarce, the plan tells.
func (c *config) firstCall(entry *catalog.Entry) func(context.Context) error {
	tellsOfShards := c.sink != nil || len(c.hooks.acquired) > 0
	if tellsOfShards && !entry.Traits.ScarceListings {
		return entry.ListShards
	}
	return entry.Ping
}
