// Package source reads Kinesis: a stream's description and shards, and one
// shard's records by polling or by enhanced fan-out.
package source

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source/reply"
)

// Stream makes the calls for one stream. It is safe for concurrent use.
type Stream struct {
	model.StreamRef
	Clock       *Clock
	client      *kinesis.Client
	http        aws.HTTPClient
	records     *reply.Client
	listings    *awscall.Shortcut
	lastListing atomic.Pointer[listingPage]
	name, arn   *string // exactly one is sent
}

// NewStream returns a Stream. It does no I/O.
func NewStream(client *kinesis.Client, ref model.StreamRef) *Stream {
	s := &Stream{StreamRef: ref, Clock: &Clock{}, client: client, name: &ref.Name}
	if ref.ARN != "" {
		s.name, s.arn = nil, &ref.ARN
	}
	options := client.Options()
	s.http = awscall.NonEmpty(dated{s.Clock, options.HTTPClient})
	s.records, s.listings = reply.NewClient(client, s.arn), awscall.KinesisShortcut(&options)
	return s
}

func (s *Stream) target(operation, shardID string) awscall.Target {
	resource := fmt.Sprintf("stream %q", s.StreamRef)
	if shardID != "" {
		resource = shardID + " of " + resource
	}
	return awscall.Target{Action: "kinesis:" + operation, Resource: resource}
}

// call makes one attempt: every caller repeats at a pace that suits its quota.
func call[In, Out any](ctx context.Context, s *Stream, target awscall.Target, in In,
	method func(context.Context, In, ...func(*kinesis.Options)) (Out, error), options ...func(*kinesis.Options),
) (Out, error) {
	options = append([]func(*kinesis.Options){awscall.Kinesis(s.http)}, options...)
	return awscall.Do(ctx, target, awscall.Effort{Attempts: 1, Timeout: SilenceLimit},
		func(ctx context.Context) (Out, error) { return method(ctx, in, options...) })
}

// Description is what DescribeStreamSummary says of a stream.
type Description struct {
	ARN        string
	Created    time.Time
	Retention  time.Duration
	OpenShards int
}

// Describe draws on a quota of 20 calls a second for the whole account.
func (s *Stream) Describe(ctx context.Context) (Description, error) {
	target, began := s.target("DescribeStreamSummary", ""), time.Now()
	out, err := call(ctx, s, target, &kinesis.DescribeStreamSummaryInput{StreamName: s.name, StreamARN: s.arn},
		s.client.DescribeStreamSummary)
	if err != nil {
		return Description{}, err
	}
	summary := out.StreamDescriptionSummary
	if summary == nil || summary.StreamARN == nil || summary.StreamCreationTimestamp == nil {
		return Description{}, target.Failed(began, errors.New("the reply does not identify the stream"))
	}
	return Description{
		ARN: *summary.StreamARN, Created: summary.StreamCreationTimestamp.Truncate(time.Millisecond),
		Retention:  time.Duration(aws.ToInt32(summary.RetentionPeriodHours)) * time.Hour,
		OpenShards: int(aws.ToInt32(summary.OpenShardCount)),
	}, nil
}

// Ping makes the cheapest call that proves the stream listable and sets its Clock.
func (s *Stream) Ping(ctx context.Context) error {
	_, err := call(ctx, s, s.target("ListShards", ""),
		&kinesis.ListShardsInput{StreamName: s.name, StreamARN: s.arn, MaxResults: aws.Int32(1)}, s.client.ListShards)
	return err
}

var fromOldest = types.StartingPosition{Type: types.ShardIteratorTypeTrimHorizon}

func (s *Stream) iterator(ctx context.Context, shardID string, from types.StartingPosition) (string, error) {
	target, began := s.target("GetShardIterator", shardID), time.Now()
	out, err := call(ctx, s, target, &kinesis.GetShardIteratorInput{
		StreamName: s.name, StreamARN: s.arn, ShardId: &shardID,
		ShardIteratorType: from.Type, StartingSequenceNumber: from.SequenceNumber, Timestamp: from.Timestamp,
	}, s.client.GetShardIterator)
	if err != nil {
		return "", err
	}
	if aws.ToString(out.ShardIterator) == "" {
		return "", target.Failed(began, errors.New("the reply holds no iterator"))
	}
	return *out.ShardIterator, nil
}

// Exists asks Kinesis about one shard, which a listing may have left out.
func (s *Stream) Exists(ctx context.Context, shardID string) (bool, error) {
	_, err := s.iterator(ctx, shardID, fromOldest)
	if awscall.KindOf(err) == awscall.Missing {
		return false, nil
	}
	return err == nil, err
}

// Probe reads a shard's oldest record, to learn whether this client could.
func (s *Stream) Probe(ctx context.Context, shardID string) error {
	iterator, err := s.iterator(ctx, shardID, fromOldest)
	if err == nil {
		_, err = call(ctx, s, s.target("GetRecords", shardID),
			&kinesis.GetRecordsInput{ShardIterator: &iterator, StreamARN: s.arn, Limit: aws.Int32(1)}, s.client.GetRecords)
	}
	return err
}
