package kinesis

import (
	"hash/crc32"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// A shard's read quota is 5 calls and 2 MiB a second, shared by all its readers.
const (
	quotaCalls          = 5
	quotaBytesPerSecond = 2 << 20
	callSpacing         = 205 * time.Millisecond
)

// A reader at the full quota is never throttled itself, so it would never learn
// of another that it starves. So a throttled reader retries on a beat, and a busy
// one now and then lets its debt end just before a beat and leaves an opening.
// Beats are by the host's clock: if clocks disagree, readers only meet later.
const (
	beat         = 250 * time.Millisecond
	openingLead  = 4 * time.Millisecond
	openingTail  = 25 * time.Millisecond
	openingShare = 100 // openings take at most one part in this many of the quota
	// sharingMemory is how long one throttle makes us take turns.
	sharingMemory = 10 * time.Second
)

// pacer says when a shard's quota allows the next call. It does no I/O.
type pacer struct {
	began   time.Time
	phase   time.Duration         // of the beat, so that shards do not retry together
	calls   [quotaCalls]time.Time // the latest, oldest first
	clear   time.Time             // when the last reply is paid for, or a backoff ends
	spaced  time.Time             // when the next call would be evenly spaced
	fastest time.Duration         // round trip
	replies int
	debt    time.Duration // of the last reply
	backoff retry.Backoff

	credit      time.Duration // for openings
	opened      int           // the value of replies at the first opening since a throttle
	sharedUntil time.Time
	crowded     bool // the call quota is shared too
	throttles   int  // in a row
}

func newPacer(shardID string, now time.Time) pacer {
	return pacer{
		began: now, phase: time.Duration(crc32.ChecksumIEEE([]byte(shardID))) % beat, credit: 2 * openingTail,
		// The first six failures in a row may be bad luck, and wait no longer than the quota asks.
		backoff: retry.Backoff{Min: 5 * time.Millisecond, Max: time.Second},
	}
}

// next returns when to call. Without hurry, calls are evenly spaced too.
func (p *pacer) next(hurry bool) time.Time {
	allowed := model.Later(p.clear, p.calls[0].Add(quotaCalls*callSpacing))
	if hurry {
		return allowed
	}
	return model.Later(allowed, p.spaced)
}

func (p *pacer) called(at time.Time) {
	copy(p.calls[:], p.calls[1:])
	p.calls[quotaCalls-1], p.spaced = at, at.Add(callSpacing)
}

func (p *pacer) untilBeat(t time.Time) time.Duration {
	return beat - (time.Duration(t.UnixNano())+p.phase)%beat
}

// alone reports whether an opening has gone unused, and no other reader been met of late.
func (p *pacer) alone(now time.Time) bool {
	return p.opened > 0 && p.replies > p.opened && now.After(p.sharedUntil)
}

// trim shortens the debt planned for a call made now, if it is time for an opening.
func (p *pacer) trim(now time.Time, debt time.Duration) time.Duration {
	trimmed := debt + p.untilBeat(now.Add(debt)) - beat - openingLead
	if p.credit+trimmed/openingShare < openingLead+openingTail || trimmed < beat || now.Before(p.sharedUntil) {
		return debt
	}
	return trimmed
}

// replied accounts for a reply whose headers came at answered.
func (p *pacer) replied(sent, answered time.Time, bytes int) {
	// Kinesis counts from when it served the call. Counting from our send alone
	// would be early whenever that call had been delayed on its way.
	served := answered
	if p.replies++; p.replies == 1 {
		p.fastest = answered.Sub(sent)
	} else {
		p.fastest = min(p.fastest, answered.Sub(sent))
		served = answered.Add(-p.fastest)
	}
	p.called(served)
	p.backoff.Reset()
	p.throttles, p.debt = 0, time.Duration(bytes)*time.Second/quotaBytesPerSecond
	p.clear = served.Add(p.debt + time.Millisecond)
	p.credit = min(p.credit+p.debt/openingShare, beat+openingTail)

	shared := served.Before(p.sharedUntil)
	if shared && p.crowded {
		p.spaced = p.spaced.Add(callSpacing + retry.Jitter(callSpacing/4))
	}
	switch opening := p.untilBeat(p.clear) + openingTail; {
	case p.replies == 1 || !p.heavy(): // too small to starve anyone, or for anyone to have noticed
	case shared: // expect the other reader to take as much as we did, if that is not long
		p.clear = p.clear.Add(max(opening, min(p.debt, time.Second)+openingTail))
	case p.debt > callSpacing && opening <= p.credit: // a smaller debt leaves gaps by itself
		p.clear, p.credit = p.clear.Add(opening), p.credit-opening
		if p.opened == 0 {
			p.opened = p.replies
		}
	}
}

func (p *pacer) heavy() bool { return p.debt > callSpacing/4 }

func (p *pacer) throttled(sent time.Time) {
	takingTurns := sent.Before(p.sharedUntil) && p.heavy()
	// In our first second, the calls in the way may be those of the shard's last owner.
	p.sharedUntil, p.crowded = sent.Add(sharingMemory), sent.Sub(p.began) > 1100*time.Millisecond
	p.opened = 0
	p.called(sent)
	const round = 40
	switch p.throttles++; {
	case takingTurns && p.throttles <= 3: // the other reader's turn must be nearly over
		p.spaced = sent.Add(callSpacing / 2)
	case p.throttles%round == 0: // if refused calls count too, two readers could refuse each other for ever
		p.spaced = sent.Add(time.Second + retry.Jitter(beat))
	case p.throttles/round%2 == 0:
		p.spaced = sent.Add(beat / 2).Add(p.untilBeat(sent.Add(beat / 2)))
	default: // the other reader may not share our beat, so drift across it
	}
}

func (p *pacer) failed(sent, now time.Time) {
	p.called(sent)
	p.clear = now.Add(p.backoff.Next())
}
