package plan

import (
	"math"
	"slices"
)

// Shares of the mean total. The distance between what starts moves and what they
// aim for keeps noise in the measurements from moving shards back and forth. They were tuned against the fake.
const (
	maxExcess = 0.13 // of one client over the mean
	maxGap    = 0.25 // between two clients
	leastGain = 0.05 // by which a move must leave the taker below where the giver was
)

// idleWeight is the share of the mean load that every shard weighs on top of its own.
const idleWeight = 0.02

// weigh gives each shard its load, plus a little so that idle shards spread too.
// With no load to go by, shards count as one each.
func weigh(in Input) (weights []float64, byLoad bool) {
	weights = slices.Repeat([]float64{1}, len(in.Shards))
	var total float64
	for _, shard := range in.Shards {
		total += float64(shard.Load)
	}
	if !in.ByLoad || total == 0 {
		return weights, false
	}
	for i, shard := range in.Shards {
		weights[i] = float64(shard.Load) + idleWeight*total/float64(len(in.Shards))
	}
	return weights, true
}

// balanceLoad does nothing until some move would correct a large difference, or it
// is told to, and then evens the totals out as far as is worthwhile.
func (p *placement) balanceLoad() {
	var mean float64
	for _, total := range p.total {
		mean += total / float64(len(p.total))
	}
	moved := p.narrowGap(mean, p.EvenOut)
	for moved {
		moved = p.narrowGap(mean, true)
	}
}

// narrowGap makes one move or swap between two clients that are too far apart.
func (p *placement) narrowGap(mean float64, even bool) bool {
	clients := p.lightestFirst()
	gain := leastGain * mean
	for _, giver := range slices.Backward(clients) {
		least := maxGap * mean
		if even {
			least = gain
		} else if p.total[giver] > (1+maxExcess)*mean {
			least = maxExcess * mean
		}
		for _, taker := range clients {
			gap := p.total[giver] - p.total[taker]
			if gap <= least {
				break
			}
			best := noTrade
			if p.hasRoom(taker) {
				best = p.bestTrade(giver, taker, []int{nobody}, gap, gain)
			}
			if best == noTrade {
				best = p.bestTrade(giver, taker, p.held[taker], gap, gain)
			}
			if best == noTrade {
				continue
			}
			if best.back != nobody {
				p.move(best.back, giver)
			}
			p.move(best.out, taker)
			return true
		}
	}
	return false
}

// trade is a shard that a client gives, and the shard, if any, that it gets back.
type trade struct{ out, back int }

var noTrade = trade{out: nobody, back: nobody}

// bestTrade returns the shard of giver, and the one of returns, that come closest to halving the gap.
func (p *placement) bestTrade(giver, taker int, returns []int, gap, gain float64) trade {
	best := noTrade
	bestMiss := math.Inf(1)
	for _, back := range returns {
		for _, out := range p.held[giver] {
			shift := p.weight[out]
			leastShift := 0.0
			if back != nobody {
				shift -= p.weight[back]
				leastShift = gain / 2 // a swap pauses two shards
			}
			miss := math.Abs(shift - gap/2)
			if shift <= leastShift || shift > gap-gain || miss >= bestMiss {
				continue
			}
			if p.Fit(taker, out) == Good && (back == nobody || p.Fit(giver, back) == Good) {
				best = trade{out: out, back: back}
				bestMiss = miss
			}
		}
	}
	return best
}
