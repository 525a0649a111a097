package fake_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	engine "github.com/kinlease/kinlease/internal/fake/kinesis"
)

const day = 24 * time.Hour

// answering runs a test without quotas.
func answering(t *testing.T, answers engine.Answers, test func(*testing.T, *rig)) {
	inVirtualTime(t, fake.Options{Kinesis: engine.Options{NoQuotas: true, Answers: answers}}, test)
}

func (r *rig) seekTime(at time.Time) (*string, error) {
	return r.seek(kinesis.GetShardIteratorInput{ShardIteratorType: "AT_TIMESTAMP", Timestamp: &at})
}

func (r *rig) seekAfter(sequence string) (*string, error) {
	return r.seek(kinesis.GetShardIteratorInput{ShardIteratorType: "AFTER_SEQUENCE_NUMBER", StartingSequenceNumber: &sequence})
}

func resumeAfter(sequence string) types.StartingPosition {
	return types.StartingPosition{Type: "AFTER_SEQUENCE_NUMBER", SequenceNumber: &sequence}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAnswersForAnExpiredShard(t *testing.T) {
	for answer, code := range map[engine.ExpiredShardAnswer]string{
		engine.ExpiredNotFound: notFound, engine.ExpiredInvalid: invalid, engine.ExpiredEndsAtOnce: "",
	} {
		answering(t, engine.Answers{ExpiredShard: answer}, func(t *testing.T, r *rig) {
			r.put("gone")
			r.split(firstShard)
			time.Sleep(2 * day)
			assert.Len(t, must(r.Kinesis.Shards(stream)), 2)
			requireCode(t, notFound, errOf(r.seek(kinesis.GetShardIteratorInput{ShardId: aws.String(engine.ShardID(9)), ShardIteratorType: "LATEST"})))
			if code != "" {
				requireCode(t, code, errOf(r.seek(kinesis.GetShardIteratorInput{ShardIteratorType: "TRIM_HORIZON"})))
				requireCode(t, code, errOf(r.trySubscribe(r.consumer(), fromOldest)))
				return
			}
			out := r.read(r.oldest())
			assert.Empty(t, out.Records)
			assert.Nil(t, out.NextShardIterator)
			assert.Len(t, next(t, r.subscribe(r.consumer(), fromOldest)).ChildShards, 2)
		})
	}
}

func TestATrimmedSequenceNumberCanStarveItsReader(t *testing.T) {
	answering(t, engine.Answers{StarveTrimmed: true}, func(t *testing.T, r *rig) {
		trimmed := r.put("gone")
		time.Sleep(2 * day)
		r.put("kept")
		iterator, consumer := must(r.seekAfter(trimmed)), r.consumer()
		for range 3 {
			out := r.read(iterator)
			assert.Empty(t, out.Records)
			assert.Equal(t, day.Milliseconds(), *out.MillisBehindLatest)
			iterator = out.NextShardIterator

			events := r.subscribe(consumer, resumeAfter(trimmed))
			next(t, events)
			event := next(t, events)
			assert.Empty(t, event.Records)
			assert.Equal(t, day.Milliseconds(), *event.MillisBehindLatest)
			trimmed = *event.ContinuationSequenceNumber
		}
		assert.Equal(t, []string{"kept"}, payloads(r.read(r.oldest()).Records))
	})
}

func TestASubscriptionCanRefuseATrimmedSequenceNumber(t *testing.T) {
	answering(t, engine.Answers{RefuseTrimmed: true}, func(t *testing.T, r *rig) {
		trimmed := r.put("gone")
		time.Sleep(2 * day)
		requireCode(t, invalid, errOf(r.trySubscribe(r.consumer(), resumeAfter(trimmed))))
	})
}

func TestAnEmptyStretchTakesManyReplies(t *testing.T) {
	answering(t, engine.Answers{EmptySpan: time.Hour}, func(t *testing.T, r *rig) {
		first := r.put("first")
		time.Sleep(10*time.Hour + time.Minute)
		r.put("second")
		repliesUntilSecond := func(iterator *string) (n int) {
			for lag := day.Milliseconds(); ; {
				out := r.read(iterator)
				if n++; assert.Less(t, *out.MillisBehindLatest, lag) && *out.MillisBehindLatest > 0 {
					iterator, lag = out.NextShardIterator, *out.MillisBehindLatest
					continue
				}
				assert.Equal(t, []string{"second"}, payloads(out.Records))
				return n
			}
		}
		assert.Equal(t, 11, repliesUntilSecond(r.oldest()))
		assert.Equal(t, 11, repliesUntilSecond(must(r.seekAfter(first))))
		assert.Equal(t, 1, repliesUntilSecond(must(r.seekTime(time.Now().Add(-time.Minute)))))
		assert.Zero(t, *r.read(must(r.seek(kinesis.GetShardIteratorInput{ShardIteratorType: "LATEST"}))).MillisBehindLatest)

		consumer := r.consumer()
		events := r.subscribe(consumer, resumeAfter(first))
		var event types.SubscribeToShardEvent
		for range 10 {
			event = next(t, events)
			assert.Empty(t, event.Records)
		}
		time.Sleep(5 * time.Second)
		event = next(t, r.subscribe(consumer, resumeAfter(*event.ContinuationSequenceNumber)))
		assert.Equal(t, []string{"second"}, payloads(event.Records), "a continuation keeps the ground covered")
	})
}

func TestRecordsCanBecomeReadableLate(t *testing.T) {
	answering(t, engine.Answers{LateBy: 3 * time.Second}, func(t *testing.T, r *rig) {
		stamped := time.Now()
		r.put("late")
		r.split(firstShard)
		events := r.subscribe(r.consumer(), fromOldest)
		assert.Empty(t, next(t, events).Records)
		time.Sleep(2 * time.Second)
		out := r.read(r.oldest())
		assert.Empty(t, out.Records)
		assert.Zero(t, *out.MillisBehindLatest)

		assert.Equal(t, []string{"late"}, payloads(next(t, events).Records))
		assert.Equal(t, 3*time.Second, time.Since(stamped))
		out = r.read(out.NextShardIterator)
		require.Len(t, out.Records, 1)
		assert.True(t, stamped.Equal(*out.Records[0].ApproximateArrivalTimestamp))
	})
}

func TestAnswersAtTheEndOfAShard(t *testing.T) {
	answering(t, engine.Answers{NoChildren: true, NoIteratorPastEnd: true}, func(t *testing.T, r *rig) {
		r.put("only")
		r.split(firstShard)
		closed := time.Now()
		time.Sleep(time.Second)
		assert.Nil(t, must(r.seekTime(time.Now())))
		out := r.read(must(r.seekTime(closed)))
		assert.Len(t, out.Records, 1)
		assert.Nil(t, out.NextShardIterator)
		assert.Empty(t, out.ChildShards)
		event := next(t, r.subscribe(r.consumer(), fromOldest))
		assert.Nil(t, event.ContinuationSequenceNumber)
		assert.Empty(t, event.ChildShards)
	})
	answering(t, engine.Answers{EarlyChildren: true}, func(t *testing.T, r *rig) {
		r.put(strings.Repeat("x", 1<<20))
		r.put("second")
		r.split(firstShard)
		out := must(r.client.GetRecords(t.Context(), &kinesis.GetRecordsInput{ShardIterator: r.oldest(), Limit: aws.Int32(1)}))
		assert.NotNil(t, out.NextShardIterator)
		assert.Len(t, out.ChildShards, 2)
		event := next(t, r.subscribe(r.consumer(), fromOldest))
		assert.NotNil(t, event.ContinuationSequenceNumber)
		assert.Len(t, event.ChildShards, 2)
	})
}

func TestAnswersForAContinuationAcrossASplit(t *testing.T) {
	for answer, events := range map[engine.ClosedContinuationAnswer]int{
		engine.ContinuationResumes: 1, engine.ContinuationEndsBare: 0, engine.ContinuationInvalid: -1,
	} {
		answering(t, engine.Answers{ClosedContinuation: answer}, func(t *testing.T, r *rig) {
			record, consumer := r.put("only"), r.consumer()
			from := resumeAfter(*next(t, r.subscribe(consumer, fromOldest)).ContinuationSequenceNumber)
			r.split(firstShard)
			time.Sleep(5 * time.Second)
			if events < 0 {
				requireCode(t, invalid, errOf(r.trySubscribe(consumer, from)))
			} else {
				assert.Equal(t, events, drain(r.subscribe(consumer, from)))
			}
			time.Sleep(5 * time.Second)
			assert.Len(t, next(t, r.subscribe(consumer, resumeAfter(record))).ChildShards, 2)
		})
	}
}

func TestASubscriptionCanBeSlowToSpeak(t *testing.T) {
	answering(t, engine.Answers{FirstByteDelay: 4 * time.Second, IdleEventInterval: 30 * time.Second}, func(t *testing.T, r *rig) {
		began := time.Now()
		events := r.subscribe(r.consumer(), fromOldest)
		assert.Equal(t, 4*time.Second, time.Since(began))
		next(t, events)
		next(t, events)
		assert.Equal(t, 34*time.Second, time.Since(began))
	})
}

func TestASlowSubscriberGetsStaleEventsFromItsSockets(t *testing.T) {
	staleEvents := func(readAhead int) (n int) {
		inVirtualTime(t, fake.Options{ReadAhead: readAhead}, func(t *testing.T, r *rig) {
			events := r.subscribe(r.consumer(), fromOldest)
			time.Sleep(101 * time.Second)
			r.put("new")
			for len(next(t, events).Records) == 0 {
				n++
			}
		})
		return n
	}
	assert.Equal(t, 21, staleEvents(1<<20))
	assert.Less(t, staleEvents(1000), 10)
	assert.Less(t, staleEvents(0), staleEvents(1000))
}

func TestAConsumerCanStayCreating(t *testing.T) {
	answering(t, engine.Answers{ConsumerCreation: time.Hour}, func(t *testing.T, r *rig) {
		consumer := r.consumer()
		time.Sleep(59 * time.Minute)
		requireCode(t, inUse, errOf(r.trySubscribe(consumer, fromOldest)))
		time.Sleep(time.Minute)
		next(t, r.subscribe(consumer, fromOldest))
	})
}

func TestAnotherAccountsStreamIsPagedByShardID(t *testing.T) {
	answering(t, engine.Answers{TokenFindsNoStream: true}, func(t *testing.T, r *rig) {
		children, arn := r.split(firstShard), aws.String(engine.StreamARN(stream))
		token := must(r.client.ListShards(t.Context(), &kinesis.ListShardsInput{StreamARN: arn, MaxResults: aws.Int32(2)})).NextToken
		requireCode(t, notFound, errOf(r.client.ListShards(t.Context(), &kinesis.ListShardsInput{NextToken: token})))
		requireCode(t, invalid, errOf(r.client.ListShards(t.Context(), &kinesis.ListShardsInput{NextToken: token, StreamARN: arn})))
		rest := must(r.client.ListShards(t.Context(), &kinesis.ListShardsInput{StreamARN: arn, ExclusiveStartShardId: &children[0]}))
		require.Len(t, rest.Shards, 1)
		assert.Equal(t, children[1], *rest.Shards[0].ShardId)
	})
}

func TestKinesisClocksCanDisagree(t *testing.T) {
	opts := fake.Options{DateSkew: 3 * time.Second}
	opts.Kinesis.TimestampMargin = time.Second
	inVirtualTime(t, opts, func(t *testing.T, r *rig) {
		r.put("now")
		out := r.read(r.oldest())
		date, _ := awsmiddleware.GetServerTime(out.ResultMetadata)
		assert.Equal(t, 3*time.Second, date.Sub(*out.Records[0].ApproximateArrivalTimestamp))
		requireCode(t, invalid, errOf(r.seekTime(time.Now())))
		assert.NoError(t, errOf(r.seekTime(time.Now().Add(-time.Second))))
	})
}

func TestWhenThrottlingEnds(t *testing.T) {
	// wait makes some calls at once, and then one every period until one succeeds.
	wait := func(answers engine.Answers, bytes, calls int, period time.Duration) (waited time.Duration) {
		inVirtualTime(t, fake.Options{Kinesis: engine.Options{Answers: answers}}, func(t *testing.T, r *rig) {
			if bytes > 0 {
				r.put(strings.Repeat("x", bytes-len("key")))
			}
			iterator := r.oldest()
			for range calls {
				iterator = r.read(iterator).NextShardIterator
			}
			for ; waited < 10*time.Second && errOf(r.tryRead(t.Context(), iterator)) != nil; waited += period {
				time.Sleep(period)
			}
		})
		return waited
	}
	const often = 100 * time.Millisecond
	bucket, counting := engine.Answers{TokenBucket: true}, engine.Answers{RefusedCallsCount: true}
	assert.Equal(t, 5*often, wait(engine.Answers{}, 1<<20, 1, often))
	assert.Zero(t, wait(bucket, 1<<20, 1, often))
	assert.Equal(t, time.Second, wait(bucket, 4<<20, 1, often))
	assert.Equal(t, 5*time.Second, wait(bucket, 10<<20, 1, often))
	assert.Equal(t, time.Second, wait(engine.Answers{}, 0, 5, often))
	assert.Equal(t, 2*often, wait(bucket, 0, 5, often))
	assert.Equal(t, 10*time.Second, wait(counting, 0, 5, often), "quick retries never succeed")
	assert.Equal(t, time.Second, wait(counting, 0, 5, 5*often))
}

func TestAnIdleConnectionCanBeReset(t *testing.T) {
	inVirtualTime(t, fake.Options{IdleReset: 6 * time.Second}, func(t *testing.T, r *rig) {
		iterator := r.oldest()
		time.Sleep(5 * time.Second)
		r.read(iterator)
		time.Sleep(6 * time.Second)
		require.ErrorIs(t, errOf(r.tryRead(t.Context(), iterator)), syscall.ECONNRESET)
		r.read(iterator)
		time.Sleep(90 * time.Second) // by now the client has closed it
		r.read(iterator)
	})
}

func TestExistenceCanBeCheckedBeforePermission(t *testing.T) {
	const denied, dryRun = "AccessDeniedException", "DryRunOperationException"
	ask := func(r *rig, shard int, dry bool) error {
		return errOf(r.seek(kinesis.GetShardIteratorInput{ShardId: aws.String(engine.ShardID(shard)), ShardIteratorType: "LATEST", DryRun: &dry}))
	}
	answering(t, engine.Answers{}, func(t *testing.T, r *rig) {
		require.NoError(t, ask(r, 0, true))
		r.breakAll("GetShardIterator", fake.Fault{Error: fake.Error{Code: denied}, AfterLookup: true})
		requireCode(t, denied, ask(r, 0, false))
		requireCode(t, notFound, ask(r, 9, false))
	})
	for answer, missing := range map[engine.DryRunAnswer]string{engine.DryRunPermissionOnly: dryRun, engine.DryRunLooksUp: notFound} {
		answering(t, engine.Answers{DryRun: answer}, func(t *testing.T, r *rig) {
			requireCode(t, dryRun, ask(r, 0, true))
			requireCode(t, missing, ask(r, 9, true))
			requireCode(t, dryRun, errOf(r.client.GetRecords(t.Context(), &kinesis.GetRecordsInput{ShardIterator: r.oldest(), DryRun: aws.Bool(true)})))
		})
	}
}

func TestAStreamCanIgnoreKeys(t *testing.T) {
	answering(t, engine.Answers{}, func(t *testing.T, r *rig) {
		children := r.split(firstShard)
		require.NoError(t, r.Kinesis.SetDistribution(stream, "AUTO"))
		out := must(r.client.DescribeStreamSummary(t.Context(), &kinesis.DescribeStreamSummaryInput{StreamName: aws.String(stream)}))
		assert.Equal(t, types.RecordDistributionStrategyAuto, out.StreamDescriptionSummary.RecordDistributionStrategy)
		r.put("one")
		r.put("two")
		for _, child := range children {
			assert.Len(t, must(r.Kinesis.Records(stream, child)), 1)
		}
	})
}
