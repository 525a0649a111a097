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
	idleInterval     = 5 * time.Second
	maxEventBytes    = 1 << 20
)

// Subscription is an open SubscribeToShard call. It moves on only when Next is
// called, so a client that does not read holds it back.
type Subscription struct {
	service *Service
	shard   *shard
	started time.Time

	// Guarded by service.mu.
	position    int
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
	sh, err := st.shard(in.ShardID, s.clock())
	if err != nil {
		return Reply{}, err
	}
	position, err := s.resolve(sh, in.StartingPosition)
	if err != nil {
		return Reply{}, err
	}
	sub := &Subscription{service: s, shard: sh, started: time.Now(), position: position}
	if previous := c.subscriptions[sh]; previous != nil {
		inUse := refuse(codeInUse, "Another active subscription exists for consumer %s and shard %s.", c.name, sh.id)
		if time.Since(previous.started) < takeoverAfter {
			return Reply{}, inUse
		}
		previous.fail(inUse)
		sub.inDebtUntil = previous.inDebtUntil
	}
	c.subscriptions[sh] = sub
	return Reply{Status: http.StatusOK, Subscription: sub}, nil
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
	due := sub.inDebtUntil
	if sub.position == sh.end && !sh.isClosed() && sub.idleAt.After(due) {
		due = sub.idleAt
	}
	if now.Before(due) {
		if expiry.Before(due) {
			due = expiry
		}
		return Reply{}, wakeup{at: due, changed: sh.watch()}, nil
	}

	b := sh.read(sub.position, maxReplyRecords, maxEventBytes)
	sub.position, sub.idleAt, sub.inDebtUntil = b.to, now.Add(idleInterval), s.paidOff(b.bytes)
	if sh.endsAt(b.to) {
		sub.err = io.EOF
		return b.reply(0, "ChildShards", sh.childrenJSON()), wakeup{}, nil
	}
	// The continuation lies between records, and advances with time on an idle shard.
	continuation := sh.sequence(offsetBefore(b.to, 1+int64(date.Sub(sh.opened)/time.Second)))
	return b.reply(sh.lag(b.to, date), "ContinuationSequenceNumber", appendString(nil, continuation)), wakeup{}, nil
}
