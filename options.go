package kinlease

import (
	"context"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/ledger"
)

// Option configures a Consumer. [New] checks them all together.
type Option interface{ apply(*config) }

type option func(*config)

func (o option) apply(c *config) { o(c) }

// WithAWSConfig sets the configuration that clients are built from. The default
// is the SDK's default chain. The SDK's own retries are never used.
func WithAWSConfig(cfg aws.Config) Option {
	return option(func(c *config) { c.aws.Config = &cfg })
}

// WithKinesisClient sets the Kinesis client, for a separate account or endpoint.
// Give it an idle connection for each shard: the SDK keeps only ten.
func WithKinesisClient(client *kinesis.Client) Option {
	return option(func(c *config) {
		c.require(client != nil, "WithKinesisClient: the client must not be nil")
		c.aws.Kinesis = client
	})
}

// WithDynamoDBClient sets the DynamoDB client, for a separate account or endpoint.
func WithDynamoDBClient(client *dynamodb.Client) Option {
	return option(func(c *config) {
		c.require(client != nil, "WithDynamoDBClient: the client must not be nil")
		c.aws.DynamoDB = client
	})
}

// WithClientName names this client for people. It need not be unique. The
// default is the host name.
func WithClientName(name string) Option {
	return option(func(c *config) {
		c.require(name != "" && len(name) <= maxNameLength,
			"WithClientName: the name must be 1 to %d bytes, not %d", maxNameLength, len(name))
		c.clientName = name
	})
}

// WithTables names the two DynamoDB tables, which applications may share. The
// defaults are "<app>-clients" and "<app>-leases".
func WithTables(clients, leases string) Option {
	return option(func(c *config) { c.clientsTable, c.leaseTable, c.tablesNamed = clients, leases, true })
}

// WithoutTableCreation makes a missing table an error. By default Run creates
// it, billed on demand.
func WithoutTableCreation() Option {
	return option(func(c *config) { c.createTables = false })
}

// WithClientRecordMaxAge sets how long a client may be silent before its shards
// are taken. The default is 10 s. A client writes four heartbeats in that time.
func WithClientRecordMaxAge(age time.Duration) Option {
	return option(func(c *config) { c.fleet.maxAge = c.atLeast("WithClientRecordMaxAge", age, 100*time.Millisecond) })
}

// WithShardCheckFrequency sets the period of leader election, shard refresh and
// reading the plan. The default is 1 s. Each check costs two read units. It is
// independent of [WithClientRecordMaxAge].
func WithShardCheckFrequency(period time.Duration) Option {
	return option(func(c *config) {
		c.fleet.checkEvery = c.atLeast("WithShardCheckFrequency", period, 10*time.Millisecond)
	})
}

// WithCommitFrequency sets how often a shard that has advanced stores its
// checkpoint, which bounds what a crash repeats. The default is 5 s. Each
// checkpoint costs one write unit.
func WithCommitFrequency(period time.Duration) Option {
	return option(func(c *config) { c.commitEvery = c.atLeast("WithCommitFrequency", period, time.Millisecond) })
}

// WithScanInterval sets the time from one scan of a shard to the next. The
// default is 250 ms, and Kinesis's quota allows no less than 200 ms. Each scan of a table's
// stream is billed, so by default its idle shards are scanned once a second.
func WithScanInterval(interval time.Duration) Option {
	return option(func(c *config) {
		c.reading.Interval = c.atLeast("WithScanInterval", interval, 200*time.Millisecond)
		c.reading.IntervalChosen = true
	})
}

// WithMaxScanInterval scans a shard that is caught up and stays empty less and
// less often, up to this. One record restores the scan interval. It saves CPU, and
// the first record after a quiet spell may wait this long. The default is the scan interval.
func WithMaxScanInterval(interval time.Duration) Option {
	return option(func(c *config) {
		c.reading.MaxInterval = c.atLeast("WithMaxScanInterval", interval, 200*time.Millisecond)
	})
}

