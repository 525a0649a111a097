package tablestream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams/types"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// recentMargin keeps a start that is yet to come from being asked for as a time in the service's future.
	recentMargin = 3 * time.Second
	// stalestListing is how long a closed shard is taken to be listed as open and childless, if nothing else tells.
	stalestListing = time.Minute
)

// cursor is a reader's position in its shard, which outlives iterators.
// It does no I/O, and all its times are by the service's clock.
type cursor struct {
	spec source.ReadSpec
	// start and stop are rounded as arrival times are.
	start, stop time.Time

	// last is the last record passed, be it delivered or from before the start.
	last model.Checkpoint
	// owesLast means that reading begins with last, and not after it.
	owesLast bool
	// begun means that a record from the start on has been passed, so that later ones count whatever their times.
	begun bool
	// fromOldest is set from a refusal of the position until a further record is passed.
	fromOldest bool
	// seeking means that records from before last have come, and last has not.
	seeking bool

	gaps gapFinder
}

func newCursor(spec source.ReadSpec) *cursor {
	last := spec.Checkpoint
	return &cursor{
		spec: spec, start: Traits().RoundDown(spec.Start), stop: Traits().RoundDown(spec.Stop),
		last:     model.Checkpoint{Sequence: last.Sequence, Arrival: last.Arrival},
		owesLast: last.Sub < 0, begun: !last.IsZero(), gaps: gapFinder{owedSince: spec.OwedSince()},
	}
}

// open returns the place for a new iterator, and notes a gap before it.
func (c *cursor) open(now time.Time) place {
	c.gaps.opening(c.last, now)
	c.seeking = false
	switch {
	case c.fromOldest, c.last.IsZero() && now.Sub(c.start) >= retention:
		return place{}
	case c.last.IsZero():
		at := model.Earlier(c.start, Traits().RoundDown(now.Add(-recentMargin)))
		return place{kind: types.ShardIteratorTypeAtTimestamp, time: at}
	case c.owesLast, c.gaps.wantsWitness():
		return place{kind: types.ShardIteratorTypeAtSequenceNumber, sequence: c.last.Sequence}
	}
	return place{kind: types.ShardIteratorTypeAfterSequenceNumber, sequence: c.last.Sequence}
}

// refused has reading go on from the oldest record, from which nothing that is left can be missed.
func (c *cursor) refused(trimmed bool, now time.Time) {
	c.fromOldest = true
	switch {
	case !c.last.IsZero():
		c.gaps.refused(trimmed, c.last.Arrival, now)
	case trimmed:
		c.gaps.refused(trimmed, c.spec.Stream.Created, now)
	}
}

// advance moves the cursor over a reply, which the service made after the given time.
func (c *cursor) advance(r reply, madeAfter time.Time, closed bool) (*source.Page, error) {
	page := &source.Page{Ended: r.nextIterator == ""}
	c.gaps.passed(r, c.last, madeAfter)
	records, err := c.afterLast(r.records, page)
	if err != nil {
		return nil, err
	}
	if len(r.records) > 0 {
		newest := cmp.Or(r.records[len(r.records)-1].Arrival, madeAfter)
		page.Lag = max(0, Traits().RoundDown(madeAfter).Sub(newest))
	}
	if len(records) > 0 {
		c.last = records[len(records)-1].Checkpoint
		c.owesLast = false
		c.fromOldest = false
	}
	records = c.fromStart(records)
	if len(records) == 0 {
		c.noteQuiet(page, madeAfter, closed || page.Ended)
	}
	fill(page, c.beforeStop(records, page))
	return page, nil
}

var errForeign = errors.New("is no record's of this shard, though earlier records are there")

// afterLast drops the records that have been passed before.
func (c *cursor) afterLast(records []source.Record, page *source.Page) ([]source.Record, error) {
	for ; len(records) > 0; records = records[1:] {
		order := model.CompareSequences(records[0].Sequence, c.last.Sequence)
		if order > 0 {
			break
		}
		c.seeking = order < 0
		if order == 0 && c.last.Arrival.IsZero() {
			c.last.Arrival = records[0].Arrival
			page.CheckpointArrival = c.last.Arrival
		}
		if order == 0 && c.owesLast {
			break
		}
	}
	// A lower number means "already read" only if the checkpoint is of this shard.
	if c.seeking && (len(records) > 0 || page.Ended) {
		return nil, c.foreign()
	}
	return records, nil
}

func (c *cursor) foreign() error {
	remedy := "`kinlease reset --shard` gives the shard a new position"
	if c.spec.FromSink {
		remedy = "correct it in the sink, which gave it"
	}
	return fmt.Errorf("checkpoint %s %w; %s", c.last.Sequence, errForeign, remedy)
}

func (c *cursor) fromStart(records []source.Record) []source.Record {
	for !c.begun && len(records) > 0 {
		arrival := records[0].Arrival
		c.begun = arrival.IsZero() || !arrival.Before(c.start)
		if !c.begun {
			records = records[1:]
		}
	}
	return records
}

// noteQuiet is for a page without records. That proves nothing, but the shard has none from before it opened.
func (c *cursor) noteQuiet(page *source.Page, now time.Time, closed bool) {
	made := timeInID(c.spec.ShardID, c.spec.Stream, now)
	if !c.gaps.wantsWitness() && !c.gaps.owedSince.IsZero() {
		c.gaps.owedSince = model.Later(c.gaps.owedSince, made)
	}
	page.Scanned = c.gaps.scanned()
	if closed { // the guess may pass the shard's end, and would then hide a gap in its children
		page.Scanned = model.Earlier(page.Scanned, made)
	}
	if c.begun {
		return
	}
	// A listing may be stale. So the shard's id must agree with it or, failing that, the parent's reader.
	agreed := cmp.Or(made, model.Later(c.spec.Floor, c.spec.OpenedAfter.Add(-stalestListing)))
	opened := model.Earlier(c.spec.OpenedAfter, agreed)
	opened = Traits().RoundDown(model.Later(opened, c.spec.Stream.Created))
	page.ReadUntil = opened.Add(-position.LateMargin)
	if !c.stop.IsZero() && !opened.Before(c.stop) && !page.Ended {
		c.stopAt(page)
	}
}

func (c *cursor) beforeStop(records []source.Record, page *source.Page) []source.Record {
	if c.stop.IsZero() {
		return records
	}
	i := slices.IndexFunc(records, func(r source.Record) bool { return !r.Arrival.Before(c.stop) })
	if i < 0 {
		return records
	}
	c.stopAt(page)
	return records[:i]
}

func (c *cursor) stopAt(page *source.Page) {
	page.Ended = false
	page.Stopped = true
	page.ReadUntil = c.spec.Stop
}

func fill(page *source.Page, records []source.Record) {
	page.Count = len(records)
	for i := range records {
		page.Bytes += len(records[i].Data) + len(records[i].Key)
	}
	if len(records) > 0 {
		page.First = records[0].Arrival
		page.Last = records[len(records)-1].Checkpoint
	}
	page.Records = func(yield func(*source.Record) bool) {
		for i := range records {
			if !yield(&records[i]) {
				return
			}
		}
	}
}

// firstUnpassed returns the index of the first record after last, or the number of records if there is none.
func (c *cursor) firstUnpassed(records []source.Record) int {
	for i := range records {
		if model.CompareSequences(records[i].Sequence, c.last.Sequence) > 0 {
			return i
		}
	}
	return len(records)
}
