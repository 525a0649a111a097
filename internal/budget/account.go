package budget

import (
	"context"
	"slices"
	"time"
)

// Account is one shard's way to a Budget. One goroutine at a time may reserve bytes.
type Account struct {
	*Budget
	held  int64
	waits alarm
	// overPart says that the shard held more than its part when it last read a reply.
	overPart bool
	// The hold that was last given back had lastSize bytes, for lastTime.
	lastSize int64
	lastTime time.Duration
}

// Account returns a new one.
func (b *Budget) Account() *Account { return &Account{Budget: b} }

// Empty returns a Hold of no bytes.
func (a *Account) Empty() *Hold { return &Hold{account: a} }

// Waiting reports whether the shard is waiting for bytes.
func (a *Account) Waiting() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.waits.on
}

// TakesTurns reports whether the shard uses the bytes that others wait for. A shard
// within its part passes them by, so its progress does not show that their turn will come.
func (a *Account) TakesTurns() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.overPart
}

// Pressure returns two channels. The first is closed once this shard waits for bytes, and the second once any
// shard does that holds none. A shard that only waits to fetch ahead is no reason for another to hurry.
func (a *Account) Pressure() (own, others <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.waits.channel(), a.starving.channel()
}

// Reserve waits for size bytes.
func (a *Account) Reserve(ctx context.Context, size int64) (*Hold, error) {
	return a.ReserveUpTo(ctx, size, size)
}

// ReserveUpTo waits for most bytes, or for as few as least if the budget is short.
func (a *Account) ReserveUpTo(ctx context.Context, least, most int64) (*Hold, error) {
	return a.reserve(ctx, request{hold: a.Empty(), least: least, most: most})
}

// ReserveSpare is for more than a shard's share. The request holds up no other.
func (a *Account) ReserveSpare(ctx context.Context, size int64) (*Hold, error) {
	return a.reserve(ctx, request{hold: a.Empty(), least: size, most: size, spare: true})
}

func (a *Account) reserve(ctx context.Context, wish request) (*Hold, error) {
	r := a.grantOrEnqueue(wish)
	if r == nil {
		return wish.hold, nil
	}
	select {
	case <-r.granted:
	case <-ctx.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waits.set(false)
	b := a.Budget
	i := slices.Index(b.waiting, r)
	if i < 0 {
		return r.hold, nil
	}
	b.waiting = slices.Delete(b.waiting, i, i+1)
	b.grantWaiting()
	return nil, ctx.Err()
}

// grantOrEnqueue returns nil if the wish was granted at once.
func (a *Account) grantOrEnqueue(wish request) *request {
	b := a.Budget
	b.mu.Lock()
	defer b.mu.Unlock()
	hasTurn := !slices.ContainsFunc(b.waiting, b.keepsTurn)
	if b.grant(&wish, hasTurn) {
		return nil
	}
	r := new(wish)
	r.granted = make(chan struct{})
	b.waiting = append(b.waiting, r)
	a.waits.set(true)
	if a.held == 0 {
		b.starving.set(true)
	}
	return r
}

// isPrompt judges by the last hold how long the shard would keep one of the given size.
func (a *Account) isPrompt(size int64) bool {
	if size > maxExtrapolation*a.lastSize {
		return false
	}
	return float64(a.lastTime)*float64(size)/float64(a.lastSize) <= float64(promptly)
}
