package kinesis

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// arrivalSlack allows for records that have an arrival time but are not readable yet.
	arrivalSlack = time.Second
	// nearHorizon is how close to expiring a record must be for its forerunner to be in doubt.
	nearHorizon = time.Hour
)

// cursor is a reader's place in its shard, which outlives iterators and subscriptions.
type cursor struct {
	source.ReadSpec
	Stream    *Source
	retention time.Duration
	gap       error        // not yet returned
	pending   *source.Page // fetched, and held back for gap
	refusals  int          // of our place, in a row
	early     bool         // reading began before Start
	gapAt     time.Time    // when a gap was last reported
}

// next returns a gap ahead of the page that showed it.
func (c *cursor) next(hints source.Hints, fetch func() (*source.Page, error)) (page *source.Page, err error) {
	if page, c.pending = c.pending, nil; page != nil {
		return page, nil
	}
	c.retention = hints.Retention
	if page, err = fetch(); c.gap != nil {
		c.pending, page, err, c.gap = page, nil, c.gap, nil
	}
	return page, err
}

func (c *cursor) dropPending() {
	if c.pending != nil {
		c.pending.Done()
	}
}

// locate says where to open an iterator or a subscription.
func (c *cursor) locate(ctx context.Context) (types.StartingPosition, error) {
	if err := c.verify(ctx); err != nil {
		return types.StartingPosition{}, err
	}
	now, at := c.Stream.clock.Now(), c.Checkpoint
	if c.checkGap(now); c.gap != nil {
		return types.StartingPosition{}, c.gap
	}
	switch {
	// What Kinesis does with a trimmed sequence number is not documented. From the
	// oldest record nothing can be missed, and page drops what would be repeated.
	case c.refusals >= 2 || c.expired(at.Arrival, now):
		c.early = true
		return fromOldest, nil
	case at.Partial:
		return atSequence(at.Sequence), nil
	case !at.IsZero():
		return types.StartingPosition{Type: types.ShardIteratorTypeAfterSequenceNumber, SequenceNumber: &at.Sequence}, nil
	case c.Start.IsZero():
		return fromOldest, nil
	case c.Start.After(now): // Kinesis refuses a time in its future
		c.early = true
		return atTime(now), nil
	}
	return atTime(c.Start), nil
}

func (c *cursor) expired(t, now time.Time) bool {
	return c.retention > 0 && !t.IsZero() && now.Sub(t) > c.retention
}

// checkGap reports if our place is beyond the retention as of the given time. A
// reader that stays there is reported now and then, not at each call.
func (c *cursor) checkGap(now time.Time) {
	known := model.Later(c.Checkpoint.Arrival, c.ReadUntil)
	if c.expired(known, now) && now.Sub(c.gapAt) > 10*time.Minute {
		c.gapAt = now
		c.gap = &source.GapError{Since: known}
	}
}

func atSequence(sequence string) types.StartingPosition {
	return types.StartingPosition{Type: types.ShardIteratorTypeAtSequenceNumber, SequenceNumber: &sequence}
}

func atTime(t time.Time) types.StartingPosition {
	return types.StartingPosition{Type: types.ShardIteratorTypeAtTimestamp, Timestamp: aws.Time(t.Truncate(time.Millisecond))}
}

// verify finds out whether a shard that keeps rejecting our position still exists.
func (c *cursor) verify(ctx context.Context) error {
	if c.refusals < 2 {
		return nil
	}
	present, err := c.Stream.Exists(ctx, c.ShardID)
	if !present && err == nil {
		return source.ErrGone
	}
	return err
}

func rejectsPosition(err error) bool {
	kind := awscall.KindOf(err)
	return kind == awscall.Invalid || kind == awscall.Missing
}

var errNoSequence = errors.New("a record in the reply has no sequence number")

// page moves the cursor over a reply. If that is empty and at the tip, it proves
// that nothing is unread from before the given moment, which may be zero.
func (c *cursor) page(r reply.Reply, asked time.Time) (*source.Page, error) {
	if !r.Records.Numbered() {
		return nil, errNoSequence
	}
	consumed, first, end := 0, 0, r.Records.Len()
	c.refusals = 0
	page := &source.Page{Lag: time.Duration(r.MillisBehind) * time.Millisecond, Ended: r.HasChildren && r.NextIterator == ""}
	// A reader that falls behind the retention is moved up to the oldest record without a word.
	if now := c.Stream.clock.Now(); end > 0 && c.expired(r.Records.At(0).Arrival, now.Add(nearHorizon)) {
		c.checkGap(now)
	}
	// The end of a shard says nothing about the times of its children's records.
	if end == 0 && !page.Ended && r.HasLag && r.MillisBehind == 0 && !asked.IsZero() {
		earliest, _ := c.Stream.clock.At(asked)
		page.ReadUntil = earliest.Add(-arrivalSlack).Truncate(time.Millisecond)
		c.ReadUntil = page.ReadUntil
	}

	for first < end && c.passed(r.Records.At(first)) {
		first++
	}
	if first < end && r.Records.At(first).Sequence == c.Checkpoint.Sequence {
		consumed = c.Checkpoint.Sub + 1
	}
	if !c.Stop.IsZero() {
		for i := first; i < end; i++ {
			if !r.Records.At(i).Arrival.Before(c.Stop) {
				end, page.Ended, page.ReadUntil = i, false, c.Stop
			}
		}
		page.Stopped = !page.Ended && !page.ReadUntil.Before(c.Stop)
	}
	if first < end {
		last := r.Records.At(end - 1)
		c.Checkpoint = model.Checkpoint{Sequence: last.Sequence, Arrival: last.Arrival}
	}
	list := r.Records.Slice(first, end)
	page.Records, page.Count, page.Bytes = userRecords(list, consumed, c.Unpack), list.Len(), list.Bytes()
	return page, nil
}

// passed reports whether a record lies wholly before the cursor.
func (c *cursor) passed(r reply.Record) bool {
	if c.Checkpoint.IsZero() {
		return c.early && !r.Arrival.IsZero() && r.Arrival.Before(c.Start)
	}
	order := model.CompareSequences(r.Sequence, c.Checkpoint.Sequence)
	return order < 0 || order == 0 && !c.Checkpoint.Partial
}
