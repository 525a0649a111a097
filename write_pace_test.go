package kinlease

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhenACheckpointIsAllowed(t *testing.T) {
	const period = 5 * time.Second
	at := func(seconds int) time.Time { return time.Unix(1_700_000_000+int64(seconds), 0) }
	throttled := func(w *writePace) { w.throttled(period, at(0)); w.throttled(period, at(1)); w.throttled(period, at(5)) }
	for name, c := range map[string]struct {
		before          func(*writePace)
		periods, second int
		want            bool
	}{
		"never throttled":           {func(*writePace) {}, 1, 0, true},
		"a release on a calm table": {func(w *writePace) { w.pauseCheckpoints(at(0)) }, 1, 0, true},
		"just throttled":            {throttled, 4, 6, false},
		"slowed down":               {throttled, 3, 7, false},
		"its turn":                  {throttled, 4, 7, true},
		"behind a release":          {func(w *writePace) { throttled(w); w.pauseCheckpoints(at(7)) }, 4, 8, false},
		"but not for ever":          {func(w *writePace) { throttled(w); w.pauseCheckpoints(at(7)) }, maxSlowdown, 8, true},
		"recovered":                 {throttled, 1, 45, true},
	} {
		var w writePace
		c.before(&w)
		assert.Equal(t, c.want, w.allows(c.periods, at(c.second)), name)
	}
}