// WithImmediateRescan scans again, as fast as the shard's quota allows, while
// MillisBehindLatest exceeds the scan interval.
func WithImmediateRescan() Option {
	return option(func(c *config) { c.reading.Rescan = true })
}

// WithMaxRecords caps the records of one scan, and so of one GetRecords call.
// The default, and Kinesis's limit, is 10,000. Fewer are asked for when memory
// is short or the handler is slow.
func WithMaxRecords(n int) Option {
	return option(func(c *config) {
		c.require(n >= 1 && n <= maxRecords, "WithMaxRecords: must be from 1 to %d, not %d", maxRecords, n)
		c.reading.MaxRecords = n
	})
}

// WithStartPosition says where the application begins a stream that it has
// never read. It is stored then, and ignored ever after. The default is [Oldest].
func WithStartPosition(p Position) Option {
	return option(func(c *config) { c.start = c.position("WithStartPosition", p) })
}

// WithStopPosition makes Run return nil once the fleet has acknowledged every
// record before p, on every shard. Later records are not delivered. A run that
// ends sooner returns [ErrIncomplete]. On a table's stream, an idle shard reaches p only at
// its next record or its end.
//
// An application name serves one backfill. Run refuses an [AtTime] start
// other than the first run's, unless `kinlease reset` has moved the stream there.
func WithStopPosition(p Position) Option {
	return option(func(c *config) {
		c.require(p.position.Kind != catalog.Oldest,
			"WithStopPosition: must be Latest() or AtTime(t), since nothing comes before Oldest()")
		c.stop = c.position("WithStopPosition", p)
	})
}

// WithManualCheckpointing makes only [Record.Ack] acknowledge a record, so that
// work may go on after the handler has returned.
func WithManualCheckpointing() Option {
	return option(func(c *config) { c.delivery.Manual = true })
}

// WithDrainTimeout sets how long a shard that is being given up waits for its
// outstanding records. The default is 20 s.
func WithDrainTimeout(timeout time.Duration) Option {
	return option(func(c *config) {
		c.delivery.DrainTimeout = c.atLeast("WithDrainTimeout", timeout, time.Millisecond)
	})
}

// WithAckTimeout sets how long a record may go unanswered from its first
// delivery, retries included. It has then failed with [ErrAckTimeout], and is
// not retried. The default is 5 min, and 0 is no timeout.
func WithAckTimeout(timeout time.Duration) Option {
	return option(func(c *config) {
		c.delivery.AckTimeout = 0
		if timeout != 0 {
			c.delivery.AckTimeout = c.atLeast("WithAckTimeout", timeout, time.Millisecond)
		}
	})
}

// WithMaxUnacked makes a record wait while it is this many or more past its shard's oldest
// unacknowledged one, which bounds what the application holds. It caps batches. A drain
// may exceed it. The default is no limit.
func WithMaxUnacked(records int) Option {
	return option(func(c *config) {
		c.require(records >= 1, "WithMaxUnacked: must be at least 1, not %d", records)
		c.delivery.MaxUnacked = records
	})
}

// WithRetries calls a handler that returned an error up to n more times, waiting
// backoff before each. Later records wait, so order holds. [Record.Fail] is never
// retried. The default is no retries.
func WithRetries(n int, backoff time.Duration) Option {
	return option(func(c *config) {
		c.require(n >= 0, "WithRetries: n must be at least 0, not %d", n)
		c.delivery.Retries.Count = n
		c.delivery.Retries.Backoff = c.atLeast("WithRetries: backoff", backoff, 0)
	})
}

// WithMaxRetryBackoff makes the backoff of [WithRetries] double with each retry of a call,
// up to this. Each wait is then cut by up to half, at random. By default it is constant.
func WithMaxRetryBackoff(limit time.Duration) Option {
	return option(func(c *config) { c.delivery.Retries.MaxBackoff = c.atLeast("WithMaxRetryBackoff", limit, 1) })
}

