package ledger

import (
	"slices"

	"github.com/kinlease/kinlease/internal/tally"
)

// Failure is a record that awaits a decision. No call starts until it has one.
type Failure[T any] struct {
	Ticket[T]
	Item T
	Err  error
	// Together is how many records failed by the same error or timeout. If that is over 1, Item may be sound.
	Together int
	// Answered means that the application failed the record itself, so no retry was due.
	Answered bool
}

// Fail answers a record with an error. The first answer stands.
func (t Ticket[T]) Fail(err error) {
	if t.entry == nil {
		return
	}
	l := t.entry.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	switch t.entry.state {
	case started:
		l.fail(t.entry, Failure[T]{Err: err, Together: 1, Answered: true})
	case accepted:
		t.entry.state = acknowledged
		l.config.Tally.Add(tally.Skipped, 1)
		l.config.TooLate(t.entry.item, err)
	}
}

func (l *Ledger[T]) fail(e *entry[T], f Failure[T]) {
	if l.closed {
		return
	}
	f.Ticket = Ticket[T]{e}
	f.Item = e.item
	l.leaveGroup(e)
	if l.config.Drain.Err() != nil || e.ordinal > l.limit {
		if e.ordinal < l.limit {
			l.undecided = f
		}
		l.handBack(e)
		return
	}
	if len(l.failures) == 0 {
		l.decided = make(chan struct{})
	}
	e.state = failed
	l.failures = append(l.failures, f)
	l.changed.Notify()
}

func (l *Ledger[T]) handBack(e *entry[T]) {
	e.state = handedBack
	l.limit = min(l.limit, e.ordinal)
	l.changed.Notify()
}

// Undecided returns the earliest failure that a drain handed back. Its Err is nil if there is none.
func (l *Ledger[T]) Undecided() Failure[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.undecided
}

// NextFailure returns the failure to decide next.
func (l *Ledger[T]) NextFailure() (f Failure[T], ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.failures) == 0 {
		return f, false
	}
	return l.failures[0], true
}

// Decide settles NextFailure's record: it counts as acknowledged,
// or it goes to the next owner with all after it. It returns false once the Ledger is frozen.
func (l *Ledger[T]) Decide(skip bool) (decided bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	e := l.failures[0].entry
	l.failures[0] = Failure[T]{}
	l.failures = l.failures[1:]
	if skip {
		l.acknowledge(e, acknowledged, tally.Skipped)
	} else {
		l.handBack(e)
		l.failures = slices.DeleteFunc(l.failures, func(f Failure[T]) bool { return f.Ordinal() > l.limit })
	}
	if len(l.failures) == 0 {
		close(l.decided)
	}
	return true
}

// Tolerance counts failures in a sliding window of records. Failures may come
// out of order.
type Tolerance struct {
	Failed, Window int
	ordinals       []int64
}

// After returns the count for a Ledger that begins after so many records. Later failures will come again.
func (t *Tolerance) After(records int64) Tolerance {
	kept := Tolerance{Failed: t.Failed, Window: t.Window}
	for _, ordinal := range t.ordinals {
		if ordinal < records {
			kept.ordinals = append(kept.ordinals, ordinal-records)
		}
	}
	return kept
}

// Admit adds a failure and reports whether every window still holds at most
// Failed of them. No failure below oldest can come any more.
func (t *Tolerance) Admit(ordinal, oldest int64) bool {
	stale, _ := slices.BinarySearch(t.ordinals, oldest-int64(t.Window))
	t.ordinals = t.ordinals[stale:]
	at, _ := slices.BinarySearch(t.ordinals, ordinal)
	t.ordinals = slices.Insert(t.ordinals, at, ordinal)
	for first := max(0, at-t.Failed); first <= at && first+t.Failed < len(t.ordinals); first++ {
		if t.ordinals[first+t.Failed]-t.ordinals[first] < int64(t.Window) {
			return false
		}
	}
	return true
}
