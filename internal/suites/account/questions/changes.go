package questions

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"
	streamtypes "github.com/aws/aws-sdk-go-v2/service/dynamodbstreams/types"

	"github.com/kinlease/kinlease/internal/retry"
)

// This file has the questions about DynamoDB Streams.

// streamedTable is one question's own table, and that table's stream.
type streamedTable struct {
	*table
	streams *dynamodbstreams.Client
	arn     *string
}

// createStreamedTable returns once the stream is on.
func (in *inquiry) createStreamedTable(ctx context.Context) (*streamedTable, *streamtypes.StreamDescription, error) {
	on := &types.StreamSpecification{StreamEnabled: new(true), StreamViewType: types.StreamViewTypeKeysOnly}
	created, err := in.createTableWith(ctx, on)
	if err != nil {
		return nil, nil, err
	}
	t := &streamedTable{table: created, streams: dynamodbstreams.NewFromConfig(in.config)}
	t.arn, err = t.latestStream(ctx)
	if err != nil {
		return nil, nil, err
	}
	stream, err := t.awaitStatus(ctx, streamtypes.StreamStatusEnabled)
	return t, stream, err
}

func (t *streamedTable) latestStream(ctx context.Context) (*string, error) {
	out, err := t.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: t.name})
	if err != nil {
		return nil, err
	}
	return out.Table.LatestStreamArn, nil
}

func (t *streamedTable) awaitStatus(ctx context.Context, status streamtypes.StreamStatus,
) (stream *streamtypes.StreamDescription, err error) {
	err = await(ctx, time.Second, func() (bool, error) {
		out, err := t.streams.DescribeStream(ctx, &dynamodbstreams.DescribeStreamInput{StreamArn: t.arn})
		if err != nil {
			return false, err
		}
		stream = out.StreamDescription
		return stream.StreamStatus == status && len(stream.Shards) > 0, nil
	})
	return stream, err
}

// open begins at a time or, without one, at the oldest record.
func (t *streamedTable) open(ctx context.Context, shard streamtypes.Shard, at *time.Time) (*string, error) {
	in := &dynamodbstreams.GetShardIteratorInput{
		StreamArn: t.arn, ShardId: shard.ShardId, ShardIteratorType: streamtypes.ShardIteratorTypeTrimHorizon,
	}
	if at != nil {
		in.ShardIteratorType = streamtypes.ShardIteratorTypeAtTimestamp
		in.Timestamp = at
	}
	out, err := t.streams.GetShardIterator(ctx, in)
	if err != nil {
		return nil, err
	}
	return out.ShardIterator, nil
}

func (t *streamedTable) page(ctx context.Context, iterator *string) (*dynamodbstreams.GetRecordsOutput, error) {
	once := func(o *dynamodbstreams.Options) { o.Retryer = aws.NopRetryer{} }
	return t.streams.GetRecords(ctx, &dynamodbstreams.GetRecordsInput{ShardIterator: iterator}, once)
}

func (in *inquiry) tableRecords(ctx context.Context) error {
	t, stream, err := in.createStreamedTable(ctx)
	if err != nil {
		return err
	}
	created := aws.ToTime(stream.CreationRequestDateTime)
	labelled, _ := time.Parse("2006-01-02T15:04:05", aws.ToString(stream.StreamLabel))
	in.found("the label is the time of creation: %t", labelled.Sub(created).Abs() < time.Minute)
	digits, _, _ := strings.Cut(strings.TrimPrefix(aws.ToString(stream.Shards[0].ShardId), "shardId-"), "-")
	millis, _ := strconv.ParseInt(digits, 10, 64)
	in.found("a shard's id holds that time: %t", time.UnixMilli(millis).Sub(created).Abs() < time.Minute)

	err = retry.Sleep(ctx, in.watch)
	if err == nil {
		err = t.write(ctx, 0)
	}
	if err == nil {
		err = retry.Sleep(ctx, 2*time.Second)
	}
	if err != nil {
		return err
	}
	return in.findChange(ctx, t, stream.Shards)
}

// findChange reads the shards side by side, since only one has the record.
func (in *inquiry) findChange(ctx context.Context, t *streamedTable, shards []streamtypes.Shard) (err error) {
	iterators := make([]*string, len(shards))
	for i, shard := range shards {
		iterators[i], err = t.open(ctx, shard, nil)
		if err != nil {
			return err
		}
	}
	empty := -1
	return await(ctx, 250*time.Millisecond, func() (bool, error) {
		empty++
		for i, shard := range shards {
			out, err := t.page(ctx, iterators[i])
			if err != nil {
				return false, err
			}
			iterators[i] = out.NextShardIterator
			if len(out.Records) > 0 {
				sequence := aws.ToString(out.Records[0].Dynamodb.SequenceNumber)
				first := aws.ToString(shard.SequenceNumberRange.StartingSequenceNumber)
				in.found("a sequence number of %d digits begins with a zero: %t", len(sequence), sequence[0] == '0')
				in.found("the first record has the shard's starting number: %t", sequence == first)
				in.found("empty pages before a record that was written after %s: %d", in.watch, empty)
				return true, nil
			}
		}
		return false, nil
	})
}

func (in *inquiry) tableReads(ctx context.Context) error {
	t, stream, err := in.createStreamedTable(ctx)
	if err != nil {
		return err
	}
	iterator, err := t.open(ctx, stream.Shards[0], nil)
	if err != nil {
		return err
	}
	read := func(int) error {
		_, err := t.page(ctx, iterator)
		return err
	}
	for _, perSecond := range []int{5, 20} {
		counts, err := offer(ctx, perSecond, 5*time.Second, read)
		if err != nil {
			return err
		}
		in.found("at %d a second, %d of %d calls were throttled", perSecond, counts.throttled, counts.calls)
	}
	return nil
}

func (in *inquiry) tableTurnedOff(ctx context.Context) error {
	const settling = 5 * time.Second
	t, stream, err := in.createStreamedTable(ctx)
	if err != nil {
		return err
	}
	shard := stream.Shards[0]
	_, err = t.open(ctx, shard, stream.CreationRequestDateTime)
	err = errors.Join(in.foundOutcome("AT_TIMESTAMP in an open shard", err), t.turnOff(ctx), retry.Sleep(ctx, settling))
	if err != nil {
		return err
	}
	latest, err := t.latestStream(ctx)
	if err != nil {
		return err
	}
	in.found("DescribeTable still names it: %t", latest != nil)
	iterator, err := t.open(ctx, shard, new(time.Now().Add(-settling/2)))
	if err == nil && iterator == nil {
		in.found("AT_TIMESTAMP past a shard's end: no iterator")
		return nil
	}
	return in.foundOutcome("AT_TIMESTAMP past a shard's end", err)
}

func (t *streamedTable) turnOff(ctx context.Context) error {
	off := &types.StreamSpecification{StreamEnabled: new(false)}
	_, err := t.UpdateTable(ctx, &dynamodb.UpdateTableInput{TableName: t.name, StreamSpecification: off})
	if err == nil {
		_, err = t.awaitStatus(ctx, streamtypes.StreamStatusDisabled)
	}
	return err
}
