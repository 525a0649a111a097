package progress

import (
	"cmp"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

const (
	// longestDelay is the most that a client waits before it claims a shard again.
	longestDelay = 30 * time.Second
	// longestDecline is the most that it asks for another client to take the shard instead.
	longestDecline = 10 * time.Minute
	// shortestDecline lets a leader that checks less often than this client see that it has declined.
	shortestDecline = 4 * time.Second
	shortestParking = time.Second
)

// NextClaim says when a client may claim a shard again.
type NextClaim int

// From soonest to latest.
const (
	ClaimAtOnce NextClaim = iota
	ClaimAfterParking
	ClaimLater
	LeaveToOthers // later, and only if no other client takes it
)

// History is what a client remembers of its failures, so that it is not given again and
// again what it cannot do. It outlasts a membership, and is for one goroutine at a time.
type History struct {
	checkEvery time.Duration
	shards     map[model.LeaseKey]*setback
	reading    map[string]*health.Refusal // by stream name
	claiming   health.Refusal
}

// setback is a shard whose last lease, or attempt at one, did not end well.
type setback struct {
	last                *Shard
	delay               plan.Delay
	delaying, declining retry.Backoff
	parkedFor           time.Duration
	stuck               []syncx.Done // calls of the application's code that outlived the lease
}

// NewHistory returns a History whose waits start from two check periods.
func NewHistory(checkEvery time.Duration) *History {
	return &History{checkEvery: checkEvery, shards: map[model.LeaseKey]*setback{}, reading: map[string]*health.Refusal{}}
}

// Ended takes in how a shard's goroutine ended. advanced says that it acknowledged a record.
// It returns how long it will be until the next claim.
func (h *History) Ended(shard *Shard, next NextClaim, advanced bool, stuck []syncx.Done, now time.Time) time.Duration {
	s := h.shards[shard.Key]
	if s == nil || advanced {
		s = &setback{
			delaying:  retry.Backoff{Min: 2 * h.checkEvery, Max: max(longestDelay, h.checkEvery)},
			declining: retry.Backoff{Min: max(2*h.checkEvery, shortestDecline), Max: max(longestDecline, h.checkEvery)},
		}
		h.shards[shard.Key] = s
	}
	switch s.last, s.stuck, s.delay.Until = shard, stuck, now; next {
	case LeaveToOthers:
		s.delay.Until = now.Add(s.delaying.Next())
		s.delay.DeclinedUntil = model.Later(s.delay.Until, now.Add(s.declining.Next()))
	case ClaimLater:
		s.delay.Until = now.Add(s.delaying.Next())
	case ClaimAfterParking:
		s.parkedFor = min(max(shortestParking, 2*s.parkedFor), longestDelay)
		s.delay.Until = now.Add(s.parkedFor)
	case ClaimAtOnce:
		if len(stuck) == 0 && (shard.Claimed() || s.delay.DeclinedUntil.IsZero()) {
			delete(h.shards, shard.Key)
		}
	}
	return s.delay.Until.Sub(now)
}

// Delays returns what keeps the client from claiming each shard, and forgets old setbacks.
func (h *History) Delays(now time.Time) map[model.LeaseKey]plan.Delay {
	delays := map[model.LeaseKey]plan.Delay{}
	for key, s := range h.shards {
		s.stuck = slices.DeleteFunc(s.stuck, syncx.Done.Ended)
		if s.delay.Stuck = len(s.stuck) > 0; !s.delay.Stuck && now.Sub(model.Later(s.delay.Until, s.delay.DeclinedUntil)) > 2*longestDelay {
			delete(h.shards, key)
		} else {
			delays[key] = s.delay
		}
	}
	return delays
}

// Last returns the shard as its last setback left it, or nil.
func (h *History) Last(key model.LeaseKey) *Shard {
	if s := h.shards[key]; s != nil {
		return s.last
	}
	return nil
}

// CannotRead is [health.Refusal.Refuses] for reading a stream.
func (h *History) CannotRead(stream string, failing, succeeded bool, now time.Time) bool {
	h.reading[stream] = cmp.Or(h.reading[stream], &health.Refusal{})
	return h.reading[stream].Refuses(failing, succeeded, now)
}

// Forget is for a stream that is no longer read.
func (h *History) Forget(stream string) { delete(h.reading, stream) }

// CannotClaim is [health.Refusal.Refuses] for claiming leases.
func (h *History) CannotClaim(failing, succeeded bool, now time.Time) bool {
	return h.claiming.Refuses(failing, succeeded, now)
}