// WithParking keeps a failed record from ending Run: its shard parks, and the others go on.
//
// The shard drains and is released with [ReasonParked]. This client claims it again after
// 1 s, doubling to 30 s, with a new epoch and the usual hooks; what followed the failed record
// may repeat. Until it gets past the record, it stands in [Status.Trouble], and holds up its
// children and a stop position. Its count against [WithFailureTolerance] goes on.
func WithParking() Option {
	return option(func(c *config) { c.delivery.Failures.Park = true })
}

// WithSinkCheckpoints lets the application's sink say where each shard resumes. A sink that
// stores [Record.Checkpoint] in the transaction that stores the record gets each exactly once,
// also after a restore from a backup, with the clients stopped. It must keep one for each StreamID and ShardID.
//
// The function is called after each claim, before Acquired: fence by LeaseEpoch and read the
// position there, in one transaction. An error gives the shard back. It returns:
//
//   - The Event's Checkpoint, to go by the lease table: for a sink that is new, or that stores no
//     position for some records.
//   - Any other place, to begin just after it. Only acknowledgements move the lease table, and
//     never back. A place that Kinesis does not have stalls the shard, or is reported with [ErrPossibleGap].
//   - Zero, if the sink has nothing of the shard. Reading begins at the application's first start.
//
// After a zero, kinlease checks that the sink has all of the shard's parents. It calls the function
// for each of them, with [ReasonShardEnded] and LeaseEpoch 0. A parent that the sink is short of is
// read again first. If the sink is still short afterwards, the shard stalls.
//
// The function may be called twice for one shard, with different Checkpoints. Under
// [WithoutDeaggregation], index 0 means the whole record. A stop position and [WithKeyConcurrency] are refused.
func WithSinkCheckpoints(position func(context.Context, Event) (Checkpoint, error)) Option {
	return option(func(c *config) {
		c.require(position != nil, "WithSinkCheckpoints: the function must not be nil")
		c.sink = position
	})
}

// WithFailureHandler decides what becomes of a record that has failed, after its
// retries. Nil skips the record: write it to a dead-letter queue first. An error
// stops Run, as a failure does by default.
//
// A shard's failures are decided one at a time, and no handler call starts on
// the shard meanwhile.
func WithFailureHandler(handle func(context.Context, *Record, error) error) Option {
	return option(func(c *config) {
		c.require(handle != nil, "WithFailureHandler: the function must not be nil")
		c.delivery.Failures.Handler = handle
	})
}

// WithFailureTolerance skips failed records, and reports them to the Error hook,
// while at most failed of a shard's last window records have failed. One more
// stops Run, even if there is a failure handler.
//
// That record is refused again after a restart or a move, until the handler accepts it, the command
// passes over it, or the tolerance is changed. Otherwise the count starts anew with each lease
// that does not follow a parked one.
func WithFailureTolerance(failed, window int) Option {
	return option(func(c *config) {
		c.require(failed >= 0 && window >= 1 && failed <= window,
			"WithFailureTolerance: window must be at least 1 and failed from 0 to window, not %d of %d", failed, window)
		c.delivery.Failures.Tolerance = ledger.Tolerance{Failed: failed, Window: window}
	})
}

// WithStoredErrorText lets the text of the application's errors and panics into the tables, for
// `kinlease status`: a handler's, a hook's, a sink's or a credentials provider's. Without it the
// tables hold only the library's and AWS's own words, the error's type and the client's name.
//
// An error may quote a record or a password, and the tables and their backups
// can be read without access to the stream or its key.
func WithStoredErrorText() Option {
	return option(func(c *config) { c.storesErrorText = true })
}

// WithOutageLimit makes Run stop with [ErrOutage] when calls that it depends on
// have done nothing but fail for this long. The default is to retry for ever.
func WithOutageLimit(limit time.Duration) Option {
	return option(func(c *config) { c.outageLimit = c.atLeast("WithOutageLimit", limit, time.Millisecond) })
}

