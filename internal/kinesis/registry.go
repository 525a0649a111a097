package kinesis

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/retry"
)

var consumerPattern = regexp.MustCompile(`^(?:(arn:.+)/consumer/[a-zA-Z0-9_.-]+:\d+|[a-zA-Z0-9_.-]{1,128})$`)

// ParseConsumer accepts a fan-out consumer's name or ARN. For an ARN, it returns its stream's.
func ParseConsumer(nameOrARN string) (streamARN string, err error) {
	parts := consumerPattern.FindStringSubmatch(nameOrARN)
	if parts == nil {
		return "", fmt.Errorf("%q is neither a consumer name (1 to 128 of a-z A-Z 0-9 _ . -) nor a consumer ARN", nameOrARN)
	}
	return parts[1], nil
}

// Registration finds, or registers, one stream's enhanced fan-out consumer.
// Nothing here deregisters it: other clients may be using it.
type Registration struct {
	stream               *Source
	streamARN, nameOrARN string
	turn                 chan struct{} // one look-up at a time serves all shards
	failed               time.Time     // and so does its failure, for a second
	failure              error

	mu  sync.Mutex
	arn string
}

// NewRegistration returns a Registration. It does no I/O.
func NewRegistration(stream *Source, streamARN, nameOrARN string) *Registration {
	return &Registration{stream: stream, streamARN: streamARN, nameOrARN: nameOrARN, turn: make(chan struct{}, 1)}
}

// ARN returns the consumer's ARN, waiting for it to become active.
func (r *Registration) ARN(ctx context.Context) (string, error) {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	r.mu.Lock()
	arn := r.arn
	r.mu.Unlock()
	if arn == "" && time.Since(r.failed) < time.Second {
		return "", r.failure
	}
	for backoff := (retry.Backoff{Min: 100 * time.Millisecond, Max: time.Second}); arn == ""; {
		var err error
		if arn, err = r.Find(ctx); err == nil && arn == "" {
			err = retry.Sleep(ctx, backoff.Next())
		}
		if err != nil {
			if ctx.Err() == nil {
				r.failed, r.failure = time.Now(), err
			}
			return "", err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.arn = arn
	return arn, nil
}

// forget is for an ARN that Kinesis no longer knows.
func (r *Registration) forget(arn string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.arn == arn {
		r.arn = ""
	}
}

// Find looks the consumer up once, registering it if need be. It returns ""
// while the consumer is not active.
func (r *Registration) Find(ctx context.Context) (string, error) {
	s := r.stream
	target := func(operation string) awscall.Target {
		return awscall.Target{Action: "kinesis:" + operation, Resource: fmt.Sprintf("consumer %q of stream %q", r.nameOrARN, s.ref)}
	}
	in := &sdk.DescribeStreamConsumerInput{StreamARN: &r.streamARN, ConsumerName: &r.nameOrARN}
	byARN := strings.HasPrefix(r.nameOrARN, "arn:")
	if byARN {
		in = &sdk.DescribeStreamConsumerInput{ConsumerARN: &r.nameOrARN}
	}
	out, err := call(ctx, s, target("DescribeStreamConsumer"), in, s.client.DescribeStreamConsumer)
	if err == nil && out.ConsumerDescription != nil && out.ConsumerDescription.ConsumerStatus == types.ConsumerStatusActive {
		return aws.ToString(out.ConsumerDescription.ConsumerARN), nil
	}
	if awscall.KindOf(err) != awscall.Missing || byARN {
		return "", err
	}
	_, err = call(ctx, s, target("RegisterStreamConsumer"),
		&sdk.RegisterStreamConsumerInput{StreamARN: &r.streamARN, ConsumerName: &r.nameOrARN}, s.client.RegisterStreamConsumer)
	if awscall.KindOf(err) == awscall.InUse { // another client was first
		return "", nil
	}
	return "", err
}

// Probe learns whether this client could subscribe. It asks for a shard that does
// not exist, since subscribing to a real one would take that from its owner.
func (r *Registration) Probe(ctx context.Context) error {
	arn, err := r.Find(ctx)
	if arn == "" {
		return err
	}
	s, in := r.stream, &sdk.SubscribeToShardInput{ConsumerARN: &arn, ShardId: aws.String("shardId-999999999999"), StartingPosition: &fromOldest}
	out, err := call(ctx, s, s.target("SubscribeToShard", ""), in, s.client.SubscribeToShard, ownCodec)
	if err == nil {
		_ = out.GetStream().Close() // it has been cancelled already
	} else if awscall.Code(err) == "" || awscall.KindOf(err) == awscall.Denied {
		return err
	}
	return nil
}
