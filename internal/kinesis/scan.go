package kinesis

import (
	"time"
)

// scan says when the next GetRecords call is wanted; the pacer says when it is
// allowed. One scan reads up to maxRecords, in several calls if our own Limit
// cuts it short. It does no I/O.
type scan struct {
	interval   time.Duration
	rescan     bool
	maxRecords int

	began   time.Time
	records int       // read so far in this scan
	due     time.Time // of the next call
	urgent  bool      // the next call need not be evenly spaced
	behind  bool      // the shard has a backlog
}

// after returns the scan that follows a successful call, begun at the given time.
func (s scan) after(began time.Time, records, limit int, lag time.Duration) scan {
	first, full := s.began.IsZero(), records >= limit
	if s.records == 0 {
		s.began = began
	}
	s.records += records
	s.behind = full || records > 0 && lag > s.interval
	switch {
	case s.rescan && lag > s.interval:
		// The small first call should not cost a backlog a fifth of a second.
		s.records, s.urgent = 0, first && full && limit < s.maxRecords && lag > 2*time.Second
	case !full || s.records >= s.maxRecords:
		s.records, s.due = 0, s.began.Add(s.interval)
	}
	return s
}

// replyWorth is how much of the quota one reply should use. Large replies cost
// the least CPU, but small ones let readers that share a shard take turns.
func (s scan) replyWorth(onlyReader bool) time.Duration {
	switch {
	case onlyReader:
		return max(5*time.Second, s.interval)
	case s.rescan:
		return time.Second
	}
	return max(time.Second, s.interval)
}
