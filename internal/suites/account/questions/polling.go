package questions

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/retry"
)

// samples is how many records a question about timing looks at.
const samples = 20

func (in *inquiry) emptyStretch(ctx context.Context) error {
	s, err := in.createStream(ctx, 1)
	if err != nil {
		return err
	}
	if err := retry.Sleep(ctx, in.watch); err != nil {
		return err
	}
	if _, err := s.put(ctx, 1); err != nil {
		return err
	}
	if err := retry.Sleep(ctx, 5*time.Second); err != nil { // so that a record that is merely late adds no calls
		return err
	}
	iterator, err := s.iterator(ctx, oldest)
	if err != nil {
		return err
	}
	replies, err := s.readUntil(ctx, iterator, hasRecords)
	if err == nil {
		in.found("empty replies from TRIM_HORIZON to a record put after %s: %d", in.watch, len(replies)-1)
	}
	return err
}

func (in *inquiry) secondPage(ctx context.Context) error {
	s, err := in.createStream(ctx, 2)
	if err != nil {
		return err
	}
	first, err := s.ListShards(ctx, &kinesis.ListShardsInput{StreamARN: s.arn, MaxResults: new(int32(1))})
	if err != nil {
		return err
	}
	if first.NextToken == nil {
		return errors.New("the first of two shards came without a NextToken")
	}
	try := func(request string, input kinesis.ListShardsInput) error {
		_, err := s.ListShards(ctx, &input)
		return in.foundOutcome(request, err)
	}
	return errors.Join(
		try("the token alone", kinesis.ListShardsInput{NextToken: first.NextToken}),
		try("the token and the ARN", kinesis.ListShardsInput{NextToken: first.NextToken, StreamARN: s.arn}),
		try("ExclusiveStartShardId and the ARN", kinesis.ListShardsInput{ExclusiveStartShardId: new(firstShard), StreamARN: s.arn}),
	)
}

// sample is one record that was put while a reader waited at the tip.
type sample struct {
	putBegan, putReturned, read time.Time // by the local clock
	date, arrival               time.Time // by Kinesis's: the Date of the reply to the put, and the record's stamp
	emptyReplies                []reply
}

func (s *stream) sampleRecords(ctx context.Context) (taken []sample, err error) {
	iterator, err := s.iterator(ctx, oldest)
	if err != nil {
		return nil, err
	}
	for range samples {
		// The interval does not divide a second, so the samples fall on different parts of one.
		if err := retry.Sleep(ctx, readInterval+20*time.Millisecond); err != nil {
			return nil, err
		}
		one := sample{putBegan: time.Now()}
		put, err := s.put(ctx, 1)
		if err != nil {
			return nil, err
		}
		one.putReturned = time.Now()
		one.date, _ = middleware.GetServerTime(put.ResultMetadata)
		replies, err := s.readUntil(ctx, iterator, hasRecords)
		if err != nil {
			return nil, err
		}
		last := replies[len(replies)-1]
		if !hasRecords(last) {
			return nil, errors.New("an open shard has ended")
		}
		one.read, one.arrival, one.emptyReplies = time.Now(), aws.ToTime(last.Records[0].ApproximateArrivalTimestamp), replies[:len(replies)-1]
		taken, iterator = append(taken, one), last.NextShardIterator
	}
	return taken, nil
}

// lateRecords needs only the local clock, since a record is stamped before its put returns.
func (in *inquiry) lateRecords(ctx context.Context) error {
	s, err := in.createStream(ctx, 1)
	if err != nil {
		return err
	}
	taken, err := s.sampleRecords(ctx)
	if err != nil {
		return err
	}
	var missed int
	var latestMiss, slowest time.Duration
	for _, one := range taken {
		noLag := slices.DeleteFunc(one.emptyReplies, func(r reply) bool { return aws.ToInt64(r.MillisBehindLatest) > 0 })
		if len(noLag) > 0 {
			missed++
			latestMiss = max(latestMiss, noLag[len(noLag)-1].asked.Sub(one.putReturned))
		}
		slowest = max(slowest, one.read.Sub(one.putBegan))
	}
	in.found("records that such a reply missed, though their put had returned: %d of %d", missed, len(taken))
	if missed > 0 {
		in.found("the latest such reply was asked for %s after the put", rounded(latestMiss))
	}
	in.found("every record was read within %s of the start of its put", rounded(slowest))
	return nil
}

func (in *inquiry) clocks(ctx context.Context) error {
	s, err := in.createStream(ctx, 1)
	if err != nil {
		return err
	}
	taken, err := s.sampleRecords(ctx)
	if err != nil {
		return err
	}
	var ahead []time.Duration
	for _, one := range taken {
		if one.date.IsZero() {
			return errors.New("a reply had no Date")
		}
		ahead = append(ahead, one.date.Sub(one.arrival))
	}
	in.found("a put's Date less its arrival time: from %s to %s; equal clocks give -1s to 0s, as Date has whole seconds",
		rounded(slices.Min(ahead)), rounded(slices.Max(ahead)))

	last := taken[len(taken)-1]
	try := func(request string, offset time.Duration) error {
		now := last.arrival.Add(time.Since(last.putReturned))
		_, err := s.iterator(ctx, atTime(now.Add(offset)))
		return in.foundOutcome("AT_TIMESTAMP "+request, err)
	}
	return errors.Join(try("2s ago", -2*time.Second), try("now", 0), try("in 2s", 2*time.Second), try("in 1h", time.Hour))
}

func (in *inquiry) dryRun(ctx context.Context) error {
	s, err := in.createStreamWithConsumer(ctx)
	if err != nil {
		return err
	}
	iterator, err := s.iterator(ctx, latest)
	if err != nil {
		return err
	}
	seek := func(shard string) error {
		_, err := s.GetShardIterator(ctx, &kinesis.GetShardIteratorInput{
			StreamName: s.name, ShardId: &shard, ShardIteratorType: types.ShardIteratorTypeLatest, DryRun: new(true),
		})
		return err
	}
	subscribe := func(shard string) error {
		out, err := s.SubscribeToShard(ctx, &kinesis.SubscribeToShardInput{ConsumerARN: s.consumer, ShardId: &shard, StartingPosition: &latest, DryRun: new(true)})
		if err == nil {
			_ = out.GetStream().Close() // only the start of the reply matters
		}
		return err
	}
	const missingShard = "shardId-000000000999"
	_, err = s.GetRecords(ctx, &kinesis.GetRecordsInput{ShardIterator: iterator, DryRun: new(true)})
	return errors.Join(
		in.foundOutcome("GetRecords", err),
		in.foundOutcome("GetShardIterator", seek(firstShard)),
		in.foundOutcome("GetShardIterator on a missing shard", seek(missingShard)),
		in.foundOutcome("SubscribeToShard", subscribe(firstShard)),
		in.foundOutcome("SubscribeToShard on a missing shard", subscribe(missingShard)),
	)
}
