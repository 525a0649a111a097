package kinesis

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

const (
	// Kinesis allows one subscription a second for each consumer and shard.
	subscribeSpacing = 1010 * time.Millisecond
	// An idle subscription is said to get an event every few seconds.
	subscriptionSilence = 15 * time.Second
	// For takeoverAfter after a subscription, the next is refused: routine after a handover.
	takeoverAfter = 5 * time.Second
	routineInUse  = 7
	// spareWait is how long an event that is larger than the shard's share waits for spare room.
	spareWait = 10 * time.Second
	// continuationTries is how many failures in a row make the subscriber drop its continuation.
	continuationTries = 3
)

// subscriber is the transport that uses enhanced fan-out. The context of the
// fetch that subscribes governs the whole subscription.
type subscriber struct {
	client   *client
	consumer *consumer
	shardID  string
	target   awscall.Target
	budget   *budget.Account
	pause    *syncx.Gate

	cursor      *cursor
	end         endSearch
	subscribeAt time.Time    // the earliest time for the next attempt
	lastHold    *budget.Hold // of the last page
	// These count failures in a row.
	inUse, refusals, silences, failures int

	current       *subscription // nil between subscriptions
	consumerARN   string
	began         time.Time
	freshness     freshness
	events        int
	namedChildren bool // the last event did, and had no lag
}

func newSubscriber(c *client, consumer *consumer, at *cursor, spec source.ReadSpec) *subscriber {
	spec.Budget.AddBehind(1) // Kinesis chooses the size of an event, so any shard may need its share
	return &subscriber{
		client: c, consumer: consumer, shardID: spec.ShardID, target: c.target("SubscribeToShard", spec.ShardID),
		budget: spec.Budget, pause: spec.Pause, cursor: at, lastHold: spec.Budget.Empty(),
		end: endSearch{client: c, cursor: at, spec: spec},
	}
}

func (s *subscriber) close() {
	s.unsubscribe()
	s.end.stop()
	s.budget.AddBehind(-1)
}

func (s *subscriber) unsubscribe() {
	if s.current != nil {
		s.current.close()
		s.current, s.subscribeAt = nil, model.Later(s.subscribeAt, s.began.Add(takeoverAfter))
	}
}

func (s *subscriber) fetch(ctx context.Context, _ source.Hints) (*source.Page, error) {
	for {
		if s.pause.IsClosed() {
			return nil, source.ErrPaused
		}
		page, err := s.receive(ctx)
		if err == nil {
			s.inUse, s.refusals, s.silences, s.failures = 0, 0, 0, 0
			return page, nil
		}
		if s.current != nil { // it has failed, so Kinesis may take the next at once
			s.current.close()
			s.current = nil
		}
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
	if s.end.due() {
		return s.end.poll(ctx)
	}
	if s.current == nil {
		if err := s.subscribe(ctx); err != nil {
			return nil, err
		}
	}
	for began := time.Now(); ; {
		page, err := s.nextPage(ctx)
		switch {
		case page != nil:
			return page, nil
		case err == nil:
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, errRoutine):
			return nil, err
		case err == io.EOF: //nolint:errorlint // An error that wraps io.EOF is a failure.
			err = s.endedCleanly()
			s.noteEnding()
			return nil, err
		case errors.Is(err, context.DeadlineExceeded) && s.silences == 0:
			s.silences++
			return nil, s.failed(began, fmt.Errorf("%w; %w", err, source.ErrSilent))
		default:
			// Before any event, a broken connection says nothing about the shard.
			if s.events > 0 && awscall.KindOf(err) == awscall.Transient {
				s.noteEnding()
			}
			return nil, s.failed(began, err)
		}
	}
}

// nextPage returns nil for a message that is not an event with records.
func (s *subscriber) nextPage(ctx context.Context) (page *source.Page, err error) {
	waitBegan := time.Now()
	size, err := s.current.nextSize()
	if err != nil {
		return nil, err
	}
	waited := time.Since(waitBegan)
	hold, due, err := s.reserve(ctx, size)
	if err != nil {
		return nil, err
	}
	r, ok, err := s.current.read(size)
	cut := false
	maxBytes := 0
	if ok {
		hold.Resize(size)
		maxBytes = int(hold.Settle(due))
		madeAfter := s.client.timeAt(s.freshness.madeAfter(r, waitBegan, waited))
		page, cut, err = s.cursor.advance(r, arrival{madeAfter: madeAfter, now: s.client.clock.Now(), maxBytes: maxBytes})
	}
	if page == nil {
		hold.Release()
		return nil, err
	}
	page.Hold, s.lastHold, s.cursor.continuation = hold, hold, r.NextIterator
	s.events, s.namedChildren = s.events+1, r.HasChildren && r.MillisBehind == 0
	if page.Count > 0 {
		s.end.recordsArrived()
	}
	if cut {
		hold.Resize(min(size, sizeAfterCut(page, maxBytes)))
		s.cursor.continuation = ""
		s.unsubscribe()
	}
	return page, nil
}

