package plan

import (
	"cmp"
	"slices"

	"github.com/kinlease/kinlease/internal/model"
)

// Fit is how well a client suits a shard.
type Fit int

// From worst to best.
const (
	Never      Fit = iota
	LastResort     // only if no other client has room
	KeepOnly       // keeps the shard if it has it; otherwise a last resort
	Good
)

// Candidate is a readable shard to place.
type Candidate struct {
	model.Lease
	Stream string
	// Planned is the client that the last plan named. During a move it differs
	// from the lease's Owner. Either may be empty or gone.
	Planned string
}

// Input is all that a placement depends on.
type Input struct {
	Clients []model.Client
	Shards  []Candidate
	// Fit takes indexes into Clients and Shards.
	Fit    func(client, shard int) Fit
	ByLoad bool
	// EvenOut also moves shards for differences in load that would be tolerated.
	EvenOut bool
}

// Place returns, for each shard, the id of the client that should hold it, or
// "" if none can. It is deterministic, and moves as few shards as it can.
func Place(in Input) []string {
	p := newPlacement(in)
	p.keep()
	p.placeFree(Good)
	p.makeRoom()
	p.placeFree(LastResort)
	for {
		if p.byLoad {
			p.balanceLoad()
		} else {
			p.balanceCounts()
		}
		// Balancing may have made room at the only client that suits a shard.
		free := len(p.free())
		p.placeFree(Good)
		p.placeFree(LastResort)
		if len(p.free()) == free {
			break
		}
	}
	holders := make([]string, len(in.Shards))
	for shard, client := range p.holder {
		if client != nobody {
			holders[shard] = in.Clients[client].ID
		}
	}
	return holders
}

const nobody = -1

// placement is a plan in the making. Clients and shards are indexes into Input.
type placement struct {
	Input
	byLoad   bool
	index    map[string]int
	holder   []int            // by shard
	weight   []float64        // by shard; 1 when balancing by count
	held     [][]int          // by client
	total    []float64        // by client: the sum of its shards' weights
	ofStream []map[string]int // by client
}

func newPlacement(in Input) *placement {
	p := &placement{
		Input: in, index: map[string]int{}, holder: slices.Repeat([]int{nobody}, len(in.Shards)),
		held: make([][]int, len(in.Clients)), total: make([]float64, len(in.Clients)),
	}
	for i, client := range in.Clients {
		p.index[client.ID] = i
		p.ofStream = append(p.ofStream, map[string]int{})
	}
	p.weight, p.byLoad = weigh(in)
	return p
}

func (p *placement) hasRoom(client int) bool {
	limit := p.Clients[client].MaxShards
	return limit == 0 || len(p.held[client]) < limit
}

func (p *placement) owns(client, shard int) bool {
	return p.Shards[shard].Owner == p.Clients[client].ID
}

func (p *placement) move(shard, to int) {
	stream := p.Shards[shard].Stream
	from := p.holder[shard]
	if from != nobody {
		i := slices.Index(p.held[from], shard)
		p.held[from] = slices.Delete(p.held[from], i, i+1)
		p.total[from] -= p.weight[shard]
		p.ofStream[from][stream]--
	}
	p.holder[shard] = to
	p.held[to] = append(p.held[to], shard)
	p.total[to] += p.weight[shard]
	p.ofStream[to][stream]++
}

// keep leaves shards where they were planned, so that a move under way goes
// on, or failing that where they are.
func (p *placement) keep() {
	keepWith := func(id string, shard int) {
		client, ok := p.index[id]
		if ok && p.holder[shard] == nobody && p.hasRoom(client) && p.Fit(client, shard) >= KeepOnly {
			p.move(shard, client)
		}
	}
	for i, shard := range p.Shards {
		keepWith(shard.Planned, i)
	}
	for i, shard := range p.Shards {
		keepWith(shard.Owner, i)
	}
}

// free returns the shards without a holder, heaviest first.
func (p *placement) free() []int {
	var free []int
	for shard, client := range p.holder {
		if client == nobody {
			free = append(free, shard)
		}
	}
	slices.SortStableFunc(free, func(a, b int) int { return cmp.Compare(p.weight[b], p.weight[a]) })
	return free
}

// placeFree gives each free shard to the least loaded client that has room
// and at least the given fit.
func (p *placement) placeFree(least Fit) {
	for _, shard := range p.free() {
		best := nobody
		for client := range p.Clients {
			if !p.hasRoom(client) || p.Fit(client, shard) < least {
				continue
			}
			if p.owns(client, shard) { // moving it to another poor fit would gain nothing
				best = client
				break
			}
			if best == nobody || p.isLighter(client, best, p.Shards[shard].Stream) {
				best = client
			}
		}
		if best != nobody {
			p.move(shard, best)
		}
	}
}

// isLighter compares two clients by their load, and then by their number of a stream's shards.
func (p *placement) isLighter(client, other int, stream string) bool {
	if p.total[client] != p.total[other] {
		return p.total[client] < p.total[other]
	}
	return p.ofStream[client][stream] < p.ofStream[other][stream]
}

// lightestFirst returns the clients, least loaded first.
func (p *placement) lightestFirst() []int {
	clients := make([]int, len(p.Clients))
	for i := range clients {
		clients[i] = i
	}
	slices.SortStableFunc(clients, func(a, b int) int { return cmp.Compare(p.total[a], p.total[b]) })
	return clients
}
