package scenarios

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// readerARN returns the ARN of rig.FanOut's consumer, which must be active.
func readerARN(r *rig.Rig) string {
	out, err := awskinesis.NewFromConfig(r.Config("")).DescribeStreamConsumer(r.T.Context(),
		&awskinesis.DescribeStreamConsumerInput{StreamARN: aws.String(kinesis.StreamARN(rig.Stream)), ConsumerName: aws.String("reader")})
	require.NoError(r.T, err)
	require.EqualValues(r.T, "ACTIVE", out.ConsumerDescription.ConsumerStatus)
	return *out.ConsumerDescription.ConsumerARN
}

func TestClientsThatStartTogetherRegisterOneConsumerAndKeepIt(t *testing.T) {
	rig.Scenario(t, 4, func(t *testing.T, r *rig.Rig) {
		r.Put(100)
		var fleet []*rig.Client
		for i := range 8 {
			fleet = append(fleet, r.Start(fmt.Sprint("client-", i), rig.FanOut))
		}
		assert.Zero(t, r.AwaitAll(15*time.Second))
		for _, c := range fleet {
			assert.NoError(t, c.Stop())
		}
		assert.NotEmpty(t, readerARN(r))
	})
}

func TestAConsumerGivenByARNIsNeverRegistered(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.RunSuccessor(rig.FanOut)
		arn, registrations := readerARN(r), r.CallsMatching(rig.Calling("RegisterStreamConsumer"))
		r.Put(3)
		c := r.Start("a", kinlease.WithEnhancedFanOut(arn))
		r.AwaitAll(10 * time.Second)
		require.NoError(t, c.Stop())
		unknown := kinesis.StreamARN(rig.Stream) + "/consumer/typo:1"
		assert.ErrorContains(t, r.Start("b", kinlease.WithEnhancedFanOut(unknown)).Wait(5*time.Second), "consumer/typo")
		assert.Empty(t, registrations())
	})
}

func TestSubscriptionsAreRenewedWithoutAGap(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		subscriptions, polls := r.CallsMatching(rig.Calling("SubscribeToShard")), r.CallsMatching(rig.Calling("GetRecords"))
		c := r.Start("a", append(rig.SlowScans(), rig.FanOut, kinlease.WithCommitFrequency(time.Minute))...)
		time.Sleep(4 * time.Minute)
		stop := r.Produce(1, 100*time.Millisecond)
		time.Sleep(70 * time.Second)
		stop()
		assert.Zero(t, r.AwaitAll(time.Second))
		for _, d := range r.Deliveries() {
			require.Less(t, d.At.Sub(d.ArrivalTime), 50*time.Millisecond)
		}
		assert.Len(t, subscriptions(), 2)
		assert.Empty(t, polls())
		assert.Empty(t, c.Errors("Error"))
	})
}

func TestASilentSubscriptionIsReplaced(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		r.Start("a", append(rig.SlowScans(), rig.FanOut)...)
		r.AwaitAll(5 * time.Second)
		heal := r.Break(rig.Silence, rig.Calling(fake.SubscriptionEvent))
		r.Put(3)
		time.Sleep(time.Second)
		heal()
		require.Len(t, r.Deliveries(), 3)
		assert.Zero(t, r.AwaitAll(time.Minute))
	})
}

func TestAnApplicationSwitchesBetweenPollingAndFanOut(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(10, 100*time.Millisecond)
		old := r.Start("client-0")
		for i, opts := range [][]kinlease.Option{{rig.FanOut}, {rig.FanOut}, nil} {
			time.Sleep(time.Second)
			next := r.Start(fmt.Sprint("client-", i+1), opts...)
			r.Settle(2)
			old.MustShutdown()
			before := len(r.DeliveredTo(next.Name))
			r.Until(10*time.Second, "the successor reads", func() bool { return len(r.DeliveredTo(next.Name)) > before })
			old = next
		}
		stop()
		assert.Zero(t, r.AwaitAll(10*time.Second))
	})
}

func TestADeregisteredConsumerIsRegisteredAgain(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		r.Start("a", append(rig.SlowScans(), rig.FanOut)...)
		r.AwaitAll(5 * time.Second)
		_, err := awskinesis.NewFromConfig(r.Config("")).DeregisterStreamConsumer(t.Context(),
			&awskinesis.DeregisterStreamConsumerInput{ConsumerARN: aws.String(readerARN(r))})
		require.NoError(t, err)
		time.Sleep(6 * time.Minute)
		r.Put(3)
		assert.Zero(t, r.AwaitAll(time.Second))
	})
}

func fanOutScenario(t *testing.T, test func(t *testing.T, r *rig.Rig, subscriptions func() int)) {
	t.Helper()
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Options = []kinlease.Option{rig.FanOut, kinlease.WithClientRecordMaxAge(time.Minute), kinlease.WithShardCheckFrequency(5 * time.Second)}
		granted := r.Calls(func(result fake.Result) bool {
			return result.Operation == "SubscribeToShard" && result.Applied && result.Code == ""
		})
		test(t, r, func() int { return len(granted()) })
	})
}

