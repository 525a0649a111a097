package kinesis

import (
	"context"
	"errors"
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

// UsualConsumerLimit is how many fan-out consumers a stream takes, unless its account has a higher quota.
const UsualConsumerLimit = 20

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

// prepare is find for the start. A look-up that fails in passing is left to the first subscription, so that a
// large fleet need not queue for it. A registration is not left, since the stream may prove to be full.
func (c *consumer) prepare(ctx context.Context) error {
	_, err := c.describe(ctx)
	if c.needsRegistering(err) {
		return c.register(ctx)
	}
	kind := awscall.KindOf(err)
	if kind == awscall.Throttled || kind == awscall.Transient && !awscall.Doubtful(err) {
		return nil
	}
	return err
}

// find looks the consumer up once, registering it if need be. It returns ""
// while the consumer is not active.
func (c *consumer) find(ctx context.Context) (string, error) {
	arn, err := c.describe(ctx)
	if c.needsRegistering(err) {
		return "", c.register(ctx)
	}
	return arn, err
}

func (c *consumer) byARN() bool { return strings.HasPrefix(c.nameOrARN, "arn:") }

func (c *consumer) needsRegistering(lookUp error) bool {
	return awscall.KindOf(lookUp) == awscall.Missing && !c.byARN()
}

// describe returns the consumer's ARN, or "" while the consumer is not active.
func (c *consumer) describe(ctx context.Context) (string, error) {
	in := &sdk.DescribeStreamConsumerInput{StreamARN: &c.streamARN, ConsumerName: &c.nameOrARN}
	if c.byARN() {
		in = &sdk.DescribeStreamConsumerInput{ConsumerARN: &c.nameOrARN}
	}
	out, err := call(ctx, c.client, c.target("DescribeStreamConsumer"), in, c.client.sdk.DescribeStreamConsumer)
	if err != nil {
		return "", err
	}
	found := out.ConsumerDescription
	if found == nil || found.ConsumerStatus != types.ConsumerStatusActive {
		return "", nil
	}
	return aws.ToString(found.ConsumerARN), nil
}

func (c *consumer) register(ctx context.Context) error {
	in := &sdk.RegisterStreamConsumerInput{StreamARN: &c.streamARN, ConsumerName: &c.nameOrARN}
	_, err := call(ctx, c.client, c.target("RegisterStreamConsumer"), in, c.client.sdk.RegisterStreamConsumer)
	refusal, failed := errors.AsType[*awscall.Error](err)
	if !failed {
		return err
	}
	if refusal.Kind == awscall.InUse { // another client was first
		return nil
	}
	if refusal.Kind == awscall.Full && !c.provesFull(ctx, refusal) {
		refusal.Kind = awscall.Throttled
	}
	return refusal
}

// provesFull is needed because a throttle has the same code as a full stream, and the words of neither are
// documented. The refusal must speak of consumers, or else the stream must count enough of them.
func (c *consumer) provesFull(ctx context.Context, refusal *awscall.Error) bool {
	if strings.Contains(strings.ToLower(awscall.Message(refusal)), "consumer") {
		return true
	}
	target := c.client.target("DescribeStreamSummary", "")
	in := &sdk.DescribeStreamSummaryInput{StreamARN: &c.streamARN}
	out, err := call(ctx, c.client, target, in, c.client.sdk.DescribeStreamSummary)
	if err != nil || out.StreamDescriptionSummary == nil {
		return false
	}
	return aws.ToInt32(out.StreamDescriptionSummary.ConsumerCount) >= UsualConsumerLimit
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
