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
// [Consumer.RunBatch] delivers batches, and [Consumer.Start] lets the application pull.
//
// To read a DynamoDB table's changes, name the stream "dynamodb:TABLE".
//
// # How it works
//
// Each running Consumer is a client. The clients with one application name are a
// fleet. A client heartbeats into its row of the clients table, and one whose row
// stands still for the max age ([WithClientRecordMaxAge]) is evicted by the others.
//
// The fleet elects a leader, which lists the shards and writes the plan: which
// client should read which shard. A shard is readable once its parents are finished.
//
// A client reads a shard while it holds its lease, a row of the leases table. Each
// claim raises the lease's epoch, and writes under an older epoch are refused. The
// lease also stores the checkpoint: the last record up to which every record has
// been acknowledged. A record's answer is either its acknowledgement or its failure.
//
// To give a shard up, a client drains it: it stops fetching, waits for the answers
// that are outstanding, and releases the lease together with the last checkpoint.
// That is a handover.
//
// A client that gets no heartbeat through for the max age lapses: it stops
// delivering, since others may now claim its leases, and joins again as a new client.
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
// [Record.LeaseEpoch]. With package sqlsink or [WithSink], a database gets each record exactly once.
//
// # Failures
//
// A record that fails stops Run, and comes again at the next start. To go past
// it, see [WithRetries], [WithFailureHandler] and [WithFailureTolerance]; to
// stop only its shard, [WithParking]. Trouble with AWS is retried for ever, unless
// [WithOutageLimit] is set.
//
// A readable shard that neither advances nor is caught up is stalled. That, and any
// records that may have been passed over, go to the log and the Error hook: see
// [ErrStalled], [ErrPossibleGap] and [Status.Trouble].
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
