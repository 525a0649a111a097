package kinlease

import (
	"context"
	"errors"
	"time"

	"github.com/kinlease/kinlease/internal/bridge"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// Handler processes one record. Returning nil acknowledges it, unless
// [WithManualCheckpointing] is set. An error or a panic is the record's failure.
//
// Shards run side by side. Calls for one shard are sequential, unless
// [WithKeyConcurrency] says otherwise.
//
// A stop does not cancel ctx. It is cancelled, with [ErrLeaseLost],
// [ErrDrainTimeout] or [ErrAckTimeout] as its cause, when the record will not be
// waited for any longer. It lasts until the call has returned and the record is answered.
type Handler func(ctx context.Context, r *Record) error

// BatchHandler is a [Handler] for consecutive records of one shard. Its result
// applies to each that has no answer yet. The slice is the caller's to keep.
type BatchHandler func(ctx context.Context, records []*Record) error

// Record is one Kinesis record, or one user record of a KPL aggregate.
type Record struct {
	// Data is the caller's to keep. For a table's stream it is the change as JSON, as Lambda is given it.
	Data []byte
	// PartitionKey may be empty. For a table's stream it is a text of the item's whole key.
	PartitionKey string
	// Stream is the stream's name, even if it was given by ARN. A table's is "dynamodb:TABLE".
	Stream string
	// StreamID differs for a stream that was recreated under the same name.
	StreamID string
	ShardID  string
	// SequenceNumber compares as a number: by length, then as text.
	SequenceNumber string
	// SubSequenceNumber is the record's index inside a KPL aggregate.
	SubSequenceNumber int
	// ArrivalTime is by Kinesis's clock, and zero if Kinesis gave none. A table's is in whole seconds.
	ArrivalTime time.Time
	// MillisBehindLatest is how far the reply that held this record was from the shard's tip.
	// For a table's stream it is the age of that reply's newest record.
	MillisBehindLatest int64
	// LeaseEpoch rises each time the shard is claimed, which makes it a fencing token. It may
	// jump, and needs 64 bits. Epochs and positions compare only within one StreamID and ShardID.
	LeaseEpoch int64

	ticket ticket
}

type ticket = ledger.Ticket[*Record]

func init() {
	bridge.SetTicket = func(record, t any) { record.(*Record).ticket = t.(ticket) }
}

// Checkpoint returns the place just after the record.
func (r *Record) Checkpoint() Checkpoint {
	return checkpointAt(model.Checkpoint{Sequence: r.SequenceNumber, Sub: r.SubSequenceNumber})
}

// Context returns the context that a [Handler] is given for the record. For a Record
// literal, and for the copy in an [Event], it is [context.Background].
func (r *Record) Context() context.Context {
	ctx := r.ticket.Context()
	if ctx != nil {
		return ctx
	}
	return context.Background()
}

// Draining returns a channel that is closed once the lease of a record's shard is ending, for
// any reason, so that a blocked handler or a puller can flush and answer what it holds. ctx is
// a handler's or a record's context, or is made from one. For any other, the channel is nil.
func Draining(ctx context.Context) <-chan struct{} { return delivery.Ending(ctx) }

// Ack acknowledges a record that was pulled, or any under [WithManualCheckpointing], and
// otherwise does nothing.
//
// Ack and [Record.Fail] may be called from any goroutine, in any order, and
// again: the first answer stands. They never block, and do nothing once the
// lease has ended or on a Record literal.
func (r *Record) Ack() { r.ticket.Ack() }

// Fail answers the record with a failure, which is not retried: it goes to the
// failure handler, parks the shard or stops Run. After a stop, or if the shard is draining or lost,
// the record is handed to the next owner instead. If the handler's nil has already
// acknowledged the record, the failure is only reported, with [ReasonSkipped].
func (r *Record) Fail(err error) {
	if err == nil {
		err = errors.New("the error given to Fail was nil")
	}
	r.ticket.Fail(guard.Vet(err))
}

func (r *Record) unanswerable() *Record {
	c := *r
	c.ticket = ticket{}
	return &c
}

// newRecord makes a Record and its place in the ledger in one allocation, since each refers to the other anyway.
func newRecord(shard model.LeaseKey, stream string, epoch int64, lag time.Duration, from *source.Record) *Record {
	both := &struct {
		record Record
		slot   ledger.Slot[*Record]
	}{}
	both.record = Record{
		Data: from.Data, PartitionKey: from.Key, SequenceNumber: from.Sequence, SubSequenceNumber: from.Sub,
		Stream: stream, StreamID: shard.StreamID, ShardID: shard.ShardID, LeaseEpoch: epoch,
		ArrivalTime: from.Arrival, MillisBehindLatest: lag.Milliseconds(),
		ticket: both.slot.Ticket(),
	}
	return &both.record
}
