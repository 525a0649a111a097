package health

import "time"

// forgetAfter is the longest time without calls that a run of failures may span.
const forgetAfter = time.Minute

// Streak times how long one kind of call has done nothing but fail. It reads no clock.
type Streak struct {
	worked bool      // some call has succeeded
	since  time.Time // the first of the failures; zero if there are none
	latest time.Time // the last outcome, good or bad
}

// Succeeded ends the failures.
func (s *Streak) Succeeded(now time.Time) { *s = Streak{worked: true, latest: now} }

// Reset ends the failures without a success.
func (s *Streak) Reset() { s.since = time.Time{} }

// Failed notes the failure of a call that ran from began until now.
func (s *Streak) Failed(began, now time.Time) {
	switch {
	case s.since.IsZero() && began.Before(s.latest): // another call has succeeded meanwhile
		s.since = s.latest
	case s.since.IsZero() || began.Sub(s.latest) > forgetAfter:
		s.since = began
	}
	s.latest = now
}

// FailingFor is 0 if the last call succeeded.
func (s Streak) FailingFor(now time.Time) time.Duration {
	if s.since.IsZero() {
		return 0
	}
	return now.Sub(s.since)
}
