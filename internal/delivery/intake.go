package delivery

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/source"
)

// intake receives pages, and enters their records in the ledger.
type intake[R any] struct {
	pages     chan *source.Page
	drainCtx  context.Context
	ledger    *ledger.Ledger[R]
	app       Application[R]
	perRecord atomic.Int64 // nanoseconds
	gathering atomic.Bool  // records wait for their batch to fill
	queued    atomic.Bool  // records wait to be pulled
}

// entry is a record that is in the ledger.
type entry[R any] struct {
	record   R
	ticket   ledger.Ticket[R]
	key      string
	size     int
	unpacked bool // its data is a copy, out of an aggregate
}

// next returns nil once there are no more pages to deliver.
func (in *intake[R]) next() *page {
	select {
	case p := <-in.pages:
		return in.open(p)
	case <-in.drainCtx.Done():
		return nil
	}
}

func (in *intake[R]) open(from *source.Page) *page {
	if from == nil {
		return nil
	}
	p := &page{Page: from, opened: time.Now(), perRecord: &in.perRecord}
	p.retain()
	return p
}

// each visits a page's records until visit returns false, and reports whether it reached the end.
func (in *intake[R]) each(p *page, visit func(entry[R]) bool) bool {
	for from := range p.Records {
		record := in.app.NewRecord(p.Page, from)
		ticket := in.app.Ticket(record)
		in.ledger.Enter(ticket, from, record)
		unpacked := from.Partial || from.Sub > 0
		if !visit(entry[R]{record: record, ticket: ticket, key: from.Key, size: len(from.Data), unpacked: unpacked}) {
			return false
		}
	}
	return true
}

// page counts against the budget until every call that has its records has returned.
type page struct {
	*source.Page
	users     atomic.Int64
	opened    time.Time
	perRecord *atomic.Int64 // is given the time that each record took
}

func (p *page) retain() { p.users.Add(1) }

func (p *page) release() {
	if p.users.Add(-1) > 0 {
		return
	}
	if p.Count > 0 {
		p.perRecord.Store(1 + int64(time.Since(p.opened))/int64(p.Count))
	}
	p.Done()
}
