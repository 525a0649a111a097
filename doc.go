// Package kinlease consumes Amazon Kinesis streams, and shares their shards
// among processes through leases in DynamoDB.
//
// Make a [Consumer] in each process, with the same application name, and run it:
//
//	c, err := kinlease.New("billing", "orders")
//	if err != nil {
//		return err
//	}
//	return c.Run(ctx, func(ctx context.Context, r *kinlease.Record) error {
//		return save(ctx, r.Data) // nil acknowledges the record
//	})
//
// # What to expect
//
// No record is lost: a stored checkpoint never passes one that is not
// acknowledged. A partition key's records arrive in order, across owners, splits
// and merges. When a client joins or stops, or the stream is resharded, nothing
// is repeated, and only the shards that move pause.
//
// A crash does repeat the records acknowledged since the last checkpoint. And a
// process that freezes between being given a record and acting on it may act
// after the shard has a new owner; where that matters, fence the effect with
// [Record.LeaseEpoch].
//
// # Failures
//
// A record that fails stops Run, and comes again at the next start. To go past
// it, see [WithRetries], [WithFailureHandler] and [WithFailureTolerance]. Trouble
// with AWS is retried for ever, unless [WithOutageLimit] is set.
//
// # Stopping
//
// The package handles no signals. On SIGTERM call [Consumer.Shutdown], which
// hands the shards over with the shortest pause, or cancel Run's context.
//
// # Testing
//
// Package testutil has an in-process Kinesis and DynamoDB for real SDK clients.
package kinlease
