package delivery

import (
	"time"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/ledger"
)

const (
	// recordOverhead is what a record in a batch takes beside its data: the Record, and its place in the ledger.
	recordOverhead = 480
	// overheadStep is how much of that is taken from the budget at once. A shard's first is free.
	overheadStep = 64 << 10
)

// BatchLimits say when a batch is delivered: as soon as it reaches any of them.
type BatchLimits struct {
	Records, Bytes int
	Wait           time.Duration
}

// batcher gathers records, across pages, into calls.
type batcher[R any] struct {
	intake *intake[R]
	// pass hands a batch on, and reports whether later ones may follow.
	pass func([]R, []ledger.Ticket[R]) bool
	// urgent, if set, returns a channel that is closed while nobody wants batches to fill.
	urgent func() <-chan struct{}
	limits BatchLimits
	// hold is for what the pages' own holds do not cover. It is charged to the same account as they are.
	hold *budget.Hold

	batch[R]
}

// batch is what has been gathered for one call.
type batch[R any] struct {
	records []R
	tickets []ledger.Ticket[R]
	bytes   int   // of data
	extra   int64 // bytes beside the pages'
	began   time.Time
	pages   []*page // whose last records are in the batch
}

func (b *batcher[R]) next() *page {
	left := b.limits.Wait - time.Since(b.began)
	if len(b.records) > 0 && left > 0 {
		var urgent <-chan struct{}
		if b.urgent != nil {
			urgent = b.urgent()
		}
		ownPressure, othersPressure := b.hold.Account().Pressure()
		select {
		case p := <-b.intake.pages:
			return b.intake.open(p)
		case <-b.intake.drainCtx.Done():
			return nil
		case <-time.After(left):
		case <-urgent:
		case <-ownPressure: // the records that would fill the batch need its bytes
		case <-othersPressure:
		}
	}
	if !b.flush() {
		return nil
	}
	return b.intake.next()
}

func (b *batcher[R]) dispatch(p *page) bool {
	if p.Hold != nil && p.Hold.Account() != b.hold.Account() {
		b.hold.Release()
		b.hold = p.Hold.Account().Empty()
	}
	admitted := b.intake.drainCtx.Err() == nil && b.intake.each(p, b.add)
	if len(b.records) > 0 && p.Count > 0 {
		p.retain()
		b.pages = append(b.pages, p)
	}
	return admitted
}

// add reports whether later records may follow.
func (b *batcher[R]) add(e entry[R]) bool {
	extra := int64(recordOverhead)
	if e.unpacked {
		extra += int64(e.size)
	}
	fits := e.size <= b.limits.Bytes-b.bytes && b.makeRoom(extra)
	mayGoOn := fits || b.flush()
	if !mayGoOn || b.intake.drainCtx.Err() != nil {
		return false
	}
	if len(b.records) == 0 {
		b.began = time.Now()
		b.intake.gathering.Store(true)
	}
	b.records = append(b.records, e.record)
	b.tickets = append(b.tickets, e.ticket)
	b.bytes += e.size
	b.extra += extra
	if len(b.records) < b.limits.Records && b.bytes < b.limits.Bytes {
		return true
	}
	return b.flush()
}

func (b *batcher[R]) makeRoom(extra int64) bool {
	missing := b.extra + extra - overheadStep - b.hold.Size()
	return missing <= 0 || b.hold.Grow(max(missing, overheadStep))
}

// flush hands the batch on, and reports whether later ones may follow.
func (b *batcher[R]) flush() bool {
	b.intake.gathering.Store(false)
	defer b.reset() // even if the handler ends the goroutine
	return len(b.records) == 0 || b.pass(b.records, b.tickets)
}

func (b *batcher[R]) reset() {
	for _, p := range b.pages {
		p.release()
	}
	if b.hold.Size() > 0 {
		b.hold.Release()
	}
	b.batch = batch[R]{}
}

func (b *batcher[R]) finish() { b.flush() }
