package plan

import (
	"flag"
	"fmt"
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

// drawInput makes a fleet small enough to try every placement on. No move is under way.
func drawInput(t *rapid.T, fits ...Fit) Input {
	var in Input
	owners := []string{"", "departed"}
	for i := range rapid.IntRange(1, 4).Draw(t, "clients") {
		in.Clients = append(in.Clients, model.Client{ID: fmt.Sprint(i), MaxShards: rapid.SampledFrom([]int{0, 0, 1, 2, 3}).Draw(t, "limit")})
		owners = append(owners, fmt.Sprint(i))
	}
	var table [][]Fit
	for range rapid.IntRange(0, 6).Draw(t, "shards") {
		owner := rapid.SampledFrom(owners).Draw(t, "owner")
		in.Shards = append(in.Shards, Candidate{
			Stream: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "stream"), Planned: owner,
			Lease: model.Lease{Owner: owner, Progress: model.Progress{Load: rapid.Int64Range(0, 1000).Draw(t, "load")}},
		})
		table = append(table, rapid.SliceOfN(rapid.SampledFrom(fits), len(in.Clients), len(in.Clients)).Draw(t, "fits"))
	}
	in.Fit = func(client, shard int) Fit { return table[shard][client] }
	return in
}

func indexOf(in Input, id string) int {
	return slices.IndexFunc(in.Clients, func(c model.Client) bool { return c.ID == id })
}

// cost is lower for the better placement, most important part first.
type cost struct{ Unplaced, SquaredCounts, Moves int }

func (c cost) parts() []int { return []int{c.Unplaced, c.SquaredCounts, c.Moves} }

func costOf(in Input, holders []string) (c cost, allowed bool) {
	counts := make([]int, len(in.Clients))
	for shard, id := range holders {
		if owner := in.Shards[shard].Owner; owner != id && indexOf(in, owner) >= 0 {
			c.Moves++
		}
		if id == "" {
			c.Unplaced++
			continue
		}
		client := indexOf(in, id)
		c.SquaredCounts += 2*counts[client] + 1
		counts[client]++
		if limit := in.Clients[client].MaxShards; in.Fit(client, shard) == Never || limit > 0 && counts[client] > limit {
			return c, false
		}
	}
	return c, true
}

// leastCost tries every placement that begins with holders.
func leastCost(in Input, holders []string) cost {
	c, allowed := costOf(in, holders)
	if !allowed {
		return cost{Unplaced: len(in.Shards) + 1}
	} else if len(holders) == len(in.Shards) {
		return c
	}
	best := leastCost(in, append(holders, ""))
	for _, client := range in.Clients {
		if c := leastCost(in, append(holders, client.ID)); slices.Compare(c.parts(), best.parts()) < 0 {
			best = c
		}
	}
	return best
}

func place(t require.TestingT, in Input) ([]string, cost) {
	holders := Place(in)
	c, allowed := costOf(in, holders)
	require.True(t, allowed, "%q breaks a limit, or gives a shard to a client that can never have it", holders)
	return holders, c
}

func TestEqualClientsAreBalancedWithTheFewestMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := drawInput(t, Good)
		holders, got := place(t, in)
		require.Equal(t, leastCost(in, nil), got, "%q", holders)
	})
}

func TestUnequalClientsHoldAsManyShardsAsPossibleEvenly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := drawInput(t, Good, Good, Never)
		holders, got := place(t, in)
		best := leastCost(in, nil)
		require.Equal(t, best.Unplaced, got.Unplaced, "%q", holders)
		require.Equal(t, best.SquaredCounts, got.SquaredCounts, "%q", holders)
	})
}

func TestAPoorFitIsUsedOnlyWhenNoGoodOneHasRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := drawInput(t, Good, KeepOnly, LastResort, Never)
		in.ByLoad = rapid.Bool().Draw(t, "by load")
		holders, _ := place(t, in)
		held := map[string]int{}
		for _, id := range holders {
			held[id]++
		}
		for shard, id := range holders {
			needed := LastResort
			if id != "" {
				needed = Good
				if fit := in.Fit(indexOf(in, id), shard); fit == Good || fit == KeepOnly && in.Shards[shard].Owner == id {
					continue
				}
			}
			for i, c := range in.Clients {
				hasRoom := c.MaxShards == 0 || held[c.ID] < c.MaxShards
				require.False(t, hasRoom && in.Fit(i, shard) >= needed, "in %q, client %d suits shard %d better", holders, i, shard)
			}
		}
	})
}

func TestReplanningMovesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := drawInput(t, Good, Good, Good, Never)
		in.ByLoad = rapid.Bool().Draw(t, "by load")
		holders, _ := place(t, in)
		for i, id := range holders {
			if in.Shards[i].Planned = id; rapid.Bool().Draw(t, "handed over") {
				in.Shards[i].Owner = id
			}
		}
		require.Equal(t, holders, Place(in))
	})
}

func TestByLoadLeavesNoLargeGapThatOneMoveWouldClose(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := Input{ByLoad: true, EvenOut: rapid.Bool().Draw(t, "even out"), Fit: func(int, int) Fit { return Good }}
		for i := range rapid.IntRange(2, 5).Draw(t, "clients") {
			in.Clients = append(in.Clients, model.Client{ID: fmt.Sprint(i)})
		}
		var mean float64
		before, after := make([]float64, len(in.Clients)), make([]float64, len(in.Clients))
		for _, load := range rapid.SliceOfN(rapid.Int64Range(1, 1000), 1, 32).Draw(t, "loads") {
			owner := rapid.IntRange(0, len(in.Clients)-1).Draw(t, "owner")
			in.Shards = append(in.Shards, Candidate{Planned: fmt.Sprint(owner), Lease: model.Lease{Owner: fmt.Sprint(owner), Progress: model.Progress{Load: load}}})
			before[owner] += float64(load)
			mean += float64(load) / float64(len(in.Clients))
		}
		holders, c := place(t, in)
		require.Zero(t, c.Unplaced)
		for shard, id := range holders {
			after[indexOf(in, id)] += float64(in.Shards[shard].Load)
		}
		// Shards also weigh a little by their number: together, 2% of the whole load.
		slack := 0.02 * mean * float64(len(in.Clients))
		require.LessOrEqual(t, slices.Max(after), slices.Max(before)+slack, "the busiest client got busier")
		for shard, id := range holders {
			burden, load := after[indexOf(in, id)], float64(in.Shards[shard].Load)
			gap := burden - slices.Min(after)
			tooLarge := in.EvenOut || burden > 1.15*mean+slack || gap > 0.26*mean+slack
			require.False(t, tooLarge && load < gap-0.06*mean-2*slack, "shard %d should move: %v", shard, after)
		}
		if !in.EvenOut && slices.Max(before) < 1.13*mean-slack && slices.Max(before)-slices.Min(before) < 0.25*mean-slack {
			require.Zero(t, c.Moves, "a small gap is not worth a move")
		}
	})
}
