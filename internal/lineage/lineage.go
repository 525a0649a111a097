// Package lineage decides which shards may be read, so that a key's records
// stay in order across splits and merges. It is pure.
package lineage

import (
	"math/big"
	"slices"

	"github.com/kinlease/kinlease/internal/model"
)

// Stream is what is known of one stream's shards. Listings are not trusted to
// be whole, so a shard's absence from Listed proves nothing.
type Stream struct {
	Listed   map[string]model.Shard
	Finished map[string]bool // read to the end and acknowledged
	Gone     map[string]bool // proved to have expired
	// Readable were found readable before, perhaps by an earlier leader. They
	// stay so while a listing merely leaves them or their parents out.
	Readable map[string]bool
	// Keyless means that shards have no hash keys, and Closed that the stream's last shards get no children.
	Keyless, Closed bool
}

// standing is how far a shard and all its ancestors are, worst last.
type standing int

const (
	done standing = iota
	unknown
	pending
)

// Readable returns, sorted, the shards that are unfinished and whose ancestors
// are all finished or gone.
func Readable(s Stream) []string {
	settled := map[string]standing{}
	var standingOf func(id string) standing
	ancestors := func(id string) standing {
		worst := done
		for _, parent := range s.Listed[id].Parents {
			worst = max(worst, standingOf(parent))
		}
		return worst
	}
	standingOf = func(id string) standing {
		if known, ok := settled[id]; ok {
			return known
		}
		settled[id] = pending // also ends a cycle in a corrupt listing
		_, listed := s.Listed[id]
		switch {
		case s.Finished[id] || s.Gone[id]:
			settled[id] = ancestors(id)
		case !listed && !s.Readable[id]:
			settled[id] = unknown
		}
		return settled[id]
	}

	var readable []string
	consider := func(id string) {
		if s.Finished[id] || s.Gone[id] {
			return
		}
		if above := ancestors(id); above == done || above == unknown && s.Readable[id] {
			readable = append(readable, id)
		}
	}
	for id := range s.Listed {
		consider(id)
	}
	for id, was := range s.Readable {
		if _, listed := s.Listed[id]; was && !listed {
			consider(id)
		}
	}
	slices.Sort(readable)
	return readable
}

// Whole reports whether nothing can be missing from what is known: every parent
// is accounted for, and the unfinished shards cover every hash key. Without
// keys, all that shows is a finished shard that has no child.
func Whole(s Stream) bool {
	var unfinished []model.Shard
	for id, shard := range s.Listed {
		for _, parent := range shard.Parents {
			if _, listed := s.Listed[parent]; !listed && !s.Finished[parent] && !s.Gone[parent] {
				return false
			}
		}
		if !s.Finished[id] && !s.Gone[id] {
			unfinished = append(unfinished, shard)
		}
	}
	if s.Keyless {
		return s.Closed || len(unfinished) > 0 && len(Childless(s)) == 0
	}
	return coverEveryKey(unfinished)
}

// Childless returns, sorted, the finished shards that have no listed child.
func Childless(s Stream) (ids []string) {
	hasChild := map[string]bool{}
	for _, shard := range s.Listed {
		for _, parent := range shard.Parents {
			hasChild[parent] = true
		}
	}
	for id, shard := range s.Listed {
		// A shard that no listing describes has expired, and so may its children have.
		if shard.Described() && s.Finished[id] && !s.Gone[id] && !hasChild[id] {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// HasHistory reports whether any of the shards is the child of another.
func HasHistory(listed map[string]model.Shard) bool {
	for _, shard := range listed {
		if slices.ContainsFunc(shard.Parents, func(id string) bool { return listed[id].ID != "" }) {
			return true
		}
	}
	return false
}

// ClosedBefore returns the listed ancestors of the shards that were open at some moment.
// It returns nil unless those could all have been open at once, and no other beside them.
func ClosedBefore(listed map[string]model.Shard, open []model.Shard) map[string]bool {
	closed := map[string]bool{}
	for pending := slices.Clone(open); len(pending) > 0; pending = pending[1:] {
		for _, id := range pending[0].Parents {
			if parent, ok := listed[id]; ok && !closed[id] {
				closed[id], pending = true, append(pending, parent)
			}
		}
	}
	if !coverEveryKey(open) || slices.ContainsFunc(open, func(s model.Shard) bool { return closed[s.ID] }) {
		return nil
	}
	return closed
}

func coverEveryKey(shards []model.Shard) bool {
	type span struct{ first, last *big.Int }
	var spans []span
	for _, shard := range shards {
		first, firstOK := new(big.Int).SetString(shard.FirstKey, 10)
		last, lastOK := new(big.Int).SetString(shard.LastKey, 10)
		if firstOK && lastOK {
			spans = append(spans, span{first, last})
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return a.first.Cmp(b.first) })
	uncovered := new(big.Int)
	for _, next := range spans {
		if next.first.Cmp(uncovered) <= 0 && next.last.Cmp(uncovered) >= 0 {
			uncovered.Add(next.last, big.NewInt(1))
		}
	}
	return uncovered.BitLen() > 128
}