// reserve gives every shard its turn, however slow the other shards' handlers are. An event that finds
// no spare room is due only the shard's share. It may be cut down to that, and the rest asked for again.
func (s *subscriber) reserve(ctx context.Context, size int64) (hold *budget.Hold, due int64, err error) {
	share, _ := s.budget.Share()
	if size <= share {
		hold, err = s.budget.Reserve(ctx, size)
		return hold, size, err
	}
	patience, giveUp := context.WithCancel(ctx)
	defer giveUp()
	handled := s.lastHold.Released()
	defer time.AfterFunc(spareWait, func() {
		select {
		case <-handled: // until then the handler has work anyway
			giveUp()
		case <-patience.Done():
		}
	}).Stop()
	hold, err = s.budget.ReserveSpare(patience, size)
	if err == nil || ctx.Err() != nil {
		return hold, size, err
	}
	// Most of it will be garbage at once, and many shards may run out of patience together.
	hold, err = s.budget.Reserve(ctx, max(size, min(4*size, s.budget.Limit()/16)))
	return hold, share, err
}

// noteEnding is for a subscription that Kinesis or the network has ended.
func (s *subscriber) noteEnding() {
	if !s.namedChildren {
		s.end.subscriptionEnded(time.Since(s.began))
	}
}

// endedCleanly is routine after five minutes.
func (s *subscriber) endedCleanly() error {
	s.cursor.ended = s.cursor.ended || s.namedChildren
	switch {
	case s.events > 0:
	case s.cursor.continuation != "": // Kinesis may not resume at one once the shard has closed
		s.cursor.continuation = ""
	default:
		return s.target.Failed(s.began, errors.New("the subscription ended without an event"))
	}
	return errRoutine
}

func (s *subscriber) subscribe(ctx context.Context) error {
	if err := retry.Sleep(ctx, time.Until(s.subscribeAt)); err != nil {
		return err
	}
	s.subscribeAt = time.Now().Add(subscribeSpacing)
	err := checkExists(ctx, s.client, s.shardID, s.refusals)
	if err != nil {
		return err
	}
	from := s.cursor.open(s.client.clock.Now())
	if s.consumerARN, err = s.consumer.activeARN(ctx); err != nil {
		return err
	}
	firstByte := source.SilenceLimit
	if s.consumer.slowToAnswer.Load() { // it may come only with the first event
		firstByte = subscriptionSilence
	}
	s.began, s.subscribeAt = time.Now(), time.Now().Add(subscribeSpacing)
	s.current, err = subscribe(ctx, s.consumer,
		&sdk.SubscribeToShardInput{ConsumerARN: &s.consumerARN, ShardId: &s.shardID, StartingPosition: &from}, firstByte)
	if err != nil {
		if errors.Is(err, context.DeadlineExceeded) {
			s.consumer.slowToAnswer.Store(true)
		}
		return s.failed(s.began, err)
	}
	s.freshness, s.events, s.namedChildren = freshness{proved: s.began}, 0, false
	return nil
}

func (s *subscriber) failed(began time.Time, err error) error {
	err = s.target.Failed(began, err)
	s.countFailure(err)
	if !rejectsPosition(err) {
		return err
	}
	s.consumer.forget(s.consumerARN)
	if s.refusals++; awscall.KindOf(err) == awscall.Invalid { // what is not found is the consumer, the shard or the stream
		s.cursor.reject()
	}
	return &source.RecheckError{Err: err, Rejected: true}
}

// countFailure drops the continuation after repeated failures, since it may be their cause.
// The next subscription then starts from the last record that was read.
func (s *subscriber) countFailure(err error) {
	kind := awscall.KindOf(err)
	if kind == awscall.InUse || kind == awscall.Throttled {
		return
	}
	s.failures++
	if s.failures >= continuationTries {
		s.cursor.continuation = ""
	}
}
