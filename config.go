package kinlease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/kinesis"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/remedy"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/sink"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/sources"
)

const (
	maxRecords    = 10_000
	maxNameLength = 255
)

// config is what the options come to. It does not change after New.
type config struct {
	app, clientName           string
	aws                       awscall.Given
	clientsTable, leaseTable  string
	tablesNamed, createTables bool

	streams     []model.StreamRef
	start, stop Position // a stop at Oldest is no stop
	reading     source.Config
	fanOut      bool
	unpack      bool
	maxBuffered int64

	fleet         fleetConfig
	maxShards     int
	balanceByLoad bool
	commitEvery   time.Duration
	delivery      delivery.Config[*Record]
	sink          sinkFunc
	transactions  *Sink

	outageLimit     time.Duration
	logger          *slog.Logger
	hooks           hookSet
	storesErrorText bool

	problems []error
}

type sinkFunc = func(context.Context, Event) (Checkpoint, error)

// shardConfig says how each shard is read and checkpointed.
type shardConfig struct {
	fleet                 fleetConfig
	commitEvery           time.Duration
	grid                  retry.Grid
	balanceByLoad, unpack bool
	stopAt                time.Time // by Kinesis's clock; zero for never
	delivery              delivery.Config[*Record]
	sink                  sinkFunc // may be nil
	transactions          *Sink    // may be nil
	sinkBlanks            *sink.Blanks
	commands              remedy.App
	clientName            string
	storesErrorText       bool
}

func newConfig(app, stream string, options []Option) (*config, error) {
	c := &config{
		app: app, createTables: true, unpack: true, maxBuffered: 256 << 20, commitEvery: 5 * time.Second,
		fleet:   fleetConfig{maxAge: 10 * time.Second, checkEvery: time.Second},
		reading: source.Config{Interval: 250 * time.Millisecond, MaxRecords: maxRecords},
		delivery: delivery.Config[*Record]{
			KeyConcurrency: 1, DrainTimeout: 20 * time.Second, AckTimeout: 5 * time.Minute,
		},
	}
	c.clientsTable, c.leaseTable = dynamo.DefaultTables(app)
	c.addStream("stream", stream)
	for i, o := range options {
		c.require(o != nil, "option %d is nil", i+1)
		if o != nil {
			o.apply(c)
		}
	}
	c.checkNames()
	c.checkFanOut()
	c.checkCombinations()
	c.checkRetries()
	c.settleSink()
	if len(c.problems) > 0 {
		return nil, fmt.Errorf("kinlease: bad configuration:\n%w", errors.Join(c.problems...))
	}
	return c, nil
}

const whyNoKeyedBatches = "a batch is consecutive records of one shard, so it cannot be divided by key; " +
	"use one or the other"

func (c *config) checkCombinations() {
	keyed := c.delivery.KeyConcurrency > 1
	c.require(c.delivery.Batch == nil || !keyed, "WithBatch and WithKeyConcurrency: %s", whyNoKeyedBatches)
	c.require(c.reading.MaxInterval == 0 || c.reading.MaxInterval >= c.reading.Interval,
		"WithMaxScanInterval: must be at least the scan interval (%s), not %s",
		c.reading.Interval, c.reading.MaxInterval)
	start := c.start.position
	stop := c.stop.position
	c.require(start.Kind != catalog.AtTime || stop.Kind != catalog.AtTime || start.Time.Before(stop.Time),
		"WithStopPosition: must be after WithStartPosition (%s), not %s", start.Time, stop.Time)
	c.require(c.sink == nil || !c.bounded(), "WithSinkCheckpoints and WithStopPosition: the lease table "+
		"decides when a stop is reached, and the sink may be behind it; use one or the other")
	c.require(c.sink == nil || !keyed, "WithSinkCheckpoints and WithKeyConcurrency: a later record's position "+
		"could be stored before an earlier record, which a restart would then miss; use one or the other")
}

func (c *config) checkRetries() {
	retries := c.delivery.Retries
	if retries.MaxBackoff == 0 {
		return
	}
	c.require(retries.Backoff > 0, "WithMaxRetryBackoff: needs WithRetries, with a backoff above 0 for it to double")
	c.require(retries.MaxBackoff >= retries.Backoff,
		"WithMaxRetryBackoff: must be at least the backoff of WithRetries (%s), not %s",
		retries.Backoff, retries.MaxBackoff)
}

