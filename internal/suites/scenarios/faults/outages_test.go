package faults

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var badReplies = map[string]fake.Fault{
	"unknown 400": refusal("NeverSeenBeforeException"),
	"empty 200":   {Break: fake.EmptyBody},
	"half a body": {Break: fake.HalfBodyEOF},
}

func TestCase13ABadReplyNeverEndsAShard(t *testing.T) {
	each(t, badReplies, func(t *testing.T, fault fake.Fault) {
		playBoth(t, 1, func(t *testing.T, s *scene) {
			_, stop := s.busy(1, 1)
			s.Until(time.Second, "the fault strikes", s.breakOnce(fault, reading))
			time.Sleep(rig.Scan)
			stop()
			s.exactlyOnce(7 * time.Second)
			assert.Empty(t, s.events("Released"))
			assert.False(t, s.lease(shard0).Bool("finished"))
		})
	})
}

func TestCase13ABadReplyToAnyCallIsSurvived(t *testing.T) {
	each(t, badReplies, func(t *testing.T, fault fake.Fault) {
		play(t, 2, func(t *testing.T, s *scene) {
			struck := s.breakFirstOfEach(fault, anyCall)
			exercise(t, s)
			assert.Subset(t, struck(), []string{"GetRecords", "GetShardIterator", "ListShards", "GetItem", "Query", "claim"})
		})
	})
}

func TestCase27AReplyThatStopsHalfwayTimesOutAndIsRepeated(t *testing.T) {
	each(t, map[string]fake.Service{"Kinesis": fake.Kinesis, "DynamoDB": fake.DynamoDB}, func(t *testing.T, service fake.Service) {
		playBoth(t, 2, func(t *testing.T, s *scene) {
			s.options = append(s.options, kinlease.WithShardCheckFrequency(time.Second))
			struck := s.breakFirstOfEach(fake.Fault{Break: fake.HalfBodySilence}, to(service))
			// Half a minute of timeouts would be dear with a whole fleet.
			s.Put(20)
			a := s.start("a", kinlease.WithClientRecordMaxAge(time.Minute))
			s.exactlyOnce(90 * time.Second)
			require.NoError(t, a.Stop())
			assert.GreaterOrEqual(t, len(struck()), 4)
			assert.Len(t, s.events("Acquired"), 2)
			assert.Equal(t, 20, s.checkpoint(shard0)+s.checkpoint(shard1))
		})
	})
}

func TestCase21ALongKinesisOutageResumesAfterTheLastRecordFetched(t *testing.T) {
	each(t, outages, func(t *testing.T, outage fake.Fault) {
		playBoth(t, 1, func(t *testing.T, s *scene) {
			// Nothing is acknowledged, so resuming from the checkpoint would repeat everything.
			s.Put(1000)
			s.start("a", manual, kinlease.WithAckTimeout(time.Hour), kinlease.WithDrainTimeout(time.Second),
				kinlease.WithClientRecordMaxAge(time.Minute), kinlease.WithShardCheckFrequency(30*time.Second))
			s.AwaitAll(5 * time.Second)
			heal := s.Break(outage, to(fake.Kinesis))
			s.Put(10)
			time.Sleep(6 * time.Minute)
			require.Len(t, s.Deliveries(), 1000)
			heal()
			s.exactlyOnce(7 * time.Second)
			assert.Equal(t, span(0, 1010), s.IDs())
			assert.Empty(t, s.events("Released"))
		})
	})
}

func TestCase24HalfOfAllCallsFailingLosesNothing(t *testing.T) {
	playBoth(t, 2, func(t *testing.T, s *scene) {
		s.Inject(func(fake.Call) fake.Fault {
			return []fake.Fault{serverError, reset, {Break: fake.ReplyReset}, {}, {}, {}}[rand.N(6)]
		})
		s.options = append(s.options, kinlease.WithShardCheckFrequency(2*time.Second), kinlease.WithClientRecordMaxAge(10*time.Second))
		a, b := s.start("a"), s.start("b")
		s.Put(100)
		s.AwaitAll(10 * time.Minute)
		s.Put(100)
		s.split(shard0)
		s.Put(1000)
		s.AwaitAll(10 * time.Minute)
		assert.True(t, a.Running() && b.Running())
	})
}

type denial struct {
	code, remedy string
	calls        match
}

var denials = map[string]denial{
	"IAM":         {"AccessDeniedException", "grant the IAM permission kinesis:", reading},
	"KMS":         {"KMSAccessDeniedException", "kms:Decrypt", reading},
	"credentials": {"ExpiredTokenException", "renew the AWS credentials", anyCall},
	"lease table": {"AccessDeniedException", "grant the IAM permission dynamodb:UpdateItem", calling("claim", "checkpoint", "release")},
}

