package kinlease

import (
	"math"
	"time"
)

// batcher gathers records, across pages, into calls for RunBatch.
type batcher struct {
	*delivery
	limits  batchLimits
	records []*Record
	tickets []ticket
	bytes   int
	began   time.Time
	waiting []*timedPage // whose last records are in the batch
}

func newBatcher(d *delivery) *batcher {
	b := &batcher{delivery: d, limits: batchLimits{records: math.MaxInt, bytes: math.MaxInt}}
	if d.batch != nil {
		b.limits = *d.batch
	}
	return b
}

func (b *batcher) next() *timedPage {
	if len(b.records) == 0 {
		return b.delivery.next()
	}
	if left := b.limits.wait - time.Since(b.began); left > 0 {
		select {
		case page := <-b.pages:
			return page
		case <-b.draining.Done():
			return nil
		case <-time.After(left):
		case <-b.consumer.budget.Pressure(): // the records that would fill the batch need its bytes
		}
	}
	if !b.flush() {
		return nil
	}
	return b.delivery.next()
}

func (b *batcher) dispatch(page *timedPage) bool {
	admitted := b.draining.Err() == nil && b.each(page, b.add)
	if len(b.records) == 0 || page.Count == 0 {
		page.Done()
	} else {
		b.waiting = append(b.waiting, page)
	}
	return admitted
}

func (b *batcher) add(r *Record) bool {
	if len(b.records) > 0 && len(r.Data) > b.limits.bytes-b.bytes && !b.flush() || b.draining.Err() != nil {
		return false
	}
	if len(b.records) == 0 {
		b.began = time.Now()
	}
	b.records, b.tickets, b.bytes = append(b.records, r), append(b.tickets, r.ticket), b.bytes+len(r.Data)
	return len(b.records) < b.limits.records && b.bytes < b.limits.bytes || b.flush()
}

func (b *batcher) flush() bool {
	defer func() {
		for _, page := range b.waiting {
			page.Done()
		}
		b.records, b.tickets, b.bytes, b.waiting = nil, b.tickets[:0], 0, nil
	}()
	return len(b.records) == 0 || b.call(b.records, b.tickets, true)
}

func (b *batcher) finish() { b.flush() }
