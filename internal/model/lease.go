package model

import (
	"cmp"
	"time"
)

// LeaseKey names one shard of one stream. See [Stream.ID].
type LeaseKey struct{ StreamID, ShardID string }

// Lease is a row of the leases table. An absent row is a free lease at epoch 0.
type Lease struct {
	LeaseKey
	Owner string // a client id; the lease is free if that client has no row
	Epoch int64
	// Writes numbers the owner's writes within an epoch.
	Writes int64
	// ReleasedEpoch is the last epoch that ended in a release.
	ReleasedEpoch int64
	// Start, if HasStart, replaces the stream's start position for this shard.
	Start    time.Time
	HasStart bool
	Progress
}

// Progress is the part of a lease that its owner writes.
type Progress struct {
	Checkpoint Checkpoint
	// ReadUntil says that every record that arrived before it, by Kinesis's
	// clock, is acknowledged. It is never a resume point.
	ReadUntil time.Time
	// ResumeAt, if set, is a time well before any record that follows the checkpoint.
	ResumeAt time.Time
	Finished bool
	// Last is the last record of a finished shard, if the sink had that already and so the checkpoint is short of it.
	Last    Checkpoint
	Load    int64 // bytes a second
	Failure Failure
}

// Failure is the last record to stop a shard, which has not got past it since. The zero value is none.
type Failure struct {
	Record Checkpoint // its Sequence and Sub
	At     time.Time  // by Kinesis's clock
	Text   string     // at most MaxFailureText bytes
	// Sink means that the application's sink keeps the position, so moving the checkpoint would not pass the record.
	Sink bool
	// Whole means that the application does not unpack aggregates, so Record is all of one.
	Whole bool
}

// PassedBy reports whether a checkpoint is past the record.
func (f Failure) PassedBy(c Checkpoint) bool {
	f.Record.Partial = !f.Whole
	return !c.Behind(f.Record)
}

// MaxFailureText keeps a lease's row within one write unit.
const MaxFailureText = 300

// StartIn returns where the shard begins without a checkpoint; zero is its oldest record.
func (l Lease) StartIn(stream Stream) time.Time {
	if l.HasStart {
		return l.Start
	}
	return stream.Start
}

// OwedSince returns the time from which the shard's records must be delivered or
// reported; zero if unknown. A start at the oldest record is owed all that came after it was made.
func (l Lease) OwedSince(stream Stream) time.Time {
	since := l.StartIn(stream)
	if since.IsZero() && !l.HasStart {
		since = stream.Began
	}
	if since.IsZero() {
		return since
	}
	return Later(since, stream.Created)
}

// Covers returns the latest stop time that has been reached. A stop cuts a shard at
// its first record of that time or later, so a checkpoint on such a record is past it.
func (p Progress) Covers() time.Time { return Later(p.ReadUntil, p.Checkpoint.Arrival) }

// LastKnown returns the latest record that the application is known to have had.
func (p Progress) LastKnown() Checkpoint { return cmp.Or(p.Last, p.Checkpoint) }

// Reached reports whether every record before a stop time is acknowledged. The
// zero time is no stop, and is never reached.
func (p Progress) Reached(stop time.Time) bool { return !stop.IsZero() && !p.Covers().Before(stop) }
