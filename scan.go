package kinlease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
)

// scanner fetches one lease's pages, one ahead of the handler.
type scanner struct {
	config       *shardConfig
	shard        *shardRun
	to           *delivery.Delivery[*Record]
	checkpointer *checkpointer
	events       *events

	spec source.ReadSpec
	// Each rejection costs a description of the stream, from a quota that the whole account shares.
	rejected retry.Backoff
	// unconfirmedSince is set while the pages may be from a later stream of the same name.
	unconfirmedSince time.Time
	unproductive     bool // the last page came no closer to the tip or the end

	mu      sync.Mutex
	fetches fetches
}

// fetches is what other goroutines may know of a scanner.
type fetches struct {
	lastAt    time.Time
	lag       time.Duration // of the last page
	nextDueBy time.Time     // the shard is excused until then
	caughtUp  int64         // empty pages from the tip
	offering  bool          // a page waits for the handler
	// firstWaiting and last are of the records that have been fetched since all were last acknowledged.
	firstWaiting time.Time
	last         model.Checkpoint
}

func (s *scanner) current() fetches {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fetches
}

// run ends with the last page, or when no more are wanted.
func (s *scanner) run() {
	ctx := s.to.Ready()
	if ctx.Err() != nil {
		return
	}
	defer s.events.problems.Clear(s.shard.subject(), health.Reading, health.EmptyReplies)
	s.spec = s.readSpec()
	s.rejected = retry.Backoff{Min: 10 * time.Millisecond, Max: 10 * time.Second}
	reader := s.shard.entry.Source.Open(s.spec)
	defer reader.Close()
	for last := false; !last && ctx.Err() == nil; {
		page, err := reader.Next(ctx, s.hints())
		if err == nil {
			last = page.Ended || page.Stopped
			err = s.pass(ctx, page)
		} else if ctx.Err() == nil {
			err = s.recoverFrom(ctx, err)
		}
		if errors.Is(err, source.ErrGone) && ctx.Err() == nil {
			s.to.NoMorePages()
			return
		}
	}
}

// readSpec says how to read the shard from where it stands.
func (s *scanner) readSpec() source.ReadSpec {
	state := s.checkpointer.current()
	from := s.checkpointer.standing(state)
	spec := source.ReadSpec{
		Stream: s.shard.stream, OpenedAfter: s.shard.entry.KnownShard(s.shard.key.ShardID).OpenedAfter,
		ShardID: s.shard.key.ShardID, Account: from, Stop: s.config.stopAt, Unpack: s.config.unpack,
		FromSink: s.config.sink != nil && from.Checkpoint != state.stored.Checkpoint,
		Budget:   s.shard.account, Pause: s.config.delivery.Pause,
	}
	if s.config.delivery.Batch == nil { // a batch's time says little about a record's
		spec.Handlers = s.config.delivery.KeyConcurrency
	}
	return spec
}

func (s *scanner) hints() source.Hints {
	return source.Hints{
		PerRecord: s.to.PerRecord(),
		Retention: position.RetentionOf(s.shard.entry.Stream()),
		Closed:    s.shard.planned.Load().Closed[s.shard.key.ShardID],
	}
}

// pass offers a page for delivery, once the page is known to be of the lease's stream.
func (s *scanner) pass(ctx context.Context, page *source.Page) error {
	s.rejected.Reset()
	err := s.confirmStream(ctx, page)
	if err != nil {
		page.Done()
		return err
	}
	s.notePage(page)
	s.checkpointer.fetched(page)
	s.observe(page)
	s.events.fetched(s.shard.Describe, page)
	s.setOffering(true)
	s.to.Offer(page)
	s.setOffering(false)

	key := s.shard.subject().Key()
	if s.events.reports.holdsUp(key) {
		s.shard.waitFor("the Error hook has yet to be told of many skipped records", func() {
			s.events.reports.awaitRoom(ctx, key)
		})
	}
	return nil
}

// replySlack is how long the reply after one that made progress may take.
const replySlack = 5 * time.Second

func (s *scanner) notePage(page *source.Page) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &s.fetches
	f.lastAt = time.Now()
	f.lag = page.Lag
	if page.NoProgress == nil {
		f.nextDueBy = model.Later(page.NextDue, f.lastAt).Add(replySlack)
	}
	if page.CaughtUp {
		f.caughtUp++
	}
	if page.Last.IsZero() {
		return
	}
	if f.oldestWaiting(s.to.Progress()).IsZero() {
		f.firstWaiting = page.First
	}
	f.last = page.Last
}

