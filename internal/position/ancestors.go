package position

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// Inheritance is what a shard's ancestors say of it. A shard opens as its
// parents close, so it has no record from a time at which they were read.
type Inheritance struct{ ConsumedUntil, OwedSince time.Time }

// With adds an ancestor. Its start position does not count, since that may be later than its closing.
func (i Inheritance) With(ancestor model.Lease) Inheritance {
	place := Current(ancestor)
	return i.merge(Inheritance{ConsumedUntil: ConsumedUntil(place), OwedSince: Seen(place)})
}

func (i Inheritance) merge(other Inheritance) Inheritance {
	i.ConsumedUntil = model.Later(i.ConsumedUntil, other.ConsumedUntil)
	i.OwedSince = model.Later(i.OwedSince, other.OwedSince)
	return i
}

// Family is one stream's shards and their leases. It remembers its answers, and is for one goroutine.
type Family struct {
	shards   map[string]model.Shard
	leaseOf  func(shardID string) model.Lease
	found    map[string]Inheritance
	consumed map[string]time.Time
}

// NewFamily takes the listed shards. leaseOf returns a free lease for a shard that has no row.
func NewFamily(shards map[string]model.Shard, leaseOf func(shardID string) model.Lease) *Family {
	return &Family{shards: shards, leaseOf: leaseOf, found: map[string]Inheritance{}, consumed: map[string]time.Time{}}
}

// Inheritance returns what all of a shard's known ancestors say of it.
func (f *Family) Inheritance(shardID string) Inheritance {
	inherited, known := f.found[shardID]
	if known {
		return inherited
	}
	f.found[shardID] = inherited // ends a cycle in a corrupt listing
	for _, parent := range f.shards[shardID].Parents {
		inherited = inherited.With(f.leaseOf(parent)).merge(f.Inheritance(parent))
	}
	f.found[shardID] = inherited
	return inherited
}

// Account is [Of] for one of the family's shards.
func (f *Family) Account(stream model.Stream, shardID string) Account {
	return Of(stream, f.leaseOf(shardID), f.Inheritance(shardID).OwedSince)
}

// ConsumedUntil returns the later of what a shard's lease proves, and what all of its parents do. Of a merge's
// parents the lesser counts: one may have expired unread, which only the shard's own reader will report.
func (f *Family) ConsumedUntil(shardID string) time.Time {
	until, known := f.consumed[shardID]
	if known {
		return until
	}
	f.consumed[shardID] = until // ends a cycle in a corrupt listing
	for i, parent := range f.shards[shardID].Parents {
		ofParent := f.ConsumedUntil(parent)
		if i == 0 || ofParent.Before(until) {
			until = ofParent
		}
	}
	until = model.Later(until, ConsumedUntil(Current(f.leaseOf(shardID))))
	f.consumed[shardID] = until
	return until
}

// Overtook reports whether clients have read a shard ahead of records that an unfinished ancestor has yet
// to deliver. The shard must then be read again after the ancestor, so that each key's latest record comes last.
func Overtook(stream model.Stream, shard, ancestor model.Lease) bool {
	read := Current(shard).Checkpoint
	if read.IsZero() || shard.Placed { // the command has weighed the order of what it placed
		return false
	}
	// An ancestor that begins after the shard's record has nothing to deliver, since it closed before that record.
	from := Of(stream, ancestor, time.Time{})
	return !from.Checkpoint.IsZero() || read.Arrival.IsZero() || !from.Start.After(read.Arrival)
}

// Rewind returns the detour that has a shard read again from its start.
func Rewind(stream model.Stream, lease model.Lease) model.Detour {
	return model.Detour{Start: lease.StartIn(stream), Rewound: true}
}

// JumpedAhead reports whether the row that has replaced a held lease is an older one which is further on.
// A sink is not misled by such a row, and what the command has placed stands.
func JumpedAhead(row, held model.Lease) bool {
	if row.Epoch >= held.Epoch || held.Sink || row.Placed {
		return false
	}
	return row.Finished || Current(held).Checkpoint.Behind(Current(row).Checkpoint)
}

// Continue returns the detour that has a shard read on from where a lease stands.
func Continue(stream model.Stream, lease model.Lease) model.Detour {
	account := Of(stream, lease, time.Time{})
	return model.Detour{Place: account.Place, Start: account.Start, Rewound: true}
}
