package scenarios

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestReadingBeginsAtTheStartPosition(t *testing.T) {
	type start struct {
		position func(began time.Time) kinlease.Position
		first    int
	}
	at := func(d time.Duration) func(time.Time) kinlease.Position {
		return func(began time.Time) kinlease.Position { return kinlease.AtTime(began.Add(d)) }
	}
	starts := map[string]start{
		"oldest":              {func(time.Time) kinlease.Position { return kinlease.Oldest() }, 0},
		"latest":              {func(time.Time) kinlease.Position { return kinlease.Latest() }, 20},
		"before the stream":   {at(-100 * time.Hour), 0},
		"at an arrival":       {at(time.Minute), 10},
		"just after it":       {at(time.Minute + time.Millisecond), 20},
		"still in the future": {at(2*time.Minute + 5*time.Second), 30},
	}
	rig.Each(t, starts, func(t *testing.T, s start) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			position := s.position(time.Now())
			r.Put(10)
			low, high := r.Split(rig.Shard0)
			time.Sleep(time.Minute)
			r.Put(10)
			r.Merge(low, high)
			time.Sleep(time.Minute)
			c := r.Start("a", kinlease.WithStartPosition(position))
			for range 2 {
				time.Sleep(3 * time.Second)
				r.Put(10)
			}
			time.Sleep(3 * time.Second)
			assert.ElementsMatch(t, rig.Span(s.first, 40), r.IDs())
			assert.Empty(t, c.Errors("Error"))
		})
	})
}

func TestTheStartPositionCountsOnlyAtTheFirstStart(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(5)
		time.Sleep(time.Minute)
		require.Empty(t, r.RunSuccessor(kinlease.WithStartPosition(kinlease.Latest())))
		r.Put(5)
		r.Split(rig.Shard0)
		r.Put(5)
		time.Sleep(time.Minute)
		r.Start("a", kinlease.WithStartPosition(kinlease.Oldest()))
		time.Sleep(2 * time.Second)
		assert.ElementsMatch(t, rig.Span(5, 15), r.IDs())
	})
}

func TestARecentStartTimeIsExact(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		time.Sleep(300 * time.Millisecond)
		r.Put(1)
		time.Sleep(100 * time.Millisecond)
		r.Put(1)
		assert.Equal(t, []int{1}, r.RunSuccessor(kinlease.WithStartPosition(kinlease.AtTime(time.Now()))))
	})
}

var fromLatest = kinlease.WithStartPosition(kinlease.Latest())

func TestLatestOnAQuietShardSurvivesACrash(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Client) bool{
		"just joined": func(c *rig.Client) bool { return c.Status().Joined },
		"reading": func(c *rig.Client) bool {
			return slices.ContainsFunc(c.Status().Shards, func(shard kinlease.Shard) bool { return !shard.LastFetch.IsZero() })
		},
	}, func(t *testing.T, reached func(*rig.Client) bool) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.PutTo(rig.Shard0, "too old")
			time.Sleep(2 * time.Second)
			a := r.Start("a", fromLatest)
			r.Until(3*time.Second, "the moment of the crash", func() bool { return reached(a) })
			a.Kill()
			r.PutTo(rig.Shard0, "one", "two")
			time.Sleep(time.Minute)
			r.Start("b", fromLatest)
			r.AwaitDeliveries(2, rig.Takeover+time.Second)
			assert.Equal(t, []string{"one", "two"}, r.Payloads(""))
		})
	})
}

func TestLatestMissesNothingInChildrenFoundLate(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.PutTo(rig.Shard0, "too old")
		time.Sleep(2 * time.Second)
		r.Start("a", fromLatest, kinlease.WithShardCheckFrequency(30*time.Second), kinlease.WithClientRecordMaxAge(time.Minute))
		time.Sleep(3 * time.Second)
		r.Split(rig.Shard0)
		r.Put(50)
		time.Sleep(20 * time.Second)
		require.Empty(t, r.Deliveries(), "the children were found too soon for this test")
		r.AwaitExactlyOnce(time.Minute)
		assert.Len(t, r.Deliveries(), 50)
	})
}

func TestASkewedClockCausesNoErrorGapOrTakeover(t *testing.T) {
	rig.Each(t, map[string]time.Duration{"host fast": -2 * time.Minute, "host slow": 2 * time.Minute}, func(t *testing.T, offset time.Duration) {
		rig.Each(t, map[string]func(*rig.Rig) kinlease.Position{
			"Latest":            func(*rig.Rig) kinlease.Position { return kinlease.Latest() },
			"AtTime by Kinesis": func(r *rig.Rig) kinlease.Position { return kinlease.AtTime(r.Now()) },
			"AtTime by host":    func(*rig.Rig) kinlease.Position { return kinlease.AtTime(time.Now()) },
		}, func(t *testing.T, position func(*rig.Rig) kinlease.Position) {
			rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
				time.Sleep(time.Hour)
				r.SetClockOffset(offset)
				r.PutTo(rig.Shard0, "too old")
				time.Sleep(5 * time.Minute)
				stop := r.Produce(10, 100*time.Millisecond)
				r.StartFleet(2, 2, nil, kinlease.WithStartPosition(position(r)), kinlease.WithScanInterval(time.Second))
				from := time.Now().Add(time.Millisecond)
				time.Sleep(rig.MaxAge + 2*rig.Check)
				stop()
				r.AwaitExactlyOnce(2 * time.Second)
				assert.NotContains(t, r.Payloads(""), "too old")
				assert.Empty(t, r.Moves(from))
				assert.Empty(t, r.ErrorsContaining(""))
			})
		})
	})
}
