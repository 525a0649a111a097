package source

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source/reply"
)

// Shard says what a Reader reads. All times are by Kinesis's clock.
type Shard struct {
	Stream     *Stream
	ID         string
	Checkpoint position.Position
	Start      time.Time // where to begin without a checkpoint; zero for the oldest record
	Stop       time.Time // records from this time on are not read; zero for never
	ReadUntil  time.Time // what an earlier reader last noted
	Retention  time.Duration
	Budget     *budget.Budget

	// The functions are optional.

	// Ready blocks while fetching is paused.
	Ready func(context.Context) error
	// SameStream reports, from a description made after the given moment, whether
	// the stream is still the one that the checkpoint belongs to.
	SameStream func(ctx context.Context, after time.Time) (bool, error)
	// Gap is told that records after the given time may have expired unread.
	Gap func(since time.Time)
}

// arrivalSlack allows for records that have an arrival time but are not readable yet.
const arrivalSlack = time.Second

// cursor is a reader's place in its shard, which outlives iterators and subscriptions.
type cursor struct {
	Shard
	doubted  time.Time // when Kinesis last disowned our place; zero once it has answered
	refusals int       // of our place, in a row
	early    bool      // reading began before Start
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
	expired := func(t time.Time) bool { return c.Retention > 0 && !t.IsZero() && now.Sub(t) > c.Retention }
	if known := position.Later(at.Arrival, c.ReadUntil); expired(known) && c.Gap != nil {
		c.Gap(known)
		c.ReadUntil = now // only so as not to say it again
	}
	switch {
	// What Kinesis does with a trimmed sequence number is not documented. From the
	// oldest record nothing can be missed, and page drops what would be repeated.
	case c.refusals >= 2 || expired(at.Arrival):
		c.early = true
		return fromOldest, nil
	case at.Partial:
		return types.StartingPosition{Type: types.ShardIteratorTypeAtSequenceNumber, SequenceNumber: &at.Sequence}, nil
	case !at.IsZero():
		return afterSequence(at.Sequence), nil
	case c.Start.IsZero():
		return fromOldest, nil
	case c.Start.After(now): // Kinesis refuses a time in its future
		c.early = true
		return atTime(now), nil
	}
	return atTime(c.Start), nil
}

func afterSequence(sequence string) types.StartingPosition {
	return types.StartingPosition{Type: types.ShardIteratorTypeAfterSequenceNumber, SequenceNumber: &sequence}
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
	c.doubted = time.Now()
	return true
}

var errNoSequence = errors.New("a record in the reply has no sequence number")

// page moves the cursor over a reply that was asked for at the given moment.
// A zero moment means that the reply may be old.
func (c *cursor) page(r reply.Reply, asked time.Time) (*Page, error) {
	if !r.Records.Numbered() {
		return nil, errNoSequence
	}
	first, end := 0, r.Records.Len()
	c.doubted, c.refusals = time.Time{}, 0
	page := &Page{Lag: time.Duration(r.MillisBehind) * time.Millisecond, Ended: r.HasChildren && r.NextIterator == ""}
	if end == 0 && r.HasLag && r.MillisBehind == 0 && !asked.IsZero() {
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
		c.Checkpoint = position.Position{Sequence: last.Sequence, Arrival: last.Arrival}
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
	order := position.CompareSequences(r.Sequence, c.Checkpoint.Sequence)
	return order < 0 || order == 0 && !c.Checkpoint.Partial
}
