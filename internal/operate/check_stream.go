package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/kinesis"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/tablestream"
)

// noShard cannot be taken from a subscriber, even by a server that ignores DryRun.
const noShard = "shardId-999999999999"

// try makes one of Kinesis's calls, with nothing around it that a client would do next.
func try[In, Out any](ctx context.Context, s *Stream, target awscall.Target, in In,
	method func(context.Context, In, ...func(*sdk.Options)) (Out, error),
) (out Out, err error) {
	err = patiently(ctx, func() error {
		out, err = awscall.Do(ctx, target, awscall.Effort{Attempts: 1, Timeout: source.SilenceLimit}, func(ctx context.Context) (Out, error) {
			out, err := method(ctx, in, awscall.Kinesis(awscall.NonEmpty(s.clients.Kinesis.Options().HTTPClient)))
			if awscall.Code(err) == "DryRunOperationException" {
				err = nil
			}
			return out, err
		})
		return err
	})
	return out, err
}

func (s *Stream) target(operation string) awscall.Target {
	return awscall.Target{Action: "kinesis:" + operation, Resource: fmt.Sprintf("stream %q", s.StreamRef)}
}

// address returns the one of the two that a client would send.
func (s *Stream) address() (name, streamARN *string) {
	if s.ARN != "" {
		return nil, &s.ARN
	}
	return &s.Name, nil
}

// check goes on after a failure, so that one run names every missing permission.
func (s *Stream) check(ctx context.Context, fanOut string) (f findings) {
	table, isTable := s.Source.(*tablestream.Source)
	if isTable { // permissions are the one thing that differs by the kind of source
		return s.checkTable(ctx, table)
	}
	summary := s.checkDescription(ctx, &f)
	f.record(s.target("ListShards"), s.list(ctx))
	s.checkReading(ctx, &f, summary, fanOut != "")
	if fanOut != "" {
		s.checkFanOut(ctx, &f, fanOut, int(aws.ToInt32(summary.ConsumerCount)))
	}
	return f
}

func (s *Stream) checkDescription(ctx context.Context, f *findings) types.StreamDescriptionSummary {
	target := s.target("DescribeStreamSummary")
	name, streamARN := s.address()
	in := &sdk.DescribeStreamSummaryInput{StreamName: name, StreamARN: streamARN}
	out, err := try(ctx, s, target, in, s.clients.Kinesis.DescribeStreamSummary)
	if !f.record(target, err) || out.StreamDescriptionSummary == nil {
		return types.StreamDescriptionSummary{}
	}
	summary := *out.StreamDescriptionSummary
	s.identity = model.Stream{Name: s.Name, ARN: aws.ToString(summary.StreamARN), Created: aws.ToTime(summary.StreamCreationTimestamp).Truncate(time.Millisecond)}
	verdict, more := passes, ""
	switch {
	case summary.StreamStatus == types.StreamStatusDeleting:
		verdict = Failed
	case summary.StreamStatus == types.StreamStatusCreating:
		verdict = warning
	case summary.RecordDistributionStrategy == types.RecordDistributionStrategyAuto:
		verdict, more = warning, ", and keeps no order within a partition key"
	}
	*f = append(*f, Finding{verdict, fmt.Sprintf("%s: it is %s%s; open shards: %d, retention: %dh",
		target.Resource, summary.StreamStatus, more, aws.ToInt32(summary.OpenShardCount), aws.ToInt32(summary.RetentionPeriodHours))})
	return summary
}

func (s *Stream) checkFanOut(ctx context.Context, f *findings, nameOrARN string, consumers int) {
	target := func(operation string) awscall.Target {
		return awscall.Target{Action: "kinesis:" + operation, Resource: fmt.Sprintf("consumer %q of stream %q", nameOrARN, s.Name)}
	}
	describe, register, subscribe := target("DescribeStreamConsumer"), target("RegisterStreamConsumer"), target("SubscribeToShard")
	streamARN, byARN := cmp.Or(s.identity.ARN, s.ARN), arn.IsARN(nameOrARN)
	in, consumerARN := &sdk.DescribeStreamConsumerInput{ConsumerARN: &nameOrARN}, nameOrARN
	if !byARN && streamARN == "" {
		f.add(unproven, describe, "the stream's ARN is not known")
		f.add(unproven, subscribe, "the stream's ARN is not known")
		return
	} else if !byARN {
		in, consumerARN = &sdk.DescribeStreamConsumerInput{StreamARN: &streamARN, ConsumerName: &nameOrARN}, streamARN+"/consumer/"+nameOrARN+":0"
	}
	out, err := try(ctx, s, describe, in, s.clients.Kinesis.DescribeStreamConsumer)
	if missing(err) && !byARN {
		f.add(warning, describe, "it does not exist, so the first client registers it")
		// No consumer can have this name.
		in := &sdk.RegisterStreamConsumerInput{StreamARN: &streamARN, ConsumerName: new("no name")}
		_, err = try(ctx, s, register, in, s.clients.Kinesis.RegisterStreamConsumer)
		f.recordRefusal(register, err, "only registering the consumer would prove it")
		if consumers >= kinesis.UsualConsumerLimit {
			f.add(warning, register, "the stream has %d consumers and usually takes no more: deregister one, or poll", consumers)
		}
	} else if f.record(describe, err) && out.ConsumerDescription != nil {
		consumerARN = aws.ToString(out.ConsumerDescription.ConsumerARN)
		if status := out.ConsumerDescription.ConsumerStatus; status != types.ConsumerStatusActive {
			f.add(warning, subscribe, "it is %s, and a client waits for it", status)
			return
		}
	}
	subscribed, err := try(ctx, s, subscribe, &sdk.SubscribeToShardInput{
		ConsumerARN: &consumerARN, ShardId: new(noShard), DryRun: new(true),
		StartingPosition: &types.StartingPosition{Type: types.ShardIteratorTypeLatest},
	}, s.clients.Kinesis.SubscribeToShard)
	if subscribed != nil {
		_ = subscribed.GetStream().Close() // it has been cancelled already
	}
	// The dry run names no real shard, so a server's error says nothing about a real subscription.
	response, answered := errors.AsType[*awshttp.ResponseError](err)
	if answered && response.HTTPStatusCode() >= http.StatusInternalServerError {
		f.add(unproven, subscribe, "a dry run on no shard got the server error %s", awscall.Code(err))
		return
	}
	f.recordRefusal(subscribe, err, "a dry run was not refused, and a real one could take a shard from its reader")
}
