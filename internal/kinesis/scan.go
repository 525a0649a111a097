package kinesis

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

const (
	// gridStep is the most that lies between two points of the grid, for a shard that is scanned at the usual interval.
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
	grid                  retry.Grid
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
	firstCall := s.began.IsZero()
	full := records >= limit
	lagging := lag > s.interval
	if s.records == 0 {
		s.began = began
	}
	s.records += records
	s.behind = full || records > 0 && lagging
	if s.records == 0 && !lagging {
		s.idle = max(s.interval, min(2*s.idle, s.maxInterval))
	} else {
		s.idle = 0
	}

	wait := max(s.interval, s.idle)
	switch {
	case s.rescan && lagging:
		s.records = 0
		// The small first call should not cost a backlog a fifth of a second.
		s.urgent = firstCall && full && limit < s.maxRecords && lag > 2*time.Second
	case records == 0 && lag > 0 && wait > iteratorLife: // a new iterator would cross the same empty stretch again
	case !full || s.records >= s.maxRecords:
		s.records = 0
		s.due = s.dueAfter(wait)
	}
	return s
}

// dueAfter returns when the next scan begins. Shards that have reached the
// longest wait share one moment of it, whenever each of them fell quiet.
func (s scan) dueAfter(wait time.Duration) time.Time {
	due := s.began.Add(wait)
	if wait > s.interval && wait == s.maxInterval {
		return model.Later(s.grid.Floor(due, wait), s.began.Add(s.interval))
	}
	return s.towardsGrid(due)
}

// towardsGrid moves a time the quicker way. The step divides the interval, so a scan that is on the grid stays there.
func (s scan) towardsGrid(t time.Time) time.Time {
	steps := (s.interval + gridStep - 1) / gridStep
	step := s.interval / steps
	past := t.Sub(s.grid.Floor(t, step))
	if past/maxEarlier > (step-past)/maxLater {
		return t.Add(min(step-past, maxLater))
	}
	return t.Add(-min(past, maxEarlier))
}
