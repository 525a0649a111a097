package questions

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
)

// createStreamWithConsumer returns once the fan-out consumer is active.
func (in *inquiry) createStreamWithConsumer(ctx context.Context) (*stream, error) {
	s, err := in.createStream(ctx, 1)
	if err != nil {
		return nil, err
	}
	registered, err := s.RegisterStreamConsumer(ctx, &kinesis.RegisterStreamConsumerInput{StreamARN: s.arn, ConsumerName: s.name})
	if err != nil {
		return nil, err
	}
	s.consumer = registered.Consumer.ConsumerARN
	return s, await(ctx, time.Second, func() (bool, error) {
		out, err := s.DescribeStreamConsumer(ctx, &kinesis.DescribeStreamConsumerInput{ConsumerARN: s.consumer})
		return err == nil && out.ConsumerDescription.ConsumerStatus == types.ConsumerStatusActive, err
	})
}

// subscription is what one SubscribeToShard call brought. Its times count from the call.
type subscription struct {
	answered, ended time.Duration
	events          []types.SubscribeToShardEvent
	eventTimes      []time.Duration
	// ending is empty if the server had not ended it.
	ending string
}

// subscribe listens for at most limit, or until enough says so. The error is a refusal of the call, or the context's.
func (s *stream) subscribe(ctx context.Context, from types.StartingPosition, limit time.Duration, enough func(subscription) bool) (subscription, error) {
	began := time.Now()
	out, err := s.SubscribeToShard(ctx, &kinesis.SubscribeToShardInput{ConsumerARN: s.consumer, ShardId: new(firstShard), StartingPosition: &from})
	if err != nil {
		return subscription{}, err
	}
	events := out.GetStream()
	defer func() { _ = events.Close() }() // its error is that of Err
	seen := subscription{answered: time.Since(began)}
	for timeout := time.After(limit); !enough(seen); {
		select {
		case <-timeout:
			return seen, nil
		case <-ctx.Done():
			return seen, ctx.Err()
		case message, open := <-events.Events():
			if !open {
				seen.ended, seen.ending = time.Since(began), "without an error"
				if err := events.Err(); err != nil {
					seen.ending = "with " + cmp.Or(awscall.Code(err), err.Error())
				}
				return seen, ctx.Err()
			}
			if event, ok := message.(*types.SubscribeToShardEventStreamMemberSubscribeToShardEvent); ok {
				seen.events, seen.eventTimes = append(seen.events, event.Value), append(seen.eventTimes, time.Since(began))
			}
		}
	}
	return seen, nil
}

func toTheEnd(subscription) bool { return false }

func (in *inquiry) foundEnding(seen subscription) {
	if seen.ending == "" {
		in.found("the subscription had not ended when the watch did")
	} else {
		in.found("the subscription ended %s, after %s", seen.ending, rounded(seen.ended))
	}
}

func (in *inquiry) idleSubscription(ctx context.Context) error {
	s, err := in.createStreamWithConsumer(ctx)
	if err != nil {
		return err
	}
	seen, err := s.subscribe(ctx, latest, in.watch, toTheEnd)
	if err != nil {
		return err
	}
	in.found("the call was answered after %s", rounded(seen.answered))
	in.found("events: %d", len(seen.events))
	var gaps []time.Duration
	for i, at := range seen.eventTimes {
		if i == 0 {
			in.found("the first came after %s", rounded(at))
		} else {
			gaps = append(gaps, at-seen.eventTimes[i-1])
		}
	}
	if len(gaps) > 0 {
		in.found("they were %s to %s apart", rounded(slices.Min(gaps)), rounded(slices.Max(gaps)))
	}
	in.foundEnding(seen)
	return nil
}
