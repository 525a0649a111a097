package scenarios

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func awaitNoneMissing(r *rig.Rig, limit time.Duration) {
	r.T.Helper()
	r.Until(limit, "every record is delivered", func() bool { missing, _, _ := r.Tally(); return missing == 0 })
}

func TestAFleetRecoversFromRowsThatVanishOrGoBack(t *testing.T) {
	type snapshots map[string]dynamo.Snapshot
	deleting := func(id string) func(*rig.Rig, snapshots) {
		return func(r *rig.Rig, _ snapshots) { require.True(r.T, r.DB.DeleteRow(rig.ClientsTable, rig.App, id)) }
	}
	restoring := func(table string) func(*rig.Rig, snapshots) {
		return func(r *rig.Rig, old snapshots) { r.DB.Restore(old[table]) }
	}
	rig.Each(t, map[string]func(*rig.Rig, snapshots){
		"the leader row": deleting("fleet#leader"), "the plan": deleting("plan"), "the stream's row": deleting("stream#" + rig.Stream),
		"the clients table": restoring(rig.ClientsTable), "the leases table": restoring(rig.LeasesTable),
	}, func(t *testing.T, damage func(*rig.Rig, snapshots)) {
		rig.Each(t, map[string]bool{"running": false, "stopped": true}, func(t *testing.T, stopped bool) {
			t.Parallel()
			rig.Run(t, 4, func(t *testing.T, r *rig.Rig) {
				r.Options = []kinlease.Option{fromLatest, kinlease.WithDrainTimeout(time.Second), kinlease.WithScanInterval(time.Second)}
				last := r.Start("first")
				r.Settle(4)
				old := snapshots{rig.ClientsTable: r.DB.Snapshot(rig.ClientsTable), rig.LeasesTable: r.DB.Snapshot(rig.LeasesTable)}
				for i := range 3 {
					next := r.Start(fmt.Sprint("deploy-", i))
					r.Settle(4)
					last.MustShutdown()
					last = next
				}
				if r.Settle(4); stopped {
					require.NoError(t, last.Stop())
				}
				damage(r, old)
				r.Put(20)
				time.Sleep(5 * time.Second)
				r.Start("new")
				r.Settle(4)
				_ = last.ShutdownAndWait()
				r.Put(20)
				awaitNoneMissing(r, 30*time.Second)
			})
		})
	})
}

func TestALeaseThatIsRestoredToALiveClientIsReadAgain(t *testing.T) {
	t.Parallel()
	rig.Run(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Options = []kinlease.Option{kinlease.WithDrainTimeout(time.Second)}
		r.AwaitHolding(r.Start("a"), 2)
		old := r.DB.Snapshot(rig.LeasesTable)
		r.Start("b")
		r.Settle(2)
		r.DB.Restore(old)
		r.Put(20)
		time.Sleep(5 * time.Second)
		r.Put(20)
		awaitNoneMissing(r, 30*time.Second)
	})
}

func TestAClientThatCannotWriteLeasesLosesItsShardsToOneThatCan(t *testing.T) {
	rig.Each(t, map[string]fake.Fault{"errors": rig.ServerError, "lost replies": {Break: fake.ReplyReset}}, func(t *testing.T, fault fake.Fault) {
		rig.Each(t, map[string]bool{"from its start": true, "before a split": false}, func(t *testing.T, early bool) {
			rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
				r.Options = []kinlease.Option{kinlease.WithScanInterval(time.Second)}
				breakWrites := func() {
					r.Break(fault, func(c fake.Call) bool { return c.Caller == "b" && c.Table == rig.LeasesTable && rig.IsWrite(c) })
				}
				r.AwaitHolding(r.Start("a"), 2)
				if early {
					breakWrites()
					r.Start("b")
					time.Sleep(2 * time.Second)
				} else {
					b := r.Start("b")
					r.Settle(2)
					breakWrites()
					r.Split(b.Status().Shards[0].ShardID)
				}
				r.Put(30)
				awaitNoneMissing(r, time.Minute)
			})
		})
	})
}

func TestAClientWhoseFaultNoProbeShowsIsGivenShardsLessAndLessOften(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Options = []kinlease.Option{rig.FanOut, kinlease.WithShardCheckFrequency(2 * time.Second), kinlease.WithClientRecordMaxAge(10 * time.Second)}
		r.AwaitHolding(r.Start("a"), 2)
		fault := rig.ServerError
		fault.AfterLookup = true
		r.Break(fault, func(c fake.Call) bool { return c.Caller == "b" && rig.IsFetch(c) })
		b := r.Start("b")
		time.Sleep(4 * time.Minute)
		assert.NotEmpty(t, b.Events("Acquired"))
		assert.LessOrEqual(t, len(b.Events("Acquired")), 5)
	})
}

