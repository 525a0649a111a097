package source

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source/reply"
)

// Shard says what a Reader reads. All times are by Kinesis's clock.
type Shard struct {
	Stream     *Stream
	ID         string
	Checkpoint model.Checkpoint
	Start      time.Time // where to begin without a checkpoint; zero for the oldest record
	Stop       time.Time // records from this time on are not read; zero for never
	ReadUntil  time.Time // what an earlier reader last noted
	Budget     *budget.Budget

	// The functions are optional.

	// Retention returns the stream's, which may change.
	Retention func() time.Duration
	// Ready blocks while fetching is paused.
	Ready func(context.Context) error
	// SameStream reports, from a description made after the given moment, whether
	// the stream is still the one that the checkpoint belongs to.
	SameStream func(ctx context.Context, after time.Time) (bool, error)
	// Gap is told that records after the given time may have expired unread.
	Gap func(since time.Time)
}

const (
	// arrivalSlack allows for records that have an arrival time but are not readable yet.
	arrivalSlack = time.Second
	// nearHorizon is how close to expiring a record must be for its forerunner to be in doubt.
	nearHorizon = time.Hour
)

// cursor is a reader's place in its shard, which outlives iterators and subscriptions.
type cursor struct {
	Shard
	doubted  time.Time // when Kinesis last disowned our place; zero once it has answered
	away     bool      // the doubt is only that our iterator expired
	refusals int       // of our place, in a row
	early    bool      // reading began before Start
	gapAt    time.Time // when a gap was last reported
}

func (c *cursor) ready(ctx context.Context) error {
	if c.Ready == nil {
		return nil
	}
	return c.Ready(ctx)
}

// locate says where to open an iterator or a subscription.
func (c *cursor) locate(ctx context.Context) (types.StartingPosition, error) {
	if err := c.verify(ctx); err != nil {
		return types.StartingPosition{}, err
	}
	now, at := c.Stream.Clock.Now(), c.Checkpoint
	c.checkGap(now)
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
	return c.Retention != nil && c.Retention() > 0 && !t.IsZero() && now.Sub(t) > c.Retention()
}

// checkGap reports if our place is beyond the retention as of the given time. A
// reader that stays there is reported now and then, not at each call.
func (c *cursor) checkGap(now time.Time) {
	known := model.Later(c.Checkpoint.Arrival, c.ReadUntil)
	if c.Gap != nil && c.expired(known, now) && now.Sub(c.gapAt) > 10*time.Minute {
		c.gapAt = now
		c.Gap(known)
	}
}

func atSequence(sequence string) types.StartingPosition {
	return types.StartingPosition{Type: types.ShardIteratorTypeAtSequenceNumber, SequenceNumber: &sequence}
}

func atTime(t time.Time) types.StartingPosition {
	return types.StartingPosition{Type: types.ShardIteratorTypeAtTimestamp, Timestamp: aws.Time(t.Truncate(time.Millisecond))}
}

// verify keeps a reader from wandering into a new stream of the same name.
func (c *cursor) verify(ctx context.Context) error {
	if c.doubted.IsZero() {
		return nil
	}
	present, err := true, error(nil)
	if c.SameStream != nil {
		present, err = c.SameStream(ctx, c.doubted)
	}
	if err != nil && c.away { // too slight a doubt to wait on the account's describe quota
		return nil
	}
	if present && err == nil && c.refusals >= 2 {
		present, err = c.Stream.Exists(ctx, c.ID)
	}
	if !present && err == nil {
		return ErrGone
	}
	return err
}

// disowned notes an error, and reports whether it says that our place is unknown.
func (c *cursor) disowned(err error) bool {
	if kind := awscall.KindOf(err); kind != awscall.Invalid && kind != awscall.Missing {
		return false
	}
	c.doubted, c.away = time.Now(), false
	return true
}

var errNoSequence = errors.New("a record in the reply has no sequence number")

// page moves the cursor over a reply. If that is empty and at the tip, it proves
// that nothing is unread from before the given moment, which may be zero.
func (c *cursor) page(r reply.Reply, asked time.Time) (*Page, error) {
	if !r.Records.Numbered() {
		return nil, errNoSequence
	}
	first, end := 0, r.Records.Len()
	c.doubted, c.refusals = time.Time{}, 0
	page := &Page{Lag: time.Duration(r.MillisBehind) * time.Millisecond, Ended: r.HasChildren && r.NextIterator == ""}
	// A reader that falls behind the retention is moved up to the oldest record without a word.
	if now := c.Stream.Clock.Now(); end > 0 && c.expired(r.Records.At(0).Arrival, now.Add(nearHorizon)) {
		c.checkGap(now)
	}
	// The end of a shard says nothing about the times of its children's records.
	if end == 0 && !page.Ended && r.HasLag && r.MillisBehind == 0 && !asked.IsZero() {
		earliest, _ := c.Stream.Clock.At(asked)
		page.ReadUntil = earliest.Add(-arrivalSlack).Truncate(time.Millisecond)
		c.ReadUntil = page.ReadUntil
	}

	for first < end && c.passed(r.Records.At(first)) {
		first++
	}
	if first < end && r.Records.At(first).Sequence == c.Checkpoint.Sequence {
		page.consumed = c.Checkpoint.Sub + 1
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
	page.Records = r.Records.Slice(first, end)
	page.Bytes = page.Records.Bytes()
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
