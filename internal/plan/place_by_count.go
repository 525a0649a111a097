package plan

import "slices"

// balanceCounts moves shards until no client could pass one, directly or
// through others, to a client that holds two fewer.
func (p *placement) balanceCounts() {
	for moved := true; moved; {
		moved = p.moveOne()
	}
}

// moveOne relieves the busiest client that can be relieved, and reports whether there was one.
func (p *placement) moveOne() bool {
	stuck := make([]bool, len(p.Clients))
	for _, giver := range slices.Backward(p.lightestFirst()) {
		wants := func(client int) bool { return p.hasRoom(client) && len(p.held[client])+2 <= len(p.held[giver]) }
		if stuck[giver] {
			continue
		}
		passed := p.passOn(giver, wants, stuck)
		if passed {
			return true
		}
	}
	return false
}

// makeRoom places shards that suit only full clients, by having one of those
// pass another shard on.
func (p *placement) makeRoom() {
	stuck := make([]bool, len(p.Clients))
	for _, shard := range p.free() {
		for client := range p.Clients {
			if stuck[client] || p.Fit(client, shard) != Good {
				continue
			}
			visited := slices.Clone(stuck)
			if !p.hasRoom(client) {
				p.passOn(client, p.hasRoom, visited)
			}
			if p.hasRoom(client) {
				p.move(shard, client)
				break
			}
			stuck = visited
		}
	}
}

// passOn takes one shard off giver along the shortest chain of clients that ends
// at one that wants a shard. Chains matter only when clients differ in what they
// can read. Clients that were visited in vain need not be tried again.
func (p *placement) passOn(giver int, wants func(client int) bool, visited []bool) bool {
	takers := p.lightestFirst()
	if !slices.ContainsFunc(takers, wants) {
		return false
	}
	brings := map[int]int{} // client -> the shard it would be given
	visited[giver] = true
	for queue := []int{giver}; len(queue) > 0; queue = queue[1:] {
		for _, taker := range takers {
			if visited[taker] {
				continue
			}
			shard := p.bestToMove(queue[0], taker)
			if shard == nobody {
				continue
			}
			visited[taker] = true
			brings[taker] = shard
			if !wants(taker) {
				queue = append(queue, taker)
				continue
			}
			for taker != giver {
				from := p.holder[brings[taker]]
				p.move(brings[taker], taker)
				taker = from
			}
			return true
		}
	}
	return false
}

// bestToMove picks the shard to pass on: one that need not change hands if
// there is one, and then one that evens out its stream.
func (p *placement) bestToMove(from, to int) int {
	// Each bonus outweighs all that follow it, and any difference between two counts of a stream's shards.
	takerOwnsBonus := 4 * len(p.Shards)
	giverDoesNotOwnBonus := 2 * len(p.Shards)
	best := nobody
	bestScore := 0
	for _, shard := range p.held[from] {
		stream := p.Shards[shard].Stream
		score := p.ofStream[from][stream] - p.ofStream[to][stream]
		if p.owns(to, shard) {
			score += takerOwnsBonus
		} else if !p.owns(from, shard) {
			score += giverDoesNotOwnBonus
		}
		if (best == nobody || score >= bestScore) && p.Fit(to, shard) == Good {
			best = shard
			bestScore = score
		}
	}
	return best
}
