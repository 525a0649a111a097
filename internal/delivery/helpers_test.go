package delivery_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/outcome"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

const (
	drainTimeout = 8 * time.Second
	budgetLimit  = 1 << 20
	recordSize   = 10
)

var errBoom = errors.New("boom")

type config = delivery.Config[*record]

// record is the tests' own type of record. A shard's are numbered from 1.
type record struct {
	id   int
	key  string
	slot ledger.Slot[*record]
}

func (r *record) ack() { r.slot.Ticket().Ack() }

func ids(records []*record) (numbers []int) {
	for _, r := range records {
		numbers = append(numbers, r.id)
	}
	return numbers
}

// journal is a list that is safe for concurrent use.
type journal[T any] struct {
	mu    sync.Mutex
	items []T
}

func (j *journal[T]) add(item T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.items = append(j.items, item)
}

// all first lets every goroutine run until it is blocked.
func (j *journal[T]) all() []T {
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.items)
}

// application agrees to everything, and notes what it is told.
type application struct {
	reports journal[health.Topic]
	stops   journal[error]
	endings journal[outcome.End] // as given to Draining
}

func (*application) NewRecord(_ *source.Page, from *source.Record) *record {
	id, _ := strconv.Atoi(from.Sequence)
	return &record{id: id, key: from.Key}
}

func (*application) Ticket(r *record) ledger.Ticket[*record] { return r.slot.Ticket() }

func (*application) Prepare(_, _ context.Context) bool { return true }

func (*application) Acquired(context.Context) error { return nil }

func (a *application) Draining(_ context.Context, end outcome.End) error {
	a.endings.add(end)
	return nil
}

func (a *application) Report(topic health.Topic, _ *record, _ error) { a.reports.add(topic) }

func (a *application) ReportTransaction(error) { a.reports.add(health.Retry) }

func (a *application) Stop(stop delivery.Stop[*record]) { a.stops.add(stop.Why) }

func (*application) FailedTooLate(*record, error) {}

// shard is one running Delivery.
type shard struct {
	application
	delivery    *delivery.Delivery[*record]
	account     *budget.Account
	pause       syncx.Gate
	distrusted  atomic.Bool
	drain, lose context.CancelFunc
	calls       journal[[]int] // the records of each handler call, as it began

	pages  chan *source.Page
	lastID int
	ended  syncx.Done
	result outcome.Outcome
}

// start runs a Delivery until the test ends. It is for a synctest bubble. The handler may be nil.
func start(t *testing.T, c config) *shard {
	s := &shard{account: budget.New(budgetLimit).Account(), pages: make(chan *source.Page, 100)}
	handler := c.Handler
	c.Handler = func(ctx context.Context, records []*record) error {
		s.calls.add(ids(records))
		if handler == nil {
			return nil
		}
		return handler(ctx, records)
	}
	c.DrainTimeout = drainTimeout
	c.Pause = &s.pause
	c.Budget = s.account.Budget

	var leaseCtx, drainCtx context.Context
	leaseCtx, s.lose = context.WithCancel(t.Context())
	drainCtx, s.drain = context.WithCancel(leaseCtx)
	s.delivery = delivery.New(c, delivery.Lease[*record]{
		LeaseCtx: leaseCtx, DrainCtx: drainCtx, App: &s.application,
		Trusted:  func() bool { return !s.distrusted.Load() },
		Stopping: func() bool { return false },
	})
	s.ended = syncx.Go(func() { s.result = s.delivery.Run() })
	offering := syncx.Go(func() {
		for page := range s.pages {
			s.delivery.Offer(page)
		}
	})
	t.Cleanup(func() {
		close(s.pages)
		<-offering
		<-s.ended
	})
	return s
}

// page returns the shard's next records, one for each key. A dash stands for no key.
func (s *shard) page(keys string) *source.Page {
	var records []*source.Record
	for _, key := range keys {
		s.lastID++
		r := &source.Record{Data: make([]byte, recordSize)}
		r.Sequence = strconv.Itoa(s.lastID)
		if key != '-' {
			r.Key = string(key)
		}
		records = append(records, r)
	}
	hold, _ := s.account.Reserve(context.Background(), int64(recordSize*len(records)))
	return &source.Page{Records: slices.Values(records), Count: len(records), Hold: hold}
}

// offer returns once the Delivery has done all that it can do at once with a page.
func (s *shard) offer(keys string) {
	s.pages <- s.page(keys)
	synctest.Wait()
}

// offerLast is offer for the page that ends the shard.
func (s *shard) offerLast(keys string) {
	page := s.page(keys)
	page.Ended = true
	s.pages <- page
	synctest.Wait()
}

// handled returns the records of all calls so far.
func (s *shard) handled() []int { return slices.Concat(s.calls.all()...) }

// checkpoint returns the last record of the acknowledged prefix, or 0.
func (s *shard) checkpoint() int {
	synctest.Wait()
	id, _ := strconv.Atoi(s.delivery.Progress().Checkpoint.Sequence)
	return id
}

// held returns how many records' pages count against the budget.
func (s *shard) held() int {
	synctest.Wait()
	return int(s.account.Used() / recordSize)
}

// wait returns how the Delivery ended, and how long that took.
func (s *shard) wait() (outcome.End, time.Duration) {
	began := time.Now()
	<-s.ended
	return s.result.End, time.Since(began)
}

type handler = func(context.Context, []*record) error

// taking returns a handler that succeeds after d, unless its context ends first.
func taking(d time.Duration) handler {
	return func(ctx context.Context, _ []*record) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// on returns a handler that gives h the calls that begin with one record, and accepts the others.
func on(id int, h handler) handler {
	return func(ctx context.Context, records []*record) error {
		if records[0].id == id {
			return h(ctx, records)
		}
		return nil
	}
}

func failing(context.Context, []*record) error { return errBoom }

// skipAll is a policy that passes over every failed record.
var skipAll = delivery.FailurePolicy[*record]{Handler: func(context.Context, *record, error) error { return nil }}
