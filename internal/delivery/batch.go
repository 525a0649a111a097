package delivery

import (
	"time"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/ledger"
)

// BatchLimits say when a batch is delivered: as soon as it reaches any of them.
type BatchLimits struct {
	Records, Bytes int
	Wait           time.Duration
}

// batcher gathers records, across pages, into calls.
type batcher[R any] struct {
	intake *intake[R]
	caller *caller[R]
	limits BatchLimits
	budget *budget.Budget

	records []R
	tickets []ledger.Ticket[R]
	bytes   int
	began   time.Time
	pages   []*page // whose last records are in the batch
}

func (b *batcher[R]) next() *page {
	if left := b.limits.Wait - time.Since(b.began); len(b.records) > 0 && left > 0 {
		select {
		case p := <-b.intake.pages:
			return b.intake.open(p)
		case <-b.intake.wanted.Done():
			return nil
		case <-time.After(left):
		case <-b.budget.Pressure(): // the records that would fill the batch need its bytes
		}
	}
	if !b.flush() {
		return nil
	}
	return b.intake.next()
}

func (b *batcher[R]) dispatch(p *page) bool {
	admitted := b.intake.wanted.Err() == nil && b.intake.each(p, b.add)
	if len(b.records) > 0 && p.Count > 0 {
		p.retain()
		b.pages = append(b.pages, p)
	}
	return admitted
}

func (b *batcher[R]) add(e entry[R]) bool {
	if e.size > b.limits.Bytes-b.bytes && !b.flush() || b.intake.wanted.Err() != nil {
		return false
	}
	if len(b.records) == 0 {
		b.began = time.Now()
	}
	b.records, b.tickets, b.bytes = append(b.records, e.record), append(b.tickets, e.ticket), b.bytes+e.size
	return len(b.records) < b.limits.Records && b.bytes < b.limits.Bytes || b.flush()
}

func (b *batcher[R]) flush() bool {
	defer func() {
		for _, p := range b.pages {
			p.release()
		}
		b.records, b.tickets, b.bytes, b.pages = nil, nil, 0, nil
	}()
	return len(b.records) == 0 || b.caller.call(b.records, b.tickets, true)
}

func (b *batcher[R]) finish() { b.flush() }
