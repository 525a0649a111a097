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
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// nearTip is the most lag that counts as caught up.
	nearTip = 3 * time.Second
	// condemnAfter is how long Kinesis must refuse a checkpoint that has not expired, before it is called wrong.
	condemnAfter = 15 * time.Second
	// maxRejections is how often in a row Kinesis may reject a position before the oldest record is tried.
	maxRejections = 2
	// maxStarved is how many replies in a row may stand at the retention's edge with no record.
	maxStarved = 3
)

// earlierBy is how far back a time is moved after so many rejections. Kinesis
// refuses one that it finds too recent, and may have no iterator for one after a shard's end.
var earlierBy = [...]time.Duration{0, 3 * time.Second, 2 * time.Minute}

// cursor is a reader's position in its shard, which outlives iterators and
// subscriptions. It does no I/O, and all its times are by Kinesis's clock.
type cursor struct {
	start, stop time.Time
	unpack      bool
	remedy      string // for a checkpoint that is not of this shard
	hints       source.Hints

	checkpoint   model.Checkpoint // the last record returned
	resumeAt     time.Time
	continuation string // of the last fan-out event; it advances on an idle shard too
	rejections   int    // of the position, in a row
	// refusedSince is when Kinesis was first found to refuse the checkpoint; zero if it has only starved the reader.
	refusedSince time.Time
	refused      bool

	// These say how the current iterator or subscription was opened.
	early      bool // before start, so records are filtered by time
	bySequence bool
	resumed    bool // at resumeAt
	unanchored bool // not by sequence number, and no page has said so yet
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

func newCursor(spec source.ReadSpec) *cursor {
	remedy := "`kinlease reset --shard` gives the shard a new position"
	if spec.FromSink {
		remedy = "correct it in the sink, which gave it"
	}
	return &cursor{
		remedy: remedy, checkpoint: spec.Checkpoint, resumeAt: spec.ResumeAt,
		start: spec.Start, stop: spec.Stop, unpack: spec.Unpack, gaps: gapFinder{owedSince: spec.OwedSince()},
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
	case !c.resumeAt.IsZero() && c.rejections == 0 && !retention.Outlived(c.resumeAt, now):
		return atTime(c.resumeAt)
	// What Kinesis does with a trimmed sequence number is not documented. From the
	// oldest record nothing can be missed.
	case c.rejections >= maxRejections || retention.Outlived(at.Arrival, now):
		return fromOldest
	case at.Partial || c.gaps.doubt != nil: // the checkpoint's own record is the witness
		return atSequence(at.Sequence)
	}
	return afterSequence(at.Sequence)
}

// open returns the position for a new iterator or subscription, and notes a gap before it.
func (c *cursor) open(now time.Time) types.StartingPosition {
	c.gaps.check(c.hints.Retention, c.checkpoint, now)
	from := c.position(now)
	c.early = c.early || from.Timestamp == nil || from.Timestamp.Before(c.start.Truncate(time.Millisecond))
	c.bySequence = from.SequenceNumber != nil
	c.unanchored = !c.bySequence
	c.resumed = from.Timestamp != nil && !c.checkpoint.IsZero()
	c.probing = c.rejections >= maxRejections && !c.checkpoint.IsZero()
	if c.probing {
		c.gaps.refused(c.checkpoint)
	}
	if c.refused {
		c.refusedSince = cmp.Or(c.refusedSince, now)
	}
	atCheckpoint := from.Type == types.ShardIteratorTypeAtSequenceNumber && *from.SequenceNumber == c.checkpoint.Sequence
	c.gaps.atWitness = atCheckpoint || from.Type == types.ShardIteratorTypeTrimHorizon
	return from
}

// reject notes that Kinesis has refused the position.
func (c *cursor) reject() {
	c.rejections++
	c.refused = true
	c.continuation = ""
}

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
	errStarved    = errors.New("replies stay empty and a whole retention behind, so the position may have expired")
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
	c.gaps.check(c.hints.Retention, c.checkpoint, a.now)
	c.gaps.look(r)
	records, err := c.unread(r.Records, a.now)
	if err == nil {
		err = c.judge(r, page)
	}
	if err != nil {
		return nil, false, err
	}
	c.rejections = 0
	if !c.probing || len(r.Records) > 0 {
		c.refused, c.refusedSince = false, time.Time{}
	}
	page.Unanchored, c.unanchored = c.unanchored, false
	page.CheckpointArrival = c.dateCheckpoint(r.Records)

	if n := within(records, a.maxBytes); n < len(records) {
		records, cut, c.ended = slices.Clone(records[:n]), true, false
		r.Records, r.HasLag, page.Ended = records, true, false
		r.MillisBehind = max(1, r.MillisBehind, a.now.Sub(cmp.Or(records[n-1].Arrival, a.now)).Milliseconds())
	}
	page.Scanned = c.gaps.passed(r, page.Ended, c.hints.Retention, a.madeAfter)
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
	c.resumeAt = position.ResumePoint(c.checkpoint, c.resumeAt, page.ReadUntil)
	page.Records, page.Count, page.Bytes = userRecords(records, consumed, c.unpack), len(records), reply.QuotaBytes(records)
	for first := range page.Records {
		page.First, page.Last = first.Arrival, c.checkpoint
		break
	}
	return page, cut, nil
}

