package fake_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	engine "github.com/kinlease/kinlease/internal/fake/kinesis"
)

type events = *kinesis.SubscribeToShardEventStream

var fromOldest = types.StartingPosition{Type: "TRIM_HORIZON"}

func (r *rig) register(name string) (*kinesis.RegisterStreamConsumerOutput, error) {
	return r.client.RegisterStreamConsumer(r.t.Context(),
		&kinesis.RegisterStreamConsumerInput{StreamARN: aws.String(engine.StreamARN(stream)), ConsumerName: &name})
}

// consumer registers one and returns its ARN once it is active.
func (r *rig) consumer() *string {
	out, err := r.register("app")
	require.NoError(r.t, err)
	if out.Consumer.ConsumerStatus == types.ConsumerStatusCreating {
		time.Sleep(time.Second)
	}
	return out.Consumer.ConsumerARN
}

func (r *rig) trySubscribe(consumer *string, from types.StartingPosition) (*kinesis.SubscribeToShardOutput, error) {
	// Subscriptions on one client share an unguarded decoder, which -race reports (smithy-go v1.28.11).
	client := kinesis.NewFromConfig(r.config)
	return client.SubscribeToShard(r.t.Context(),
		&kinesis.SubscribeToShardInput{ConsumerARN: consumer, ShardId: aws.String(firstShard), StartingPosition: &from})
}

func (r *rig) subscribe(consumer *string, from types.StartingPosition) events {
	out, err := r.trySubscribe(consumer, from)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = out.GetStream().Close() })
	return out.GetStream()
}

func next(t *testing.T, from events) types.SubscribeToShardEvent {
	t.Helper()
	event, open := <-from.Events()
	require.True(t, open, "the subscription ended: %v", from.Err())
	return event.(*types.SubscribeToShardEventStreamMemberSubscribeToShardEvent).Value
}

func drain(from events) (count int) {
	for range from.Events() {
		count++
	}
	return count
}

func TestConsumerRegistration(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		out, err := r.register("app")
		require.NoError(t, err)
		arn := out.Consumer.ConsumerARN
		assert.Equal(t, types.ConsumerStatusCreating, out.Consumer.ConsumerStatus)
		requireCode(t, inUse, errOf(r.trySubscribe(arn, fromOldest)))
		for range 4 {
			requireCode(t, inUse, errOf(r.register("app")))
		}
		requireCode(t, "LimitExceededException", errOf(r.register("other")))

		time.Sleep(time.Second)
		described, err := r.client.DescribeStreamConsumer(t.Context(),
			&kinesis.DescribeStreamConsumerInput{StreamARN: aws.String(engine.StreamARN(stream)), ConsumerName: aws.String("app")})
		require.NoError(t, err)
		assert.Equal(t, types.ConsumerStatusActive, described.ConsumerDescription.ConsumerStatus)

		live := r.subscribe(arn, fromOldest)
		require.NoError(t, errOf(r.client.DeregisterStreamConsumer(t.Context(), &kinesis.DeregisterStreamConsumerInput{ConsumerARN: arn})))
		drain(live)
		requireCode(t, notFound, live.Err())
		assert.NotEqual(t, *arn, *r.consumer())
		requireCode(t, notFound, errOf(r.trySubscribe(arn, fromOldest)))
	})
}

func TestSubscriptionPushesIdlesAndExpires(t *testing.T) {
	inVirtualTime(t, fake.Options{KinesisLatency: 10 * time.Millisecond}, func(t *testing.T, r *rig) {
		consumer := r.consumer()
		start, live := time.Now(), r.subscribe(consumer, fromOldest)
		assert.Empty(t, next(t, live).Records)

		time.Sleep(time.Second)
		putAt := time.Now()
		r.put("a")
		first := next(t, live)
		assert.Equal(t, []string{"a"}, payloads(first.Records))
		assert.Equal(t, 5*time.Millisecond, time.Since(putAt))
		idle := next(t, live)
		assert.Equal(t, 5005*time.Millisecond, time.Since(putAt))
		assert.Greater(t, *idle.ContinuationSequenceNumber, *first.ContinuationSequenceNumber)

		drain(live)
		require.NoError(t, live.Err())
		assert.Equal(t, 5*time.Minute, time.Since(start).Round(time.Second))

		r.put("b")
		for _, kind := range []types.ShardIteratorType{"AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER"} {
			renewed := r.subscribe(consumer, types.StartingPosition{Type: kind, SequenceNumber: idle.ContinuationSequenceNumber})
			assert.Equal(t, []string{"b"}, payloads(next(t, renewed).Records))
			time.Sleep(5 * time.Second)
		}
	})
}

