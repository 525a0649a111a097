// Package kinesis reads Kinesis: a stream's description and shards, and one
// shard's records by polling or by enhanced fan-out.
package kinesis

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// Config says how shards are read.
type Config struct {
	Interval   time.Duration // between scans
	Rescan     bool          // do not wait while further behind than Interval
	MaxRecords int           // in one scan
	FanOut     string        // a consumer's name or ARN; "" for polling
}

// Source implements [source.Source] for one Kinesis stream.
type Source struct {
	ref          model.StreamRef
	config       Config
	clock        *source.Clock
	client       *sdk.Client
	http         aws.HTTPClient
	name, arn    *string       // exactly one is sent
	registration *Registration // nil when polling
}

// New returns a Source. It does no I/O.
func New(client *sdk.Client, ref model.StreamRef, config Config) *Source {
	s := &Source{ref: ref, config: config, clock: &source.Clock{}, client: client, name: &ref.Name}
	if ref.ARN != "" {
		s.name, s.arn = nil, &ref.ARN
	}
	s.http = awscall.NonEmpty(dated{s.clock, client.Options().HTTPClient})
	return s
}

// WithConfig returns a Source that reads the same stream in another way.
func (s *Source) WithConfig(config Config) *Source {
	other := *s
	other.config = config
	return &other
}

// Clock returns Kinesis's clock, as the replies for this stream have shown it.
func (s *Source) Clock() *source.Clock { return s.clock }

// Prepare looks up or registers the fan-out consumer, if there is one.
func (s *Source) Prepare(ctx context.Context, streamARN string) error {
	if s.config.FanOut == "" {
		return nil
	}
	s.registration = NewRegistration(s, streamARN, s.config.FanOut)
	_, err := s.registration.Find(ctx)
	if kind := awscall.KindOf(err); kind == awscall.Denied || kind == awscall.Missing || kind == awscall.Invalid {
		return err
	}
	return nil
}

// Open returns a reader of one shard. It does no I/O.
func (s *Source) Open(spec source.ReadSpec) source.Reader {
	if s.config.FanOut != "" {
		return newSubscriber(s, spec)
	}
	return newPoller(s, spec)
}

func (s *Source) target(operation, shardID string) awscall.Target {
	resource := fmt.Sprintf("stream %q", s.ref)
	if shardID != "" {
		resource = shardID + " of " + resource
	}
	return awscall.Target{Action: "kinesis:" + operation, Resource: resource}
}

// call makes one attempt: every caller repeats at a pace that suits its quota.
func call[In, Out any](ctx context.Context, s *Source, target awscall.Target, in In,
	method func(context.Context, In, ...func(*sdk.Options)) (Out, error), options ...func(*sdk.Options),
) (Out, error) {
	options = append([]func(*sdk.Options){awscall.Kinesis(s.http)}, options...)
	return awscall.Do(ctx, target, awscall.Effort{Attempts: 1, Timeout: source.SilenceLimit},
		func(ctx context.Context) (Out, error) { return method(ctx, in, options...) })
}

// Describe draws on a quota of 20 calls a second for the whole account.
func (s *Source) Describe(ctx context.Context) (source.Description, error) {
	target, began := s.target("DescribeStreamSummary", ""), time.Now()
	out, err := call(ctx, s, target, &sdk.DescribeStreamSummaryInput{StreamName: s.name, StreamARN: s.arn},
		s.client.DescribeStreamSummary)
	if err != nil {
		return source.Description{}, err
	}
	summary := out.StreamDescriptionSummary
	if summary == nil || summary.StreamARN == nil || summary.StreamCreationTimestamp == nil {
		return source.Description{}, target.Failed(began, errors.New("the reply does not identify the stream"))
	}
	return source.Description{
		ARN: *summary.StreamARN, Created: summary.StreamCreationTimestamp.Truncate(time.Millisecond),
		Retention:  time.Duration(aws.ToInt32(summary.RetentionPeriodHours)) * time.Hour,
		OpenShards: int(aws.ToInt32(summary.OpenShardCount)),
	}, nil
}

// Ping makes the cheapest call that proves the stream listable and sets its Clock.
func (s *Source) Ping(ctx context.Context) error {
	_, err := call(ctx, s, s.target("ListShards", ""),
		&sdk.ListShardsInput{StreamName: s.name, StreamARN: s.arn, MaxResults: aws.Int32(1)}, s.client.ListShards)
	return err
}

var fromOldest = types.StartingPosition{Type: types.ShardIteratorTypeTrimHorizon}

func (s *Source) iterator(ctx context.Context, shardID string, from types.StartingPosition) (string, error) {
	target, began := s.target("GetShardIterator", shardID), time.Now()
	out, err := call(ctx, s, target, &sdk.GetShardIteratorInput{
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
func (s *Source) Exists(ctx context.Context, shardID string) (bool, error) {
	_, err := s.iterator(ctx, shardID, fromOldest)
	if awscall.KindOf(err) == awscall.Missing {
		return false, nil
	}
	return err == nil, err
}

// Probe reads a shard's oldest record, to learn whether this client could.
func (s *Source) Probe(ctx context.Context, shardID string) error {
	if s.registration != nil {
		return s.registration.Probe(ctx)
	}
	iterator, err := s.iterator(ctx, shardID, fromOldest)
	if err == nil {
		_, err = call(ctx, s, s.target("GetRecords", shardID),
			&sdk.GetRecordsInput{ShardIterator: &iterator, StreamARN: s.arn, Limit: aws.Int32(1)}, s.client.GetRecords)
	}
	return err
}

// dated feeds a Clock from the replies that pass through it.
type dated struct {
	clock *source.Clock
	next  aws.HTTPClient
}

func (d dated) Do(request *http.Request) (*http.Response, error) {
	sent := time.Now()
	response, err := d.next.Do(request)
	// An error page may come from a proxy, with the proxy's date.
	if err == nil && response.StatusCode == http.StatusOK {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			d.clock.Observe(date, sent, time.Now())
		}
	}
	return response, err
}
