package questions

import (
	"context"
	"errors"
	"math/big"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/retry"
)

const (
	firstShard = "shardId-000000000000"
	// readInterval keeps within a shard's five calls a second.
	readInterval = 250 * time.Millisecond
)

// stream is one question's own. Its methods concern its first shard.
type stream struct {
	*kinesis.Client
	name, arn *string
	consumer  *string // an ARN; nil without fan-out
}

// await polls until done says so or fails.
func await(ctx context.Context, interval time.Duration, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := retry.Sleep(ctx, interval); err != nil {
			return err
		}
	}
}

func withoutRetries(o *kinesis.Options) { o.Retryer = aws.NopRetryer{} }

func (in *inquiry) createStream(ctx context.Context, shards int32) (*stream, error) {
	name, err := in.run.QuestionStreams.Next()
	if err != nil {
		return nil, err
	}
	s := &stream{Client: kinesis.NewFromConfig(in.config), name: &name}
	var refusal error
	if err := await(ctx, time.Second, func() (bool, error) {
		_, refusal = s.CreateStream(ctx, &kinesis.CreateStreamInput{StreamName: s.name, ShardCount: &shards})
		return awscall.Code(refusal) != "LimitExceededException", nil // only five streams can be CREATING at once
	}); err != nil || refusal != nil {
		return nil, errors.Join(err, refusal)
	}
	return s, s.awaitActive(ctx)
}

func (s *stream) awaitActive(ctx context.Context) error {
	return await(ctx, 2*time.Second, func() (bool, error) {
		out, err := s.DescribeStreamSummary(ctx, &kinesis.DescribeStreamSummaryInput{StreamName: s.name})
		if awscall.Code(err) == "LimitExceededException" { // the quota is the whole account's
			return false, nil
		} else if err != nil {
			return false, err
		}
		s.arn = out.StreamDescriptionSummary.StreamARN
		return out.StreamDescriptionSummary.StreamStatus == types.StreamStatusActive, nil
	})
}

func (s *stream) put(ctx context.Context, size int) (*kinesis.PutRecordOutput, error) {
	return s.PutRecord(ctx, &kinesis.PutRecordInput{StreamName: s.name, PartitionKey: new("k"), Data: make([]byte, size)})
}

func (s *stream) split(ctx context.Context) error {
	middle := new(big.Int).Lsh(big.NewInt(1), 127).String()
	if _, err := s.SplitShard(ctx, &kinesis.SplitShardInput{StreamName: s.name, ShardToSplit: new(firstShard), NewStartingHashKey: &middle}); err != nil {
		return err
	}
	return s.awaitActive(ctx)
}

var (
	oldest = types.StartingPosition{Type: types.ShardIteratorTypeTrimHorizon}
	latest = types.StartingPosition{Type: types.ShardIteratorTypeLatest}
)

func atTime(t time.Time) types.StartingPosition {
	return types.StartingPosition{Type: types.ShardIteratorTypeAtTimestamp, Timestamp: &t}
}

func (s *stream) iterator(ctx context.Context, from types.StartingPosition) (*string, error) {
	out, err := s.GetShardIterator(ctx, &kinesis.GetShardIteratorInput{
		StreamName: s.name, ShardId: new(firstShard), ShardIteratorType: from.Type, Timestamp: from.Timestamp,
	})
	if err != nil {
		return nil, err
	}
	return out.ShardIterator, nil
}

// reply is a reply to GetRecords, with the local time at which it was asked for.
type reply struct {
	*kinesis.GetRecordsOutput
	asked time.Time
}

// readUntil returns the replies from an iterator on, up to the one that is wanted or the shard's last.
func (s *stream) readUntil(ctx context.Context, iterator *string, wanted func(reply) bool) (replies []reply, err error) {
	err = await(ctx, readInterval, func() (bool, error) {
		asked := time.Now()
		out, err := s.GetRecords(ctx, &kinesis.GetRecordsInput{ShardIterator: iterator})
		if err != nil {
			return false, err
		}
		replies, iterator = append(replies, reply{out, asked}), out.NextShardIterator
		return iterator == nil || wanted(reply{out, asked}), nil
	})
	return replies, err
}

func hasRecords(r reply) bool { return len(r.Records) > 0 }
