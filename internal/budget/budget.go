// Package budget bounds the bytes that a Consumer has fetched and not yet handled.
package budget

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// Budget grants bytes in the order asked for. One hold larger than half of the
// limit may be granted on top of it, so that a reply of any size is admitted
// without waiting for every other shard to be empty.
type Budget struct {
	limit int64

	mu       sync.Mutex
	used     int64 // by all holds but the oversized one
	oversize *Hold
	waiting  []*Hold
	pressure chan struct{} // closed while anyone waits
	behind   int64         // shards
}

// Hold is some of a Budget's bytes.
type Hold struct {
	budget            *Budget
	size              int64
	spare             bool // it waits until half of the limit can take it
	granted, released chan struct{}
}

// New returns a Budget of limit bytes.
func New(limit int64) *Budget { return &Budget{limit: limit, pressure: make(chan struct{})} }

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

// Share is the size that a reply should aim for. A shard that is behind holds two
// replies, and half of the budget is left for those that turn out larger. spare
// is what one reply could take just now without touching that half.
func (b *Budget) Share() (share, spare int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return max(1, b.limit/(4*max(1, b.behind))), (b.limit/2 - b.used) / 2
}

// Pressure returns a channel that is closed once somebody waits for bytes.
func (b *Budget) Pressure() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.pressure
}

// Account is one shard's way to a Budget.
type Account struct {
	*Budget
	waiting atomic.Bool
}

// Account returns a new one.
func (b *Budget) Account() *Account { return &Account{Budget: b} }

// Waiting reports whether the shard is waiting for bytes.
func (a *Account) Waiting() bool { return a.waiting.Load() }

// Reserve waits for size bytes.
func (a *Account) Reserve(ctx context.Context, size int64) (*Hold, error) {
	return a.reserve(ctx, &Hold{budget: a.Budget, size: size})
}

// ReserveSpare is for more than a shard's share. It leaves half of the limit to the others, and holds up none of them.
func (a *Account) ReserveSpare(ctx context.Context, size int64) (*Hold, error) {
	return a.reserve(ctx, &Hold{budget: a.Budget, size: size, spare: true})
}

func (a *Account) reserve(ctx context.Context, h *Hold) (*Hold, error) {
	b := a.Budget
	b.mu.Lock()
	if !slices.ContainsFunc(b.waiting, b.blocksQueue) && b.admit(h) {
		b.mu.Unlock()
		return h, nil
	}
	if len(b.waiting) == 0 {
		close(b.pressure)
	}
	h.granted = make(chan struct{})
	b.waiting = append(b.waiting, h)
	b.mu.Unlock()
	a.waiting.Store(true)
	defer a.waiting.Store(false)

	select {
	case <-h.granted:
		return h, nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(b.waiting, h)
	if i < 0 { // granted meanwhile
		return h, nil
	}
	b.dequeue(i)
	b.grantWaiting()
	return nil, ctx.Err()
}

// Size returns the bytes held. Only the hold's one user may call it.
func (h *Hold) Size() int64 { return h.size }

// Resize changes the hold's size if there is room. It never waits: two holds
// that each waited for the other's bytes would wait for ever.
func (h *Hold) Resize(size int64) bool {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	before, wasOversize := h.size, b.oversize == h
	b.withdraw(h)
	h.size = size
	ok := b.admit(h)
	switch {
	case !ok && wasOversize:
		b.oversize, ok = h, true
	case !ok:
		h.size = before
		b.used += before
	}
	b.grantWaiting()
	if size == 0 && h.released != nil {
		close(h.released)
		h.released = nil
	}
	return ok
}

// Empty returns a Hold of no bytes.
func (b *Budget) Empty() *Hold { return &Hold{budget: b} }

// Grow adds bytes to the hold if that leaves a quarter of the limit free.
func (h *Hold) Grow(by int64) bool {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	ok := b.used+by <= b.limit/4*3
	if ok {
		h.size, b.used = h.size+by, b.used+by
	}
	return ok
}

// Released returns a channel that is closed once the hold has no bytes.
func (h *Hold) Released() <-chan struct{} {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	released := cmp.Or(h.released, make(chan struct{}))
	if h.size == 0 {
		close(released)
	} else {
		h.released = released
	}
	return released
}

// Release gives the bytes back. It may be repeated.
func (h *Hold) Release() { h.Resize(0) }

func (b *Budget) admit(h *Hold) bool {
	switch {
	case h.spare && b.used+h.size > b.limit/2 && (b.used > 0 || b.oversize != nil):
		return false
	case b.used+h.size <= b.limit:
		b.used += h.size
	case b.oversize == nil && h.size > b.limit/2:
		b.oversize = h
	default:
		return false
	}
	h.spare = false
	return true
}

func (b *Budget) withdraw(h *Hold) {
	if b.oversize == h {
		b.oversize = nil
	} else {
		b.used -= h.size
	}
}

// blocksQueue is false for an oversized request, which may be waiting for another
// oversized hold whose handler is stuck.
func (b *Budget) blocksQueue(h *Hold) bool { return h.size <= b.limit/2 && !h.spare }

func (b *Budget) grantWaiting() {
	for i := 0; i < len(b.waiting); {
		switch h := b.waiting[i]; {
		case b.admit(h):
			close(h.granted)
			b.dequeue(i)
		case b.blocksQueue(h):
			return
		default:
			i++
		}
	}
}

func (b *Budget) dequeue(i int) {
	if b.waiting = slices.Delete(b.waiting, i, i+1); len(b.waiting) == 0 {
		b.pressure = make(chan struct{})
	}
}
