package operate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source"
)

// This file finds the record that a client would be given next.

const (
	// maxRefusals lets a reader that is refused try earlier positions, down to the oldest record.
	maxRefusals = 3
	// nearTipReplies is how many empty replies with a slight lag count as the tip, since Kinesis may never say 0.
	nearTipReplies = 4
	// quietReplies is how many empty replies in a row are taken for the tip of a source without lag. It is a guess.
	quietReplies = 12
)

// lookout is a position to look ahead from.
type lookout struct {
	shardID string
	position.Account
	retention position.Retention
	whole     bool // aggregates are not unpacked
	fromSink  bool
}

// outlook is what follows a position.
type outlook struct {
	// settled says that record is the next or, if that is zero, that there is none.
	settled bool
	record  model.Checkpoint
	// lag is Kinesis's own figure, for a record without an arrival time.
	lag time.Duration
	// quiet is the stretch without records that has been crossed.
	quiet position.Reading
	// gap says that records may have expired before that stretch.
	gap bool
}

// next is look, but does not cross again what this command has crossed.
func (s *Stream) next(ctx context.Context, from lookout) (outlook, error) {
	found, err := s.look(ctx, from, s.crossed.recall(s.identity.ID(), from))
	if err == nil {
		s.crossed.remember(s.identity.ID(), from, found)
	}
	return found, err
}

// look reads on through empty replies, from the end of a known stretch, until it has a
// record or proof that there is none. With an error it still returns how far it has come.
func (s *Stream) look(ctx context.Context, from lookout, known outlook) (outlook, error) {
	found := outlook{quiet: known.quiet, gap: known.gap}
	spec := source.ReadSpec{
		ShardID: from.shardID, Account: from.After(known.quiet),
		Unpack: !from.whole, FromSink: from.fromSink, Budget: s.budget.Account(),
	}
	reader := s.WithConfig(peeking(fewRecords)).Open(spec)
	defer reader.Close()
	hints := source.Hints{Retention: from.retention, Closed: s.hasClosed(from.shardID)}

	refusals, nearTip := 0, 0
	quiet := s.newQuietRun()
	progressed := time.Now()
	for !found.settled {
		page, gap, err := nextPageOrGap(ctx, reader, hints)
		found.gap = found.gap || gap
		if rejected(err) && refusals < maxRefusals {
			refusals++
			continue
		}
		if err != nil {
			return found, err
		}
		found.take(page)
		page.Done()
		if s.Traits().NoLag { // there ReadUntil tells only when the shard opened
			found.settled = page.Ended || page.Count > 0 || quiet.endsWith(page)
		}
		if page.CaughtUp && page.Lag > 0 {
			nearTip++
			found.settled = nearTip >= nearTipReplies
		}
		if page.NoProgress == nil && !page.CaughtUp {
			progressed = time.Now()
		} else if !found.settled && time.Since(progressed) > stuckAfter {
			return found, s.stuck(from.shardID)
		}
	}
	return found, nil
}

// take notes a page. One empty reply without lag does not prove the tip; a page's ReadUntil does.
func (o *outlook) take(page *source.Page) {
	o.quiet.Scanned = model.Later(o.quiet.Scanned, page.Scanned)
	o.quiet.ReadUntil = model.Later(o.quiet.ReadUntil, page.ReadUntil)
	o.settled = page.Ended || !page.ReadUntil.IsZero()
	for first := range page.Records {
		o.settled = true
		o.record = first.Checkpoint
		o.lag = page.Lag
		o.quiet.NextArrival = first.Arrival
		return
	}
}

// quietRun counts the empty replies in a row of an open shard whose source gives no lag.
type quietRun struct {
	guessing bool
	replies  int
}

func (s *Stream) newQuietRun() *quietRun { return &quietRun{guessing: s.Traits().NoLag} }

// endsWith takes in a page, and reports whether the run has become long enough to be taken for the tip.
func (q *quietRun) endsWith(page *source.Page) bool {
	if page.CaughtUp {
		q.replies++
	} else {
		q.replies = 0
	}
	return q.guessing && q.replies >= quietReplies
}

// isAtTip takes in a page, and reports whether that shows no lag or, without any, ends a long run.
func (q *quietRun) isAtTip(page *source.Page) bool {
	return q.endsWith(page) || !q.guessing && page.Lag == 0
}

// peeking is how single records are looked for.
func peeking(records int) source.Config {
	return source.Config{Interval: peekInterval, IntervalChosen: true, MaxRecords: records}
}

func (s *Stream) stuck(shardID string) error {
	return fmt.Errorf("every reply for %s of stream %q has been empty for %s: run the command again",
		shardID, s.Name, stuckAfter)
}

// nextPageOrGap also reports whether the reader found a possible gap before the page. It leaves out routine rechecks.
func nextPageOrGap(ctx context.Context, r source.Reader, hints source.Hints) (page *source.Page, gap bool, err error) {
	for {
		err = patiently(ctx, func() error {
			page, err = r.Next(ctx, hints)
			return err
		})
		_, isGap := errors.AsType[*source.GapError](err)
		recheck, isRecheck := errors.AsType[*source.RecheckError](err)
		switch {
		case isGap:
			gap = true
		case isRecheck && !recheck.Rejected:
		default:
			return page, gap, err
		}
	}
}

// rejected reports whether an error may mean that Kinesis does not know a position. Servers differ in how they say so.
func rejected(err error) bool { return awscall.KindOf(err) == awscall.Invalid || missing(err) }

// crossings remembers the quiet stretches that one command has crossed, since it makes its plan twice
// and `status --watch` measures again and again. It is safe for concurrent use.
type crossings struct{ outlooks sync.Map }

type crossingKey struct {
	model.LeaseKey
	checkpoint     string
	start          int64
	partial, whole bool
}

func (l lookout) key(streamID string) crossingKey {
	return crossingKey{
		LeaseKey:   model.LeaseKey{StreamID: streamID, ShardID: l.shardID},
		checkpoint: l.Checkpoint.String(), start: l.Start.UnixMilli(), partial: l.Checkpoint.Partial, whole: l.whole,
	}
}

func (c *crossings) recall(streamID string, from lookout) outlook {
	stored, _ := c.outlooks.Load(from.key(streamID))
	known, _ := stored.(outlook)
	return known
}

// remember keeps only a stretch that is long enough to resume in, so a busy shard adds nothing.
func (c *crossings) remember(streamID string, from lookout, found outlook) {
	if !from.After(found.quiet).ResumeAt.IsZero() {
		c.outlooks.Store(from.key(streamID), found)
	}
}
