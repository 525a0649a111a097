// Package position answers three questions about a shard, for the library and the command alike:
// where reading resumes, until when the shard is consumed, and whether something owed may be gone.
// It is pure, and all its times are by Kinesis's clock.
package position

import (
	"cmp"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

const (
	// LateMargin is how much older than the record or the empty reply before it a record may be.
	// AWS documents no bound. The watermark and stop positions rest on this one.
	LateMargin = 10 * time.Second
	// ResumeMargin is the same allowance for resuming by time, where a mistake would lose the
	// record. AWS refuses calls from a clock that is 15 min off.
	ResumeMargin = 15 * time.Minute
	// StartMargin is how long before the start position a shard must have closed to go unread,
	// since arrival times are approximate.
	StartMargin = time.Minute
	// FirstReadGrace is how long a start at the oldest record may take to reach that record. What
	// expires meanwhile is not owed, or every start on an old stream would be a gap.
	FirstReadGrace = 2 * time.Minute
)

// Account is where a shard stands. Reading resumes after the Checkpoint, or without one at Start.
// It may begin at ResumeAt instead, if that is later.
type Account struct {
	model.Place
	Start time.Time // zero for the oldest record
	// Floor is a time before which nothing is owed, going by the start and the parents. It counts
	// until the shard's first record is read.
	Floor time.Time

	acknowledged bool // the Checkpoint is of a record that this lease has delivered
	rewound      bool // by the leader
}

// Of returns where the tables say that a shard stands. inherited is its ancestors' [Inheritance.OwedSince].
func Of(stream model.Stream, lease model.Lease, inherited time.Time) Account {
	a := Account{Place: lease.Place, Start: lease.StartIn(stream)}
	detour := detourOf(lease)
	if detour != nil {
		a = Account{Place: detour.Place, Start: detour.Start, rewound: detour.Rewound}
	}
	a.Floor = model.Later(owedFromStart(stream, a.Start), inherited)
	return a
}

// detourOf ignores the position of a sink that the application no longer has.
func detourOf(lease model.Lease) *model.Detour {
	if lease.Detour == nil || !lease.Detour.Rewound && !lease.Sink {
		return nil
	}
	return lease.Detour
}

// Current returns the place at which a lease's reading stands.
func Current(lease model.Lease) model.Place {
	detour := detourOf(lease)
	if detour != nil {
		return detour.Place
	}
	place := lease.Place
	place.Checkpoint = cmp.Or(lease.Last, lease.Checkpoint)
	return place
}

func owedFromStart(stream model.Stream, start time.Time) time.Time {
	if start.IsZero() && !stream.Began.IsZero() {
		start = OwedFromOldest(stream.OldestAtBegin, stream.Began)
	}
	return model.Later(start, stream.Created)
}

// OwedFromOldest returns the time from which records are owed to a start at the oldest
// record, if that start was decided when records reached back to horizon.
func OwedFromOldest(horizon, decided time.Time) time.Time {
	return model.Earlier(horizon.Add(FirstReadGrace), decided)
}

// ConsumedUntil returns a time before which every record is acknowledged, or reported as passed over.
// It is zero if nothing proves one.
func ConsumedUntil(p model.Place) time.Time {
	return model.Later(p.ConsumedUntil, lessMargin(p.Checkpoint.Arrival, LateMargin))
}

// Reached reports whether a shard has been read to a stop position. A stop cuts a shard at its first record
// of that time or later, so a checkpoint on such a record is past it. The zero time is no stop.
func Reached(p model.Place, stop time.Time) bool {
	return !stop.IsZero() && !ReachedUntil(p).Before(stop)
}

// ReachedUntil returns the latest stop position that has been reached.
func ReachedUntil(p model.Place) time.Time { return model.Later(p.ReadUntil, p.Checkpoint.Arrival) }

// Seen returns the best estimate of how far reading has looked. It is zero if nothing says.
func Seen(p model.Place) time.Time { return model.Later(ReachedUntil(p), p.Scanned) }

// OwedSince returns the time from which records are still owed. It is zero for a checkpoint of unknown age.
func (a Account) OwedSince() time.Time {
	if a.Checkpoint.IsZero() {
		return model.Later(Seen(a.Place), a.Floor)
	}
	return Seen(a.Place)
}

// Reading is what one lease's reading has come to.
type Reading struct {
	// Acknowledged is the last record up to which all are; zero if the lease has acknowledged none.
	Acknowledged model.Checkpoint
	// NextArrival is of the oldest record that is not acknowledged, if the ledger has one.
	NextArrival time.Time
	// ReadUntil and Scanned are from the last empty replies before which every record is acknowledged.
	ReadUntil, Scanned time.Time
}

// After returns the account as a lease's reading has moved it.
func (a Account) After(r Reading) Account {
	if !r.Acknowledged.IsZero() {
		a.Checkpoint = r.Acknowledged
		a.acknowledged = true
	}
	proved := model.Later(r.ReadUntil, lessMargin(r.NextArrival, LateMargin))
	a.ConsumedUntil = model.Later(a.ConsumedUntil, proved)
	a.ReadUntil = model.Later(a.ReadUntil, proved)
	a.Scanned = model.Later(a.Scanned, r.Scanned)
	a.ResumeAt = ResumePoint(a.Checkpoint, a.ResumeAt, a.ConsumedUntil)
	return a
}

// ResumePoint returns a time to resume at, in place of crossing a quiet stretch after the
// checkpoint again. known is the last such time. The result is zero if it would gain nothing.
func ResumePoint(checkpoint model.Checkpoint, known, consumedUntil time.Time) time.Time {
	point := model.Later(known, lessMargin(consumedUntil, ResumeMargin))
	if !point.After(checkpoint.Arrival) {
		return time.Time{}
	}
	return point
}

// Store returns a lease's progress with the account in it. The lease's own checkpoint moves
// only forward, and only by acknowledgements. An account that stands elsewhere is kept as a detour.
func (a Account) Store(stream model.Stream, lease model.Lease) model.Progress {
	p := lease.Progress
	p.Detour = nil
	switch {
	case a.acknowledged && p.Checkpoint.Behind(a.Checkpoint):
		p.Place = a.Place
	case a.isAt(p.Checkpoint, lease.StartIn(stream)):
		p.Place = merge(p.Place, a.Place)
	default:
		p.Detour = &model.Detour{Place: a.Place, Start: a.Start, Rewound: a.rewound}
	}
	return p
}

// Finish returns the lease of a closed shard that is acknowledged to its end.
func Finish(lease model.Lease) model.Lease {
	last := Current(lease).Checkpoint
	if lease.Checkpoint.Behind(last) { // an earlier release knows no detours
		lease.Last = last
	}
	lease.Finished = true
	lease.Failure = model.Failure{}
	return lease
}

func (a Account) isAt(checkpoint model.Checkpoint, start time.Time) bool {
	if checkpoint.IsZero() {
		return a.Checkpoint.IsZero() && a.Start.Equal(start)
	}
	return a.Checkpoint.Compare(checkpoint) == 0
}

// merge combines what two places know of the time after one checkpoint.
func merge(stored, next model.Place) model.Place {
	stored.Checkpoint.Arrival = cmp.Or(stored.Checkpoint.Arrival, next.Checkpoint.Arrival)
	stored.ConsumedUntil = model.Later(stored.ConsumedUntil, next.ConsumedUntil)
	stored.ReadUntil = model.Later(stored.ReadUntil, next.ReadUntil)
	stored.Scanned = model.Later(stored.Scanned, next.Scanned)
	stored.ResumeAt = model.Later(stored.ResumeAt, next.ResumeAt)
	return stored
}

// lessMargin keeps an unknown time unknown.
func lessMargin(t time.Time, margin time.Duration) time.Time {
	if t.IsZero() {
		return t
	}
	return t.Add(-margin)
}
