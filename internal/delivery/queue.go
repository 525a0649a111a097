package delivery

import (
	"container/list"
	"context"
	"io"
	"sync"

	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/syncx"
)

// Queue is where shards offer their batches, and the application pulls them. A record's
// call starts as it is pulled, so that ownership is checked, and the ack timeout begins,
// only then. It is safe for concurrent use.
type Queue[R any] struct {
	offered syncx.Signal

	mu     sync.Mutex
	offers list.List // of *offer[R], next turn first
	// single is closed while the application pulls one record at a time.
	single   chan struct{}
	isSingle bool
}

// offer is what is left of one shard's batch.
type offer[R any] struct {
	caller  *caller[R]
	records []R
	tickets []ledger.Ticket[R]
	// removed is notified when a pull has taken the offer out of the queue. If it has
	// records left, wait is then what to wait for: nil if they are never to be delivered.
	removed syncx.Signal
	wait    <-chan struct{}
}

// NewQueue returns an empty Queue.
func NewQueue[R any]() *Queue[R] {
	return &Queue[R]{offered: syncx.NewSignal(), single: make(chan struct{})}
}

// Pull waits for a shard's next batch, or with single for its first record. It
// returns io.EOF once stopping has ended, or else the error of ctx.
func (q *Queue[R]) Pull(ctx, stopping context.Context, single bool) ([]R, error) {
	for ctx.Err() == nil && stopping.Err() == nil {
		if records := q.take(single); records != nil {
			return records, nil
		}
		select {
		case <-q.offered:
		case <-ctx.Done():
		case <-stopping.Done():
		}
	}
	q.offered.Notify() // this pull may have used up another's notice
	if stopping.Err() != nil {
		return nil, io.EOF
	}
	return nil, ctx.Err()
}

// take returns nil if no shard can deliver just now.
func (q *Queue[R]) take(single bool) (records []R) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if single && !q.isSingle {
		close(q.single)
	} else if !single && q.isSingle {
		q.single = make(chan struct{})
	}
	q.isSingle = single
	for records == nil && q.offers.Len() > 0 {
		turn := q.offers.Front()
		o := turn.Value.(*offer[R])
		if records = o.start(single); records != nil && len(o.records) > 0 {
			q.offers.MoveToBack(turn)
		} else {
			q.offers.Remove(turn)
			o.removed.Notify()
		}
	}
	if q.offers.Len() > 0 {
		q.offered.Notify()
	}
	return records
}

// start begins and ends a call, which leaves its records awaiting their answers.
func (o *offer[R]) start(single bool) (records []R) {
	if o.wait = o.caller.pause.Opened(); o.wait != nil {
		return nil
	}
	tickets := o.tickets
	if single {
		tickets = tickets[:1]
	}
	call, n, wait := o.caller.start(tickets, false)
	if o.wait = wait; n == 0 {
		return nil
	}
	o.caller.ledger.Finish(call, tickets[:n], nil)
	records, o.records, o.tickets = o.records[:n:n], o.records[n:], o.tickets[n:]
	return records
}

func (q *Queue[R]) singly() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.single
}

// offer waits until the records have been pulled, and reports whether all were.
func (q *Queue[R]) offer(c *caller[R], records []R, tickets []ledger.Ticket[R]) bool {
	o := &offer[R]{caller: c, records: records, tickets: tickets, removed: syncx.NewSignal()}
	for {
		q.mu.Lock()
		turn := q.offers.PushBack(o)
		q.mu.Unlock()
		q.offered.Notify()
		select {
		case <-o.removed:
		case <-c.wanted.Done():
			q.mu.Lock()
			defer q.mu.Unlock()
			q.offers.Remove(turn)
			return len(o.records) == 0
		}
		if len(o.records) == 0 || o.wait == nil {
			return len(o.records) == 0
		}
		select {
		case <-o.wait:
		case <-c.wanted.Done():
			return false
		}
	}
}
