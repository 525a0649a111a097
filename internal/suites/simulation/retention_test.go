package simulation

import (
	"cmp"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
)

const day = 24 * time.Hour

// retention is how long the streams keep records, from a moment on.
type retention struct{ from, period time.Duration }

// drawRetention is for a scenario whose records expire. It draws the absence, and the changes of the retention.
func (s *scenario) drawRetention(d *dice) {
	periods := []time.Duration{day, 2 * day, 7 * day}
	miniature := d.percent(35)
	if miniature {
		periods = []time.Duration{time.Hour, 2 * time.Hour}
	}
	first := pick(d, periods[0], pick(d, periods...))
	outlasted := pick(d, first, pick(d, periods...))
	nearly := outlasted - d.between(0, time.Minute)
	s.absence = pick(d, outlasted/2, nearly, nearly, outlasted*3/2, 3*outlasted).Truncate(time.Second)
	s.aws.Kinesis.Retention = first

	var moments []time.Duration
	back := s.length/2 + s.absence
	for range d.below(3) {
		running := s.stretch(d.between(0, s.length))
		away := back - d.between(time.Second, s.absence*3/4)
		moments = append(moments, pick(d, running, away, away, back-time.Second))
	}
	slices.Sort(moments)
	last, lowered := first, false
	for _, at := range moments {
		period := pick(d, periods...)
		isAway := at > s.length/2 && at < back
		switch {
		case period == last:
		case period > last && lowered: // nothing may be left to show that the retention was ever lower
		case period < last && miniature && !isAway: // the library counts on a day until it has seen less
		default:
			s.retentions = append(s.retentions, retention{at, period})
			last, lowered = period, period < last
		}
	}
}

// longestGap is the longest stretch without records that a reader may have to cross.
func (s *scenario) longestGap() time.Duration {
	longest := s.aws.Kinesis.Retention
	for _, r := range s.retentions {
		longest = max(longest, r.period)
	}
	return min(s.absence, longest)
}

func (w *world) setRetention(period time.Duration) {
	w.counts["steps: the retention is changed"]++
	w.retention = period
	w.atomically(func() []event {
		for _, stream := range w.streams {
			require.NoError(w.t, w.server.Kinesis.SetRetention(stream, period))
		}
		return []event{{kind: retained, lasts: period}}
	})
}

func (c *checker) retention() time.Duration { return c.retentions[len(c.retentions)-1].period }

func (c *checker) shortestRetention() time.Duration {
	return slices.MinFunc(c.retentions, func(a, b retention) int { return cmp.Compare(a.period, b.period) }).period
}

// expiry returns when Kinesis drops what dates from a moment, if the retention changes no more.
func (c *checker) expiry(of time.Duration) (at time.Duration) {
	for i, r := range c.retentions {
		at = max(r.from, of+r.period)
		if i+1 < len(c.retentions) && at < c.retentions[i+1].from {
			break
		}
	}
	return at
}

// goneAt returns when Kinesis ceases to hold a record.
func (c *checker) goneAt(r *fate) time.Duration {
	return cmp.Or(c.shards[r.shard].deletedAt, c.expiry(r.at))
}

func (c *checker) isGone(r *fate) bool { return c.now >= c.goneAt(r) }

func (c *checker) isShardGone(s *shardState) bool {
	return s.deletedAt > 0 || s.closed && c.now >= c.expiry(s.closedAt)
}
