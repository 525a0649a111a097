package kinesis

import (
	"errors"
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
	arrivalSlack = time.Second
	// nearExpiry is how close to expiring a record must be for earlier ones to be suspected lost.
	nearExpiry = time.Hour
	// gapSpacing limits the reports of a reader that stays beyond the retention.
	gapSpacing = 10 * time.Minute
	// maxRejections is how often in a row Kinesis may reject a position before the oldest record is used.
	maxRejections = 2
)

// cursor is a reader's position in its shard, which outlives iterators and
// subscriptions. It does no I/O, and all its times are by Kinesis's clock.
type cursor struct {
	start, stop time.Time
	unpack      bool
	retention   time.Duration // 0 if unknown

	checkpoint   model.Checkpoint // the last record returned
	readUntil    time.Time
	continuation string // of the last fan-out event; it advances on an idle shard too
	rejections   int    // of the position, in a row
	early        bool   // reading began before start, so records are filtered by time

	gap   *source.GapError // not yet reported
	gapAt time.Time        // when the last was found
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

// position says where to open an iterator or a subscription, and whether that may be before start.
func (c *cursor) position(now time.Time) (from types.StartingPosition, early bool) {
	switch at := c.checkpoint; {
	case c.continuation != "" && !at.Partial: // at it, not after: advance drops a repeat
		return atSequence(c.continuation), true
	// What Kinesis does with a trimmed sequence number is not documented. From the
	// oldest record nothing can be missed.
	case c.rejections >= maxRejections || c.expired(at.Arrival, now):
		return fromOldest, true
	case at.Partial:
		return atSequence(at.Sequence), false
	case !at.IsZero():
		return afterSequence(at.Sequence), false
	case c.start.IsZero():
		return fromOldest, false
	case c.start.After(now): // Kinesis rejects a time in its future
		return atTime(now), true
	}
	return atTime(c.start), false
}

// open returns the position for a new iterator or subscription, and notes a gap before it.
func (c *cursor) open(now time.Time) types.StartingPosition {
	c.checkGap(now)
	from, early := c.position(now)
	c.early = c.early || early
	return from
}

func (c *cursor) expired(t, now time.Time) bool {
	return c.retention > 0 && !t.IsZero() && now.Sub(t) > c.retention
}

// checkGap notes a gap if the position is older than the retention.
func (c *cursor) checkGap(now time.Time) {
	if known := model.Later(c.checkpoint.Arrival, c.readUntil); c.expired(known, now) && now.Sub(c.gapAt) > gapSpacing {
		c.gap, c.gapAt = &source.GapError{Since: known}, now
	}
}

func (c *cursor) takeGap() (gap *source.GapError) {
	gap, c.gap = c.gap, nil
	return gap
}

var errNoSequence = errors.New("a record in the reply has no sequence number")

// advance moves the cursor over a reply. An empty reply with no lag shows that
// nothing is unread from before madeAfter, which is zero if unknown.
func (c *cursor) advance(r reply.Reply, madeAfter, now time.Time) (*source.Page, error) {
	if slices.ContainsFunc(r.Records, func(r reply.Record) bool { return r.Sequence == "" }) {
		return nil, errNoSequence
	}
	consumed, first, end := 0, 0, len(r.Records)
	c.rejections = 0
	page := &source.Page{Lag: time.Duration(r.MillisBehind) * time.Millisecond, Ended: r.HasChildren && r.NextIterator == ""}
	// Kinesis moves a reader that falls behind the retention up to the oldest record, and does not say so.
	if end > 0 && c.expired(r.Records[0].Arrival, now.Add(nearExpiry)) {
		c.checkGap(now)
	}
	// The end of a shard says nothing about the times of its children's records.
	if end == 0 && !page.Ended && r.HasLag && r.MillisBehind == 0 && !madeAfter.IsZero() {
		c.readUntil = madeAfter.Add(-arrivalSlack).Truncate(time.Millisecond)
		page.ReadUntil = c.readUntil
	}

	for first < end && c.passed(r.Records[first]) {
		first++
	}
	if first < end && r.Records[first].Sequence == c.checkpoint.Sequence {
		consumed = c.checkpoint.Sub + 1
	}
	if !c.stop.IsZero() {
		for i := first; i < end; i++ {
			if !r.Records[i].Arrival.Before(c.stop) {
				end, page.Ended, page.ReadUntil = i, false, c.stop
			}
		}
		page.Stopped = !page.Ended && !page.ReadUntil.Before(c.stop)
	}
	if first < end {
		last := r.Records[end-1]
		c.checkpoint = model.Checkpoint{Sequence: last.Sequence, Arrival: last.Arrival}
	}
	list := r.Records[first:end]
	page.Records, page.Count, page.Bytes = userRecords(list, consumed, c.unpack), len(list), reply.QuotaBytes(list)
	return page, nil
}

// passed reports whether a record lies wholly before the cursor.
func (c *cursor) passed(r reply.Record) bool {
	if c.checkpoint.IsZero() {
		return c.early && !r.Arrival.IsZero() && r.Arrival.Before(c.start)
	}
	order := model.CompareSequences(r.Sequence, c.checkpoint.Sequence)
	return order < 0 || order == 0 && !c.checkpoint.Partial
}
