package progress

import (
	"time"

	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// This file is a Shard's memory of the record that stopped it, until it gets past that.

// Parked is why a shard is parked. It passes from each of the client's leases to the next.
type Parked struct {
	Record source.Record
	Err    error
	// Tolerance is the count of failures that the next lease begins with.
	Tolerance *ledger.Tolerance
	failure   model.Failure
	since     time.Time // the record first parked the shard
	// A shard that has not parked again by expires is held up by something else, and is judged like any other.
	expires time.Time
}

// hasPassed needs the lock.
func (s *Shard) hasPassed(f model.Failure) bool {
	now := s.standing()
	return s.stored.Finished || now != nil && f.PassedBy(now.Place)
}

// StopOn notes a failure for the lease's row, and returns it as Failure does.
func (s *Shard) StopOn(f model.Failure) model.Failure {
	s.update(func() { s.failure, s.failedNow = f, true })
	return s.Failure()
}

// Failure returns what the lease's row should keep.
func (s *Shard) Failure() model.Failure {
	return read(s, func() model.Failure {
		f := s.failure
		if f.Record.IsZero() || s.hasPassed(f) {
			return model.Failure{}
		}
		if s.failedNow {
			f.Preceded = s.delivery.Progress().Next.Compare(f.Record) < 0
		}
		return f
	})
}

// Park follows StopOn, if the record parks the shard. stallAfter is how long its next attempt may take.
func (s *Shard) Park(record source.Record, err error, stallAfter time.Duration) {
	s.update(func() {
		now := time.Now()
		p := &Parked{Record: record, Err: err, failure: s.failure, since: now, expires: now.Add(longestDelay + stallAfter)}
		if s.parked != nil && s.parked.Record.Checkpoint == record.Checkpoint {
			p.since = s.parked.since
		}
		s.parked = p
	})
}

// KeepTolerance is for the end of a lease that has parked.
func (s *Shard) KeepTolerance(t *ledger.Tolerance) {
	s.update(func() {
		p := *s.parked
		p.Tolerance, s.parked = t, &p
	})
}

// Inherit carries a parking over from the client's last Shard of this lease, which may be nil.
func (s *Shard) Inherit(last *Shard) {
	if last != nil {
		s.parked = last.Parked()
	}
}

// Parked returns nil unless the shard has parked on a record that it has not got past since.
func (s *Shard) Parked() *Parked { return read(s, func() *Parked { return s.stillParked(time.Now()) }) }

func (s *Shard) stillParked(now time.Time) *Parked {
	if s.parked == nil || now.After(s.parked.expires) || s.hasPassed(s.parked.failure) {
		return nil
	}
	return s.parked
}
