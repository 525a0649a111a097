package position

import (
	"cmp"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// Offered returns the checkpoint that a sink is told of, and answers if it goes by the table.
func Offered(lease model.Lease) model.Checkpoint {
	if lease.Detour != nil && lease.Detour.Rewound {
		return lease.Detour.Checkpoint
	}
	return cmp.Or(lease.Last, lease.Checkpoint)
}

// PassesOver reports whether the table, having no checkpoint for a shard,
// leaves out records that the application's first start would have read.
func PassesOver(stream model.Stream, lease model.Lease) bool {
	movedStart := lease.StartIn(stream).After(stream.FirstStart)
	return Offered(lease).IsZero() && (movedStart || lease.Placed && lease.Finished)
}

// ZeroIsAmbiguous reports whether a sink that has nothing of a shard may be owed other
// records than a sink that repeats what it is offered, although both would answer zero.
func ZeroIsAmbiguous(stream model.Stream, lease model.Lease) bool {
	moved := lease.HasStart || !stream.Start.Equal(stream.FirstStart)
	return PassesOver(stream, lease) || moved && Offered(lease).IsZero()
}

// SinkAnswer is what a sink has said of a shard.
type SinkAnswer struct {
	// Checkpoint has no Arrival. It is zero if the sink has nothing of the shard.
	Checkpoint model.Checkpoint
	// FollowsTable explains a zero Checkpoint: the sink repeats whatever it is offered.
	FollowsTable bool
}

// SinkAncestry is what a sink that has nothing of a shard has of the shard's ancestors.
type SinkAncestry struct {
	// HasPosition means that it has a record of one, and so is owed all of the shard.
	HasPosition bool
	Inheritance
}

// OfSink returns where a shard stands by its sink. What the lease knows
// of a quiet stretch is kept only if the stretch follows the sink's position.
func OfSink(stream model.Stream, lease model.Lease, answer SinkAnswer, ancestry SinkAncestry, now time.Time) Account {
	byTable := Of(stream, lease, ancestry.OwedSince)
	own := Account{Place: lease.Place, Start: lease.StartIn(stream)}
	a := Account{Place: model.Place{Checkpoint: answer.Checkpoint}, Start: stream.FirstStart}
	switch {
	case answer.FollowsTable:
		a.Start = own.Start
	case ancestry.HasPosition && !startHasExpired(stream, lease, now):
		a.Start = time.Time{}
	}
	switch {
	case byTable.isAt(a.Checkpoint, a.Start):
		a = byTable
	case a.Checkpoint.IsZero() && !byTable.Checkpoint.IsZero():
		// The sink has lost the shard's first record. It may have lost more in ancestors that the lease has forgotten.
	case own.isAt(a.Checkpoint, a.Start):
		a = own
	}
	if a.Checkpoint.IsZero() && byTable.Checkpoint.IsZero() && byTable.Start.Before(a.Start) {
		a.Place = merge(a.Place, byTable.Place) // what is quiet from an earlier start is quiet from this one too
	}
	if a.Checkpoint.IsZero() && lease.HasStart && !answer.FollowsTable {
		a.Scanned = time.Time{} // a reset gives up what has expired by this time, and the sink has not
	}
	a.Floor = model.Later(owedFromStart(stream, a.Start), ancestry.OwedSince)
	if ancestry.HasPosition && a.Start.IsZero() { // the sink may be older than the tables
		a.Floor = model.Later(stream.Created, ancestry.OwedSince)
	}
	return a
}

// startHasExpired reports whether reading from the oldest record gains nothing over the application's own start.
func startHasExpired(stream model.Stream, lease model.Lease, now time.Time) bool {
	if lease.HasStart || !stream.Start.Equal(stream.FirstStart) {
		return false
	}
	// An earlier claim for the sink has found the same, and a longer retention since then has brought no record back.
	foundBefore := len(lease.Forebears) > 0 && lease.Detour == nil
	return foundBefore || RetentionOf(stream).Outlived(stream.Start, now)
}

// LostBySink returns the furthest record that a sink once had, if its answer is short of that
// record, as after a restore. Otherwise it returns zero. A record of unknown age is dated now.
func LostBySink(lease model.Lease, answer model.Checkpoint, now time.Time) model.Checkpoint {
	had := slices.MaxFunc([]model.Checkpoint{lease.Checkpoint, Current(lease).Checkpoint}, model.Checkpoint.Compare)
	if answer.Compare(Offered(lease)) == 0 || answer.Compare(had) >= 0 {
		return model.Checkpoint{}
	}
	had.Arrival = cmp.Or(had.Arrival, now)
	return had
}

// Lacks reports whether reading has yet to get past a record, which may have expired on the way.
func Lacks(p model.Place, record model.Checkpoint) bool {
	return p.Checkpoint.Compare(record) < 0 && !ConsumedUntil(p).After(record.Arrival)
}

// FirstStartLost reports whether an earlier release's reset may have
// overwritten the application's first start, which an empty sink is owed.
func FirstStartLost(stream model.Stream, lease model.Lease) bool {
	if !stream.FirstStartGuessed || stream.Start.IsZero() {
		return false
	}
	afterBegin := !stream.Began.IsZero() && stream.Start.After(stream.Began)
	wasLatest := !afterBegin && !stream.Start.Before(stream.Began.Add(-time.Minute)) && !stream.Began.IsZero()
	return !wasLatest && (lease.HasStart || afterBegin && !lease.Checkpoint.IsZero())
}

// Ancestor is what a lease says of a shard whose descendant a sink is about to be given.
type Ancestor int

// The kinds of ancestor.
const (
	// Unread has no record that the table knows of, but may have some that the table passed over.
	Unread Ancestor = iota
	// Unfinished is to be read before its descendants.
	Unfinished
	// Empty was read from its oldest record to its end, and had none. Its Forebears stand for it.
	Empty
	// Finished ends with the checkpoint of its [Current] place.
	Finished
)

// AsAncestor sorts a lease.
func AsAncestor(stream model.Stream, lease model.Lease) Ancestor {
	switch {
	case !lease.Finished && Begun(lease):
		return Unfinished
	case !lease.Finished:
		return Unread
	case !Current(lease).Checkpoint.IsZero():
		return Finished
	case lease.Accounted && lease.Sink && !lease.Placed && Of(stream, lease, time.Time{}).Start.IsZero():
		return Empty
	}
	return Unread
}

// Begun reports whether a shard has a position of its own, which the stream's start does not decide.
func Begun(lease model.Lease) bool {
	return lease.HasStart || !lease.Checkpoint.IsZero() || lease.Detour != nil
}
