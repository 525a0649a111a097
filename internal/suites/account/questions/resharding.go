package questions

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/retry"
)

// eventLimit is how long to listen to a shard that has only a few events to send.
const eventLimit = time.Minute

func (in *inquiry) foundChildren(what string, children []types.ChildShard) {
	naming := 0
	for _, child := range children {
		if slices.Contains(child.ParentShards, firstShard) {
			naming++
		}
	}
	in.found("%s: %d children, of which %d name their parent", what, len(children), naming)
}

func (in *inquiry) foundLastEvent(seen subscription) {
	if len(seen.events) == 0 {
		in.found("no event came")
	} else if last := seen.events[len(seen.events)-1]; last.ContinuationSequenceNumber == nil {
		in.foundChildren("the last event has no continuation", last.ChildShards)
	} else {
		in.foundChildren("the last event has a continuation", last.ChildShards)
	}
	in.foundEnding(seen)
}

func (in *inquiry) closedShard(ctx context.Context) error {
	s, err := in.createStreamWithConsumer(ctx)
	if err != nil {
		return err
	}
	if _, err := s.put(ctx, 1); err != nil {
		return err
	}
	if err := s.split(ctx); err != nil {
		return err
	}

	iterator, err := s.iterator(ctx, oldest)
	if err != nil {
		return err
	}
	replies, err := s.readUntil(ctx, iterator, func(r reply) bool { return len(r.ChildShards) > 0 })
	if err != nil {
		return err
	}
	if last := replies[len(replies)-1]; last.NextShardIterator == nil {
		in.foundChildren("the last reply has no iterator", last.ChildShards)
	} else {
		in.foundChildren("a reply has an iterator and children", last.ChildShards)
	}

	seen, err := s.subscribe(ctx, oldest, eventLimit, toTheEnd)
	if err != nil {
		return err
	}
	in.foundLastEvent(seen)

	// The time asked for is clear of both the closing and the present, even by another clock.
	if err := retry.Sleep(ctx, 10*time.Second); err != nil {
		return err
	}
	const pastTheEnd = "AT_TIMESTAMP past the end"
	if iterator, err = s.iterator(ctx, atTime(time.Now().Add(-5*time.Second))); err == nil && iterator == nil {
		in.found("%s: no iterator", pastTheEnd)
		return nil
	}
	return in.foundOutcome(pastTheEnd, err)
}

func (in *inquiry) continuationAcrossSplit(ctx context.Context) error {
	s, err := in.createStreamWithConsumer(ctx)
	if err != nil {
		return err
	}
	if _, err := s.put(ctx, 1); err != nil {
		return err
	}
	// The event after the record's has a continuation that is no record's sequence number.
	pastTheRecord := func(seen subscription) bool {
		return len(seen.events) > 1 && len(seen.events[len(seen.events)-2].Records) > 0
	}
	before, err := s.subscribe(ctx, oldest, eventLimit, pastTheRecord)
	if err != nil {
		return err
	}
	if len(before.events) == 0 {
		return errors.New("no event came before the split, so there is no continuation")
	}
	if err := s.split(ctx); err != nil {
		return err
	}
	if err := retry.Sleep(ctx, 6*time.Second); err != nil { // a second subscription within 5 s is refused
		return err
	}
	after, err := s.subscribe(ctx, types.StartingPosition{
		Type: types.ShardIteratorTypeAfterSequenceNumber, SequenceNumber: before.events[len(before.events)-1].ContinuationSequenceNumber,
	}, eventLimit, toTheEnd)
	if failure := in.foundOutcome("AFTER_SEQUENCE_NUMBER", err); err != nil {
		return failure
	}
	in.foundLastEvent(after)
	return nil
}
