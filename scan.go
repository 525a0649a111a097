package kinlease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
)

// scanner fetches one lease's pages, one ahead of the handler.
type scanner struct {
	spec   source.ReadSpec
	shard  *progress.Shard
	to     *delivery.Delivery[*Record]
	events *events

	// Each rejection costs a description of the stream, from a quota that the whole account shares.
	rejected retry.Backoff
	// unconfirmedSince is set while the pages may be from a later stream of the same name.
	unconfirmedSince time.Time
}

// run ends with the last page, or when no more are wanted. It
// returns ErrGone if the shard has expired or its stream was recreated.
func (s *scanner) run(ctx context.Context) error {
	reader := s.shard.Entry.Source.Open(s.spec)
	defer reader.Close()
	s.rejected = retry.Backoff{Min: 10 * time.Millisecond, Max: 10 * time.Second}
	for last := false; !last && ctx.Err() == nil; {
		hints := s.shard.Hints()
		hints.PerRecord = s.to.PerRecord()
		page, err := reader.Next(ctx, hints)
		if err == nil {
			last = page.Ended || page.Stopped
			err = s.pass(ctx, page)
		} else if ctx.Err() == nil {
			err = s.recoverFrom(ctx, err)
		}
		if errors.Is(err, source.ErrGone) && ctx.Err() == nil {
			s.to.NoMorePages()
			return source.ErrGone
		}
	}
	return nil
}

// pass offers a page for delivery, once the page is known to be of the lease's stream.
func (s *scanner) pass(ctx context.Context, page *source.Page) error {
	s.rejected.Reset()
	err := s.confirmStream(ctx, page)
	if err != nil {
		page.Done()
		return err
	}
	s.shard.Fetched(page)
	s.events.monitor.ObserveRead(health.Subject{Stream: s.shard.Stream.Name}, nil)
	s.events.fetched(s.shard, page)
	s.shard.SetOffering(true)
	s.to.Offer(page)
	s.shard.SetOffering(false)
	return nil
}

// confirmStream keeps a recreated stream's records from being delivered under the old stream's ID.
func (s *scanner) confirmStream(ctx context.Context, page *source.Page) error {
	if page.Unanchored {
		s.unconfirmedSince = time.Now()
	}
	if s.unconfirmedSince.IsZero() || page.Count == 0 && !page.Stopped {
		return nil
	}
	entry, since := s.shard.Entry, s.unconfirmedSince
	s.unconfirmedSince = time.Time{}
	if entry.Predates(s.shard.Key.StreamID, page.First) {
		return nil
	}
	return s.requireSameStream(ctx, func() error { return entry.Confirm(ctx, since) })
}

// requireSameStream repeats a check of the stream until it succeeds. It returns ErrGone if the stream has been recreated.
func (s *scanner) requireSameStream(ctx context.Context, check func() error) error {
	for backoff := retry.UntilAnswered(); ; {
		err := check()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case s.shard.Entry.Stream().ID() != s.shard.Key.StreamID:
			return source.ErrGone
		case err == nil:
			return nil
		}
		s.shard.Failed(err)
		s.events.monitor.ObserveRead(s.shard.Describe(), err)
		_ = retry.Sleep(ctx, backoff.Next())
	}
}

// recoverFrom reports a reader's error. It returns ErrGone if reading cannot go on.
func (s *scanner) recoverFrom(ctx context.Context, err error) error {
	shard, monitor := s.shard, s.events.monitor
	if s.spec.FromSink && awscall.KindOf(err) == awscall.Invalid && s.to.Progress().Records == 0 {
		err = fmt.Errorf("%w; the position is the sink's, so correct it in the sink", err)
	}
	gap, isGap := errors.AsType[*source.GapError](err)
	recheck, isRecheck := errors.AsType[*source.RecheckError](err)
	switch {
	case errors.Is(err, source.ErrGone):
		return err
	case errors.Is(err, source.ErrPaused):
		monitor.ReadsPaused(shard.Stream.Name)
		return s.spec.Pause.Wait(ctx)
	case isGap:
		monitor.Report("records may have expired unread", shard.Describe(),
			fmt.Errorf("%w: %s %w; it goes on from its oldest record", ErrPossibleGap, shard, gap))
		return nil
	case isRecheck && !recheck.Rejected:
		return s.requireSameStream(ctx, func() error {
			_ = shard.Entry.Refresh(ctx, time.Now()) // nothing is wrong, so a failure holds nothing up
			return nil
		})
	}
	shard.Failed(err)
	monitor.ObserveRead(shard.Describe(), err)
	if !isRecheck {
		return nil
	}
	_ = retry.Sleep(ctx, s.rejected.Next())
	since := time.Now()
	return s.requireSameStream(ctx, func() error { return shard.Entry.Refresh(ctx, since) })
}
