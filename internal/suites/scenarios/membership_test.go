package scenarios

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestTakingAShardByForceWaitsTheMaxAgeAndOneCheck(t *testing.T) {
	type periods struct{ maxAge, check time.Duration }
	rig.Each(t, map[string]periods{
		"short check": {8 * time.Second, 500 * time.Millisecond},
		"long check":  {2 * time.Second, 5 * time.Second},
	}, func(t *testing.T, p periods) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			opts := []kinlease.Option{kinlease.WithClientRecordMaxAge(p.maxAge), kinlease.WithShardCheckFrequency(p.check)}
			beats := r.Calls(func(c fake.Result) bool {
				return c.Caller == "a" && c.Applied && c.Operation == "UpdateItem" && bytes.Contains(c.Body, []byte("beat"))
			})
			a := r.Start("a", opts...)
			r.AwaitHolding(a, 1)
			b := r.Start("b", opts...)
			time.Sleep(p.maxAge + 2*p.check)
			require.Empty(t, append(a.Events("Released"), b.Events("Acquired")...))
			a.Kill()
			assert.LessOrEqual(t, r.AwaitHolding(b, 1), p.maxAge+4*p.check)
			lastBeat := beats()[len(beats())-1].Time
			assert.GreaterOrEqual(t, b.Events("Acquired")[0].At.Sub(lastBeat), p.maxAge+p.check)
			assert.Greater(t, b.Status().Shards[0].LeaseEpoch, a.Events("Acquired")[0].LeaseEpoch)
		})
	})
}

func TestClientNamesNeedNotBeUnique(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(5, 200*time.Millisecond)
		r.Start("twin")
		r.Start("twin")
		r.Settle(2)
		stop()
		assert.Zero(t, r.AwaitAll(5*time.Second))
	})
}

func TestALostLeaseCancelsTheHandlerAndDoesNotEndRun(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var causes rig.List[error]
		var dead rig.DeadLetters
		r.Put(2)
		a := r.New("a", dead.Option(), kinlease.WithRetries(3, 0), kinlease.WithHooks(kinlease.Hooks{
			Draining: func(context.Context, kinlease.Event) error { t.Error("Draining ran without a lease"); return nil },
		})).Go(rig.UntilCancelled(&causes))
		r.AwaitDeliveries(1, 30*time.Second)
		r.Start("b")
		heal := r.Break(rig.Silence, rig.Between("a", fake.DynamoDB))
		assert.LessOrEqual(t, r.Until(10*time.Second, "the handler's context ends", func() bool { return causes.Len() == 1 }), rig.MaxAge+10*time.Millisecond)
		assert.False(t, a.Status().Joined)
		r.AwaitAll(10 * time.Second)
		heal()
		r.Until(10*time.Second, "a has joined again", func() bool { return a.Status().Joined })
		assert.Equal(t, []error{kinlease.ErrLeaseLost}, causes.All())
		assert.Equal(t, []error{kinlease.ErrLeaseLost}, a.Errors("Released"))
		assert.Equal(t, []int{0, 0, 1}, r.IDs())
		assert.Empty(t, dead.IDs.All())
		assert.NoError(t, a.Stop())
	})
}

func TestAClientFrozenPastItsMaxAgeOverwritesNothingAndRejoins(t *testing.T) {
	rig.Each(t, rig.Roles, func(t *testing.T, role int) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			freezers := []*rig.Freezer{{}, {}}
			fleet := []*rig.Client{r.New("a").Go(freezers[0].Handle)}
			r.Settle(2)
			fleet = append(fleet, r.New("b").Go(freezers[1].Handle))
			r.Settle(2)
			stop := r.Produce(6, 100*time.Millisecond)
			r.AwaitShardsDelivering(2, 10*time.Second)
			frozen, other := fleet[role], fleet[1-role]
			held := frozen.Status().Shards[0]
			freezers[role].Freeze(r, frozen.Name, rig.Takeover+time.Second)
			time.Sleep(rig.Takeover)
			require.Equal(t, 2, other.Holds())
			woken := len(r.Deliveries())
			writes := r.CallsMatching(func(c fake.Call) bool { return c.Caller == frozen.Name && rig.Calling("checkpoint", "release")(c) })
			time.Sleep(1100 * time.Millisecond)
			require.NotEmpty(t, writes(), "no old write landed")
			for _, write := range writes() {
				assert.Equal(t, "ConditionalCheckFailedException", write.Code)
			}
			r.Settle(2)
			stop()
			r.AwaitAll(10 * time.Second)
			for _, d := range r.Deliveries()[woken:] {
				require.False(t, d.ShardID == held.ShardID && d.LeaseEpoch == held.LeaseEpoch, "a record under the lost lease")
			}
			assert.ErrorIs(t, frozen.Events("Released")[1-role].Err, kinlease.ErrLeaseLost)
		})
	})
}

func TestADoubleCrashDoesNotWaitTwice(t *testing.T) {
	rig.Each(t, map[string]time.Duration{"together": 0, "the follower first": -time.Second, "the leader first": time.Second},
		func(t *testing.T, leaderFirstBy time.Duration) {
			rig.Scenario(t, 3, func(t *testing.T, r *rig.Rig) {
				fleet, stop := r.StartBusyFleet(3, 3, kinlease.WithScanInterval(time.Second))
				first, second := fleet[0], fleet[1]
				if leaderFirstBy < 0 {
					first, second = second, first
				}
				first.Kill()
				time.Sleep(leaderFirstBy.Abs())
				second.Kill()
				took := r.Settle(3)
				t.Log(took)
				// Followers time a follower's silence only once the leader has been silent for a third of a max age.
				assert.LessOrEqual(t, took, rig.Takeover+rig.MaxAge/3)
				stop()
				r.AwaitAll(2 * time.Second)
			})
		})
}

func TestAStuckCoordinationLoopIsALapse(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		fleet, stop := r.StartBusyFleet(2, 2, kinlease.WithScanInterval(2*time.Second))
		// Heartbeats still get through, so the others would never evict it for silence alone.
		heal := r.Break(rig.ServerError, func(c fake.Call) bool { return c.Caller == "a" && c.Table == rig.ClientsTable && !rig.IsWrite(c) })
		t.Log(r.Until(20*time.Second, "the other client has both shards", func() bool { return fleet[1].Holds() == 2 }))
		assert.Zero(t, fleet[0].Holds())
		assert.False(t, fleet[0].Status().Joined)
		heal()
		r.Settle(2)
		stop()
		r.AwaitExactlyOnce(3 * time.Second)
		assert.NotEmpty(t, r.ErrorsContaining("could not be followed"))
	})
}
