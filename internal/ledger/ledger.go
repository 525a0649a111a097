// Package ledger follows one lease's records from delivery to answer, and keeps
// the acknowledged prefix: the only position that is safe to store. Its memory
// follows the records outstanding, not those acknowledged behind them. It does
// no I/O and reads no clock.
package ledger

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
	"github.com/kinlease/kinlease/internal/tally"
)

type state uint8

const (
	acknowledged state = iota
	accepted           // acknowledged by a handler's nil, which a Fail can contradict
	waiting            // not yet given to the handler
	started            // awaiting its answer
	failed             // awaiting a decision
	handedBack         // left, with all after it, to the next owner
)

// entry is an unacknowledged record, in a list kept in shard order.
type entry[T any] struct {
	ledger     *Ledger[T]
	prev, next *entry[T]
	ordinal    int64
	state      state
	inCall     bool
	before     model.Checkpoint // the checkpoint while this entry is first
	// origin can be read while the handler changes item. It lets go of its Data once the
	// record is acknowledged or held, so that the application decides how long that lives.
	origin  source.Record
	lastErr error  // of a call that is being retried
	group   *group // nil once the record is answered
	// callGroup stays, for the record's context.
	callGroup *group
	item      T
}

// Ticket stands for one record. The zero value ignores answers.
type Ticket[T any] struct{ entry *entry[T] }

// Slot is the memory for one record's entry, so that the caller can allocate it with the record.
type Slot[T any] struct{ entry entry[T] }

// Ticket returns one that is of no use until it has been given to Enter.
func (s *Slot[T]) Ticket() Ticket[T] { return Ticket[T]{&s.entry} }

// Ordinal counts the records added before this one.
func (t Ticket[T]) Ordinal() int64 { return t.entry.ordinal }

// Place returns the record's.
func (t Ticket[T]) Place() model.Checkpoint { return t.entry.origin.Checkpoint }

// Context returns that of the record's call, or nil.
func (t Ticket[T]) Context() context.Context {
	if t.entry == nil || t.entry.callGroup == nil {
		return nil
	}
	return t.entry.callGroup.ctx
}

// Config is fixed for a Ledger's life.
type Config[T any] struct {
	// Context is the parent of the contexts that calls get.
	Context context.Context
	// Once Drain is done, a failure hands its record back, and no more records
	// are admitted but those below the highest started: left out, they would
	// hold the checkpoint back and make the next owner repeat the rest.
	Drain context.Context
	// Manual makes Ack count, instead of a handler's nil.
	Manual bool
	// A record fails with ErrAckTimeout when it has had no answer for Timeout, unless that is 0.
	Timeout time.Duration
	// MaxUnacked, unless it is 0, is how far past the oldest unacknowledged record one has to wait.
	MaxUnacked int64
	// TooLate is told of a Fail for a record that its handler's nil has acknowledged. It must not block.
	TooLate func(T, error)
	// Tally counts the records that are acknowledged or skipped. It may be nil.
	Tally *tally.Tally
}

// Ledger is safe for concurrent use. T is what a failure should name.
type Ledger[T any] struct {
	config  Config[T]
	changed syncx.Signal

	mu                 sync.Mutex
	head, tail         *entry[T]
	last               model.Checkpoint // of the last record added
	added              int64
	running            []runningCall[T] // oldest first
	finished           int64            // calls
	lastStarted        int64            // the highest ordinal
	limit              int64            // the lowest ordinal handed back
	readUntil, scanned time.Time
	idle               idleTimes

	watched, closed bool
	groups          []*group
	failures        []Failure[T]
	undecided       Failure[T]
	decided         chan struct{} // closed when failures runs empty
	advanced        chan struct{} // closed when head moves; nil unless somebody waits for that
}

// idleTimes count once the records before the ordinal are acknowledged.
type idleTimes struct {
	until, scanned time.Time
	ordinal        int64
}

// New returns a Ledger that goes on from a stored checkpoint.
func New[T any](config Config[T], from model.Checkpoint) *Ledger[T] {
	return &Ledger[T]{
		config: config, changed: syncx.NewSignal(),
		last: from, lastStarted: -1, limit: math.MaxInt64,
	}
}

// Changed signals a failure, a record handed back, and Settled becoming true.
func (l *Ledger[T]) Changed() <-chan struct{} { return l.changed }

