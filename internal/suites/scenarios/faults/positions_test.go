package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var fromLatest = kinlease.WithStartPosition(kinlease.Latest())

func TestCase05LatestOnAQuietShardSurvivesACrash(t *testing.T) {
	each(t, map[string]func(*rig.Client) bool{
		"just joined": func(c *rig.Client) bool { return c.Status().Joined },
		"reading": func(c *rig.Client) bool {
			return slices.ContainsFunc(c.Status().Shards, func(s kinlease.Shard) bool { return !s.LastFetch.IsZero() })
		},
	}, func(t *testing.T, reached func(*rig.Client) bool) {
		playBoth(t, 1, func(t *testing.T, s *scene) {
			s.putTo(shard0, "too old")
			time.Sleep(2 * time.Second)
			a := s.start("a", fromLatest)
			s.Until(3*time.Second, "the moment of the crash", func() bool { return reached(a) })
			a.Kill()
			s.putTo(shard0, "one", "two")
			time.Sleep(time.Minute)
			s.start("b", fromLatest)
			s.awaitDeliveries(2, takeover+time.Second)
			assert.Equal(t, []string{"one", "two"}, s.data(""))
		})
	})
}

func TestCase06LatestMissesNothingInChildrenFoundLate(t *testing.T) {
	playBoth(t, 1, func(t *testing.T, s *scene) {
		s.putTo(shard0, "too old")
		time.Sleep(2 * time.Second)
		s.start("a", fromLatest, kinlease.WithShardCheckFrequency(30*time.Second), kinlease.WithClientRecordMaxAge(time.Minute))
		time.Sleep(3 * time.Second)
		s.split(shard0)
		s.Put(50)
		time.Sleep(20 * time.Second)
		require.Empty(t, s.Deliveries(), "the children were found too soon for this test")
		s.exactlyOnce(time.Minute)
		assert.Len(t, s.Deliveries(), 50)
	})
}

func TestCase07ASkewedClockCausesNoErrorGapOrTheft(t *testing.T) {
	each(t, map[string]time.Duration{"host fast": -2 * time.Minute, "host slow": 2 * time.Minute}, func(t *testing.T, offset time.Duration) {
		each(t, map[string]func(*scene) kinlease.Position{
			"Latest":            func(*scene) kinlease.Position { return kinlease.Latest() },
			"AtTime by Kinesis": func(s *scene) kinlease.Position { return kinlease.AtTime(s.Now()) },
			"AtTime by host":    func(*scene) kinlease.Position { return kinlease.AtTime(time.Now()) },
		}, func(t *testing.T, position func(*scene) kinlease.Position) {
			play(t, 2, func(t *testing.T, s *scene) {
				time.Sleep(time.Hour)
				s.SetClockOffset(offset)
				s.putTo(shard0, "too old")
				time.Sleep(5 * time.Minute)
				stop := s.Produce(10, 100*time.Millisecond)
				s.fleet(2, 2, nil, kinlease.WithStartPosition(position(s)), kinlease.WithScanInterval(time.Second))
				from := time.Now().Add(time.Millisecond)
				time.Sleep(rig.MaxAge + 2*rig.Check)
				stop()
				s.exactlyOnce(2 * time.Second)
				assert.NotContains(t, s.data(""), "too old")
				assert.Empty(t, s.Moves(from))
				assert.Empty(t, s.troubles(""))
			})
		})
	})
}

// trimmings are the two things that Kinesis might do with an expired sequence number.
var trimmings = map[string]bool{"accepted": false, "refused": true}

func TestCase25RecordsThatExpiredUnreadAreAGap(t *testing.T) {
	each(t, trimmings, func(t *testing.T, refuse bool) {
		playBoth(t, 1, func(t *testing.T, s *scene) {
			s.putTo(shard0, "read")
			a := s.start("a")
			s.awaitDeliveries(1, 3*time.Second)
			require.NoError(t, a.Stop())
			s.putTo(shard0, "expires")
			time.Sleep(20 * time.Hour)
			s.putTo(shard0, "oldest")
			time.Sleep(5 * time.Hour)
			s.putTo(shard0, "newest")
			s.start("b")
			s.awaitDeliveries(3, time.Second)
			time.Sleep(time.Second)
			assert.Equal(t, []string{"oldest", "newest"}, s.data("b"))
			assert.Len(t, s.gaps(), 1)
		}, func(o *fake.Options) { o.Kinesis.RefuseTrimmed = refuse })
	})
}

func TestCase25AnIdleShardsOldCheckpointIsNoGap(t *testing.T) {
	const period, retention = 10 * time.Minute, 2 * time.Hour
	each(t, map[string]func(*rig.Client){
		"stop":  func(c *rig.Client) { assert.NoError(t, c.Stop()) },
		"crash": (*rig.Client).Kill,
	}, func(t *testing.T, end func(*rig.Client)) {
		playBoth(t, 1, func(t *testing.T, s *scene) {
			s.options = append(unhurried(period), s.options...)
			s.putTo(shard0, "read")
			a := s.start("a")
			time.Sleep(retention + period + time.Minute)
			end(a)
			s.putTo(shard0, "next")
			time.Sleep(time.Minute)
			b := s.start("b")
			time.Sleep(8 * period)
			require.Equal(t, []string{"read", "next"}, s.data(""))
			assert.Less(t, s.Deliveries()[1].At.Sub(b.Events("Acquired")[0].At), time.Second)
			assert.Empty(t, s.gaps())
		}, func(o *fake.Options) { o.Kinesis.RefuseTrimmed, o.Kinesis.Retention = true, retention })
	})
}

func TestARecreatedStreamIsReadFromItsOldestRecord(t *testing.T) {
	type recreation struct {
		stopped bool
		absent  time.Duration
		shards  int
	}
	each(t, map[string]recreation{
		"while stopped":                  {stopped: true, shards: 2},
		"while running, at once":         {shards: 2},
		"while running, after a while":   {absent: 2 * rig.MaxAge, shards: 3},
		"while running, with less to it": {shards: 1},
	}, func(t *testing.T, v recreation) {
		playBoth(t, 2, func(t *testing.T, s *scene) {
			fleet := s.fleet(2, 2, nil, fromLatest)
			s.Put(20)
			s.AwaitAll(7 * time.Second)
			time.Sleep(committed)
			if v.stopped {
				require.NoError(t, fleet[1].Stop())
				require.NoError(t, fleet[0].Stop())
			}
			require.NoError(t, s.Kinesis.DeleteStream(rig.Stream))
			time.Sleep(v.absent)
			require.NoError(t, s.Kinesis.CreateStream(rig.Stream, v.shards))
			s.Put(60)
			if v.stopped {
				time.Sleep(time.Minute)
				s.start("c", fromLatest)
			}
			s.exactlyOnce(10 * time.Second)
			all := s.Deliveries()
			for _, d := range all[20:] {
				require.NotEqual(t, all[0].StreamID, d.StreamID)
			}
			assert.NotEmpty(t, s.troubles("was deleted and recreated"))
			s.Settle(v.shards)
			s.Until(5*time.Second, "the old stream's rows are deleted", func() bool { return len(s.deletions("lease#")) == 2 })
		})
	})
}
