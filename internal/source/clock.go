package source

import (
	"sync"
	"time"
)

// Clock tells a service's time from the Date headers of its replies, so that the
// host's clock may be wrong. A Date is in whole seconds, so the answer is a
// range, which narrows as replies come in.
type Clock struct {
	mu               sync.Mutex
	local            time.Time // when the bounds held; zero before the first reply
	earliest, latest time.Time
}

// At bounds what the service's clock read at a moment of the host's. Before any
// reply has carried a date, it can only repeat the host's.
func (c *Clock) At(local time.Time) (earliest, latest time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.local.IsZero() {
		return local.Round(0), local.Round(0)
	}
	elapsed := local.Sub(c.local)
	return c.earliest.Add(elapsed), c.latest.Add(elapsed)
}

// Now returns a time that the service's clock has certainly reached.
func (c *Clock) Now() time.Time {
	earliest, _ := c.At(time.Now())
	return earliest
}

// Observe takes in the Date of a reply, and when its call was sent and answered by the host's clock.
func (c *Clock) Observe(date, sent, received time.Time) {
	earliest, latest := date, date.Add(time.Second+received.Sub(sent))
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.local.IsZero() {
		elapsed := received.Sub(c.local)
		low, high := c.earliest.Add(elapsed), c.latest.Add(elapsed)
		// Ranges that do not meet mean that a clock drifted or stepped: start afresh.
		if !low.After(latest) && !high.Before(earliest) {
			if low.After(earliest) {
				earliest = low
			}
			if high.Before(latest) {
				latest = high
			}
		}
	}
	c.local, c.earliest, c.latest = received, earliest, latest
}
