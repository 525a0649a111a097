package kinesis

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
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

// slowActivation is longer than a new consumer usually takes to become active.
const slowActivation = 30 * time.Second

// consumer finds, or registers, one stream's enhanced fan-out consumer.
// Nothing here deregisters it: other clients may be using it.
type consumer struct {
	client               *client
	streamARN, nameOrARN string
	http                 aws.HTTPClient // for subscriptions

	lookingUp chan struct{} // held during a look-up, which serves all shards; it guards the next two
	failedAt  time.Time
	failure   error // is returned for a second, in place of a new look-up

	// slowToAnswer is set once a subscription's first byte has been given up on.
	slowToAnswer atomic.Bool

	mu  sync.Mutex
	arn string
}

func newConsumer(client *client, streamARN, nameOrARN string) *consumer {
	return &consumer{client: client, http: client.http, streamARN: streamARN, nameOrARN: nameOrARN, lookingUp: make(chan struct{}, 1)}
}

// activeARN returns the consumer's ARN, waiting for it to become active.
func (c *consumer) activeARN(ctx context.Context) (string, error) {
	select {
	case c.lookingUp <- struct{}{}:
		defer func() { <-c.lookingUp }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	c.mu.Lock()
	arn := c.arn
	c.mu.Unlock()
	if arn == "" && time.Since(c.failedAt) < time.Second {
		return "", c.failure
	}
	for backoff, began := (retry.Backoff{Min: 100 * time.Millisecond, Max: time.Second}), time.Now(); arn == ""; {
		var err error
		if arn, err = c.find(ctx); err == nil && arn == "" && time.Since(began) > slowActivation {
			err = c.target("DescribeStreamConsumer").Failed(began, fmt.Errorf(
				"%w after %s: deregister it, or use another name", awscall.ErrNotReady, slowActivation))
		} else if err == nil && arn == "" {
			err = retry.Sleep(ctx, backoff.Next())
		}
		if err != nil {
			if ctx.Err() == nil {
				c.failedAt, c.failure = time.Now(), err
			}
			return "", err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arn = arn
	return arn, nil
}

// forget drops an ARN that Kinesis no longer knows.
func (c *consumer) forget(arn string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.arn == arn {
		c.arn = ""
	}
}

func (c *consumer) target(operation string) awscall.Target {
	return awscall.Target{Action: "kinesis:" + operation, Resource: fmt.Sprintf("consumer %q of stream %q", c.nameOrARN, c.client.ref)}
}

// find looks the consumer up once, registering it if need be. It returns ""
// while the consumer is not active.
func (c *consumer) find(ctx context.Context) (string, error) {
	in := &sdk.DescribeStreamConsumerInput{StreamARN: &c.streamARN, ConsumerName: &c.nameOrARN}
	byARN := strings.HasPrefix(c.nameOrARN, "arn:")
	if byARN {
		in = &sdk.DescribeStreamConsumerInput{ConsumerARN: &c.nameOrARN}
	}
	out, err := call(ctx, c.client, c.target("DescribeStreamConsumer"), in, c.client.sdk.DescribeStreamConsumer)
	if err == nil && out.ConsumerDescription != nil && out.ConsumerDescription.ConsumerStatus == types.ConsumerStatusActive {
		return aws.ToString(out.ConsumerDescription.ConsumerARN), nil
	}
	if awscall.KindOf(err) != awscall.Missing || byARN {
		return "", err
	}
	_, err = call(ctx, c.client, c.target("RegisterStreamConsumer"),
		&sdk.RegisterStreamConsumerInput{StreamARN: &c.streamARN, ConsumerName: &c.nameOrARN}, c.client.sdk.RegisterStreamConsumer)
	if awscall.KindOf(err) == awscall.InUse { // another client was first
		return "", nil
	}
	return "", err
}

// probe learns whether this client could subscribe. It is a dry run, and names a shard that does
// not exist as well, since a server that ignored that would take a real one from its owner.
func (c *consumer) probe(ctx context.Context) error {
	arn, err := c.activeARN(ctx)
	if err != nil {
		return err
	}
	in := &sdk.SubscribeToShardInput{ConsumerARN: &arn, ShardId: new("shardId-999999999999"), StartingPosition: &fromOldest, DryRun: new(true)}
	out, err := call(ctx, c.client, c.client.target("SubscribeToShard", ""), in, c.client.sdk.SubscribeToShard, ownCodec)
	switch {
	case err == nil:
		_ = out.GetStream().Close() // it has been cancelled already
	case rejectsPosition(err):
		c.forget(arn) // it may be the consumer that was not found
	case awscall.Code(err) != "DryRunOperationException":
		return err
	}
	return nil
}
