package source

import (
	"context"
	"errors"
	"time"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source/kpl"
	"github.com/kinlease/kinlease/internal/source/reply"
)

// ErrGone means that a shard has expired, or that its stream was recreated.
var ErrGone = errors.New("the shard no longer exists")

// Reader reads one shard. It is for one goroutine.
type Reader interface {
	// Next waits for its turn and fetches a page. After any error but ErrGone
	// it may be called again at once: it holds its place and its pace.
	Next(ctx context.Context) (*Page, error)
	Close()
}

// Page is one reply, less what had been consumed before. Its bytes count against
// the budget until Done.
type Page struct {
	Records reply.List
	// Bytes counts data and partition keys, as Kinesis's quota does.
	Bytes int
	Lag   time.Duration
	// ReadUntil, if set, says that no later page holds a record that arrived before it.
	ReadUntil time.Time
	// Ended means that the shard is closed and this is its last page. Stopped
	// means that this is the last page before the stop position.
	Ended, Stopped bool

	consumed int // user records of the first record that precede the checkpoint
	hold     *budget.Hold
	opened   time.Time
	// done, if set, is told how long each record took to handle.
	done func(perRecord time.Duration)
}

// Item is one user record.
type Item struct {
	Data []byte
	Key  string
	model.Checkpoint
	// Left is at least how many items of the page remain, this one included.
	Left int
}

// Each visits the page's user records in order, until visit returns false. It
// reports whether it reached the end. Aggregates are unpacked one at a time, so
// that a page of tiny user records stays within its share of memory.
func (p *Page) Each(unpack bool, visit func(*Item) bool) bool {
	p.opened = time.Now()
	var item Item
	var inner []kpl.Record
	consumed, unpack := p.consumed, unpack && p.Records.MayHoldAggregates()
	for i, n := 0, p.Records.Len(); i < n; i++ {
		data, key := p.Records.Content(i)
		item.Sequence, item.Arrival = p.Records.Place(i)
		aggregate := false
		if unpack {
			inner, aggregate = kpl.Unpack(inner[:0], data)
		}
		switch {
		case aggregate:
			for sub := consumed; sub < len(inner); sub++ {
				item.Data, item.Key, item.Sub, item.Partial = inner[sub].Data, inner[sub].Key, sub, sub < len(inner)-1
				item.Left = len(inner) - sub + n - i - 1
				if !visit(&item) {
					return false
				}
			}
		// A half-read aggregate that is no longer unpacked comes whole: repeat rather than skip.
		case consumed == 0 || kpl.IsAggregate(data):
			item.Data, item.Key, item.Sub, item.Partial, item.Left = data, key, 0, false, n-i
			if !visit(&item) {
				return false
			}
		}
		consumed = 0
	}
	return true
}

// Done gives the page's bytes back to the budget.
func (p *Page) Done() {
	if p.done != nil && p.Records.Len() > 0 && !p.opened.IsZero() {
		p.done(time.Since(p.opened) / time.Duration(p.Records.Len()))
	}
	p.Records, p.done = reply.List{}, nil
	p.hold.Release()
}
