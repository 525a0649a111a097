package position

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// LeastRetention is the shortest that Kinesis allows.
const LeastRetention = 24 * time.Hour

// Retention is what is known of how far back a stream's records reach. The zero value knows nothing.
type Retention struct {
	Period time.Duration
	// ExpiredBefore is how far an earlier, shorter period may have trimmed the stream.
	ExpiredBefore time.Time
}

// RetentionOf returns a stream's.
func RetentionOf(stream model.Stream) Retention {
	return Retention{Period: stream.Retention, ExpiredBefore: stream.ExpiredBefore}
}

// WithRetention returns a stream whose retention has just been found to be period. A longer period brings
// no record back, and nothing says when it was set, so the shorter one is taken to have held until now.
func WithRetention(stream model.Stream, period time.Duration, now time.Time) model.Stream {
	if stream.Retention > 0 && period > stream.Retention {
		stream.ExpiredBefore = model.Later(stream.ExpiredBefore, now.Add(-stream.Retention))
	}
	stream.Retention = period
	return stream
}

// Outlived reports whether a time is beyond the present period. It is false if either is unknown.
func (r Retention) Outlived(t, now time.Time) bool {
	return r.Period > 0 && !t.IsZero() && now.Sub(t) > r.Period
}

// Horizon returns the time from which every record should still be there.
func (r Retention) Horizon(now time.Time) time.Time {
	return model.Later(r.ExpiredBefore, now.Add(-r.Period))
}

// Risk is how likely it is that records which are owed have expired. A witness shows that they have
// not: a record from before those that are owed, which Kinesis still has.
type Risk int

// From least to greatest.
const (
	// Safe means that no retention that Kinesis allows can have expired them.
	Safe Risk = iota
	// Unlikely means that only a shorter retention that nobody saw can have.
	Unlikely
	// Unproved means that a shorter retention of the past may have, or that their age is unknown.
	Unproved
	// Expired means that they are beyond the retention as last seen, which may have been raised since.
	Expired
)

// Margin is how far Kinesis's clock and arrival times are doubted. It shrinks with a retention
// as short as a test's, or every record would be at risk.
func (r Retention) Margin() time.Duration { return min(LateMargin, r.Period/10) }

// Risk judges the records from a time on. The time is zero if it is unknown.
func (r Retention) Risk(owedSince, now time.Time) Risk {
	owedSince = lessMargin(owedSince, r.Margin()) // the clock that trims may be ahead of now
	switch {
	case r.Period == 0:
		return Safe
	case r.Outlived(owedSince, now):
		return Expired
	case owedSince.IsZero(), owedSince.Before(r.ExpiredBefore):
		return Unproved
	case now.Sub(owedSince) > LeastRetention:
		return Unlikely
	}
	return Safe
}

// Witness is the result of looking for a record from before those that are owed.
type Witness int

// The results.
const (
	WitnessUnknown Witness = iota // Kinesis was not asked, or did not say
	WitnessFound
	WitnessGone
)

// PossibleGap reports whether records that are owed may be gone. checkpoint is the record before them.
func (r Retention) PossibleGap(risk Risk, witness Witness, checkpoint model.Checkpoint, now time.Time) bool {
	switch risk {
	case Expired, Unproved:
		return witness != WitnessFound
	case Unlikely: // the checkpoint's record is gone, though no retention that is known explains that
		return witness == WitnessGone && checkpoint.Arrival.After(r.Horizon(now).Add(LateMargin))
	}
	return false
}
