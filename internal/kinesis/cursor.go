package kinesis

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// arrivalSlack allows for records that have an arrival time but are not readable yet.
	arrivalSlack = 3 * time.Second
	// gapSpacing limits the reports of a reader that stays beyond the retention.
	gapSpacing = 10 * time.Minute
	// maxRejections is how often in a row Kinesis may reject a position before the oldest record is tried.
	maxRejections = 2
	// maxStarved is how many replies in a row may stand at the retention's edge with no record.
	maxStarved = 3
)

// earlierBy is how far back a time is moved after so many rejections. Kinesis
// refuses one that it finds too recent, and may have no iterator for one after a shard's end.
var earlierBy = [...]time.Duration{0, arrivalSlack, 2 * time.Minute}

// cursor is a reader's position in its shard, which outlives iterators and
// subscriptions. It does no I/O, and all its times are by Kinesis's clock.
type cursor struct {
	start, stop time.Time
	unpack      bool
	remedy      string // for a checkpoint that is not of this shard
	hints       source.Hints

	checkpoint   model.Checkpoint // the last record returned
	resumeAt     time.Time
	readUntil    time.Time
	continuation string // of the last fan-out event; it advances on an idle shard too
	rejections   int    // of the position, in a row

	// These say how the current iterator or subscription was opened.
	early      bool // before start, so records are filtered by time
	bySequence bool
	probing    bool // at the oldest record, to learn whether a rejected checkpoint has expired

	gaps  gapFinder
	last  lastReply
	ended bool // a reply has looked like the shard's last, without proving it
}

// lastReply is what the next reply is compared with.
type lastReply struct {
	lag     time.Duration
	atTip   time.Time // the last one with no lag was made after this
	starved int       // in a row
}

func newCursor(spec source.ReadSpec, now time.Time) *cursor {
	remedy := "`kinlease reset --shard` gives the shard a new position"
	if spec.FromSink {
		remedy = "correct it in the sink, which gave it"
	}
	return &cursor{
		remedy: remedy, checkpoint: spec.Checkpoint, resumeAt: spec.ResumeAt, readUntil: spec.ReadUntil,
		start: spec.Start, stop: spec.Stop, unpack: spec.Unpack, gaps: newGapFinder(spec, now),
	}
}

var fromOldest = types.StartingPosition{Type: types.ShardIteratorTypeTrimHorizon}

func atSequence(sequence string) types.StartingPosition {
	return types.StartingPosition{Type: types.ShardIteratorTypeAtSequenceNumber, SequenceNumber: &sequence}
}

func afterSequence(sequence string) types.StartingPosition {
	return types.StartingPosition{Type: types.ShardIteratorTypeAfterSequenceNumber, SequenceNumber: &sequence}
}

func atTime(t time.Time) types.StartingPosition {
	return types.StartingPosition{Type: types.ShardIteratorTypeAtTimestamp, Timestamp: aws.Time(t.Truncate(time.Millisecond))}
}

// position says where to open an iterator or a subscription.
func (c *cursor) position(now time.Time) types.StartingPosition {
	at, retention := c.checkpoint, c.hints.Retention
	switch from := model.Later(c.start, c.resumeAt); {
	case c.continuation != "" && !at.Partial: // at it, not after: advance drops a repeat
		return atSequence(c.continuation)
	case at.IsZero() && (from.IsZero() || c.rejections >= len(earlierBy)):
		return fromOldest
	case at.IsZero() && from.After(now): // Kinesis rejects a time in its future
		return atTime(now.Add(-earlierBy[c.rejections]))
	case at.IsZero():
		return atTime(from.Add(-earlierBy[c.rejections]))
	case !c.resumeAt.IsZero() && c.rejections == 0 && !source.Expired(c.resumeAt, retention, now):
		return atTime(c.resumeAt)
	// What Kinesis does with a trimmed sequence number is not documented. From the
	// oldest record nothing can be missed.
	case c.rejections >= maxRejections || source.Expired(at.Arrival, retention, now):
		return fromOldest
	case at.Partial || c.gaps.unverified:
		return atSequence(at.Sequence)
	}
	return afterSequence(at.Sequence)
}

