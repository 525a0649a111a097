package scenarios

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const day = 24 * time.Hour

// runFor runs a client for a while, and returns the numbers of the records that it was given.
func runFor(r *rig.Rig, d time.Duration, options ...kinlease.Option) []int {
	r.T.Helper()
	c := r.Start(fmt.Sprint("client-", len(r.Clients())), options...)
	time.Sleep(d)
	require.NoError(r.T, c.Stop())
	return r.DeliveredTo(c.Name)
}

func setRetention(r *rig.Rig, retention time.Duration) {
	r.T.Helper()
	require.NoError(r.T, r.Kinesis.SetRetention(rig.Stream, retention))
}

// A record is read, the fleet stops, and an hour later another record comes. The fleet is back after 30 h.
func TestAGapIsReportedUnlessTheRetentionWasRaisedInTime(t *testing.T) {
	type outage struct {
		during func(*rig.Rig) // takes 29 h
		lost   bool
	}
	rig.Each(t, map[string]outage{
		"raised too late": {func(r *rig.Rig) {
			time.Sleep(29 * time.Hour)
			setRetention(r, 7*day)
		}, true},
		"raised too late, and then again": {func(r *rig.Rig) {
			time.Sleep(28 * time.Hour)
			setRetention(r, 2*day)
			paused := r.New("paused")
			paused.Pause()
			paused.Go(nil)
			time.Sleep(5 * time.Second)
			require.NoError(r.T, paused.Stop())
			time.Sleep(time.Hour)
			setRetention(r, 7*day)
		}, true},
		"raised in time, as a retained record shows": {func(r *rig.Rig) {
			setRetention(r, 7*day)
			time.Sleep(29 * time.Hour)
		}, false},
	}, func(t *testing.T, o outage) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(1)
			require.Equal(t, []int{0}, runFor(r, 3*time.Second))
			time.Sleep(time.Hour)
			r.Put(1)
			o.during(r)
			r.Put(1)
			assert.Equal(t, o.lost, !slices.Contains(runFor(r, 10*time.Second), 1), "the record has expired")
			assert.Equal(t, o.lost, len(r.Gaps()) > 0, "a gap is reported: %v", r.Gaps())

			reports := len(r.Gaps())
			r.Put(1)
			assert.Equal(t, []int{3}, runFor(r, 10*time.Second))
			assert.Len(t, r.Gaps(), reports, "a gap that has been passed is reported again")
		})
	})
}

func TestAStoredRetentionShowsThatItWasRaisedInTime(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		runFor(r, 20*time.Second) // the shard has no record that could be a witness
		setRetention(r, 7*day)
		time.Sleep(time.Hour)
		runFor(r, 100*time.Millisecond)
		time.Sleep(30 * time.Hour)
		r.Put(1)
		assert.Equal(t, []int{0}, runFor(r, 10*time.Second))
		assert.Empty(t, r.Gaps())
	})
}

func TestARetainedRecordShowsARaiseThatTheClientHasYetToSee(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		runFor(r, 3*time.Second)
		r.Put(1)
		time.Sleep(day - 15*time.Second)
		c := r.New("a")
		c.Pause()
		c.Go(nil)
		time.Sleep(5 * time.Second)
		setRetention(r, 7*day)
		time.Sleep(20 * time.Second)
		c.Resume()
		r.AwaitExactlyOnce(10 * time.Second)
		assert.Empty(t, r.Gaps())
	})
}

func TestABacklogThatExpiresBeforeItsFirstReadIsAGap(t *testing.T) {
	rig.Each(t, map[string]time.Duration{"old": day - 30*time.Minute, "young": time.Hour}, func(t *testing.T, age time.Duration) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(1)
			time.Sleep(age)
			c := r.New("a", rig.SlowTimers(5*time.Minute)...)
			c.Pause()
			c.Go(nil)
			time.Sleep(time.Hour)
			r.Put(1)
			c.Resume()
			time.Sleep(time.Minute)
			lost := age+time.Hour > day
			assert.Equal(t, lost, !slices.Contains(r.IDs(), 0))
			assert.Equal(t, lost, len(r.Gaps()) > 0, r.Gaps())
		})
	})
}

func TestAFirstStartOnAnOldStreamIsNoGap(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		time.Sleep(3 * day)
		r.Split(rig.Shard0)
		r.Put(10)
		assert.ElementsMatch(t, rig.Span(10, 20), runFor(r, 10*time.Second))
		assert.Empty(t, r.Gaps())
	})
}

func TestRecordsThatExpireBetweenAParentAndItsChildAreAGap(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.PutTo(rig.Shard0, "0")
		low, _ := r.Split(rig.Shard0)
		r.PutTo(low, "1")
		time.Sleep(day - time.Hour)
		r.PutTo(low, "2")
		require.ErrorIs(t, r.New("a").Go(rig.Failing(1)).Wait(time.Minute), rig.ErrBoom)
		require.Empty(t, r.Gaps())
		time.Sleep(2 * time.Hour)
		assert.Equal(t, []int{2}, runFor(r, 20*time.Second))
		assert.NotEmpty(t, r.ErrorsContaining(kinlease.ErrPossibleGap.Error()+": "+low))
	})
}

func TestAFailureWhoseRecordHasExpiredClears(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(2)
		require.ErrorIs(t, r.New("a").Go(rig.Failing(1)).Wait(time.Minute), rig.ErrBoom)
		require.NotEmpty(t, storedFailure(r, rig.Shard0))
		time.Sleep(day + time.Hour)
		assert.Empty(t, runFor(r, 20*time.Second))
		assert.NotEmpty(t, r.Gaps())
		assert.Empty(t, storedFailure(r, rig.Shard0))
	})
}

func TestAQuietStretchIsCrossedOnlyOnce(t *testing.T) {
	rig.Each(t, map[string]bool{"by the table": false, "by a sink that is ahead of it": true}, func(t *testing.T, withSink bool) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(1)
			options := []kinlease.Option{kinlease.WithImmediateRescan()}
			if withSink {
				options = append(options, sinkAt(r, rig.Shard0, 0, 0).option())
			}
			time.Sleep(10 * time.Hour)
			runFor(r, 20*time.Second, options...)
			for range 3 { // these end before they have a word of their own to say
				runFor(r, 150*time.Millisecond, options...)
			}
			r.Put(1)
			assert.Equal(t, []int{1}, runFor(r, 2*time.Second, options...))
		}, answering(kinesis.Answers{EmptySpan: 10 * time.Minute}))
	})
}
