package kinesis

import (
	"time"

	"github.com/kinlease/kinlease/internal/kinesis/reply"
)

// provingWait is longer than a reader can take to find an event that is already in a buffer.
const provingWait = time.Second

// freshness bounds when a subscription's events were made. An event has no time of its own, and
// may have lain in any number of buffers. But a reader that has had to wait has emptied them, so
// the event that ends the wait was made after the wait began. All times are by the host's clock.
type freshness struct {
	proved time.Time // at first, when the subscription was asked for
	// A server may send idle events in quick succession, so the waits for a run of them add up.
	waitingSince time.Time
	waited       time.Duration
}

// madeAfter takes an event and the wait for it, and returns a time before the event was made.
func (f *freshness) madeAfter(event reply.Reply, waitBegan time.Time, waited time.Duration) time.Time {
	if len(event.Records) > 0 {
		*f = freshness{proved: f.proved} // a slow link makes a reader wait for old events too
		return f.proved
	}
	if f.waitingSince.IsZero() {
		f.waitingSince = waitBegan
	}
	f.waited += waited
	switch {
	case f.waited >= provingWait:
		*f = freshness{proved: f.waitingSince}
	case event.MillisBehind > 0: // crossing an empty stretch takes any number of events, so their waits prove nothing
		*f = freshness{proved: f.proved}
	}
	return f.proved
}
