package health

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func at(seconds int) time.Time { return time.Unix(1_700_000_000+int64(seconds), 0) }

func TestHowLongCallsHaveBeenFailing(t *testing.T) {
	for name, c := range map[string]struct {
		calls   func(*Streak)
		seconds int // at 100
	}{
		"no calls":                    {func(*Streak) {}, 0},
		"from the first call's start": {func(s *Streak) { s.Failed(at(80), at(85)); s.Failed(at(90), at(95)) }, 20},
		"a success ends it":           {func(s *Streak) { s.Failed(at(80), at(85)); s.Succeeded(at(90)) }, 0},
		"so does a reset":             {func(s *Streak) { s.Failed(at(80), at(85)); s.Reset() }, 0},
		"not from before a success":   {func(s *Streak) { s.Succeeded(at(90)); s.Failed(at(80), at(95)) }, 10},
		"not across a long quiet":     {func(s *Streak) { s.Failed(at(0), at(1)); s.Failed(at(90), at(95)) }, 10},
	} {
		var s Streak
		c.calls(&s)
		assert.Equal(t, time.Duration(c.seconds)*time.Second, s.FailingFor(at(100)), name)
	}
}

func TestTheLogRepeatsAWarningOnlyAfterAWhile(t *testing.T) {
	var limiter LogLimiter
	for _, c := range []struct {
		stream             string
		second, suppressed int
		logged             bool
	}{{"a", 0, 0, true}, {"a", 1, 0, false}, {"b", 2, 0, true}, {"a", 29, 0, false}, {"a", 30, 2, true}, {"a", 60, 0, true}} {
		suppressed, logged := limiter.Admit(Subject{Stream: c.stream}.Has(Lapse, assert.AnError), at(c.second))
		assert.Equal(t, c.logged, logged, "%v", c)
		assert.Equal(t, c.suppressed, suppressed, "%v", c)
	}
}