func (c *config) require(ok bool, format string, args ...any) {
	if !ok {
		c.problems = append(c.problems, fmt.Errorf(format, args...))
	}
}

func (c *config) atLeast(name string, value, least time.Duration) time.Duration {
	c.require(value >= least, "%s: must be at least %s, not %s", name, least, value)
	// "For ever" may be given as the largest Duration, which our sums would overflow.
	return min(value, 10*365*24*time.Hour)
}

func (c *config) position(name string, p Position) Position {
	t := p.position.Time
	c.require(p.position.Kind != catalog.AtTime || t.Year() >= 1970 && t.Year() <= 9999,
		"%s: the time must be in the years 1970 to 9999, not %s", name, t)
	return p
}

func (c *config) addStream(name, nameOrARN string) {
	ref, err := model.ParseStreamRef(nameOrARN)
	c.require(err == nil, "%s: %w", name, err)
	if err != nil {
		return
	}
	for _, other := range c.streams {
		c.require(other.Name != ref.Name,
			"%s: %q and %q have the same name; each stream's must differ", name, other, ref)
	}
	for _, other := range c.streams {
		err := catalog.CheckRegion(ref, other.Region)
		c.require(err == nil, "%s: %w", name, err)
		if err != nil {
			break
		}
	}
	// Only the first stream beyond the limit is named.
	c.require(len(c.streams) != catalog.MaxStreams, "%s: %q: %w", name, ref, catalog.ErrTooManyStreams)
	c.streams = append(c.streams, ref)
}

// changeableStream parses the argument of AddStream or RemoveStream.
func (c *config) changeableStream(nameOrARN string) (model.StreamRef, error) {
	if c.bounded() {
		return model.StreamRef{}, errors.New(
			"a Consumer with a stop position keeps its streams, since it ends when all have reached that")
	}
	return model.ParseStreamRef(nameOrARN)
}

// bounded reports whether there is a stop position.
func (c *config) bounded() bool { return c.stop.position.Kind != catalog.Oldest }

func (c *config) consumerByARN() bool { return strings.HasPrefix(c.reading.FanOut, "arn:") }

// batchLimits makes each reply one batch, unless WithBatch says otherwise.
func (c *config) batchLimits() *delivery.BatchLimits {
	return cmp.Or(c.delivery.Batch, &delivery.BatchLimits{Records: math.MaxInt, Bytes: math.MaxInt})
}

func (c *config) commands() remedy.App {
	app := remedy.App{Name: c.app}
	clients, leases := dynamo.DefaultTables(c.app)
	if clients != c.clientsTable || leases != c.leaseTable {
		app.ClientsTable = c.clientsTable
		app.LeaseTable = c.leaseTable
	}
	return app
}

func (c *config) checkNames() {
	const rule = dynamo.TableNameRule
	named := c.app != "" && len(c.app) <= maxNameLength
	c.require(named, "app: the name must be 1 to %d bytes, not %d", maxNameLength, len(c.app))
	if named && !c.tablesNamed {
		c.require(dynamo.ValidTable(c.clientsTable),
			"app: %q does not make a table name (%s); change it, or use WithTables", c.app, rule)
	}
	for _, table := range []string{c.clientsTable, c.leaseTable} {
		c.require(!c.tablesNamed || dynamo.ValidTable(table), "WithTables: %q is not a table name (%s)", table, rule)
	}
}

func (c *config) checkFanOut() {
	if !c.fanOut {
		return
	}
	for _, ref := range c.streams {
		err := sources.CheckFanOut(ref)
		c.require(err == nil, "WithEnhancedFanOut: %w", err)
	}
	streamARN, err := kinesis.ParseConsumer(c.reading.FanOut)
	c.require(err == nil, "WithEnhancedFanOut: %w", err)
	if err != nil || streamARN == "" || len(c.streams) == 0 {
		return
	}
	c.require(len(c.streams) == 1,
		"WithEnhancedFanOut and WithStreams: a consumer ARN belongs to one stream; give a name instead")
	stream := c.streams[0]
	isOfStream := streamARN == stream.ARN || stream.ARN == "" && strings.HasSuffix(streamARN, ":stream/"+stream.Name)
	c.require(len(c.streams) > 1 || isOfStream,
		"WithEnhancedFanOut: %q is not a consumer of stream %q", c.reading.FanOut, stream)
}