func TestASubscriptionThatBreaksMidShardIsRenewed(t *testing.T) {
	rig.Each(t, map[string]fake.Fault{
		"silent":              rig.Silence,
		"silent in mid-event": {Break: fake.HalfBodySilence},
		"ended cleanly":       {Break: fake.EmptyBody},
		"reset":               rig.Reset,
		"exception":           rig.Refusal("InternalFailureException"),
	}, func(t *testing.T, fault fake.Fault) {
		fanOutScenario(t, func(t *testing.T, r *rig.Rig, subscriptions func() int) {
			_, stop := r.StartBusyFleet(1, 1)
			r.Until(time.Second, "the fault is applied", r.BreakOnce(fault, rig.Calling(fake.SubscriptionEvent)))
			time.Sleep(time.Second)
			stop()
			r.AwaitExactlyOnce(20 * time.Second)
			assert.Equal(t, 2, subscriptions())
			assert.Empty(t, r.Events("Released"))
		})
	})
}

func TestABlockedHandlerDoesNotTimeOutItsSubscription(t *testing.T) {
	fanOutScenario(t, func(t *testing.T, r *rig.Rig, subscriptions func() int) {
		blocked, unblock := r.Blocking(rig.AnyRecord)
		r.New("a").Go(blocked)
		stop := r.Produce(1, time.Second)
		time.Sleep(time.Minute)
		unblock()
		stop()
		r.AwaitExactlyOnce(time.Second)
		assert.Equal(t, 1, subscriptions())
		assert.Empty(t, r.ErrorsContaining(""))
	})
}

func TestABreakAfterTheLastEventStillEndsTheShard(t *testing.T) {
	rig.Each(t, rig.Outages, func(t *testing.T, fault fake.Fault) {
		fanOutScenario(t, func(t *testing.T, r *rig.Rig, subscriptions func() int) {
			r.Put(10)
			r.Split(rig.Shard0)
			r.Put(10)
			r.Break(fault, func(c fake.Call) bool { return c.Ending })
			r.Start("a")
			r.AwaitExactlyOnce(12 * time.Second)
			assert.ErrorIs(t, r.Events("Released")[0].Err, kinlease.ErrShardEnded)
			assert.Equal(t, 3, subscriptions())
		})
	})
}

func TestASubscriptionInUseAfterAHandoverIsNoError(t *testing.T) {
	fanOutScenario(t, func(t *testing.T, r *rig.Rig, subscriptions func() int) {
		refused := r.Calls(func(result fake.Result) bool {
			return result.Operation == "SubscribeToShard" && result.Code == "ResourceInUseException"
		})
		fleet, stop := r.StartBusyFleet(1, 1)
		require.NoError(t, fleet[0].Stop())
		r.Start("b")
		r.AwaitShardsDelivering(1, 5*time.Second+2*rig.Check)
		stop()
		r.AwaitExactlyOnce(time.Second)
		assert.NotEmpty(t, refused())
		assert.Equal(t, 2, subscriptions())
		assert.Empty(t, r.ErrorsContaining(""))
	})
}

func TestAClientThatAloneCannotSubscribeIsGivenNothingUntilItCan(t *testing.T) {
	rig.Each(t, map[string]fake.Fault{"silence": rig.Silence, "denied": rig.Denied}, func(t *testing.T, fault fake.Fault) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			r.Options = []kinlease.Option{rig.FanOut}
			fleet, stop := r.StartBusyFleet(2, 2)
			time.Sleep(rig.Takeover) // a denial just after the start would end Run
			heal := r.Break(fault, func(c fake.Call) bool { return c.Caller == fleet[1].Name && rig.IsFetch(c) })
			r.Until(40*time.Second, "the other has both shards", func() bool { return fleet[0].Holds() == 2 })
			settled := time.Now()
			time.Sleep(20 * time.Second)
			assert.Empty(t, r.Moves(settled))
			heal()
			r.Settle(2)
			stop()
			r.AwaitExactlyOnce(7 * time.Second)
		})
	})
}

// An event's bytes are reserved while it is read, so one that breaks off keeps them from the other shards.
func TestEventsThatBreakOffDoNotStallAnotherShard(t *testing.T) {
	const broken = 3
	rig.Scenario(t, broken+1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a", rig.FanOut, kinlease.WithMaxBufferedBytes(1))
		r.AwaitHolding(c, broken+1)
		time.Sleep(12 * time.Second)
		sound := kinesis.ShardID(broken)
		for shard := range broken {
			id := kinesis.ShardID(shard)
			r.BreakOnce(fake.Fault{Break: fake.HalfBodySilence}, func(call fake.Call) bool {
				return call.Operation == fake.SubscriptionEvent && call.Shard == id
			})
			r.PutTo(id, "0")
		}
		time.Sleep(time.Second)
		r.PutTo(sound, "1")
		delivered := func() bool {
			return slices.ContainsFunc(r.Deliveries(), func(d rig.Delivery) bool { return d.ShardID == sound })
		}
		r.Until(broken*5*time.Second+time.Second, "the sound shard delivers", delivered)
		time.Sleep(time.Minute)
		assert.Empty(t, stalls(r))
	})
}
