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
	limiter := logLimiter{}
	for _, c := range []struct {
		message            string
		second, suppressed int
		logged             bool
	}{{"a", 0, 0, true}, {"a", 1, 0, false}, {"b", 2, 0, true}, {"a", 29, 0, false}, {"a", 30, 2, true}, {"a", 60, 0, true}} {
		suppressed, logged := limiter.admit(logKey{message: c.message}, at(c.second))
		assert.Equal(t, c.logged, logged, "%v", c)
		assert.Equal(t, c.suppressed, suppressed, "%v", c)
	}
}

func TestHowLongAShardHasStoodStill(t *testing.T) {
	for name, c := range map[string]struct {
		signs  []Sign // two seconds each
		still  time.Duration
		proven bool
	}{
		"still":             {[]Sign{Still, Still}, 4 * time.Second, false},
		"since it advanced": {[]Sign{Still, Advanced, Still}, 2 * time.Second, true},
		"excused now":       {[]Sign{Still, Excused}, 0, false},
		"excused between":   {[]Sign{Still, Excused, Still}, 4 * time.Second, false},
		"long excused":      {[]Sign{Excused, Excused, Excused}, 0, true},
	} {
		var clock StallClock
		for _, sign := range c.signs {
			clock.Look(sign, 2*time.Second)
		}
		assert.Equal(t, c.still, clock.StillFor(), name)
		assert.Equal(t, c.proven, clock.Proven, name)
	}
}

func TestARefusalLastsLongerEachTimeUntilTheJobIsDone(t *testing.T) {
	var r Refusal
	for _, c := range []struct {
		second                      int
		failing, succeeded, refuses bool
	}{
		{0, false, false, false}, {1, true, false, true}, {2, false, false, false},
		{3, true, false, true}, {4, false, false, true}, {33, false, false, true}, {65, false, false, false},
		{66, true, false, true}, {67, false, false, true}, {126, false, false, true}, {127, false, true, false},
		{128, true, false, true}, {129, false, false, false},
	} {
		assert.Equal(t, c.refuses, r.Refuses(c.failing, c.succeeded, at(c.second)), "%v", c)
	}
}
