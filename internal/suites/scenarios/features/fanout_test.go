package features

import (
	"fmt"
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

// readerARN returns the ARN of fanOut's consumer, which must be active.
func readerARN(r *rig.Rig) string {
	out, err := awskinesis.NewFromConfig(r.Config("")).DescribeStreamConsumer(r.T.Context(),
		&awskinesis.DescribeStreamConsumerInput{StreamARN: aws.String(kinesis.StreamARN(rig.Stream)), ConsumerName: aws.String("reader")})
	require.NoError(r.T, err)
	require.EqualValues(r.T, "ACTIVE", out.ConsumerDescription.ConsumerStatus)
	return *out.ConsumerDescription.ConsumerARN
}

func TestClientsThatStartTogetherRegisterOneConsumerAndKeepIt(t *testing.T) {
	scenario(t, 4, func(t *testing.T, r *rig.Rig) {
		r.Put(100)
		var fleet []*rig.Client
		for i := range 8 {
			fleet = append(fleet, r.Start(fmt.Sprint("client-", i), fanOut))
		}
		assert.Zero(t, r.AwaitAll(15*second))
		for _, c := range fleet {
			assert.NoError(t, c.Stop())
		}
		assert.NotEmpty(t, readerARN(r))
	})
}

func TestAConsumerGivenByARNIsNeverRegistered(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		leftOver(r, fanOut)
		arn, registrations := readerARN(r), callsTo(r, "RegisterStreamConsumer")
		r.Put(3)
		c := r.Start("a", kinlease.WithEnhancedFanOut(arn))
		r.AwaitAll(10 * second)
		require.NoError(t, c.Stop())
		unknown := kinesis.StreamARN(rig.Stream) + "/consumer/typo:1"
		assert.ErrorContains(t, r.Start("b", kinlease.WithEnhancedFanOut(unknown)).Wait(5*second), "consumer/typo")
		assert.Empty(t, registrations())
	})
}

func TestSubscriptionsAreRenewedWithoutAGap(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		subscriptions, polls := callsTo(r, "SubscribeToShard"), callsTo(r, "GetRecords")
		c := r.Start("a", with(slowly, fanOut, kinlease.WithCommitFrequency(time.Minute))...)
		time.Sleep(4 * time.Minute)
		stop := r.Produce(1, 100*ms)
		time.Sleep(70 * second)
		stop()
		assert.Zero(t, r.AwaitAll(second))
		for _, d := range r.Deliveries() {
			require.Less(t, d.At.Sub(d.ArrivalTime), 50*ms)
		}
		assert.Len(t, subscriptions(), 2)
		assert.Empty(t, polls())
		assert.Empty(t, errorsOf(c, "Error"))
	})
}

func TestASilentSubscriptionIsReplaced(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		r.Start("a", with(slowly, fanOut)...)
		r.AwaitAll(5 * second)
		heal := r.Break(silent, operation(fake.SubscriptionEvent))
		r.Put(3)
		time.Sleep(second)
		heal()
		require.Len(t, r.Deliveries(), 3)
		assert.Zero(t, r.AwaitAll(time.Minute))
	})
}

func TestAnApplicationSwitchesBetweenPollingAndFanOut(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(10, 100*ms)
		old := r.Start("client-0")
		for i, opts := range []options{{fanOut}, {fanOut}, nil} {
			time.Sleep(second)
			next := r.Start(fmt.Sprint("client-", i+1), opts...)
			r.Settle(2)
			shutDown(t, old)
			before := len(deliveredTo(r, next.Name))
			r.Until(10*second, "the successor reads", func() bool { return len(deliveredTo(r, next.Name)) > before })
			old = next
		}
		stop()
		assert.Zero(t, r.AwaitAll(10*second))
	})
}

func TestADeregisteredConsumerIsRegisteredAgain(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		r.Start("a", with(slowly, fanOut)...)
		r.AwaitAll(5 * second)
		_, err := awskinesis.NewFromConfig(r.Config("")).DeregisterStreamConsumer(t.Context(),
			&awskinesis.DeregisterStreamConsumerInput{ConsumerARN: aws.String(readerARN(r))})
		require.NoError(t, err)
		time.Sleep(6 * time.Minute)
		r.Put(3)
		assert.Zero(t, r.AwaitAll(second))
	})
}