func (s *scanner) observe(page *source.Page) {
	problems := s.events.problems
	subject := s.shard.subject()
	problems.Observe(subject, health.Reading, nil)
	if page.NoProgress != nil {
		problems.Set(subject.Has(health.EmptyReplies, page.NoProgress))
	} else if s.unproductive {
		problems.Clear(subject, health.EmptyReplies)
	}
	s.unproductive = page.NoProgress != nil
}

func (s *scanner) setOffering(offering bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetches.offering = offering
}

// oldestWaiting returns about when the oldest record arrived that is fetched and not acknowledged.
func (f fetches) oldestWaiting(acked ledger.Progress) time.Time {
	switch {
	case acked.Outstanding:
		return acked.Next.Arrival
	case f.last.IsZero():
		return time.Time{}
	case acked.Records == 0:
		return f.firstWaiting
	case acked.Checkpoint.Behind(f.last): // the ledger has yet to be given the next record
		return model.Later(f.firstWaiting, acked.Checkpoint.Arrival)
	}
	return time.Time{}
}

// lagBehind is [Shard.Lag].
func (f fetches) lagBehind(acked ledger.Progress, clock *source.Clock) time.Duration {
	oldest := f.oldestWaiting(acked)
	switch {
	case !oldest.IsZero():
		return max(f.lag, clock.Now().Sub(oldest))
	case acked.Outstanding || f.offering: // a call may hang on a record that has its answer
		return f.lag + time.Since(f.lastAt)
	}
	return f.lag
}

// estimate is [model.Watermark.Estimate]. It is zero before the first page.
func (f fetches) estimate(acked ledger.Progress, clock *source.Clock) time.Time {
	oldest := f.oldestWaiting(acked)
	if !oldest.IsZero() || f.lastAt.IsZero() {
		return oldest
	}
	fetched, _ := clock.At(f.lastAt)
	return fetched.Add(-f.lag)
}

// confirmStream keeps a recreated stream's records from being delivered under the old stream's ID.
func (s *scanner) confirmStream(ctx context.Context, page *source.Page) error {
	if page.Unanchored {
		s.unconfirmedSince = time.Now()
	}
	if s.unconfirmedSince.IsZero() || page.Count == 0 && !page.Stopped {
		return nil
	}
	entry := s.shard.entry
	since := s.unconfirmedSince
	s.unconfirmedSince = time.Time{}
	if entry.Predates(s.shard.key.StreamID, page.First) {
		return nil
	}
	return s.requireSameStream(ctx, func() error { return entry.Confirm(ctx, since) })
}

// requireSameStream repeats a check of the stream until it succeeds. It returns ErrGone for a recreated stream.
func (s *scanner) requireSameStream(ctx context.Context, check func() error) error {
	backoff := retry.UntilAnswered()
	for {
		err := check()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case s.shard.entry.Stream().ID() != s.shard.key.StreamID:
			return source.ErrGone
		case err == nil:
			return nil
		}
		s.events.problems.Observe(s.shard.Describe(), health.Reading, err)
		_ = retry.Sleep(ctx, backoff.Next())
	}
}

// recoverFrom reports a reader's error. It returns ErrGone if reading cannot go on.
func (s *scanner) recoverFrom(ctx context.Context, err error) error {
	shard := s.shard
	problems := s.events.problems
	if s.spec.FromSink && awscall.KindOf(err) == awscall.Invalid && s.to.Progress().Records == 0 {
		err = fmt.Errorf("%w; the position is the sink's, so correct it in the sink", err)
	}
	gap, isGap := errors.AsType[*source.GapError](err)
	recheck, isRecheck := errors.AsType[*source.RecheckError](err)
	switch {
	case errors.Is(err, source.ErrGone):
		return err
	case errors.Is(err, source.ErrPaused):
		problems.ReadsPaused(shard.subject())
		return s.spec.Pause.Wait(ctx)
	case isGap:
		err = fmt.Errorf("%w: %s %w; it goes on from its oldest record", ErrPossibleGap, shard, gap)
		problems.Emit(shard.problem(health.Gap, err))
		return nil
	case isRecheck && !recheck.Rejected:
		return s.requireSameStream(ctx, func() error {
			_ = shard.entry.Refresh(ctx, time.Now()) // nothing is wrong, so a failure holds nothing up
			return nil
		})
	}
	problems.Observe(shard.Describe(), health.Reading, err)
	if !isRecheck {
		return nil
	}
	_ = retry.Sleep(ctx, s.rejected.Next())
	since := time.Now()
	return s.requireSameStream(ctx, func() error { return shard.entry.Refresh(ctx, since) })
}
