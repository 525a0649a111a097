package kinesis

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

const (
	// Kinesis allows one subscription a second for each consumer and shard.
	subscribeSpacing = 1010 * time.Millisecond
	// An idle subscription is said to get an event every few seconds.
	subscriptionSilence = 15 * time.Second
	// For 5 s after a subscription, the next is refused: routine after a handover.
	routineInUse = 7
)

// subscriber is the transport that uses enhanced fan-out. The context of the
// fetch that subscribes governs the whole subscription.
type subscriber struct {
	client   *client
	consumer *consumer
	shardID  string
	target   awscall.Target
	budget   *budget.Budget
	pause    *syncx.Gate

	cursor     *cursor
	subscribed time.Time // the last attempt
	inUse      int       // refusals in a row

	consumerARN string
	watch       *watchdog
	frames      *frames
	events      *sdk.SubscribeToShardEventStream
}

func newSubscriber(c *client, consumer *consumer, at *cursor, spec source.ReadSpec) *subscriber {
	return &subscriber{
		client: c, consumer: consumer, shardID: spec.ShardID, target: c.target("SubscribeToShard", spec.ShardID),
		budget: spec.Budget, pause: spec.Pause, cursor: at,
	}
}

func (s *subscriber) fetch(ctx context.Context, _ source.Hints) (*source.Page, error) {
	for {
		if s.pause.IsClosed() {
			return nil, source.ErrPaused
		}
		page, err := s.receive(ctx)
		if err == nil {
			s.inUse = 0
			return page, nil
		}
		s.close()
		if awscall.KindOf(err) == awscall.InUse {
			if s.inUse++; s.inUse <= routineInUse {
				continue
			}
		}
		if !errors.Is(err, errRoutine) {
			return nil, err
		}
	}
}

func (s *subscriber) receive(ctx context.Context) (*source.Page, error) {
	if s.events == nil {
		if err := s.subscribe(ctx); err != nil {
			return nil, err
		}
	}
	began := time.Now()
	for message := range s.events.Events() {
		frame := s.frames.take()
		if frame.hold == nil {
			break
		}
		event, ok := message.(*types.SubscribeToShardEventStreamMemberSubscribeToShardEvent)
		if !ok {
			frame.hold.Release()
			continue
		}
		page, err := s.cursor.advance(reply.Reply{
			Records:      reply.AppendSDK(nil, event.Value.Records),
			HasChildren:  len(event.Value.ChildShards) > 0,
			MillisBehind: aws.ToInt64(event.Value.MillisBehindLatest), HasLag: event.Value.MillisBehindLatest != nil,
		}, s.client.timeAt(frame.awaited), s.client.clock.Now())
		if err != nil {
			frame.hold.Release()
			return nil, s.failed(began, err)
		}
		page.Hold, s.cursor.continuation = frame.hold, aws.ToString(event.Value.ContinuationSequenceNumber)
		return page, nil
	}
	if err := s.watch.explain(s.events.Err()); errors.Is(err, context.DeadlineExceeded) {
		return nil, s.failed(began, fmt.Errorf("%w; %w", err, source.ErrSilent))
	} else if err != nil {
		return nil, s.failed(began, err)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, errRoutine // a subscription lasts five minutes
}

func (s *subscriber) subscribe(ctx context.Context) error {
	if err := retry.Sleep(ctx, time.Until(s.subscribed.Add(subscribeSpacing))); err != nil {
		return err
	}
	s.subscribed = time.Now()
	err := checkExists(ctx, s.client, s.shardID, s.cursor)
	if err != nil {
		return err
	}
	from := s.cursor.open(s.client.clock.Now())
	if s.consumerARN, err = s.consumer.activeARN(ctx); err != nil {
		return err
	}
	s.subscribed = time.Now()
	s.frames = &frames{budget: s.budget}
	s.watch = newWatchdog(ctx, s.client.http, subscriptionSilence, s.frames.accept)
	s.frames.ctx = s.watch.ctx
	out, err := s.client.sdk.SubscribeToShard(s.watch.ctx,
		&sdk.SubscribeToShardInput{ConsumerARN: &s.consumerARN, ShardId: &s.shardID, StartingPosition: &from},
		awscall.Kinesis(s.watch), ownCodec)
	if err != nil {
		return s.failed(s.subscribed, s.watch.explain(err))
	}
	s.events = out.GetStream()
	return nil
}

// ownCodec works around a data race: the SDK's subscriptions share their client's codec.
func ownCodec(o *sdk.Options) { o.Protocol = sdk.New(sdk.Options{}).Options().Protocol }

func (s *subscriber) failed(began time.Time, err error) error {
	err = s.target.Failed(began, err)
	if rejectsPosition(err) {
		s.consumer.forget(s.consumerARN)
		s.cursor.continuation = ""
		s.cursor.rejections++
		return &source.RecheckError{Err: err, Rejected: true}
	}
	return err
}

func (s *subscriber) close() {
	if s.watch == nil {
		return
	}
	s.watch.stop()
	if s.events != nil {
		_ = s.events.Close() // its error was reported by Next
	}
	s.frames.abandon()
	s.watch, s.frames, s.events = nil, nil, nil
}
