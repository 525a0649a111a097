package kinesis

import (
	"time"
)

const (
	// gridStep is the most that lies between two points of the grid.
	gridStep = 250 * time.Millisecond
	// One scan is moved by at most these. If it came forward by more, five scans could
	// fall within a second, and the shard's next owner would be throttled.
	maxEarlier, maxLater = 5 * time.Millisecond, 9 * time.Millisecond
	// iteratorLife is five minutes, less a margin.
	iteratorLife = 4 * time.Minute
)

// scan says when the next GetRecords call is wanted; the pacer says when it is
// allowed. One scan reads up to maxRecords, in several calls if our own Limit
// cuts it short. It does no I/O.
type scan struct {
	interval, maxInterval time.Duration
	origin                time.Time // of the grid; zero for none
	rescan                bool
	maxRecords            int

	began   time.Time     // this scan
	records int           // read so far in this scan
	idle    time.Duration // the wait after the last scan, if that found the shard empty and caught up
	due     time.Time     // of the next call
	urgent  bool          // the next call need not be evenly spaced
	behind  bool          // the shard has a backlog
}

// after returns the scan that follows a successful call, begun at the given time.
func (s scan) after(began time.Time, records, limit int, lag time.Duration) scan {
	first, full := s.began.IsZero(), records >= limit
	if s.records == 0 {
		s.began = began
	}
	s.records += records
	s.behind = full || records > 0 && lag > s.interval
	if s.records == 0 && lag <= s.interval {
		s.idle = max(s.interval, min(2*s.idle, s.maxInterval))
	} else {
		s.idle = 0
	}
	switch wait := max(s.interval, s.idle); {
	case s.rescan && lag > s.interval:
		// The small first call should not cost a backlog a fifth of a second.
		s.records, s.urgent = 0, first && full && limit < s.maxRecords && lag > 2*time.Second
	case records == 0 && lag > 0 && wait > iteratorLife: // a new iterator would cross the same empty stretch again
	case !full || s.records >= s.maxRecords:
		s.records, s.due = 0, s.onGrid(s.began.Add(wait))
	}
	return s
}

// onGrid moves a time towards the grid, the quicker way. Its step divides the interval, so a scan that is on the grid stays there.
func (s scan) onGrid(t time.Time) time.Time {
	if s.origin.IsZero() {
		return t
	}
	step := s.interval / ((s.interval + gridStep - 1) / gridStep)
	past := t.Sub(s.origin) % step
	if past/maxEarlier > (step-past)/maxLater {
		return t.Add(min(step-past, maxLater))
	}
	return t.Add(-min(past, maxEarlier))
}
