package retry

import "time"

// Grid lets many timers fall due together. Waking an idle process costs far more
// than the call that it then makes. On the zero Grid, every moment is a point.
type Grid struct {
	// Origin is a point of the grid for every step. It lies in the past.
	Origin time.Time
}

// NewGrid has a random phase for steps up to the longest, so that clients that start together do not call together.
func NewGrid(longestStep time.Duration) Grid {
	return Grid{Origin: time.Now().Add(-Jitter(longestStep))}
}

// Floor returns the last point that is not after t, of points that lie a step apart.
func (g Grid) Floor(t time.Time, step time.Duration) time.Time {
	if g.Origin.IsZero() {
		return t
	}
	past := t.Sub(g.Origin) % step
	return t.Add(-past)
}
