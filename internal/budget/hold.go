package budget

import "time"

// Hold is some of a Budget's bytes. It has one user at a time.
type Hold struct {
	account  *Account
	size     int64
	granted  time.Time // zero for a hold that began empty
	fetching bool      // from the grant until Settle
	large    bool      // when it was last charged, it took its shard beyond its part
	released alarm
}

// Account returns the one that the hold is charged to.
func (h *Hold) Account() *Account { return h.account }

// Size returns the bytes held.
func (h *Hold) Size() int64 { return h.size }

// Resize changes the hold's size if there is room. It never waits: two holds
// that each waited for the other's bytes would wait for ever.
func (h *Hold) Resize(size int64) bool {
	b := h.account.Budget
	b.mu.Lock()
	defer b.mu.Unlock()
	before := h.size
	wasOversize := b.oversize == h
	b.discharge(h)
	switch {
	case size == 0, size <= before && !wasOversize:
	case b.isWithinPart(h.account, size), b.hasRoomForNeed(size):
	case wasOversize, b.isOversized(size) && b.oversize == nil:
		b.oversize = h
	default:
		b.charge(h, before)
		return false
	}
	b.charge(h, size)
	if size == 0 {
		h.noteRelease(before)
	}
	b.grantWaiting()
	return true
}

func (h *Hold) noteRelease(size int64) {
	h.released.set(true)
	if size > 0 && !h.granted.IsZero() {
		h.account.lastSize = size
		h.account.lastTime = time.Since(h.granted)
	}
}

// Release gives the bytes back. It may be repeated.
func (h *Hold) Release() { h.Resize(0) }

// Released returns a channel that is closed once the hold has no bytes.
func (h *Hold) Released() <-chan struct{} {
	h.account.mu.Lock()
	defer h.account.mu.Unlock()
	h.released.set(h.size == 0)
	return h.released.channel()
}

// Grow adds bytes that the shard can do without, if there are plenty or they are within its part.
func (h *Hold) Grow(by int64) bool {
	b := h.account.Budget
	b.mu.Lock()
	defer b.mu.Unlock()
	hasRoom := b.hasPlenty(by) || b.isWithinPart(h.account, by)
	if !hasRoom || b.oversize == h {
		return false
	}
	size := h.size + by
	b.discharge(h)
	b.charge(h, size)
	return true
}

// Settle is for a reply that has been read, and whose shard was due so many bytes. If the reply is far larger
// and the budget is short, Settle returns how many bytes to keep, and otherwise 0. Replies that are still
// being read do not make the budget short: when the CPU or the network is slow, cutting only adds to its work.
func (h *Hold) Settle(due int64) int64 {
	b := h.account.Budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if h.fetching && b.oversize != h {
		b.countFetching(h, -h.size)
	}
	h.fetching = false
	defer b.grantWaiting()
	h.account.overPart = !b.isWithinPart(h.account, 0)
	keep := max(due, b.part())
	isShort := b.oversize == h || b.used-b.fetching > b.limit/2
	if isShort && h.size > 2*keep {
		return keep
	}
	return 0
}