// dateCheckpoint learns the age of a checkpoint that came without one, as a sink's and an import's do.
func (c *cursor) dateCheckpoint(records []reply.Record) time.Time {
	if !c.checkpoint.Arrival.IsZero() || len(records) == 0 || records[0].Sequence != c.checkpoint.Sequence {
		return time.Time{}
	}
	c.checkpoint.Arrival = records[0].Arrival
	return c.checkpoint.Arrival
}

// reachesEnd reports whether a reply proves that the shard has no more records. Children
// and no next iterator do. Either alone takes a second such reply, freshly asked for and empty.
// Records from before the start do not count, since every new iterator may bring them again.
func (c *cursor) reachesEnd(r reply.Reply) (bool, error) {
	bare, suspected := r.NextIterator == "", c.ended
	empty := !slices.ContainsFunc(r.Records, func(r reply.Record) bool { return !c.isBeforeStart(r) })
	atTip := r.HasLag && r.MillisBehind == 0
	c.ended = bare && atTip || suspected && empty && !bare && !atTip // a new iterator may cross an empty stretch first
	if c.ended && !suspected {
		c.last.lag = 0 // the second crossing is not compared with the first
	}
	switch {
	case bare && r.HasChildren, suspected && empty && atTip && (r.HasChildren || bare && c.hints.Closed):
		return true, nil
	case bare && len(r.Records) == 0:
		return false, errFalseEnd
	}
	return false, nil
}

func (c *cursor) isBeforeStart(r reply.Record) bool {
	return c.checkpoint.IsZero() && c.early && !r.Arrival.IsZero() && r.Arrival.Before(c.start)
}

// unread drops the records that lie before the cursor.
func (c *cursor) unread(records []reply.Record, now time.Time) ([]reply.Record, error) {
	at := c.checkpoint
	for ; len(records) > 0; records = records[1:] {
		r := records[0]
		switch order := model.CompareSequences(r.Sequence, at.Sequence); {
		case c.isBeforeStart(r):
		case order > 0, order == 0 && at.Partial:
			c.probing = false
			return records, nil
		// A lower number means "already read" only if the checkpoint is of this shard.
		case order < 0 && c.probing:
			return nil, c.notExpired(now)
		case order < 0 && c.isNewerThanCheckpoint(r):
			return nil, c.condemn()
		}
	}
	return nil, nil
}

func (c *cursor) isNewerThanCheckpoint(r reply.Record) bool {
	if c.checkpoint.Arrival.IsZero() {
		return !c.resumed // the reader that stored the resume point has vouched for the checkpoint
	}
	return r.Arrival.After(c.checkpoint.Arrival.Add(position.LateMargin))
}

// notExpired is for a probe that has found records from before the checkpoint. The replies
// that led to the probe may merely have been odd, so the checkpoint is tried again for a while.
func (c *cursor) notExpired(now time.Time) error {
	if c.refused && now.Sub(c.refusedSince) >= condemnAfter {
		return c.condemn()
	}
	c.rejections, c.continuation = 0, ""
	return errRoutine
}

func (c *cursor) condemn() error {
	c.rejections, c.continuation, c.resumeAt = 0, "", time.Time{}
	return fmt.Errorf("checkpoint %s cannot be resumed from and has not expired, so it seems to be another shard's; %s",
		c.checkpoint.Sequence, c.remedy)
}

// judge says of a page whether it has brought the reader any further.
func (c *cursor) judge(r reply.Reply, page *source.Page) error {
	before, starved := c.last.lag, c.last.starved
	c.last.lag, c.last.starved = page.Lag, 0
	switch {
	case len(r.Records) > 0 || page.Ended:
	case page.Lag <= nearTip && (c.hints.Closed || r.HasChildren):
		page.NoProgress = errNoEnd
	case page.Lag <= nearTip:
		page.CaughtUp = true
	case before > 0 && page.Lag > before-time.Second:
		page.NoProgress = errNoCloser
		if retention := c.hints.Retention.Period; c.bySequence && retention > 0 && page.Lag >= retention-time.Minute {
			c.last.starved = starved + 1
		}
	}
	if c.last.starved < maxStarved {
		return nil
	}
	c.rejections, c.continuation, c.last = maxRejections, "", lastReply{}
	return errStarved
}

// noteTip sets a page's ReadUntil. That takes two replies with no lag, because a closed shard may
// look caught up just before it ends, and its children may hold records from any time after the first of them.
func (c *cursor) noteTip(r reply.Reply, madeAfter time.Time, page *source.Page) {
	if !r.HasLag || r.MillisBehind > 0 || page.Ended || c.hints.Closed || r.HasChildren {
		return
	}
	wasOpen := c.last.atTip
	c.last.atTip = madeAfter
	if len(r.Records) == 0 && !wasOpen.IsZero() {
		page.ReadUntil = model.Earlier(wasOpen, madeAfter.Add(-position.LateMargin)).Truncate(time.Millisecond)
	}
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
