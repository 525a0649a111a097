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
	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// Kinesis allows one subscription a second for each consumer and shard.
	subscribeSpacing = 1010 * time.Millisecond
	// An idle subscription is said to get an event every few seconds.
	subscriptionSilence = 15 * time.Second
	// For 5 s after a subscription, the next is refused: routine after a handover.
	routineInUse = 7
)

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
	events      *sdk.SubscribeToShardEventStream
}

// newSubscriber returns a Reader that uses enhanced fan-out. The context of the
// call to Next that subscribes governs the whole subscription.
func newSubscriber(stream *Source, spec source.ReadSpec) *subscriber {
	return &subscriber{
		cursor: cursor{ReadSpec: spec, Stream: stream}, registration: stream.registration,
		target: stream.target("SubscribeToShard", spec.ShardID),
	}
}

func (s *subscriber) Next(ctx context.Context, hints source.Hints) (*source.Page, error) {
	return s.next(hints, func() (*source.Page, error) { return s.await(ctx) })
}

func (s *subscriber) await(ctx context.Context) (*source.Page, error) {
	for {
		if s.Pause.IsClosed() {
			return nil, source.ErrPaused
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
		page, err := s.page(reply.Reply{
			Records:      reply.FromSDK(event.Value.Records),
			HasChildren:  len(event.Value.ChildShards) > 0,
			MillisBehind: aws.ToInt64(event.Value.MillisBehindLatest), HasLag: event.Value.MillisBehindLatest != nil,
		}, frame.awaited)
		if err != nil {
			frame.hold.Release()
			return nil, s.failed(began, err)
		}
		page.Hold, s.continuation = frame.hold, aws.ToString(event.Value.ContinuationSequenceNumber)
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
	return nil, errRenew
}

func (s *subscriber) subscribe(ctx context.Context) error {
	if err := retry.Sleep(ctx, time.Until(s.subscribed.Add(subscribeSpacing))); err != nil {
		return err
	}
	from, err := s.locate(ctx)
	if s.gap == nil {
		s.subscribed = time.Now()
	}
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
		&sdk.SubscribeToShardInput{ConsumerARN: &s.consumerARN, ShardId: &s.ShardID, StartingPosition: &from},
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
		s.registration.forget(s.consumerARN)
		s.continuation = ""
		s.refusals++
		return &source.RecheckError{Err: err, Rejected: true}
	}
	return err
}

func (s *subscriber) Close() {
	s.dropPending()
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
