// Package outcome says how a lease ended, and what follows from that.
package outcome

import (
	"time"

	"github.com/kinlease/kinlease/internal/backoff"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/syncx"
)

// End is why a lease ended, or was never claimed.
type End int

// Where several hold, the later in this list is the one that counts.
const (
	HandedOver     End = iota // for a rebalance or a stop
	StopReached               // the stop position
	ShardGone                 // it has expired, or its stream was recreated
	ShardEnded                // and every record is acknowledged
	LeftOver                  // a record that failed during a stop or a drain is left to the next owner
	DrainingFailed            // the hook
	Declined                  // by the sink or the Acquired hook
	Parked
	HandedBack // by the application, with ErrLeaseLost
	Lost       // with the membership
	Fenced     // a write showed that the row is no longer this client's
	DrainTimedOut

	// The lease was not claimed.
	Unwanted
	NothingToRead
	Undescribed
	Unreleased
)

// Rule is what follows from an End.
type Rule struct {
	// Reason and Err are for the Draining and Released hooks.
	Reason health.Reason
	Err    error
	// Backoff says when this client may claim the shard again.
	Backoff backoff.Reason
	// Replan has the leader read the leases.
	Replan bool
}

var rules = [...]Rule{
	HandedOver:     {Reason: health.HandedOver},
	StopReached:    {Reason: health.HandedOver, Backoff: backoff.Failed, Replan: true},
	ShardGone:      {Reason: health.HandedOver, Backoff: backoff.Failed, Replan: true},
	ShardEnded:     {Reason: health.ShardEnded, Err: model.ErrShardEnded, Backoff: backoff.Failed, Replan: true},
	LeftOver:       {Reason: health.HandedOver, Backoff: backoff.Failed},
	DrainingFailed: {Reason: health.Declined, Backoff: backoff.Failed},
	Declined:       {Reason: health.Declined, Backoff: backoff.Declined},
	Parked:         {Reason: health.Parked, Backoff: backoff.Parked},
	HandedBack:     {Reason: health.Lost, Err: model.ErrLeaseLost, Backoff: backoff.Failed},
	Lost:           {Reason: health.Lost, Err: model.ErrLeaseLost},
	Fenced:         {Reason: health.Lost, Err: model.ErrLeaseLost, Replan: true}, // the row may have been restored
	DrainTimedOut:  {Reason: health.DrainTimeout, Err: model.ErrDrainTimeout},

	Unwanted:      {},
	NothingToRead: {Backoff: backoff.Failed, Replan: true},
	Undescribed:   {Backoff: backoff.Declined},
	// After a table restore, the row may name a live client that is not
	// reading the shard. Decline it, so that the leader gives it to that client.
	Unreleased: {Backoff: backoff.Unreleased, Replan: true},
}

// Rule returns what follows.
func (e End) Rule() Rule { return rules[e] }

// Claimed reports whether there was a lease.
func (e End) Claimed() bool { return e < Unwanted }

// Outcome is what came of a shard's goroutine. It holds no record.
type Outcome struct {
	End End
	// Paused says that the shard was given up because an operator has paused it.
	Paused bool
	// HandedBack is the application's error, if it returned ErrLeaseLost.
	HandedBack error
	// Advanced says that some record was acknowledged.
	Advanced bool
	// Consumed is how far the shard was consumed at the end.
	Consumed model.Watermark
	// Tolerance is set if the shard has parked: the count of failures for its next lease.
	Tolerance *ledger.Tolerance
	// Deadline is when the drain times out.
	Deadline time.Time
	// Stuck has the goroutines that are still in the application's code.
	Stuck []syncx.Done
}

// Add takes in a further reason for the end.
func (o *Outcome) Add(end End) { o.End = max(o.End, end) }

// Rule returns what follows. A pause is a handover to nobody, and only its reason differs.
func (o *Outcome) Rule() Rule {
	rule := o.End.Rule()
	if o.Paused && rule.Reason == health.HandedOver {
		rule.Reason = health.Paused
	}
	return rule
}