// open returns the position for a new iterator or subscription, and notes a gap before it.
func (c *cursor) open(now time.Time) types.StartingPosition {
	c.gaps.check(c.hints.Retention, now)
	from := c.position(now)
	c.early = c.early || from.Timestamp == nil || from.Timestamp.Before(c.start.Truncate(time.Millisecond))
	c.bySequence, c.probing = from.SequenceNumber != nil, c.rejections >= maxRejections && !c.checkpoint.IsZero()
	if c.probing && !c.readUntil.After(c.checkpoint.Arrival) {
		c.gaps.unverified = true
	}
	return from
}

// reject notes that Kinesis has refused the position.
func (c *cursor) reject() { c.rejections, c.continuation = c.rejections+1, "" }

// arrival is what is known of a reply beside its content.
type arrival struct {
	// madeAfter is a time before Kinesis made the reply.
	madeAfter, now time.Time
	// maxBytes, if positive, has records beyond it left for later.
	maxBytes int
}

var (
	errNoSequence = errors.New("a record in the reply has no sequence number")
	errFalseEnd   = errors.New("the reply has neither a next iterator nor child shards")
	errStarved    = errors.New("replies stay empty and a whole retention behind, so the position has probably expired")
	errNoCloser   = errors.New("replies from Kinesis are empty and come no closer to the tip; if scans are far apart, add WithImmediateRescan")
	errNoEnd      = errors.New("the shard is closed, but Kinesis does not say that its records have ended")
)

// advance moves the cursor over a reply. After an error, or if it has cut the reply
// short, the iterator or subscription must be opened again.
func (c *cursor) advance(r reply.Reply, a arrival) (page *source.Page, cut bool, err error) {
	if slices.ContainsFunc(r.Records, func(r reply.Record) bool { return r.Sequence == "" }) {
		return nil, false, errNoSequence
	}
	page = &source.Page{Lag: time.Duration(r.MillisBehind) * time.Millisecond}
	if page.Ended, err = c.reachesEnd(r); err != nil {
		return nil, false, err
	}
	records, err := c.unread(r.Records)
	if err == nil {
		err = c.judge(r, page)
	}
	if err != nil {
		return nil, false, err
	}
	c.rejections = 0
	c.gaps.check(c.hints.Retention, a.now)
	c.gaps.verify(r, c.checkpoint)

	if n := within(records, a.maxBytes); n < len(records) {
		records, cut, c.ended = slices.Clone(records[:n]), true, false
		r.Records, r.HasLag, page.Ended = records, true, false
		r.MillisBehind = max(1, r.MillisBehind, a.now.Sub(cmp.Or(records[n-1].Arrival, a.now)).Milliseconds())
	}
	c.gaps.passed(r, a.madeAfter)
	c.noteTip(r, a.madeAfter, page)
	if !c.stop.IsZero() {
		if i := slices.IndexFunc(records, func(r reply.Record) bool { return !r.Arrival.Before(c.stop) }); i >= 0 {
			records, page.Ended, page.ReadUntil = records[:i], false, c.stop
		}
		page.Stopped = !page.Ended && !page.ReadUntil.Before(c.stop)
	}

	consumed := 0
	if len(records) > 0 {
		if records[0].Sequence == c.checkpoint.Sequence {
			consumed = c.checkpoint.Sub + 1
		}
		last := records[len(records)-1]
		c.checkpoint = model.Checkpoint{Sequence: last.Sequence, Arrival: last.Arrival}
	}
	c.resumeAt = source.ResumePoint(c.checkpoint, c.resumeAt, page.ReadUntil)
	page.Records, page.Count, page.Bytes = userRecords(records, consumed, c.unpack), len(records), reply.QuotaBytes(records)
	return page, cut, nil
}

