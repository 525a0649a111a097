package delivery

import (
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/outcome"
)

// dispatcher is a way of grouping records into handler calls.
type dispatcher interface {
	// next waits for a page; nil means that there are no more to deliver.
	next() *page
	// dispatch reports whether it admitted all the page's records.
	dispatch(*page) bool
	// finish completes the calls that are still due.
	finish()
}

func (d *Delivery[R]) newDispatcher() dispatcher {
	c := d.config
	switch {
	case c.Batch != nil:
		return d.newBatcher()
	case c.KeyConcurrency > 1:
		return newKeyed(d.intake, d.caller, c.KeyConcurrency, c.DrainTimeout, d.failedBefore)
	}
	return &sequential[R]{intake: d.intake, caller: d.caller}
}

func (d *Delivery[R]) newBatcher() *batcher[R] {
	c := d.config
	b := &batcher[R]{intake: d.intake, limits: *c.Batch, hold: c.Budget.Account().Empty()}
	if c.MaxUnacked > 0 {
		b.limits.Records = min(b.limits.Records, c.MaxUnacked)
	}
	if c.Queue == nil {
		b.pass = func(records []R, tickets []ledger.Ticket[R]) bool { return d.caller.call(records, tickets, true) }
		return b
	}
	b.urgent = c.Queue.urgency
	b.pass = func(records []R, tickets []ledger.Ticket[R]) bool {
		d.intake.queued.Store(true)
		defer d.intake.queued.Store(false)
		return c.Queue.offer(d.caller, records, tickets)
	}
	return b
}

func (d *Delivery[R]) deliverPages() outcome.End {
	calls := d.newDispatcher()
	defer calls.finish()
	dispatch := func(p *page) bool {
		defer p.release()
		return calls.dispatch(p)
	}
	for {
		p := calls.next()
		if p == nil || !dispatch(p) {
			return outcome.HandedOver
		}
		if !p.ReadUntil.IsZero() || !p.Scanned.IsZero() {
			d.ledger.Note(p.ReadUntil, p.Scanned)
		}
		if p.Ended || p.Stopped {
			d.announceEnd()
		}
		if p.Ended {
			return outcome.ShardEnded
		}
		if p.Stopped {
			return outcome.StopReached
		}
	}
}
