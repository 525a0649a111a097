package faults

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestCase08AJoinBetweenRareCommitsRepeatsNothing(t *testing.T) {
	playBoth(t, 4, func(t *testing.T, s *scene) {
		var inHandler sync.Map
		alone := func(_ context.Context, r *kinlease.Record) error {
			_, overlap := inHandler.LoadOrStore(r.ShardID, true)
			assert.False(t, overlap, "two calls at once on %s", r.ShardID)
			time.Sleep(10 * time.Millisecond)
			inHandler.Delete(r.ShardID)
			return nil
		}
		stop := s.Produce(8, 100*time.Millisecond)
		rarely := kinlease.WithCommitFrequency(time.Minute)
		s.client("a", rarely).Go(alone)
		time.Sleep(3 * time.Second)
		s.client("b", rarely).Go(alone)
		s.Settle(4)
		time.Sleep(time.Second)
		stop()
		s.exactlyOnce(7 * time.Second)
		assert.NotEmpty(t, s.data("b"))
		assert.Empty(t, s.troubles(""))
	})
}

func TestCase09ABlockedHandlerKeepsItsShard(t *testing.T) {
	playBoth(t, 1, func(t *testing.T, s *scene) {
		blocked, open := s.gate(anyRecord)
		fleet := s.fleet(2, 1, blocked)
		stop := s.Produce(5, 100*time.Millisecond)
		time.Sleep(rig.MaxAge)
		holder, from := s.owner(shard0), time.Now()
		buffered, fetches := holder.Status().BufferedBytes, s.calls(reading)
		time.Sleep(4 * rig.MaxAge)
		assert.Len(t, s.Deliveries(), 1)
		assert.Empty(t, s.Moves(from))
		assert.Empty(t, fetches())
		assert.Equal(t, buffered, holder.Status().BufferedBytes)
		assert.InDelta(t, 5*rig.MaxAge, holder.Status().Shards[0].Lag, float64(time.Second))
		assert.True(t, fleet[0].Status().Joined && fleet[1].Status().Joined)
		open()
		stop()
		s.exactlyOnce(10 * time.Second)
	})
}

func TestCase10AClientThatWakesLateOverwritesNothingAndRejoins(t *testing.T) {
	each(t, roles, func(t *testing.T, role int) {
		playBoth(t, 2, func(t *testing.T, s *scene) {
			freezers := []*freezer{{}, {}}
			fleet := []*rig.Client{s.client("a").Go(freezers[0].handle)}
			s.Settle(2)
			fleet = append(fleet, s.client("b").Go(freezers[1].handle))
			s.Settle(2)
			stop := s.Produce(6, 100*time.Millisecond)
			s.flowing(10*time.Second, 2)
			sleeper, other := fleet[role], fleet[1-role]
			held := sleeper.Status().Shards[0]
			freezers[role].freeze(s, sleeper.Name, takeover+time.Second)
			time.Sleep(takeover)
			require.Equal(t, 2, other.Holds())
			woken := len(s.Deliveries())
			writes := s.calls(func(c fake.Call) bool { return c.Caller == sleeper.Name && calling("checkpoint", "release")(c) })
			time.Sleep(1100 * time.Millisecond)
			require.NotEmpty(t, writes(), "no old write landed")
			for _, write := range writes() {
				assert.Equal(t, "ConditionalCheckFailedException", write.Code)
			}
			s.Settle(2)
			stop()
			s.AwaitAll(10 * time.Second)
			for _, d := range s.Deliveries()[woken:] {
				require.False(t, d.ShardID == held.ShardID && d.LeaseEpoch == held.LeaseEpoch, "a record under the lost lease")
			}
			assert.ErrorIs(t, sleeper.Events("Released")[1-role].Err, kinlease.ErrLeaseLost)
		})
	})
}

// exercise takes a fleet through a start, a join, a split and the leader's
// shutdown, which between them make every kind of call. No fault that strikes
// once may cost a lease or repeat a record.
func exercise(t *testing.T, s *scene) {
	t.Helper()
	s.options = append(s.options, kinlease.WithScanInterval(time.Second))
	stop := s.Produce(10, 100*time.Millisecond)
	a := s.start("a")
	s.flowing(time.Minute, 2)
	time.Sleep(committed)
	b := s.start("b")
	s.Settle(2)
	s.split(b.Status().Shards[0].ShardID)
	s.Settle(3)
	require.NoError(t, a.Shutdown(t.Context()))
	require.NoError(t, a.Wait(time.Second))
	s.Settle(3)
	stop()
	s.exactlyOnce(30 * time.Second)
	require.NoError(t, b.Stop())
	assert.Empty(t, s.lostLeases())
	for _, lease := range s.rowsOf("lease") {
		assert.False(t, lease.Has("owner"), "%s is stranded", lease.String("id"))
	}
}