// reachesEnd reports whether a reply proves that the shard has no more records. Children
// and no next iterator do. Either alone takes a second such reply, freshly asked for and empty.
func (c *cursor) reachesEnd(r reply.Reply) (bool, error) {
	bare, empty, suspected := r.NextIterator == "", len(r.Records) == 0, c.ended
	atTip := r.HasLag && r.MillisBehind == 0
	c.ended = bare && atTip || suspected && empty && !bare && !atTip // a new iterator may cross an empty stretch first
	switch {
	case bare && r.HasChildren, suspected && empty && atTip && (r.HasChildren || bare && c.hints.Closed):
		return true, nil
	case bare && empty:
		return false, errFalseEnd
	}
	return false, nil
}

// unread drops the records that lie before the cursor.
func (c *cursor) unread(records []reply.Record) ([]reply.Record, error) {
	at := c.checkpoint
	for ; len(records) > 0; records = records[1:] {
		r := records[0]
		switch order := model.CompareSequences(r.Sequence, at.Sequence); {
		case at.IsZero() && c.early && !r.Arrival.IsZero() && r.Arrival.Before(c.start):
		case order > 0, order == 0 && at.Partial:
			c.probing = false
			return records, nil
		// A lower number means "already read" only if the checkpoint is of this shard.
		case order < 0 && (c.probing || at.Arrival.IsZero() || r.Arrival.After(at.Arrival.Add(arrivalSlack))):
			c.rejections, c.continuation, c.resumeAt = 0, "", time.Time{}
			return nil, fmt.Errorf("checkpoint %s cannot be resumed from and has not expired, so it seems to be another shard's; %s", at.Sequence, c.remedy)
		}
	}
	return nil, nil
}

// judge says of a page whether it has brought the reader any further.
func (c *cursor) judge(r reply.Reply, page *source.Page) error {
	before, starved := c.last.lag, c.last.starved
	c.last.lag, c.last.starved = page.Lag, 0
	switch {
	case len(r.Records) > 0 || page.Ended:
	case page.Lag <= arrivalSlack && (c.hints.Closed || r.HasChildren):
		page.NoProgress = errNoEnd
	case page.Lag <= arrivalSlack:
		page.CaughtUp = true
	case before > 0 && page.Lag > before-time.Second:
		page.NoProgress = errNoCloser
		if retention := c.hints.Retention; c.bySequence && retention > 0 && page.Lag >= retention-time.Minute {
			c.last.starved = starved + 1
		}
	}
	if c.last.starved < maxStarved {
		return nil
	}
	c.rejections, c.continuation, c.last = maxRejections, "", lastReply{}
	return errStarved
}

// noteTip sets a page's ReadUntil. If a stop position rests on it, that takes two replies with no lag,
// because a closed shard may look caught up just before it ends, and its children may hold earlier records.
func (c *cursor) noteTip(r reply.Reply, madeAfter time.Time, page *source.Page) {
	before := c.last.atTip
	if c.stop.IsZero() && c.hints.Awaited.IsZero() {
		before = madeAfter
	}
	if !r.HasLag || r.MillisBehind > 0 || page.Ended || c.hints.Closed || r.HasChildren {
		return
	}
	if c.last.atTip = madeAfter; len(r.Records) == 0 && !before.IsZero() {
		page.ReadUntil = before.Add(-arrivalSlack).Truncate(time.Millisecond)
		c.readUntil = model.Later(c.readUntil, page.ReadUntil)
	}
}

// needsFresherReplies reports whether replies made after the given time are too old to
// prove a stop position that has passed, though the reader is at the tip.
func (c *cursor) needsFresherReplies(madeAfter, now time.Time) bool {
	passedSince := func(stop time.Time) bool {
		provable := stop.Add(arrivalSlack + time.Millisecond)
		return !stop.IsZero() && madeAfter.Before(provable) && !now.Before(provable)
	}
	return !c.last.atTip.IsZero() && (passedSince(c.stop) || passedSince(c.hints.Awaited))
}

// within counts the first records that fit in maxBytes, and at least one.
func within(records []reply.Record, maxBytes int) int {
	for i, size := 0, 0; maxBytes > 0 && i < len(records); i++ {
		if size += records[i].WireSize(); size > maxBytes {
			return max(1, i)
		}
	}
	return len(records)
}