// Add is Enter with a new Slot.
func (l *Ledger[T]) Add(origin *source.Record, item T) Ticket[T] {
	ticket := new(Slot[T]).Ticket()
	l.Enter(ticket, origin, item)
	return ticket
}

// Enter puts the shard's next record in the unused Slot that the ticket is of.
func (l *Ledger[T]) Enter(ticket Ticket[T], origin *source.Record, item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := ticket.entry
	e.ledger = l
	e.prev = l.tail
	e.ordinal = l.added
	e.state = waiting
	e.before = l.last
	e.origin = *origin
	e.item = item
	if l.tail == nil {
		l.head = e
	} else {
		l.tail.next = e
	}
	l.tail = e
	l.last = origin.Checkpoint
	l.added++
}

// Ack acknowledges a record in manual mode. The first answer stands.
func (t Ticket[T]) Ack() {
	if t.entry == nil || !t.entry.ledger.config.Manual {
		return
	}
	l := t.entry.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.entry.state == started {
		l.acknowledge(t.entry, acknowledged, tally.Acked)
	}
}

func (l *Ledger[T]) acknowledge(e *entry[T], as state, outcome tally.Outcome) {
	if l.closed {
		return
	}
	l.config.Tally.Add(outcome, 1)
	l.leaveGroup(e)
	if e.prev == nil {
		l.head = e.next
		if l.advanced != nil {
			close(l.advanced)
			l.advanced = nil
		}
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.state = as
	// The application may keep the record, and so the entry, which must then hold on to no neighbour.
	e.prev = nil
	e.next = nil
	e.before = model.Checkpoint{}
	e.origin.Data = nil
	if l.watched && l.settled() {
		l.changed.Notify()
	}
}

// Note takes a page's ReadUntil and Scanned, once all its records have been added.
func (l *Ledger[T]) Note(until, scanned time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applyIdleTimes()
	l.idle = idleTimes{until, scanned, l.added}
}

func (l *Ledger[T]) applyIdleTimes() {
	if l.head == nil || l.head.ordinal >= l.idle.ordinal {
		l.readUntil = model.Later(l.readUntil, l.idle.until)
		l.scanned = model.Later(l.scanned, l.idle.scanned)
	}
}

// Progress is what may be stored.
type Progress struct {
	Checkpoint model.Checkpoint
	// ReadUntil and Scanned are the latest given to Note whose records are all acknowledged.
	ReadUntil, Scanned time.Time
	// Records counts the records up to Checkpoint since the Ledger was made.
	Records int64
	// Outstanding says whether any record is unacknowledged, and Next is the first of them.
	Outstanding bool
	Next        model.Checkpoint
}

// Progress returns the acknowledged prefix.
func (l *Ledger[T]) Progress() Progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applyIdleTimes()
	p := Progress{Checkpoint: l.last, ReadUntil: l.readUntil, Scanned: l.scanned, Records: l.added}
	if l.head != nil {
		p.Checkpoint = l.head.before
		p.Records = l.head.ordinal
		p.Outstanding = true
		p.Next = l.head.origin.Checkpoint
	}
	return p
}

// Settled reports, once no more records will be started, whether the prefix is
// as long as it will get. If not, Changed signals when it is.
func (l *Ledger[T]) Settled() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watched = true
	return l.settled()
}

func (l *Ledger[T]) settled() bool {
	return l.head == nil || l.head.state == waiting || l.head.state == handedBack
}

// Freeze makes later answers do nothing.
func (l *Ledger[T]) Freeze() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
}

// Close freezes the Ledger and returns its last Progress. It lets go of every
// record, so that one which the application keeps does not pin the others.
func (l *Ledger[T]) Close() Progress {
	l.Freeze()
	progress := l.Progress()

	l.mu.Lock()
	defer l.mu.Unlock()
	for e := l.head; e != nil; {
		next := e.next
		e.prev = nil
		e.next = nil
		e.group = nil
		e.state = handedBack
		e = next
	}
	if l.head != nil { // Progress needs the head's place, but the entry shares its memory with its record
		place := source.Record{Checkpoint: l.head.origin.Checkpoint}
		l.head = &entry[T]{ledger: l, ordinal: l.head.ordinal, state: handedBack, before: l.head.before, origin: place}
	}
	l.tail = l.head
	l.groups = nil
	l.failures = nil
	l.undecided = Failure[T]{}
	return progress
}
