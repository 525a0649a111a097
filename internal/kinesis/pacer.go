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
// of another that it starves. So throttled readers retry at fixed ticks, and a busy
// reader now and then pauses around a tick, so that such a retry succeeds.
// Ticks are by the host's clock: if clocks disagree, that takes more tries.
const (
	tick       = 250 * time.Millisecond
	pauseLead  = 4 * time.Millisecond
	pauseTail  = 25 * time.Millisecond
	pauseShare = 100 // pauses take at most one part in this many of the quota
	// sharingMemory is how long one throttle makes us take turns.
	sharingMemory = 10 * time.Second
)

// pacer says when a shard's quota allows the next call. It does no I/O.
type pacer struct {
	began     time.Time
	phase     time.Duration         // of the tick, so that shards do not retry together
	calls     [quotaCalls]time.Time // the latest, oldest first
	allowedAt time.Time             // when the last reply is paid for, or a backoff ends
	spaced    time.Time             // when the next call would be evenly spaced
	fastest   time.Duration         // round trip
	replies   int
	cost      time.Duration // the last reply's bytes, as time of the quota
	backoff   retry.Backoff

	pauseAllowance time.Duration
	firstPause     int // the value of replies at the first pause since a throttle
	sharedUntil    time.Time
	callsShared    bool // the call quota is shared too
	throttles      int  // in a row
}

func newPacer(shardID string, now time.Time) pacer {
	return pacer{
		began: now, phase: time.Duration(crc32.ChecksumIEEE([]byte(shardID))) % tick, pauseAllowance: 2 * pauseTail,
		// The first six failures in a row may be bad luck, and wait no longer than the quota asks.
		backoff: retry.Backoff{Min: 5 * time.Millisecond, Max: time.Second},
	}
}

// next returns when to call. Unless it is urgent, calls are evenly spaced too.
func (p *pacer) next(urgent bool) time.Time {
	allowed := model.Later(p.allowedAt, p.calls[0].Add(quotaCalls*callSpacing))
	if urgent {
		return allowed
	}
	return model.Later(allowed, p.spaced)
}

func (p *pacer) called(at time.Time) {
	copy(p.calls[:], p.calls[1:])
	p.calls[quotaCalls-1], p.spaced = at, at.Add(callSpacing)
}

func (p *pacer) untilTick(t time.Time) time.Duration {
	return tick - (time.Duration(t.UnixNano())+p.phase)%tick
}

// onlyReader reports whether a pause has passed without another reader showing up, and none has lately.
func (p *pacer) onlyReader(now time.Time) bool {
	return p.firstPause > 0 && p.replies > p.firstPause && now.After(p.sharedUntil)
}

// shorten lowers the cost of a call made now so that it is paid just before a tick, if a pause is due.
func (p *pacer) shorten(now time.Time, cost time.Duration) time.Duration {
	shorter := cost + p.untilTick(now.Add(cost)) - tick - pauseLead
	if p.pauseAllowance+shorter/pauseShare < pauseLead+pauseTail || shorter < tick || now.Before(p.sharedUntil) {
		return cost
	}
	return shorter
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
	p.throttles, p.cost = 0, time.Duration(bytes)*time.Second/quotaBytesPerSecond
	p.allowedAt = served.Add(p.cost + time.Millisecond)
	p.pauseAllowance = min(p.pauseAllowance+p.cost/pauseShare, tick+pauseTail)

	shared := served.Before(p.sharedUntil)
	if shared && p.callsShared {
		p.spaced = p.spaced.Add(callSpacing + retry.Jitter(callSpacing/4))
	}
	switch pause := p.untilTick(p.allowedAt) + pauseTail; {
	case p.replies == 1 || !p.lastWasLarge(): // too small to starve anyone, or for anyone to have noticed
	case shared: // expect the other reader to take as much as we did, if that is not long
		p.allowedAt = p.allowedAt.Add(max(pause, min(p.cost, time.Second)+pauseTail))
	case p.cost > callSpacing && pause <= p.pauseAllowance: // a smaller cost leaves gaps by itself
		p.allowedAt, p.pauseAllowance = p.allowedAt.Add(pause), p.pauseAllowance-pause
		if p.firstPause == 0 {
			p.firstPause = p.replies
		}
	}
}

func (p *pacer) lastWasLarge() bool { return p.cost > callSpacing/4 }

func (p *pacer) throttled(sent time.Time) {
	takingTurns := sent.Before(p.sharedUntil) && p.lastWasLarge()
	// In our first second, the calls in the way may be those of the shard's last owner.
	p.sharedUntil, p.callsShared = sent.Add(sharingMemory), sent.Sub(p.began) > 1100*time.Millisecond
	p.firstPause = 0
	p.called(sent)
	const round = 40
	switch p.throttles++; {
	case takingTurns && p.throttles <= 3: // the other reader's turn must be nearly over
		p.spaced = sent.Add(callSpacing / 2)
	case p.throttles%round == 0: // if refused calls count too, two readers could refuse each other for ever
		p.spaced = sent.Add(time.Second + retry.Jitter(tick))
	case p.throttles/round%2 == 0:
		p.spaced = sent.Add(tick / 2).Add(p.untilTick(sent.Add(tick / 2)))
	default: // the other reader may not share our tick, so drift across it
	}
}

func (p *pacer) failed(sent, now time.Time) {
	p.called(sent)
	p.allowedAt = now.Add(p.backoff.Next())
}
