package position

import (
	"cmp"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// StoppedBy returns the failure that holds a shard up. It is zero if reading has got past the record.
func StoppedBy(lease model.Lease) model.Failure {
	failure := lease.Failure
	// An earlier release does not store where its sink stands, which may be behind the checkpoint.
	placeKnown := lease.Accounted || !failure.Sink
	if failure.Record.IsZero() || placeKnown && failure.PassedBy(Current(lease)) {
		return model.Failure{}
	}
	// A rewound shard comes to what it has delivered before, and only then to the record.
	detour := detourOf(lease)
	if detour != nil && detour.Rewound && !lease.Checkpoint.Covers(failure.Record) {
		failure.Preceded = true
	}
	return failure
}

// FailedAt returns when a failure's record arrived or, if that was not stored, a later time.
func FailedAt(failure model.Failure) time.Time { return cmp.Or(failure.Record.Arrival, failure.At) }

// KeptBySink reports whether the last client to claim a lease had a sink.
func KeptBySink(lease model.Lease) bool {
	// An earlier release leaves the mark as it finds it, but says in a failure whether it has a sink.
	if !lease.Accounted && !lease.Failure.Record.IsZero() {
		return lease.Failure.Sink
	}
	return lease.Sink || lease.Failure.Sink
}

// HasSink reports whether an application has a sink. The latest claim decides,
// which has the highest epoch: a finished shard keeps the mark of its time.
func HasSink(leases []model.Lease) bool {
	var latest int64
	hasSink := false
	for _, lease := range leases {
		if !lease.Accounted && lease.Failure.Sink { // an earlier release's epochs do not tell the time
			return true
		}
		if lease.Epoch > latest {
			latest = lease.Epoch
			hasSink = false
		}
		hasSink = hasSink || lease.Epoch == latest && KeptBySink(lease)
	}
	return hasSink
}
