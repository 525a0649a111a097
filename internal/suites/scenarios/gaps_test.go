package scenarios

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestRecordsThatExpiredUnreadAreReported(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		c := r.Start("a")
		r.AwaitAll(5 * time.Second)
		require.NoError(t, c.Stop())
		r.Put(1)
		time.Sleep(25 * time.Hour)
		r.Put(1)
		c = r.Start("b")
		r.AwaitDeliveries(2, 30*time.Second)
		assert.Equal(t, []int{0, 2}, r.IDs())
		assert.ErrorIs(t, errors.Join(c.Errors("Error")...), kinlease.ErrPossibleGap)
	})
}

func TestARecreatedStreamHasAnotherStreamID(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		c := r.Start("a")
		r.AwaitAll(5 * time.Second)
		require.NoError(t, r.Kinesis.DeleteStream(rig.Stream))
		require.NoError(t, r.Kinesis.CreateStream(rig.Stream, 1))
		r.Put(1)
		assert.Zero(t, r.AwaitAll(20*time.Second))
		assert.NotEqual(t, r.Deliveries()[0].StreamID, r.Deliveries()[1].StreamID)
		assert.ErrorIs(t, errors.Join(c.Errors("Error")...), kinlease.ErrPossibleGap)
	})
}

// expiredSequences are the two things that Kinesis might do with an expired sequence number.
var expiredSequences = map[string]bool{"accepted": false, "refused": true}

func TestRecordsThatExpiredUnreadAreAGap(t *testing.T) {
	rig.Each(t, expiredSequences, func(t *testing.T, refuse bool) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.PutTo(rig.Shard0, "read")
			a := r.Start("a")
			r.AwaitDeliveries(1, 3*time.Second)
			require.NoError(t, a.Stop())
			r.PutTo(rig.Shard0, "expires")
			time.Sleep(20 * time.Hour)
			r.PutTo(rig.Shard0, "oldest")
			time.Sleep(5 * time.Hour)
			r.PutTo(rig.Shard0, "newest")
			r.Start("b")
			r.AwaitDeliveries(3, time.Second)
			time.Sleep(time.Second)
			assert.Equal(t, []string{"oldest", "newest"}, r.Payloads("b"))
			assert.Len(t, r.Gaps(), 1)
		}, func(o *fake.Options) { o.Kinesis.RefuseTrimmed = refuse })
	})
}

func TestAnIdleShardsOldCheckpointIsNoGap(t *testing.T) {
	const period, retention = 10 * time.Minute, 3 * time.Hour
	rig.Each(t, map[string]func(*rig.Client){
		"stop":  func(c *rig.Client) { assert.NoError(t, c.Stop()) },
		"crash": (*rig.Client).Kill,
	}, func(t *testing.T, end func(*rig.Client)) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Options = append(rig.SlowTimers(period), r.Options...)
			r.PutTo(rig.Shard0, "read")
			a := r.Start("a")
			time.Sleep(retention + period + time.Minute)
			end(a)
			r.PutTo(rig.Shard0, "next")
			time.Sleep(time.Minute)
			b := r.Start("b")
			time.Sleep(8 * period)
			require.Equal(t, []string{"read", "next"}, r.Payloads(""))
			assert.Less(t, r.Deliveries()[1].At.Sub(b.Events("Acquired")[0].At), time.Second)
			assert.Empty(t, r.Gaps())
		}, func(o *fake.Options) { o.Kinesis.RefuseTrimmed, o.Kinesis.Retention = true, retention })
	})
}

func TestARecreatedStreamIsReadFromItsOldestRecord(t *testing.T) {
	type recreation struct {
		stopped bool
		absent  time.Duration
		shards  int
	}
	rig.Each(t, map[string]recreation{
		"while stopped":                    {stopped: true, shards: 2},
		"while running, at once":           {shards: 2},
		"while running, after a while":     {absent: 2 * rig.MaxAge, shards: 3},
		"while running, with fewer shards": {shards: 1},
	}, func(t *testing.T, v recreation) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			fleet := r.StartFleet(2, 2, nil, fromLatest)
			r.Put(20)
			r.AwaitAll(7 * time.Second)
			time.Sleep(rig.CommitWait)
			if v.stopped {
				require.NoError(t, fleet[1].Stop())
				require.NoError(t, fleet[0].Stop())
			}
			require.NoError(t, r.Kinesis.DeleteStream(rig.Stream))
			time.Sleep(v.absent)
			require.NoError(t, r.Kinesis.CreateStream(rig.Stream, v.shards))
			r.Put(60)
			if v.stopped {
				time.Sleep(time.Minute)
				r.Start("c", fromLatest)
			}
			r.AwaitExactlyOnce(10 * time.Second)
			all := r.Deliveries()
			for _, d := range all[20:] {
				require.NotEqual(t, all[0].StreamID, d.StreamID)
			}
			assert.NotEmpty(t, r.ErrorsContaining("was deleted and recreated"))
			r.Settle(v.shards)
			r.Until(5*time.Second, "the old stream's rows are deleted", func() bool { return len(r.DeletedRows("lease#")) == 2 })
		})
	})
}

func TestExpiredShardsRowsAreDeleted(t *testing.T) {
	rig.Each(t, map[string]int{"finished": 0, "unfinished": 20}, func(t *testing.T, gaps int) {
		rig.Scenario(t, 20, func(t *testing.T, r *rig.Rig) { // more rows than one pass deletes
			r.Options = []kinlease.Option{kinlease.WithScanInterval(time.Hour)}
			reshard := func() {
				for i := 0; i < 20; i += 2 {
					r.Merge(kinesis.ShardID(i), kinesis.ShardID(i+1))
				}
			}
			if gaps == 0 {
				reshard()
			}
			a := r.Start("a")
			time.Sleep(2 * time.Second)
			require.NoError(t, a.Stop())
			if gaps > 0 {
				reshard()
			}
			require.Empty(t, r.DeletedRows("lease#"))
			time.Sleep(25 * time.Hour)
			r.Start("b")
			r.Until(5*time.Second, "the parents' rows are deleted", func() bool { return len(r.DeletedRows("lease#")) == 20 })
			r.Settle(10)
			assert.Len(t, r.Rows("lease"), 10)
			assert.Len(t, r.ErrorsContaining("expired before it was read"), gaps)
		})
	})
}

func TestRecordsThatExpireUnderARunningReaderAreReported(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.SetRetention(rig.Stream, time.Hour))
		r.Produce(1, 10*time.Second)
		a := r.Start("a", kinlease.WithShardCheckFrequency(time.Minute), kinlease.WithClientRecordMaxAge(5*time.Minute),
			kinlease.WithCommitFrequency(time.Minute), kinlease.WithScanInterval(time.Minute), kinlease.WithMaxRecords(1))
		time.Sleep(time.Hour)
		assert.Empty(t, a.Events("Error"))
		time.Sleep(20 * time.Minute)
		ids := r.IDs()
		require.Greater(t, ids[len(ids)-1], len(ids), "none has expired")
		require.NotEmpty(t, a.Events("Error"))
		assert.ErrorIs(t, a.Events("Error")[0].Err, kinlease.ErrPossibleGap)
	})
}
