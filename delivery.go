package kinlease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
)

// Records are allocated in slabs, so one that is kept keeps its slab's others.
const slabRecords, slabBytes = 176, 180 << 10

// deliveryEnd is how a shard's delivery ended.
type deliveryEnd int

const (
	drained deliveryEnd = iota
	shardEnded
	stopReached
	notAcquired // the Acquired hook failed
	notFlushed  // the Draining hook failed
)

// delivery runs the application's code for one lease: hooks and handler calls.
type delivery struct {
	*shardConsumer
	accepted chan struct{} // closed when the Acquired hooks have agreed
	pages    chan *timedPage
	end      deliveryEnd // for reading once deliver has returned

	slab     []Record
	slabRoom int
}

// dispatcher is a way of grouping records into handler calls.
type dispatcher interface {
	// next waits for a page; nil means that there are no more to deliver.
	next() *timedPage
	// dispatch takes over a page, and reports whether it admitted all its records.
	dispatch(*timedPage) bool
	// finish completes the calls that are still due.
	finish()
}

func newDelivery(s *shardConsumer) *delivery {
	return &delivery{shardConsumer: s, accepted: make(chan struct{}), pages: make(chan *timedPage)}
}

func (d *delivery) deliver() {
	if !d.trusted(d.now()) {
		return
	}
	if err := ask(d.leased, d.hooks.acquired, Event{Shard: d.describe()}); err != nil {
		d.end = notAcquired
		d.report("a shard was given back", d.describe(), fmt.Errorf("the Acquired hook failed on %s: %w", d.key.ShardID, err))
		return
	}
	close(d.accepted)
	end := d.deliverPages()
	if !d.trusted(d.now()) || d.leased.Err() != nil {
		return
	}
	if err := ask(d.leased, d.hooks.draining, Event{Shard: d.describe()}); err != nil {
		end = notFlushed
		d.report("a drain was cut short", d.describe(), fmt.Errorf("the Draining hook failed on %s: %w", d.key.ShardID, err))
	}
	d.end = end
}

func (d *delivery) deliverPages() deliveryEnd {
	var calls dispatcher = &sequential{delivery: d}
	if d.batched {
		calls = newBatcher(d)
	} else if d.keyConcurrency > 1 {
		calls = newKeyed(d)
	}
	defer calls.finish()
	for page := calls.next(); page != nil && calls.dispatch(page); page = calls.next() {
		if !page.ReadUntil.IsZero() {
			d.ledger.Note(page.ReadUntil)
		}
		if page.Ended {
			return shardEnded
		} else if page.Stopped {
			return stopReached
		}
	}
	return drained
}

func (d *delivery) next() *timedPage {
	select {
	case page := <-d.pages:
		return page
	case <-d.draining.Done():
		return nil
	}
}

// each enters a page's records in the ledger and visits them, until visit returns false.
func (d *delivery) each(page *timedPage, visit func(*Record) bool) bool {
	page.opened = time.Now()
	defer func() { d.slab = nil }() // a slab would pin its records while the shard is idle
	left := page.Count
	for item := range page.Records {
		r := d.newRecord(page, item, max(left, item.Sub+1))
		if !item.Partial {
			left--
		}
		if r.ticket = d.ledger.Add(&item.Checkpoint, r); !visit(r) {
			return false
		}
	}
	return true
}

// timedPage measures how long its records take to handle.
type timedPage struct {
	*source.Page
	opened    time.Time
	perRecord *atomic.Int64
}

func (p *timedPage) Done() {
	if p.Count > 0 && !p.opened.IsZero() {
		p.perRecord.Store(1 + int64(time.Since(p.opened))/int64(p.Count))
	}
	p.Page.Done()
}

func (d *delivery) newRecord(page *timedPage, item *source.Record, left int) *Record {
	size := len(item.Data) + 1
	if d.slabRoom -= size; len(d.slab) == 0 || d.slabRoom < 0 {
		d.slab, d.slabRoom = make([]Record, max(1, min(left, slabRecords, slabBytes/size))), slabBytes-size
	}
	r := &d.slab[0]
	d.slab = d.slab[1:]
	r.Data, r.PartitionKey, r.SequenceNumber, r.SubSequenceNumber = item.Data, item.Key, item.Sequence, item.Sub
	r.Stream, r.StreamID, r.ShardID, r.LeaseEpoch = d.stream.Name, d.key.StreamID, d.key.ShardID, d.epoch
	r.ArrivalTime, r.MillisBehindLatest = item.Arrival, page.Lag.Milliseconds()
	return r
}

var errGoexit = errors.New("the handler ended its goroutine without returning")

// call gives consecutive records to the handler. It reports false if they, and
// so all later ones, must not be delivered.
func (d *delivery) call(records []*Record, tickets []ticket, flush bool) bool {
	call, ok := d.admit(tickets, flush)
	if ok {
		err := errGoexit
		defer func() { d.ledger.Finish(call, tickets, err) }()
		err = d.handle(call.Context(), records, tickets)
	}
	return ok
}

// handle runs the handler, with retries, and returns its last result.
func (d *delivery) handle(ctx context.Context, records []*Record, tickets []ticket) error {
	first := records[0]
	for retries := d.retries; ; retries-- {
		given := records
		if d.batched && retries > 0 { // the handler may change its slice
			given = slices.Clone(records)
		}
		err := protect(func() error { return d.handler(ctx, given) })
		if err == nil || errors.Is(err, ErrLeaseLost) || ctx.Err() != nil || d.draining.Err() != nil {
			return err
		}
		if !d.ledger.Unanswered(tickets) {
			d.report("the handler failed after its record was answered", d.describe(), d.about(first, err))
			return err
		}
		if retries == 0 {
			return err
		}
		d.report("the handler failed and will be retried", d.describe(), d.about(first, err))
		if !d.awaitRetry(ctx) {
			return err
		}
	}
}

// admit waits until a call may start, and makes sure that nobody else can own the shard.
func (d *delivery) admit(tickets []ticket, flush bool) (ledger.Call, bool) {
	for {
		if d.consumer.pause.IsClosed() && d.consumer.pause.Wait(d.draining) != nil {
			flush = false
		}
		now := d.now()
		if !d.mayCall(now) {
			return ledger.Call{}, false
		}
		call, judged, ok := d.ledger.Start(tickets, now, flush)
		if ok || judged == nil {
			return call, ok
		}
		select {
		case <-judged:
		case <-d.leased.Done():
		}
	}
}

func (d *delivery) mayCall(now time.Duration) bool { return d.trusted(now) && d.leased.Err() == nil }

func (d *delivery) awaitRetry(callCtx context.Context) bool {
	ctx, cancel := context.WithCancel(d.draining)
	defer cancel()
	defer context.AfterFunc(callCtx, cancel)()
	return retry.Sleep(ctx, d.retryBackoff) == nil && d.consumer.pause.Wait(ctx) == nil &&
		callCtx.Err() == nil && d.mayCall(d.now())
}

// about says which record an error concerns, without its content.
func (s *shardConsumer) about(r *Record, err error) error {
	place := r.SequenceNumber
	if r.SubSequenceNumber > 0 {
		place += "/" + strconv.Itoa(r.SubSequenceNumber)
	}
	return fmt.Errorf("record %s on %s of stream %q: %w", place, s.key.ShardID, s.stream.Name, err)
}
