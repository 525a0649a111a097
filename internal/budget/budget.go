// Package budget bounds the bytes that a Consumer has fetched and not yet handled.
//
// Nothing can take bytes back from a shard whose application holds it up. So the fuller
// the budget is, the better a request's reason has to be:
//
//	up to 1/2  any request
//	up to 3/4  spare bytes for a shard that holds none, and has been giving them back promptly
//	up to 7/8  the least that a shard which holds none can work with, and a reply that has turned out larger
//	beyond     only a shard's part of what is free, so that some is always left for the next shard
//
// A reply is large if it takes its shard beyond its part. While many large replies are being read, and hold a quarter
// of the limit, the budget is congested. It then has no spare bytes, and gives out its second half only in parts.
//
// One hold larger than half of the limit may be granted on top of the limit, so that a reply
// of any size is admitted without waiting for every other shard to be empty.
package budget

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	// repliesInHand is what a shard with a backlog holds: one reply is handled while the next is fetched.
	repliesInHand = 2
	// partsAllowed leaves room for a reply that is twice the size that it aimed for.
	partsAllowed = repliesInHand + 1
	// promptly is how soon a shard must be expected to give spare bytes back.
	promptly = 5 * time.Second
	// maxExtrapolation keeps an empty reply, which no handler sees, from proving a shard prompt.
	maxExtrapolation = 64
	// fewReplies may be slow for reasons of their own, however large they are.
	fewReplies = 4
)

// Budget is safe for concurrent use.
type Budget struct {
	limit int64

	mu       sync.Mutex
	used     int64   // by all holds but the oversized one
	fetching int64   // the part of used that is still being read
	large    replies // the large ones among those being read
	oversize *Hold
	waiting  []*request
	starving alarm // a shard that holds nothing waits
	// These count the shards that have a backlog, and those that hold bytes.
	behind, holders int64
}

type replies struct{ count, bytes int64 }

// change takes in one reply of so many bytes, or takes one out if they are negative.
func (r *replies) change(bytes int64) {
	r.count += int64(cmp.Compare(bytes, 0))
	r.bytes += bytes
}

// request is a wish for between least and most bytes.
type request struct {
	hold        *Hold
	least, most int64
	spare       bool // the shard can do without
	granted     chan struct{}
}

// New returns a Budget of limit bytes.
func New(limit int64) *Budget { return &Budget{limit: limit} }

// Limit returns what New was given.
func (b *Budget) Limit() int64 { return b.limit }

// Used returns the bytes held.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.oversize != nil {
		return b.used + b.oversize.size
	}
	return b.used
}

// AddBehind changes the number of shards that have a backlog.
func (b *Budget) AddBehind(n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.behind += n
}

// Share is the size that a reply should aim for. The shards that are behind divide half of the limit.
// spare is what one reply could take just now without touching the other half.
func (b *Budget) Share() (share, spare int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	share = b.limit / 2 / repliesInHand / max(1, b.behind)
	if !b.hasPlenty(0) {
		share = min(share, b.part())
	}
	return max(1, share), (b.limit/2 - b.used) / repliesInHand
}

func (b *Budget) hasPlenty(size int64) bool { return b.used+size <= b.limit/2 }

// part divides what is free among the shards that want bytes, and one more.
func (b *Budget) part() int64 {
	free := min(b.limit-b.used, b.limit/2)
	return free / repliesInHand / (max(1, b.behind, b.holders) + 1)
}

func (b *Budget) isWithinPart(a *Account, size int64) bool {
	return a.held+size <= partsAllowed*b.part()
}

func (b *Budget) leavesLastEighth(size int64) bool { return b.used+size <= b.limit-b.limit/8 }

// hasRoomForNeed is for bytes that a shard cannot do without.
func (b *Budget) hasRoomForNeed(size int64) bool {
	if b.isCongested() {
		return b.hasPlenty(size)
	}
	return b.leavesLastEighth(size)
}

