package progress

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source"
)

// This file follows where a Shard stands during its lease.

// Origin is where a lease's reading begins.
type Origin struct {
	position.Account
	Forebears []model.Forebear // for a sink
	Lost      model.Checkpoint // see [position.LostBySink]
}

// StartAt notes where reading begins, which a sink may have chosen.
func (s *Shard) StartAt(origin Origin) { s.update(func() { s.origin = &origin }) }

// Standing returns the origin, with its account moved by what has been acknowledged. It is nil until StartAt.
func (s *Shard) Standing() *Origin { return read(s, s.standing) }

func (s *Shard) standing() *Origin {
	if s.origin == nil {
		return nil
	}
	acked := s.delivery.Progress()
	reading := position.Reading{NextArrival: acked.Next.Arrival, ReadUntil: acked.ReadUntil, Scanned: acked.Scanned}
	if acked.Records > 0 {
		reading.Acknowledged = acked.Checkpoint
	}
	now := *s.origin
	now.Account = now.After(reading)
	return &now
}

// Watermark returns how far the shard is consumed. A nil Shard, like one that is not being read yet, does not know.
func (s *Shard) Watermark() model.Watermark {
	if s == nil {
		return model.Watermark{}
	}
	now := s.Standing()
	if now == nil {
		return model.Watermark{}
	}
	return model.Watermark{Time: position.ConsumedUntil(now.Place), Rewound: position.Lacks(now.Place, now.Lost)}
}

// backlog is the records that have been fetched since all were last acknowledged.
type backlog struct {
	first time.Time
	last  model.Checkpoint
}

// noteRecords needs the lock.
func (s *Shard) noteRecords(page *source.Page) {
	if !page.CheckpointArrival.IsZero() {
		s.origin.Checkpoint.Arrival = page.CheckpointArrival
	}
	if page.Last.IsZero() {
		return
	}
	if s.oldestWaiting().IsZero() {
		s.backlog.first = page.First
	}
	s.backlog.last = page.Last
}

// oldestWaiting returns about when the oldest record arrived that is fetched and not acknowledged. It needs the lock.
func (s *Shard) oldestWaiting() time.Time {
	acked := s.delivery.Progress()
	switch {
	case acked.Outstanding:
		return acked.Next.Arrival
	case s.backlog.last.IsZero():
		return time.Time{}
	case acked.Records == 0:
		return s.backlog.first
	case acked.Checkpoint.Behind(s.backlog.last): // the ledger has yet to be given the next record
		return model.Later(s.backlog.first, acked.Checkpoint.Arrival)
	}
	return time.Time{}
}

// AskForPlan has the leader read the leases again.
func (s *Shard) AskForPlan() { s.planAsked.Store(true) }

// TakePlanRequest reports whether AskForPlan has been called since the last time.
func (s *Shard) TakePlanRequest() bool { return s.planAsked.Swap(false) }
