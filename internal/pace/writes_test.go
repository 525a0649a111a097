package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhenACheckpointIsAllowed(t *testing.T) {
	const period = 5 * time.Second
	at := func(seconds int) time.Time { return time.Unix(1_700_000_000+int64(seconds), 0) }
	throttled := func(w *Writes) { w.Throttled(period, at(0)); w.Throttled(period, at(1)); w.Throttled(period, at(5)) }
	for name, c := range map[string]struct {
		before          func(*Writes)
		periods, second int
		want            bool
	}{
		"never throttled":           {func(*Writes) {}, 1, 0, true},
		"a release on a calm table": {func(w *Writes) { w.MakeWay(at(0)) }, 1, 0, true},
		"just throttled":            {throttled, 4, 6, false},
		"slowed down":               {throttled, 3, 7, false},
		"its turn":                  {throttled, 4, 7, true},
		"behind a release":          {func(w *Writes) { throttled(w); w.MakeWay(at(7)) }, 4, 8, false},
		"but not for ever":          {func(w *Writes) { throttled(w); w.MakeWay(at(7)) }, maxSlowdown, 8, true},
		"recovered":                 {throttled, 1, 45, true},
	} {
		var w Writes
		c.before(&w)
		assert.Equal(t, c.want, w.Allows(c.periods, at(c.second)), name)
	}
}