func TestCase26ADenialIsNamedAtOnceAndOutlived(t *testing.T) {
	each(t, denials, func(t *testing.T, v denial) {
		playBoth(t, 1, func(t *testing.T, s *scene) {
			fleet, stop := s.busy(1, 1)
			heal := s.Break(refusal(v.code), v.calls)
			s.Until(committed, "the cause is reported", func() bool { return len(s.troubles(v.remedy)) > 0 })
			assert.Contains(t, s.troubles(v.remedy)[0], v.code)
			time.Sleep(2 * rig.MaxAge)
			heal()
			stop()
			s.exactlyOnce(7 * time.Second)
			s.Until(3*time.Second, "the checkpoint catches up", func() bool { return s.checkpoint(shard0) == len(s.Deliveries()) })
			assert.True(t, fleet[0].Running())
		})
	})
}

func TestCase26ADenialFromTheStartIsRunsError(t *testing.T) {
	each(t, denials, func(t *testing.T, v denial) {
		playBoth(t, 1, func(t *testing.T, s *scene) {
			s.Break(refusal(v.code), v.calls)
			err := s.start("a").Wait(3 * time.Second)
			assert.ErrorContains(t, err, v.code)
			assert.ErrorContains(t, err, v.remedy)
		})
	})
}

func TestAClientThatCannotReadKinesisHandsOverAndComesBack(t *testing.T) {
	each(t, roles, func(t *testing.T, role int) {
		each(t, map[string]fake.Fault{"silence": silence, "denied": refusal("AccessDeniedException")}, func(t *testing.T, fault fake.Fault) {
			playBoth(t, 2, func(t *testing.T, s *scene) {
				fleet, stop := s.busy(2, 2, kinlease.WithScanInterval(time.Second), kinlease.WithShardCheckFrequency(time.Second))
				heal := s.Break(fault, between(fleet[role].Name, fake.Kinesis))
				away := s.Until(25*time.Second, "the other has both shards", func() bool { return fleet[1-role].Holds() == 2 })
				s.flowing(7*time.Second, 2)
				heal()
				t.Logf("handed over after %s, back after %s", away, s.Settle(2))
				stop()
				s.exactlyOnce(7 * time.Second)
				assert.Empty(t, s.lostLeases())
			})
		})
	})
}

func TestNoLeaseMovesWhenKinesisIsOutForEveryone(t *testing.T) {
	each(t, outages, func(t *testing.T, outage fake.Fault) {
		playBoth(t, 2, func(t *testing.T, s *scene) {
			_, stop := s.busy(2, 2, kinlease.WithShardCheckFrequency(time.Second), kinlease.WithScanInterval(time.Second))
			from, heal := time.Now(), s.Break(outage, to(fake.Kinesis))
			time.Sleep(20*time.Second + rand.N(5*time.Second))
			heal()
			s.flowing(22*time.Second, 2)
			time.Sleep(4 * time.Second)
			stop()
			s.exactlyOnce(2 * time.Second)
			assert.Empty(t, s.Moves(from))
		})
	})
}

func TestALeaderThatCannotListResigns(t *testing.T) {
	each(t, map[string]fake.Fault{"silence": silence, "denied": refusal("AccessDeniedException")}, func(t *testing.T, fault fake.Fault) {
		play(t, 2, func(t *testing.T, s *scene) {
			fleet, stop := s.busy(2, 2, kinlease.WithScanInterval(time.Second))
			s.Break(fault, func(c fake.Call) bool { return c.Caller == "a" && c.Operation == "ListShards" })
			s.split(shard0)
			s.Until(takeover, "the follower leads", func() bool { return fleet[1].Status().Leader })
			assert.False(t, fleet[0].Status().Leader)
			assert.LessOrEqual(t, s.Settle(3), 4*rig.Check)
			stop()
			s.exactlyOnce(2 * time.Second)
			assert.Empty(t, s.lostLeases())
		})
	})
}

func TestADynamoDBOutageLongerThanTheMaxAgeRepeatsNothing(t *testing.T) {
	each(t, map[string]fake.Fault{"resets": reset, "silence": silence, "throttling": refusal("ThrottlingException")},
		func(t *testing.T, outage fake.Fault) {
			play(t, 3, func(t *testing.T, s *scene) {
				_, stop := s.busy(3, 3, kinlease.WithCommitFrequency(time.Minute), kinlease.WithScanInterval(time.Second))
				heal := s.Break(outage, to(fake.DynamoDB))
				time.Sleep(rig.MaxAge)
				delivered := len(s.Deliveries())
				time.Sleep(rig.MaxAge + rand.N(time.Second))
				assert.Len(t, s.Deliveries(), delivered, "records after the lapse")
				heal()
				t.Log(s.flowing(takeover, 3))
				stop()
				s.exactlyOnce(5 * time.Second)
			})
		})
}
