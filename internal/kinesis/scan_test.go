package kinesis

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/retry"
)

func TestWhenTheNextCallIsWanted(t *testing.T) {
	const interval, limit = time.Minute, 100
	for name, c := range map[string]struct {
		before         scan
		records        int
		lag            time.Duration
		due            time.Time // zero for at once
		behind, urgent bool
	}{
		"empty":                        {due: now.Add(interval)},
		"a few records":                {records: 5, due: now.Add(interval)},
		"cut short by our Limit":       {records: limit, behind: true},
		"the scan's last records":      {before: scan{began: ago(time.Second), records: 900}, records: limit, behind: true, due: ago(time.Second).Add(interval)},
		"behind":                       {records: 5, lag: time.Hour, behind: true, due: now.Add(interval)},
		"behind, with rescans":         {before: scan{rescan: true}, records: 5, lag: time.Hour, behind: true},
		"empty again, with a maximum":  {before: scan{maxInterval: 3 * interval, idle: interval}, due: now.Add(2 * interval)},
		"empty, at the maximum":        {before: scan{maxInterval: 3 * interval, idle: 2 * interval}, due: now.Add(3 * interval)},
		"a record after a quiet spell": {before: scan{maxInterval: 3 * interval, idle: 3 * interval}, records: 1, due: now.Add(interval)},
		"just past the grid":           {before: scan{grid: retry.Grid{Origin: ago(time.Hour + 40*time.Millisecond)}}, due: now.Add(interval - maxEarlier)},
		"just before the grid":         {before: scan{grid: retry.Grid{Origin: ago(time.Hour - 40*time.Millisecond)}}, due: now.Add(interval + maxLater)},
		"on the grid":                  {before: scan{grid: retry.Grid{Origin: ago(time.Hour)}}, due: now.Add(interval)},
		"nearly caught up":             {before: scan{rescan: true}, records: 5, lag: time.Second, due: now.Add(interval)},
		"a backlog's first call":       {before: scan{rescan: true}, records: limit, lag: time.Hour, behind: true, urgent: true},
		"a backlog's later call":       {before: scan{rescan: true, began: ago(time.Second)}, records: limit, lag: time.Hour, behind: true},
	} {
		c.before.interval, c.before.maxRecords = interval, 1000
		got := c.before.after(now, c.records, limit, c.lag)
		assert.Equal(t, c.due, got.due, name)
		assert.Equal(t, []bool{c.behind, c.urgent}, []bool{got.behind, got.urgent}, name)
	}
}

func TestWhenTheNextCallIsAllowed(t *testing.T) {
	for name, c := range map[string]struct {
		replies []int // their bytes, all at the same moment
		urgent  bool
		want    time.Duration
	}{
		"evenly spaced":       {[]int{0}, false, callSpacing},
		"urgent":              {[]int{0}, true, time.Millisecond},
		"five calls a second": {[]int{0, 0, 0, 0, 0}, true, 5 * callSpacing},
		"2 MiB a second":      {[]int{6 << 20}, true, 3*time.Second + time.Millisecond},
	} {
		p := newPacer(now)
		for _, bytes := range c.replies {
			p.replied(now, now, bytes, false)
		}
		assert.Equal(t, c.want, p.next(c.urgent).Sub(now), name)
	}
}

func TestScansThatMoveToTheGridLeaveRoomForTheNextOwner(t *testing.T) {
	const interval, quickestHandover = 250 * time.Millisecond, 20 * time.Millisecond
	for phase := time.Duration(0); phase < interval; phase += time.Millisecond {
		s, calls := scan{interval: interval, maxRecords: 1000, grid: retry.Grid{Origin: ago(phase)}}, []time.Time{now}
		for i := range 20 {
			s = s.after(calls[i], 0, 100, 0)
			if calls = append(calls, s.due); i >= 3 {
				assert.GreaterOrEqual(t, s.due.Sub(calls[i-3])+quickestHandover, time.Second)
			}
		}
		assert.Zero(t, s.due.Sub(s.grid.Origin)%interval)
	}
}

func TestAQuietShardJoinsTheOthersWithoutLeavingItsIntervals(t *testing.T) {
	const interval, longest = 250 * time.Millisecond, 1900 * time.Millisecond
	for phase := time.Duration(0); phase < longest; phase += 7 * time.Millisecond {
		s := scan{interval: interval, maxInterval: longest, idle: longest, grid: retry.Grid{Origin: ago(phase)}, due: now}
		for range 2 {
			began := s.due.Add(time.Millisecond) // a timer fires late
			s = s.after(began, 0, 100, 0)
			assert.WithinRange(t, s.due, began.Add(interval), began.Add(longest))
		}
		assert.Zero(t, s.due.Sub(s.grid.Origin)%longest)
	}
}