func TestCase11AWriteWhoseReplyIsLostDropsAndStrandsNothing(t *testing.T) {
	each(t, map[string]fake.Fault{
		"reset":        {Break: fake.ReplyReset},
		"silence":      {Break: fake.ReplySilence},
		"landing late": {Break: fake.Reset, Late: 1500 * time.Millisecond},
		"twice":        {Break: fake.ReplyReset, Repeat: 1500 * time.Millisecond},
	}, func(t *testing.T, fault fake.Fault) {
		play(t, 2, func(t *testing.T, s *scene) {
			struck := s.breakFirstOfEach(fault, isWrite)
			exercise(t, s)
			assert.ElementsMatch(t, struck(),
				[]string{"claim", "checkpoint", "release", "heartbeat", "register", "elect", "announce", "plan", "stream", "delete"})
		})
	})
}

func TestCase14AllFreeShardsAreClaimedInOnePass(t *testing.T) {
	play(t, 200, func(t *testing.T, s *scene) {
		plans := s.calls(calling("plan"))
		a := s.start("a", unhurried(time.Minute)...)
		time.Sleep(rig.Check)
		assert.Equal(t, 200, a.Holds())
		assert.Len(t, plans(), 1)
	})
}

func TestADoubleCrashDoesNotWaitTwice(t *testing.T) {
	each(t, map[string]time.Duration{"together": 0, "the follower first": -time.Second, "the leader first": time.Second},
		func(t *testing.T, leaderFirstBy time.Duration) {
			play(t, 3, func(t *testing.T, s *scene) {
				fleet, stop := s.busy(3, 3, kinlease.WithScanInterval(time.Second))
				first, second := fleet[0], fleet[1]
				if leaderFirstBy < 0 {
					first, second = second, first
				}
				first.Kill()
				time.Sleep(leaderFirstBy.Abs())
				second.Kill()
				took := s.Settle(3)
				t.Log(took)
				// Followers time a follower's silence only once the leader has been silent for a third of a max age.
				assert.LessOrEqual(t, took, takeover+rig.MaxAge/3)
				stop()
				s.AwaitAll(2 * time.Second)
			})
		})
}

func TestAStuckCoordinationLoopIsALapse(t *testing.T) {
	each(t, map[string]bool{"its reads fail": false, "a hook blocks it": true}, func(t *testing.T, block bool) {
		play(t, 2, func(t *testing.T, s *scene) {
			blocked, open := s.gate(func(*kinlease.Record) bool { return block })
			fleet, stop := s.busy(2, 2, kinlease.WithScanInterval(2*time.Second),
				kinlease.WithHooks(kinlease.Hooks{Error: func(ctx context.Context, _ kinlease.Event) { _ = blocked(ctx, nil) }}))
			// Heartbeats still get through, so the others would never evict it for silence alone.
			heal := s.Break(serverError, func(c fake.Call) bool { return c.Caller == "a" && c.Table == clientsTable && !isWrite(c) })
			if block {
				time.Sleep(2 * rig.Check)
				heal()
			}
			t.Log(s.Until(20*time.Second, "the other client has both shards", func() bool { return fleet[1].Holds() == 2 }))
			assert.Zero(t, fleet[0].Holds())
			assert.False(t, fleet[0].Status().Joined)
			if open(); !block {
				heal()
			}
			s.Settle(2)
			stop()
			s.exactlyOnce(3 * time.Second)
			assert.NotEmpty(t, s.troubles("could not be followed"))
		})
	})
}

func TestAShardIsNotTakenAgainWhileItsOldCallRuns(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		stop := s.Produce(10, 100*time.Millisecond)
		causes := make(chan error, 1)
		blocked, open := s.gate(anyRecord)
		a := s.client("a").Go(func(ctx context.Context, r *kinlease.Record) error {
			if r.ShardID == shard0 && r.LeaseEpoch == 1 {
				_ = blocked(ctx, r)
				causes <- context.Cause(ctx)
			}
			return nil
		})
		s.flowing(time.Second, 2)
		heal := s.Break(reset, to(fake.DynamoDB))
		time.Sleep(rig.MaxAge + time.Second)
		heal()
		s.flowing(3*time.Second, 1)
		time.Sleep(rig.MaxAge)
		assert.Len(t, s.deliveredFrom(shard0), 1)
		assert.Equal(t, 1, a.Holds())
		open()
		assert.ErrorIs(t, <-causes, kinlease.ErrLeaseLost)
		assert.LessOrEqual(t, s.Settle(2), 2*rig.Check)
		stop()
		assert.LessOrEqual(t, s.AwaitAll(2*time.Second), 1)
	})
}
