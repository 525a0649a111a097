package kinlease

import (
	"errors"
	"fmt"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
)

// Test for these with [errors.Is].
var (
	// ErrLeaseLost means that another client may own the shard now. It is the
	// cause of a handler's cancelled context, and the Err of a Released event. A
	// handler returns it to hand a record, and all after it, to the next owner.
	ErrLeaseLost = model.ErrLeaseLost

	// ErrShardEnded is the Err of a Released event for a closed shard that has
	// been read and acknowledged to its end.
	ErrShardEnded = model.ErrShardEnded

	// ErrIncomplete is returned by Run, RunBatch and Close if there is a stop position, and the run
	// ended before the fleet had reached it. Another run with the same options goes on from there.
	ErrIncomplete = errors.New("kinlease: stopped before the stop position was reached; run again to go on from there")

	// ErrPossibleGap goes to the Error hook when records may have expired, or
	// been deleted with their stream, before they were read. Reading goes on.
	ErrPossibleGap = model.ErrPossibleGap

	// ErrStalled goes to the Error hook, and stands in [Status.Trouble], for a readable
	// shard that has neither advanced nor been found caught up for the max age plus
	// 30 s. The error matches its cause too, if one is known. A pause, a scan interval, a
	// batch that is filling and a wait for an Ack do not count towards that time, unless
	// a call of the application's code has been running for as long, or reads are failing.
	ErrStalled = model.ErrStalled

	// ErrDrainTimeout means that a shard was given up before all its records were
	// acknowledged and stored, so some will be delivered again. Run returns it if
	// that happens during the stop; otherwise it is only an event. So is a stop
	// during which the membership lapses: those shards end with ErrLeaseLost.
	ErrDrainTimeout = model.ErrDrainTimeout

	// ErrAckTimeout is the failure of a record that got no answer within [WithAckTimeout].
	ErrAckTimeout = model.ErrAckTimeout

	// ErrOutage is returned by Run when AWS has failed for longer than [WithOutageLimit].
	ErrOutage = model.ErrOutage
)

// RecordError is in the error of Run, RunBatch and Close when a failed record ended the run. Find it with [errors.As].
type RecordError struct {
	// Record is a copy that cannot be answered.
	Record *Record
	// Records is 1, or more if a batch failed as a whole. Record is then the batch's first, and may be sound.
	Records int
	// Err is the handler's error, the one given to [Record.Fail], or [ErrAckTimeout].
	Err error
}

// Error names the record, and quotes none of its content.
func (e *RecordError) Error() string {
	if e.Record == nil {
		return fmt.Sprint("a record failed: ", e.Err)
	}
	return fmt.Sprint(e.Record.name(), ": ", e.Err)
}

// Unwrap returns Err.
func (e *RecordError) Unwrap() error { return e.Err }

// name is how an error names a record.
func (r *Record) name() string {
	shard := health.Subject{Stream: r.Stream, ShardID: r.ShardID}
	return fmt.Sprintf("record %s on %s", r.Checkpoint().place(), shard.Name())
}

// stoppedByRecord is the error of a run that a record has ended. Its text says more than the RecordError's.
type stoppedByRecord struct {
	error
	record *RecordError
}

func (e stoppedByRecord) Unwrap() []error { return []error{e.record, e.error} }