func TestSubscriptionTakeover(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		consumer := r.consumer()
		old := r.subscribe(consumer, fromOldest)
		time.Sleep(4999 * time.Millisecond)
		requireCode(t, inUse, errOf(r.trySubscribe(consumer, fromOldest)))
		time.Sleep(time.Millisecond)
		next(t, r.subscribe(consumer, fromOldest))
		drain(old)
		var typed *types.ResourceInUseException
		require.ErrorAs(t, old.Err(), &typed)
	})
}

func TestSubscriptionIsPacedAndHeldBack(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		consumer, results := r.consumer(), r.record()
		for range 8 {
			r.put(string(make([]byte, 1<<20-len("key"))))
		}
		start, live := time.Now(), r.subscribe(consumer, fromOldest)
		next(t, live)
		assert.Positive(t, *next(t, live).MillisBehindLatest)
		assert.Equal(t, 500*time.Millisecond, time.Since(start))
		time.Sleep(time.Minute)
		sent := 0
		for _, result := range results() {
			sent += result.Records
		}
		assert.Less(t, sent, 8, "the SDK buffers a few events, and then the server must wait")
	})
}

func TestSubscriptionEndsWithItsShard(t *testing.T) {
	for _, r := range []*rig{newRig(t, unlimited), newLoopbackRig(t)} {
		live := r.subscribe(r.consumer(), fromOldest)
		next(t, live)
		r.put("a")
		assert.Equal(t, []string{"a"}, payloads(next(t, live).Records))
		r.split(firstShard)
		last := next(t, live)
		assert.Nil(t, last.ContinuationSequenceNumber)
		assert.Len(t, last.ChildShards, 2)
		assert.Zero(t, drain(live))
		require.NoError(t, live.Err())
	}
}

func TestSubscriptionFaults(t *testing.T) {
	is := func(want error) func(*testing.T, error) {
		return func(t *testing.T, err error) { require.ErrorIs(t, err, want) }
	}
	for name, c := range map[string]struct {
		fault fake.Fault
		check func(*testing.T, error)
	}{
		"ends early": {fake.Fault{Break: fake.EmptyBody}, is(nil)},
		"reset":      {fake.Fault{Break: fake.Reset}, is(syscall.ECONNRESET)},
		"half":       {fake.Fault{Break: fake.HalfBodyEOF}, is(nil)}, // the SDK takes a cut frame for a clean end
		"error":      {fake.Fault{Error: fake.Error{Code: "KMSDisabledException"}}, func(t *testing.T, err error) { requireCode(t, "KMSDisabledException", err) }},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
				r.Inject(func(call fake.Call) fake.Fault {
					if call.EventsSent == 2 {
						return c.fault
					}
					return fake.Fault{}
				})
				live := r.subscribe(r.consumer(), fromOldest)
				assert.Equal(t, 2, drain(live))
				c.check(t, live.Err())
			})
		})
	}
}

func TestSubscriptionBreaksAfterItsLastEvent(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		r.split(firstShard)
		r.Inject(func(call fake.Call) fake.Fault {
			if call.Ending {
				return fake.Fault{Break: fake.Reset}
			}
			return fake.Fault{}
		})
		live := r.subscribe(r.consumer(), fromOldest)
		assert.Len(t, next(t, live).ChildShards, 2)
		assert.Zero(t, drain(live))
		require.ErrorIs(t, live.Err(), syscall.ECONNRESET)
	})
}

func TestSubscriptionFallsSilent(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		live := r.subscribe(r.consumer(), fromOldest)
		next(t, live)
		r.breakAll(fake.SubscriptionEvent, fake.Fault{Break: fake.Silence})
		r.put("a")
		select {
		case <-live.Events():
			t.Fatal("a silent subscription sent an event or ended")
		case <-time.After(time.Hour):
		}
	})
}