func TestACrashedReplacementDoesNotRestartTheWaitForATakeover(t *testing.T) {
	const maxAge = 10 * time.Second
	rig.Each(t, map[string]time.Duration{"early": 5 * time.Second, "just before the eviction": 9500 * time.Millisecond}, func(t *testing.T, after time.Duration) {
		rig.Scenario(t, 6, func(t *testing.T, r *rig.Rig) {
			r.Options = []kinlease.Option{kinlease.WithClientRecordMaxAge(maxAge), kinlease.WithShardCheckFrequency(time.Second)}
			fleet := r.StartFleet(2, 6, nil)
			orphans := fleet[1].Status().Shards
			fleet[1].Kill()
			crashed := time.Now()
			time.Sleep(after)
			r.Break(rig.Reset, func(c fake.Call) bool { return c.Caller == "c" && c.Table == rig.LeasesTable && rig.IsWrite(c) })
			replacement := r.Start("c")
			time.Sleep(500 * time.Millisecond)
			replacement.Kill()
			for _, shard := range orphans {
				r.Until(time.Minute, "an orphan is taken over", func() bool { return r.Owner(shard.ShardID) != nil })
			}
			assert.LessOrEqual(t, time.Since(crashed), maxAge+5*time.Second)
		})
	})
}

func TestAStartOutlastsADoubtfulErrorButNotForEver(t *testing.T) {
	type variant struct {
		arrange func(*rig.Rig, *fault)
		remedy  string
	}
	refusing := func(code string, match rig.Match) func(*rig.Rig, *fault) {
		return func(r *rig.Rig, f *fault) {
			r.Break(rig.Refusal(code), func(c fake.Call) bool { return match(c) && !f.healed.Load() })
		}
	}
	rig.Each(t, map[string]variant{
		"a new table": {refusing("ResourceNotFoundException", rig.Calling("Query", "GetItem")), "create it"},
		"no room for fan-out": {func(r *rig.Rig, f *fault) {
			r.Options = []kinlease.Option{rig.FanOut}
			r.Break(limitExceeded("The stream has too many consumers."), func(c fake.Call) bool {
				return c.Operation == "RegisterStreamConsumer" && !f.healed.Load()
			})
		}, "deregister one"},
		"no credentials": {func(r *rig.Rig, f *fault) {
			config := r.Config("a")
			working := config.Credentials
			config.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
				credentials, err := working.Retrieve(ctx)
				return credentials, errors.Join(err, f.fail(errors.New("the agent is starting")))
			})
			r.Options = []kinlease.Option{kinlease.WithAWSConfig(config)}
		}, "renew the AWS credentials"},
	}, func(t *testing.T, v variant) {
		rig.Each(t, map[string]bool{"briefly": true, "for good": false}, func(t *testing.T, passes bool) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				var f fault
				v.arrange(r, &f)
				r.Put(1)
				c := r.Start("a")
				time.Sleep(20 * time.Second)
				require.True(t, c.Running())
				if !passes {
					assert.ErrorContains(t, c.Wait(time.Minute), v.remedy)
					return
				}
				f.heal()
				r.AwaitAll(5 * time.Second)
			})
		})
	})
}

func TestWhatIsRetriedCountsAgainstTheOutageLimit(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Rig){
		"throttles":                  func(r *rig.Rig) { r.Break(rig.Refusal("ProvisionedThroughputExceededException"), rig.IsFetch) },
		"a consumer that is created": func(r *rig.Rig) { r.Options = []kinlease.Option{rig.FanOut} },
	}, func(t *testing.T, arrange func(*rig.Rig)) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			arrange(r)
			assert.ErrorIs(t, r.Start("a", kinlease.WithOutageLimit(20*time.Second)).Wait(time.Minute), kinlease.ErrOutage)
		}, func(o *fake.Options) { o.Kinesis.ConsumerCreation = time.Hour })
	})
}

func TestAGlobalTableIsRefusedUnlessItIsStronglyConsistent(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.New("setup").CreateTables(t.Context()))
		r.DB.SetReplicas(rig.LeasesTable, false, "eu-west-1")
		assert.ErrorContains(t, r.Start("a").Wait(time.Second), "an owner in each region")
		r.DB.SetReplicas(rig.LeasesTable, true, "eu-west-1")
		r.AwaitHolding(r.Start("b"), 1)
	})
}

func TestADeniedTableKeyIsNamed(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Break(fake.Fault{Error: fake.Error{Code: "AccessDeniedException", Message: "KMS key access denied error"}}, rig.Calling("Query"))
		assert.ErrorContains(t, r.Start("a").Wait(time.Second), "grant kms:Decrypt")
	})
}