func (b *Budget) canLend(size int64) bool { return b.used+size <= b.limit/4*3 }

// isCongested is true while many large replies are being read. The CPU or the network is then what shards wait for,
// and a further reply would only take up memory sooner. Other replies do not count: they never wait their turn,
// so they could keep the budget congested for ever.
func (b *Budget) isCongested() bool {
	return b.large.count > fewReplies && b.large.bytes > b.limit/4
}

func (b *Budget) isOversized(size int64) bool { return size > b.limit/2 }

// grant gives a request its bytes if the rules allow. Behind a request that has its turn, only a shard's part is given.
func (b *Budget) grant(r *request, hasTurn bool) bool {
	account := r.hold.account
	size := r.most
	if !b.hasPlenty(size) {
		size = max(r.least, min(r.most, b.part()))
	}
	switch {
	case b.isWithinPart(account, size):
	case r.spare && b.isCongested():
		return false
	case hasTurn && b.hasPlenty(size):
	case account.held > 0:
		return false
	case r.spare:
		isAlone := b.holders == 0
		isPrompt := account.isPrompt(size) && b.canLend(size)
		if !isAlone && !isPrompt {
			return false
		}
		if !b.leavesLastEighth(size) {
			b.oversize = r.hold
		}
	case hasTurn && b.hasRoomForNeed(size):
	case b.isOversized(size) && b.oversize == nil:
		b.oversize = r.hold
	default:
		return false
	}
	r.hold.fetching = true
	b.charge(r.hold, size)
	r.hold.granted = time.Now()
	return true
}

// keepsTurn reports whether later requests must wait for this one, lest smaller ones overtake it for ever. An
// oversized request does not, since it may be waiting for another oversized hold whose handler is stuck.
func (b *Budget) keepsTurn(r *request) bool {
	return r.hold.account.held == 0 && !r.spare && !b.isOversized(r.least)
}

// grantWaiting follows every change that may have made room.
func (b *Budget) grantWaiting() {
	hasTurn := true
	starving := false
	b.waiting = slices.DeleteFunc(b.waiting, func(r *request) bool {
		if b.grant(r, hasTurn) {
			close(r.granted)
			return true
		}
		hasTurn = hasTurn && !b.keepsTurn(r)
		starving = starving || r.hold.account.held == 0
		return false
	})
	b.starving.set(starving)
}

// charge gives a size to a hold that has none.
func (b *Budget) charge(h *Hold, size int64) {
	h.large = !b.isWithinPart(h.account, size)
	if h.account.held == 0 && size > 0 {
		b.holders++
	}
	h.size = size
	h.account.held += size
	if b.oversize != h {
		b.count(h, size)
	}
}

func (b *Budget) count(h *Hold, change int64) {
	b.used += change
	if h.fetching {
		b.countFetching(h, change)
	}
}

func (b *Budget) countFetching(h *Hold, change int64) {
	b.fetching += change
	if h.large {
		b.large.change(change)
	}
}

// discharge leaves a hold with no size.
func (b *Budget) discharge(h *Hold) {
	if b.oversize == h {
		b.oversize = nil
	} else {
		b.count(h, -h.size)
	}
	h.account.held -= h.size
	if h.account.held == 0 && h.size > 0 {
		b.holders--
	}
	h.size = 0
}

// alarm is a condition that can be waited for. Budget.mu guards it.
type alarm struct {
	on     bool
	raised chan struct{} // nil until somebody asks
}

func (a *alarm) set(on bool) {
	switch {
	case on == a.on:
	case on && a.raised != nil:
		close(a.raised)
	default:
		a.raised = nil
	}
	a.on = on
}

// channel is closed once the alarm is on.
func (a *alarm) channel() <-chan struct{} {
	if a.raised == nil {
		a.raised = make(chan struct{})
		if a.on {
			close(a.raised)
		}
	}
	return a.raised
}
