package lineage

import (
	"flag"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kinlease/kinlease/internal/model"
)

// The same cases every time, unless -rapid.seed asks for others.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// drawStream splits and merges at random, and finishes or expires some closed
// shards in an order that a fleet could have. Its listing is whole.
func drawStream(t *rapid.T) Stream {
	s := Stream{Listed: map[string]model.Shard{}, Finished: map[string]bool{}, Gone: map[string]bool{}, Readable: map[string]bool{}}
	type span struct {
		id       string
		from, to int64 // in 1,024ths of the hash keys
	}
	add := func(from, to int64, parents ...string) span {
		id, last := fmt.Sprintf("%02d", len(s.Listed)), new(big.Int).Lsh(big.NewInt(to), 118)
		s.Listed[id] = model.Shard{
			ID: id, Parents: parents,
			FirstKey: new(big.Int).Lsh(big.NewInt(from), 118).String(), LastKey: last.Sub(last, big.NewInt(1)).String(),
		}
		return span{id, from, to}
	}
	closeShard := func(id string) {
		if ancestorsDone(s, id) {
			fate := rapid.SampledFrom([]string{"finished", "gone", "unread"}).Draw(t, "fate")
			s.Finished[id], s.Gone[id] = fate == "finished", fate == "gone"
		}
	}
	open := []span{add(0, 512), add(512, 1024)}
	for range rapid.IntRange(0, 8).Draw(t, "reshards") {
		i := rapid.IntRange(0, len(open)-1).Draw(t, "shard")
		a := open[i]
		closeShard(a.id)
		if i+1 < len(open) && rapid.Bool().Draw(t, "merge") {
			b := open[i+1]
			closeShard(b.id)
			open = slices.Replace(open, i, i+2, add(a.from, b.to, a.id, b.id))
		} else {
			middle := (a.from + a.to) / 2
			open = slices.Replace(open, i, i+1, add(a.from, middle, a.id), add(middle, a.to, a.id))
		}
	}
	return s
}

func isDone(s Stream, id string) bool { return s.Finished[id] || s.Gone[id] }

func ancestorsDone(s Stream, id string) bool {
	return !slices.ContainsFunc(s.Listed[id].Parents, func(p string) bool { return !isDone(s, p) || !ancestorsDone(s, p) })
}

func trulyReadable(s Stream) []string {
	var readable []string
	for _, id := range slices.Sorted(maps.Keys(s.Listed)) {
		if !isDone(s, id) && ancestorsDone(s, id) {
			readable = append(readable, id)
		}
	}
	return readable
}

func withGaps(t *rapid.T, s Stream) Stream {
	s.Listed = maps.Clone(s.Listed)
	for _, id := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(s.Listed))), 1, 4).Draw(t, "left out") {
		delete(s.Listed, id)
	}
	return s
}

func TestAWholeListingGivesTheShardsWhoseAncestorsAreDone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawStream(t)
		require.True(t, Whole(s))
		require.Equal(t, trulyReadable(s), Readable(s))

		// A parent may expire before its own parent's reader has finished.
		s.Gone[rapid.SampledFrom(slices.Sorted(maps.Keys(s.Listed))).Draw(t, "expired")] = true
		require.Equal(t, trulyReadable(s), Readable(s))
	})
}

func TestGapsInAListingMakeNothingReadableEarly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		truth := drawStream(t)
		seen := withGaps(t, truth)
		require.Subset(t, trulyReadable(truth), Readable(seen))
		if Whole(seen) {
			require.Equal(t, trulyReadable(truth), Readable(seen), "the listing was called whole")
		}
	})
}

func TestGapsInAListingTakeNoShardAway(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		truth := drawStream(t)
		for _, id := range trulyReadable(truth) {
			truth.Readable[id] = true
		}
		require.Equal(t, trulyReadable(truth), Readable(withGaps(t, truth)))
	})
}

func TestACycleInACorruptListingHoldsUpNoOtherShard(t *testing.T) {
	require.Equal(t, []string{"c"}, Readable(Stream{
		Listed:   map[string]model.Shard{"a": {Parents: []string{"b"}}, "b": {Parents: []string{"a"}}, "c": {}},
		Finished: map[string]bool{"a": true, "b": true},
	}))
}

func TestWithoutKeysOnlyAListedShardMustHaveAChild(t *testing.T) {
	s := Stream{
		Keyless:  true,
		Listed:   map[string]model.Shard{"ended": {ID: "ended", Keyless: true}, "open": {ID: "open", Keyless: true}},
		Finished: map[string]bool{"ended": true},
	}
	require.False(t, Whole(s))
	s.Listed["ended"] = model.Shard{ID: "ended"}
	require.True(t, Whole(s))
}
