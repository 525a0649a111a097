package source

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source/reply"
)

const (
	// Kinesis allows one subscription a second for each consumer and shard.
	subscribeSpacing = 1010 * time.Millisecond
	// An idle subscription is said to get an event every few seconds.
	subscriptionSilence = 15 * time.Second
	// For 5 s after a subscription, the next is refused: routine after a handover.
	routineInUse = 7
)

// ErrSilent marks a subscription that was accepted and then fell silent. Whether
// Kinesis can be reached shows when it is renewed.
var ErrSilent = errors.New("the subscription will be renewed")

var errRenew = errors.New("the subscription has run its course")

type subscriber struct {
	cursor
	registration *Registration
	target       awscall.Target
	continuation string
	subscribed   time.Time // the last attempt
	inUse        int       // refusals in a row

	consumerARN string
	watch       *watchdog
	frames      *frames
	events      *kinesis.SubscribeToShardEventStream
}

// Subscribe returns a Reader that uses enhanced fan-out. The context of the
// call to Next that subscribes governs the whole subscription.
func Subscribe(shard Shard, registration *Registration) Reader {
	return &subscriber{
		cursor: cursor{Shard: shard}, registration: registration,
		target: shard.Stream.target("SubscribeToShard", shard.ID),
	}
}

func (s *subscriber) Next(ctx context.Context) (*Page, error) {
	for {
		if err := s.ready(ctx); err != nil {
			return nil, err
		}
		page, err := s.receive(ctx)
		if err == nil {
			s.inUse = 0
			return page, nil
		}
		s.Close()
		if awscall.KindOf(err) == awscall.InUse {
			if s.inUse++; s.inUse <= routineInUse {
				continue
			}
		}
		if !errors.Is(err, errRenew) {
			return nil, err
		}
	}
}

func (s *subscriber) receive(ctx context.Context) (*Page, error) {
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
		page, err := s.page(reply.Reply{
			Records:      reply.FromSDK(event.Value.Records),
			HasChildren:  len(event.Value.ChildShards) > 0,
			MillisBehind: aws.ToInt64(event.Value.MillisBehindLatest), HasLag: event.Value.MillisBehindLatest != nil,
		}, frame.awaited)
		if err != nil {
			frame.hold.Release()
			return nil, s.failed(began, err)
		}
		page.hold, s.continuation = frame.hold, aws.ToString(event.Value.ContinuationSequenceNumber)
		return page, nil
	}
	if err := s.watch.explain(s.events.Err()); errors.Is(err, context.DeadlineExceeded) {
		return nil, s.failed(began, fmt.Errorf("%w; %w", err, ErrSilent))
	} else if err != nil {
		return nil, s.failed(began, err)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, errRenew
}

func (s *subscriber) subscribe(ctx context.Context) error {
	if err := retry.Sleep(ctx, time.Until(s.subscribed.Add(subscribeSpacing))); err != nil {
		return err
	}
	s.subscribed = time.Now()
	from, err := s.locate(ctx)
	if err != nil {
		return err
	}
	if s.continuation != "" && !s.Checkpoint.Partial {
		// It advances on an idle shard too. At it, nothing can be missed, and page drops a repeat.
		from, s.early = atSequence(s.continuation), true
	}
	if s.consumerARN, err = s.registration.ARN(ctx); err != nil {
		return err
	}
	s.subscribed = time.Now()
	s.frames = &frames{budget: s.Budget}
	s.watch = newWatchdog(ctx, s.Stream.http, subscriptionSilence, s.frames.accept)
	s.frames.ctx = s.watch.ctx
	out, err := s.Stream.client.SubscribeToShard(s.watch.ctx,
		&kinesis.SubscribeToShardInput{ConsumerARN: &s.consumerARN, ShardId: &s.ID, StartingPosition: &from},
		awscall.Kinesis(s.watch), ownCodec)
	if err != nil {
		return s.failed(s.subscribed, s.watch.explain(err))
	}
	s.events = out.GetStream()
	return nil
}

// ownCodec works around a data race: the SDK's subscriptions share their client's codec.
func ownCodec(o *kinesis.Options) { o.Protocol = kinesis.New(kinesis.Options{}).Options().Protocol }

func (s *subscriber) failed(began time.Time, err error) error {
	err = s.target.Failed(began, err)
	if s.disowned(err) {
		s.registration.forget(s.consumerARN)
		s.continuation = ""
		s.refusals++
	}
	return err
}

func (s *subscriber) Close() {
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
