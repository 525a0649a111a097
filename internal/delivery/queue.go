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
	// These count the pulls under way, of one record and of a batch.
	singles, batches int
	lastWasSingle    bool
	// urgent is closed while batches are not to wait until they are full.
	urgent chan struct{}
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
	return &Queue[R]{offered: syncx.NewSignal(), urgent: make(chan struct{})}
}

// Pull waits for a shard's next batch, or with single for its first record. It
// returns io.EOF once stopping has ended, or else the error of ctx.
func (q *Queue[R]) Pull(ctx, stopping context.Context, single bool) ([]R, error) {
	q.countPull(single, 1)
	defer q.countPull(single, -1)
	for ctx.Err() == nil && stopping.Err() == nil {
		records := q.take(single)
		if records != nil {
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

// countPull makes batches urgent while anyone waits for a single record. They stay urgent between
// two such pulls, or a busy shard would keep the puller from ever waiting for a quiet shard's batch.
func (q *Queue[R]) countPull(single bool, change int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	wasUrgent := q.isUrgent()
	q.lastWasSingle = single
	if single {
		q.singles += change
	} else {
		q.batches += change
	}
	switch {
	case q.isUrgent() == wasUrgent:
	case wasUrgent:
		q.urgent = make(chan struct{})
	default:
		close(q.urgent)
	}
}

func (q *Queue[R]) isUrgent() bool { return q.singles > 0 || q.lastWasSingle && q.batches == 0 }

func (q *Queue[R]) urgency() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.urgent
}

// take returns nil if no shard can deliver just now.
func (q *Queue[R]) take(single bool) (records []R) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for records == nil && q.offers.Len() > 0 {
		turn := q.offers.Front()
		o := turn.Value.(*offer[R])
		records = o.start(single)
		if records != nil && len(o.records) > 0 {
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
func (o *offer[R]) start(single bool) []R {
	o.wait = o.caller.pause.Opened()
	if o.wait != nil {
		return nil
	}
	tickets := o.tickets
	if single {
		tickets = tickets[:1]
	}
	call, n, wait := o.caller.start(tickets, false)
	o.wait = wait
	if n == 0 {
		return nil
	}
	o.caller.ledger.Finish(call, tickets[:n], nil)
	clear(tickets[:n]) // the rest of the batch must not keep these records alive
	records := o.records[:n:n]
	o.records = o.records[n:]
	o.tickets = o.tickets[n:]
	return records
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
		case <-c.drainCtx.Done():
			q.mu.Lock()
			defer q.mu.Unlock()
			q.offers.Remove(turn)
			return len(o.records) == 0
		}
		allPulled := len(o.records) == 0
		if allPulled || o.wait == nil {
			return allPulled
		}
		select {
		case <-o.wait:
		case <-c.drainCtx.Done():
			return false
		}
	}
}
