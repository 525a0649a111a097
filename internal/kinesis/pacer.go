package kinesis

import (
	"time"

	"github.com/kinlease/kinlease/internal/fetch"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// A shard's read quota is 5 calls and 2 MiB a second, shared by all its readers.
const (
	quotaCalls          = 5
	quotaBytesPerSecond = fetch.BytesPerSecond
	callSpacing         = 205 * time.Millisecond
	// longestReply is the quota's time for the 10 MiB that one reply can hold.
	longestReply = 5 * time.Second
)

// A reader at the full quota is never throttled itself, so it would never learn of
// another that it starves. So it pauses now and then, for long enough that a reader
// which calls twice a second gets in. That throttles us, and we take turns for a while.
const (
	pause           = 505 * time.Millisecond
	firstPauseAfter = 10 * time.Second
	pauseEvery      = 28 * time.Second

	turn, pauseAfterTurn = 2 * time.Second, 1100 * time.Millisecond
	sharedFor            = 25 * time.Second
	// briefly is for a throttle that the shard's last owner may have caused, or that was only for calls.
	briefly = 10 * time.Second
)

// pacer says when a shard's quota allows the next call. It does no I/O.
type pacer struct {
	began     time.Time
	calls     [quotaCalls]time.Time // the latest, oldest first
	allowedAt time.Time             // when the last reply is paid for, or a backoff ends
	spaced    time.Time             // when the next call would be evenly spaced
	fastest   time.Duration         // round trip
	replies   int
	backoff   retry.Backoff

	pauseAt                       time.Time // zero while the shard is not behind
	sharedUntil, callsSharedUntil time.Time
	throttles                     int // in a row
	throttledSince                time.Time
}

func newPacer(now time.Time) pacer {
	// The first six failures in a row may be bad luck, and wait no longer than the quota asks.
	return pacer{began: now, backoff: retry.Backoff{Min: 5 * time.Millisecond, Max: time.Second}}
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

// replyWorth is how much of the quota's time the next reply should use. Large replies cost the least CPU.
func (p *pacer) replyWorth(now time.Time) time.Duration {
	switch {
	case p.throttles > 0: // take as much as the other reader did
		return min(max(now.Sub(p.throttledSince), turn), longestReply)
	case now.Before(p.sharedUntil):
		return turn
	case p.pauseAt.IsZero():
		return longestReply
	}
	return min(max(p.pauseAt.Sub(now), 2*callSpacing), longestReply)
}

// replied accounts for a reply whose headers came at answered.
func (p *pacer) replied(sent, answered time.Time, bytes int, behind bool) {
	// Kinesis counts from when it served the call. Counting from our send alone
	// would be early whenever that call had been delayed on its way.
	served := answered
	if p.replies++; p.replies == 1 {
		p.fastest = answered.Sub(sent)
	} else {
		p.fastest = min(p.fastest, answered.Sub(sent))
		served = answered.Add(-p.fastest)
	}
	idle, cost := served.Sub(p.allowedAt), time.Duration(bytes)*time.Second/quotaBytesPerSecond
	p.called(served)
	p.backoff.Reset()
	p.throttles, p.allowedAt = 0, served.Add(cost+time.Millisecond)

	large := cost > callSpacing/4
	if !large && served.Before(p.callsSharedUntil) {
		p.spaced = p.spaced.Add(callSpacing + retry.Jitter(callSpacing/4))
	}
	switch {
	case !behind:
		p.pauseAt = time.Time{}
	case p.pauseAt.IsZero():
		p.pauseAt = served.Add(firstPauseAfter)
	case large && served.Before(p.sharedUntil):
		p.allowedAt = p.allowedAt.Add(min(cost, pauseAfterTurn))
		p.pauseAt = p.allowedAt.Add(firstPauseAfter)
	case idle >= pause: // a slow handler has made the pause for us
		p.pauseAt = served.Add(pauseEvery)
	case !p.allowedAt.Add(callSpacing).Before(p.pauseAt):
		p.allowedAt = p.allowedAt.Add(pause)
		p.pauseAt = p.allowedAt.Add(pauseEvery)
	}
}

func (p *pacer) throttled(sent time.Time) {
	if p.throttles++; p.throttles == 1 {
		p.throttledSince = sent
	}
	if p.sharedUntil = sent.Add(sharedFor); sent.Sub(p.began) <= longestReply {
		p.sharedUntil = sent.Add(briefly)
	}
	if sent.Sub(p.began) > 1100*time.Millisecond { // until then, the calls in the way may be the last owner's
		p.callsSharedUntil = sent.Add(briefly)
	}
	p.called(sent)
	// A reader that calls as often as we do leaves 25 ms free between calls. Steps of less than that find them.
	p.spaced = p.spaced.Add(20*time.Millisecond + retry.Jitter(4*time.Millisecond))
	// If refused calls count too, readers could refuse each other for ever. So slow down,
	// but by enough to miss another reader's pause only once one is overdue.
	if waited := sent.Sub(p.throttledSince); waited > pauseEvery+longestReply && p.throttles%10 == 0 {
		p.spaced = p.spaced.Add(time.Second + retry.Jitter(time.Second))
	} else if waited > turn+pause {
		p.spaced = p.spaced.Add(callSpacing)
	}
}

func (p *pacer) failed(sent, now time.Time) {
	p.called(sent)
	p.allowedAt = now.Add(p.backoff.Next())
}
