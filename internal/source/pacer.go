package source

import (
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/position"
)

// A shard's read quota is 5 calls and 2 MiB a second, shared by all its readers.
const (
	quotaBytesPerSecond = 2 << 20
	callSpacing         = 205 * time.Millisecond
)

const (
	// A reader at the full quota is never throttled itself, so it would never
	// learn of another that it starves. Now and then it leaves an opening that a
	// reader retrying at callSpacing cannot miss. This costs 1.8% of the quota.
	opening      = callSpacing + 15*time.Millisecond
	firstOpening = 1500 * time.Millisecond
	openingEvery = 12 * time.Second
	// sharingMemory is how long one throttle makes us leave an opening after every reply.
	sharingMemory = 10 * time.Second
)

// pacer says when a shard's quota allows the next call. It does no I/O.
type pacer struct {
	slot        time.Time // when the call quota allows one
	clear       time.Time // when the byte quota, or a backoff, allows one
	fastest     time.Duration
	nextOpening time.Time
	opened      time.Time // the end of the last opening
	sharedUntil time.Time
	crowded     bool // the call quota is shared too
	began       time.Time
	throttles   int // in a row
	backoff     awscall.Backoff
}

func newPacer() pacer {
	return pacer{began: time.Now(), backoff: awscall.Backoff{Min: 100 * time.Millisecond, Max: time.Second}}
}

func (p *pacer) next() time.Time { return position.Later(p.slot, p.clear) }

// alone reports whether an opening has been left, and no other reader seen of late.
func (p *pacer) alone(now time.Time) bool {
	return !p.opened.IsZero() && now.Sub(p.opened) > callSpacing && now.After(p.sharedUntil)
}

// replied accounts for a reply whose headers came at answered.
func (p *pacer) replied(sent, answered time.Time, bytes int) {
	// Kinesis counts from when it served the call. Counting from our send alone
	// would be early whenever that call had been delayed on its way.
	served, first := answered, p.nextOpening.IsZero()
	if trip := answered.Sub(sent); first {
		p.fastest, p.nextOpening = trip, answered.Add(firstOpening)
	} else {
		p.fastest = min(p.fastest, trip)
		served = answered.Add(-p.fastest)
	}
	p.throttles = 0
	p.backoff.Reset()
	p.slot = position.Later(p.slot, served).Add(callSpacing)
	p.clear = served.Add(time.Duration(bytes)*time.Second/quotaBytesPerSecond + time.Millisecond)
	if served.Before(p.sharedUntil) && p.crowded {
		p.slot = p.slot.Add(callSpacing + awscall.Jitter(callSpacing/4))
	}
	switch debt := p.clear.Sub(served); {
	case first: // it was small: too small for another reader to have noticed us
	case served.Before(p.sharedUntil) && debt > callSpacing/4:
		// Expect the other reader to take as much as we did, if that is not long.
		p.clear = p.clear.Add(max(opening, min(debt, 1200*time.Millisecond)) + awscall.Jitter(callSpacing/4))
	case p.clear.After(p.nextOpening) && p.clear.Add(opening).After(p.slot):
		p.clear = p.clear.Add(opening)
		p.nextOpening, p.opened = p.clear.Add(openingEvery), p.clear
	}
}

// throttled keeps trying at the call quota, to catch another reader's opening.
func (p *pacer) throttled(sent time.Time) {
	// In our first second, the calls in the way may be those of the shard's last owner.
	p.sharedUntil, p.crowded = sent.Add(sharingMemory), sent.Sub(p.began) > 1100*time.Millisecond
	p.slot = position.Later(p.slot, sent).Add(callSpacing + awscall.Jitter(10*time.Millisecond))
	// If refused calls count against the quota, two readers could refuse each other for ever.
	if p.throttles++; p.throttles%20 == 0 {
		p.clear = sent.Add(time.Second + awscall.Jitter(callSpacing))
	}
}

// failed backs off, and charges for bytes that Kinesis may have sent.
func (p *pacer) failed(sent, now time.Time, bytes int) {
	p.slot = position.Later(p.slot, sent).Add(callSpacing)
	p.clear = now.Add(max(p.backoff.Next(), time.Duration(bytes)*time.Second/quotaBytesPerSecond))
}
