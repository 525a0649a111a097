package health

import (
	"time"

	"github.com/kinlease/kinlease/internal/source"
)

// Shard is a shard's goroutine, as the watch sees it. Its methods run none of the application's code.
type Shard interface {
	Look() Look
	Describe() Subject
}

// Look is a shard at one moment. The counts are since the claim.
type Look struct {
	// Steps counts acknowledged records and stored checkpoints, and CaughtUp the empty replies from the tip.
	Steps, CaughtUp int64
	Calls           int64 // handler calls that have returned

	// Held means that the lease is claimed and being read, and Idle that no record waits for anything.
	Held, Idle bool
	// Excused means that the shard waits as it should: for its next scan, a batch to
	// fill, an Ack that is not overdue, or another owner's drain.
	Excused bool
	// Queued means that the shard waits behind other shards to be pulled, and NeedsMemory for bytes.
	// TakesTurns means that it uses the bytes that others wait for.
	Queued, NeedsMemory, TakesTurns bool
	// PastFailure means that no failed record holds the shard up.
	PastFailure bool

	// WaitsFor is what the shard is waiting for, unless that is AWS. Record is the one concerned, if known.
	WaitsFor error
	Record   *source.Record
	// BusyFor is how long a call of the application's code has been running. Nothing excuses that.
	BusyFor time.Duration
	// Retrying means that the call has failed before, and InBatch that it may answer its records one by one.
	Retrying, InBatch bool
}

// advancedSince reports whether the shard has advanced, or been found caught up.
func (l Look) advancedSince(before Look) bool {
	return l.Steps > before.Steps || l.Idle && l.CaughtUp > before.CaughtUp
}

// sign is what the time between two looks has brought.
type sign int

const (
	still sign = iota
	excused
	advanced
)

// stallClock times how long a shard has stood still. An excuse stops the clock but
// does not reset it, so a shard that keeps falling back to the same place is found out.
type stallClock struct {
	still   time.Duration
	excused bool
	// unadvanced runs through excuses too.
	unadvanced time.Duration
}

func (c *stallClock) tick(s sign, elapsed time.Duration) {
	c.excused = s == excused
	c.unadvanced += elapsed
	switch s {
	case advanced:
		*c = stallClock{}
	case still:
		c.still += elapsed
	}
}

// stillFor is 0 while the shard is excused, unless a call is running.
func (c *stallClock) stillFor(look Look) time.Duration {
	busy := look.BusyFor
	if look.Retrying || look.InBatch {
		busy = min(busy, c.unadvanced)
	}
	if c.excused {
		return busy
	}
	return max(c.still, busy)
}
