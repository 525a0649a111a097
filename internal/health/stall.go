package health

import "time"

// StallMargin is how much longer than the max age a shard must stand still to be stalled.
const StallMargin = 30 * time.Second

// Sign is what one look at a shard shows.
type Sign int

// From worst to best.
const (
	Still    Sign = iota
	Excused       // it waits as it was asked to, or works on its way to a record
	Advanced      // or was found caught up
)

// StallClock times how long a shard has stood still. An excuse stops the clock but
// does not reset it, so a shard that keeps falling back to the same place is found out.
type StallClock struct {
	// Proven says that the shard has advanced, or been excused for more than a moment.
	Proven         bool
	still, excused time.Duration
}

// Look takes in what the time since the last look has brought.
func (c *StallClock) Look(sign Sign, elapsed time.Duration) {
	switch sign {
	case Advanced:
		*c = StallClock{Proven: true}
	case Excused:
		c.excused += elapsed
		c.Proven = c.Proven || c.excused >= StallMargin/6
	case Still:
		c.still, c.excused = c.still+elapsed, 0
	}
}

// Revoke takes back an excuse: the shard has stood still for at least so long.
func (c *StallClock) Revoke(still time.Duration) { c.still = max(c.still, still) }

// StillFor is 0 while the shard is excused.
func (c *StallClock) StillFor() time.Duration {
	if c.excused > 0 {
		return 0
	}
	return c.still
}