// WithLogger sets the logger. The default is [slog.Default]. It gets one Info
// line at the start and when a shard is acquired or released, and rate-limited warnings.
func WithLogger(logger *slog.Logger) Option {
	return option(func(c *config) {
		c.require(logger != nil, "WithLogger: the logger must not be nil")
		c.logger = logger
	})
}

// WithHooks adds hooks. If it is given several times, they run in that order.
func WithHooks(hooks Hooks) Option {
	return option(func(c *config) { c.hooks.add(hooks) })
}

// WithMaxBufferedBytes bounds the replies that the whole Consumer holds, from
// before each is fetched until its last handler call returns. They count at
// their size on the wire, about 1.4 times their data, and each record in a batch
// for a further 480 bytes. Fetching waits once half of the bytes are in use, to leave
// room for garbage. One reply is always admitted, however large. The default is 256 MiB.
func WithMaxBufferedBytes(bytes int64) Option {
	return option(func(c *config) {
		c.require(bytes >= 1, "WithMaxBufferedBytes: must be at least 1, not %d", bytes)
		c.maxBuffered = bytes
	})
}

// WithKeyConcurrency allows n handler calls at once within a shard. Records with
// the same partition key stay in order; those with no key have no order. A drain
// delivers everything below the highest record started, even during a Pause, so
// that a handover repeats nothing. The default is 1.
func WithKeyConcurrency(n int) Option {
	return option(func(c *config) {
		c.require(n >= 1, "WithKeyConcurrency: must be at least 1, not %d", n)
		c.delivery.KeyConcurrency = n
	})
}

// WithBatch makes [Consumer.RunBatch] and [Reader.NextBatch] deliver a batch when it has
// maxRecords records or maxBytes of data, or its first record has waited for maxWait. A
// batch goes early at a drain, at the shard's end, and when the memory budget is
// used up. A record larger than maxBytes is a batch by itself. By default each
// reply from Kinesis is one batch.
func WithBatch(maxRecords, maxBytes int, maxWait time.Duration) Option {
	return option(func(c *config) {
		c.require(maxRecords >= 1, "WithBatch: maxRecords must be at least 1, not %d", maxRecords)
		c.require(maxBytes >= 1, "WithBatch: maxBytes must be at least 1, not %d", maxBytes)
		wait := c.atLeast("WithBatch: maxWait", maxWait, 0)
		c.delivery.Batch = &delivery.BatchLimits{Records: maxRecords, Bytes: maxBytes, Wait: wait}
	})
}

// WithMaxShards caps the shards that this client holds. Shards that no client
// has room for go unread, and the leader reports them. The default is no limit.
func WithMaxShards(n int) Option {
	return option(func(c *config) {
		c.require(n >= 1, "WithMaxShards: must be at least 1, not %d", n)
		c.maxShards = n
	})
}

// WithBalanceByLoad evens out the clients' bytes a second instead of their
// numbers of shards. It takes effect once every client of the fleet has it.
func WithBalanceByLoad() Option {
	return option(func(c *config) { c.balanceByLoad = true })
}

// WithStreams adds streams, by name or ARN, for the same fleet to read. They
// must be in one region, have different names and come to at most 500. Clients need not all have the
// same streams, so one can be added in a rolling deploy. See also [Consumer.AddStream].
func WithStreams(more ...string) Option {
	return option(func(c *config) {
		for _, stream := range more {
			c.addStream("WithStreams", stream)
		}
	})
}

// WithEnhancedFanOut has Kinesis push records, with a quota of this
// application's own, instead of being polled. A consumer given by name is
// registered if need be, and never deregistered. An ARN works only with a single
// stream. The scan options then have no effect; checkpoints are the same either way.
//
// New and AddStream refuse it for a table's stream.
func WithEnhancedFanOut(consumerNameOrARN string) Option {
	return option(func(c *config) { c.fanOut, c.reading.FanOut = true, consumerNameOrARN })
}

// WithoutDeaggregation delivers KPL aggregates whole. By default they are unpacked.
func WithoutDeaggregation() Option {
	return option(func(c *config) { c.unpack = false })
}
