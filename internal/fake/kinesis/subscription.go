package kinesis

import (
	"context"
	"io"
	"net/http"
	"time"
)

const (
	subscriptionLife = 5 * time.Minute
	takeoverAfter    = 5 * time.Second
	// crossingInterval paces the empty events that cross an idle stretch.
	crossingInterval = 200 * time.Millisecond
	maxEventBytes    = 1 << 20
)

// Subscription is an open SubscribeToShard call. It moves on only when Next is
// called, so a client that does not read holds it back.
type Subscription struct {
	service *Service
	shard   *shard
	started time.Time

	// Guarded by service.mu.
	cursor      cursor
	idleAt      time.Time // when an event is due even without records
	inDebtUntil time.Time
	err         error
}

func (s *Service) subscribeToShard(st *stream, in *input) (Reply, error) {
	c, err := st.consumer(in)
	if err != nil {
		return Reply{}, err
	}
	if c.status() != statusActive {
		return Reply{}, refuse(codeInUse, "Consumer %s is %s; wait until it is ACTIVE.", c.name, c.status())
	}
	sh, err := s.shardToRead(st, in.ShardID, s.clock())
	if err != nil {
		return Reply{}, err
	}
	from, err := s.resolve(sh, in.StartingPosition)
	if err != nil {
		return Reply{}, err
	}
	sub := &Subscription{service: s, shard: sh, started: time.Now(), cursor: from}
	if sh.isClosed() && isContinuation(in.StartingPosition.SequenceNumber) {
		switch answer := s.opts.ClosedContinuation; {
		case answer == ContinuationInvalid:
			return Reply{}, refuse(codeInvalid, "StartingSequenceNumber %s names no record of the closed shard %s.", in.StartingPosition.SequenceNumber, sh.id)
		case answer == ContinuationEndsBare && sh.endsAt(from.position):
			sub.err = io.EOF
		}
	}
	if previous := c.subscriptions[sh]; previous != nil {
		inUse := refuse(codeInUse, "Another active subscription exists for consumer %s and shard %s.", c.name, sh.id)
		if time.Since(previous.started) < takeoverAfter {
			return Reply{}, inUse
		}
		previous.fail(inUse)
		sub.inDebtUntil = previous.inDebtUntil
	}
	c.subscriptions[sh] = sub
	return Reply{Status: http.StatusOK, Subscription: sub, Delay: s.opts.FirstByteDelay}, nil
}

func (sub *Subscription) fail(err error) {
	if sub.err == nil {
		sub.err = err
		sub.shard.wake()
	}
}

// Next waits for the next event and returns it as a Reply. The error is io.EOF
// after five minutes or after the shard's last event, an *Error to be sent to
// the client, or the context's.
func (sub *Subscription) Next(ctx context.Context) (Reply, error) {
	for {
		event, retry, err := sub.poll()
		if err != nil || event.Body != nil {
			return event, err
		}
		timer := time.NewTimer(time.Until(retry.at))
		select {
		case <-timer.C:
		case <-retry.changed:
		case <-ctx.Done():
		}
		timer.Stop()
		if err := ctx.Err(); err != nil {
			return Reply{}, err
		}
	}
}

// wakeup says when an event may have become due.
type wakeup struct {
	at      time.Time
	changed <-chan struct{}
}

func (sub *Subscription) poll() (Reply, wakeup, error) {
	s, sh := sub.service, sub.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	now, date := time.Now(), s.clock()
	expiry := sub.started.Add(subscriptionLife)
	if !now.Before(expiry) {
		sub.fail(io.EOF)
	}
	if sub.err != nil {
		return Reply{}, wakeup{}, sub.err
	}
	sh.trim(date)
	due := sub.due(now, date)
	if now.Before(due) {
		if expiry.Before(due) {
			due = expiry
		}
		return Reply{}, wakeup{at: due, changed: sh.watch()}, nil
	}

	st := s.advance(sh, sub.cursor, maxReplyRecords, maxEventBytes, date)
	sub.cursor, sub.idleAt, sub.inDebtUntil = st.next, now.Add(s.opts.IdleEventInterval), s.paidOff(sub.inDebtUntil, st.bytes)
	switch {
	case st.last:
		sub.err = io.EOF
		st.last = !s.opts.UnmarkedLastEvent
	case st.lag > 0 && !st.next.starved:
		sub.idleAt = now
		if st.to == st.from {
			sub.inDebtUntil = now.Add(crossingInterval)
		}
	}
	return s.answer(sh, st, "ContinuationSequenceNumber", sh.continuation(st.next)), wakeup{}, nil
}

// due returns when the next event is to be sent, unless the shard changes first.
func (sub *Subscription) due(now, date time.Time) time.Time {
	s, sh := sub.service, sub.shard
	position, due := max(sub.cursor.position, sh.oldest), sub.idleAt
	switch {
	case sub.cursor.starved:
	case position < s.readableEnd(sh, date) || sh.endsAt(position):
		due = now
	case position < sh.end:
		if readable := now.Add(time.UnixMilli(sh.at(position).arrival()).Add(s.opts.LateBy).Sub(date)); readable.Before(due) {
			due = readable
		}
	}
	if due.Before(sub.inDebtUntil) {
		return sub.inDebtUntil
	}
	return due
}
