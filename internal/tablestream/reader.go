package tablestream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/fetch"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// A reply holds at most maxLimit records and 1 MB, which is replyWorth at [fetch.BytesPerSecond].
	maxLimit   = 1000
	replyWorth = time.Second / 2
	// A shard has expired once it has not been found, or its oldest record has been refused, so often in a row.
	maxMissing, maxRefused = 3, 6
	// foreignWait is long because finding a checkpoint foreign may take reading the whole shard.
	foreignWait = 10 * time.Second
)

var (
	// errRoutine stands for a failure that is not worth reporting, since the next call is expected to succeed.
	errRoutine = errors.New("the call is to be repeated")
	errNoEnd   = errors.New("the shard is closed, but DynamoDB Streams does not say that its records have ended")
)

// reader polls one shard. It returns a gap ahead of the result of the call that found it.
type reader struct {
	client *client
	spec   source.ReadSpec
	cursor *cursor
	pace   pace
	sizer  fetch.Sizer

	iterator string
	backoff  retry.Backoff
	// These count what has happened since the last page.
	failures, missing, refused int
	// endClaimed means that the last reply had no next iterator, in a shard that is not known to be closed.
	endClaimed bool

	page *source.Page // fetched and not yet returned
	err  error        // likewise
}

func newReader(c *client, config source.Config, spec source.ReadSpec) *reader {
	fetch.NoteBacklog(spec.Budget, false, true)
	return &reader{
		client: c, spec: spec, cursor: newCursor(spec), sizer: fetch.NewSizer(config, spec.Handlers),
		pace:    pace{config: config, behind: true, searchPages: emptyAtStart},
		backoff: retry.Backoff{Min: 2 * callSpacing, Max: 2 * time.Second},
	}
}

func (r *reader) Close() {
	fetch.NoteBacklog(r.spec.Budget, r.pace.behind, false)
	if r.page != nil {
		r.page.Done()
	}
}

func (r *reader) Next(ctx context.Context, hints source.Hints) (page *source.Page, err error) {
	r.sizer.SetPerRecord(hints.PerRecord)
	r.cursor.gaps.retention = hints.Retention
	for r.page == nil && (r.err == nil || errors.Is(r.err, errRoutine)) {
		r.page, r.err = r.fetch(ctx, hints.Closed)
	}
	gap := r.cursor.gaps.take()
	if gap != nil {
		return nil, gap
	}
	page, r.page = r.page, nil
	err, r.err = r.err, nil
	return page, err
}

func (r *reader) fetch(ctx context.Context, closed bool) (*source.Page, error) {
	err := retry.Sleep(ctx, time.Until(r.pace.due))
	if err != nil {
		return nil, err
	}
	if r.spec.Pause.IsClosed() {
		return nil, source.ErrPaused
	}
	records := min(maxLimit, r.pace.recordsLeft())
	limit, hold, err := r.sizer.Reserve(ctx, r.spec.Budget, records, replyWorth, r.pace.behind)
	if err != nil {
		return nil, err
	}
	wasBehind := r.pace.behind
	page, err := r.poll(ctx, limit, hold, closed)
	fetch.NoteBacklog(r.spec.Budget, wasBehind, r.pace.behind)
	if err != nil {
		hold.Release()
		return nil, err
	}
	page.Hold = hold
	page.NextDue = r.pace.due
	return page, nil
}

func (r *reader) poll(ctx context.Context, limit int, hold *budget.Hold, closed bool) (*source.Page, error) {
	if r.spec.Pause.IsClosed() { // the wait for the budget may have been long
		return nil, source.ErrPaused
	}
	err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	sent := time.Now()
	got, cut, err := r.getRecords(ctx, limit, hold)
	if err != nil {
		return nil, r.readFailed(err, sent)
	}
	// Finishing a shard cannot be undone, so the end of one that seems open must be claimed twice.
	r.endClaimed = got.nextIterator == "" && !cut && !closed && !r.endClaimed
	if cut || r.endClaimed {
		got.nextIterator = r.iterator
	}
	madeAfter, _ := r.client.clock.At(sent)
	page, err := r.cursor.advance(got, madeAfter, closed || r.endClaimed)
	if err != nil {
		r.iterator = ""
		r.pace.due = time.Now().Add(foreignWait)
		target := r.client.target("GetRecords", r.spec.ShardID)
		return nil, &awscall.Error{Target: target, Kind: awscall.Invalid, Began: sent, Err: err}
	}
	r.iterator = got.nextIterator
	if cut {
		r.iterator = ""
		limit = len(got.records)
	}
	r.schedule(page, sent, len(got.records), limit, closed)
	return page, nil
}

// schedule takes in a page, whose reply had so many records.
func (r *reader) schedule(page *source.Page, sent time.Time, records, limit int, closed bool) {
	r.failures, r.missing, r.refused = 0, 0, 0
	r.backoff.Reset()
	if records > 0 {
		r.pace.afterRecords(sent, records, limit, page.Lag)
	} else {
		r.pace.afterEmpty(sent, closed)
	}
	switch {
	case r.endClaimed:
		r.pace.due = sent.Add(r.pace.spacing())
	case records > 0 || page.Ended:
	case r.cursor.seeking:
		page.NoProgress = r.cursor.foreign()
	case r.pace.endIsOverdue():
		page.NoProgress = errNoEnd
	default:
		page.CaughtUp = !closed
	}
}

// getRecords leaves the hold at the size of the records. If the budget is short, it cuts the reply down.
func (r *reader) getRecords(ctx context.Context, limit int, hold *budget.Hold) (got reply, cut bool, err error) {
	reserved := hold.Size()
	body := &fetch.Body{Hold: hold}
	got, err = r.client.getRecords(ctx, r.spec.Stream, r.spec.ShardID, r.iterator, limit, body)
	size := max(memoryOf(got.records), body.Bytes)
	if err == nil && !hold.Resize(size) {
		body.Wanted = size
		err = fetch.ErrNoRoom
	}
	if errors.Is(err, fetch.ErrNoRoom) {
		r.sizer.Dropped(limit, body.Wanted)
	}
	if err != nil {
		return reply{}, false, err
	}
	r.sizer.Replied(len(got.records), size, int(size))
	maxBytes := hold.Settle(reserved)
	// A new iterator would bring the same records again, unless the cursor has passed one of them.
	fitting := max(within(got.records, maxBytes), r.cursor.firstUnpassed(got.records)+1)
	if maxBytes == 0 || fitting >= len(got.records) {
		return got, false, nil
	}
	got.records = slices.Clone(got.records[:fitting])
	hold.Resize(memoryOf(got.records))
	return got, true, nil
}

// within counts the first records that fit in maxBytes.
func within(records []source.Record, maxBytes int64) int {
	for i := range records {
		maxBytes -= memoryOf(records[i : i+1])
		if maxBytes < 0 {
			return i
		}
	}
	return len(records)
}

// open gets an iterator, unless there is one.
func (r *reader) open(ctx context.Context) (err error) {
	if r.iterator != "" {
		return nil
	}
	from := r.cursor.open(r.client.clock.Now())
	r.iterator, err = r.client.iterator(ctx, r.spec.Stream, r.spec.ShardID, from)
	if err == nil {
		return nil
	}
	// A server that does not know AT_TIMESTAMP may answer with any error.
	unknownType := !from.time.IsZero() && awscall.KindOf(err) == awscall.Transient && awscall.Code(err) != ""
	switch {
	case !isRefusal(err) && !unknownType:
	case !from.isOldest():
		r.cursor.refused(isTrimmed(err), r.client.clock.Now())
		return errRoutine
	default:
		r.refused++
	}
	return r.failed(err)
}

// readFailed accounts for a failed GetRecords, and returns the error for the caller.
func (r *reader) readFailed(err error, sent time.Time) error {
	kind := awscall.KindOf(err)
	r.pace.due = sent.Add(r.pace.spacing())
	switch {
	case errors.Is(err, fetch.ErrNoRoom):
		r.pace.behind = true
		return errRoutine
	case kind == awscall.Throttled:
		r.pace.due = time.Now().Add(r.backoff.Next())
		return err
	case isTrimmed(err):
		r.cursor.refused(true, r.client.clock.Now())
	}
	r.failures++
	routine := isTrimmed(err) || kind == awscall.Expired
	// Whatever keeps failing may be the iterator's fault.
	if routine || kind == awscall.Invalid || kind == awscall.Missing || r.failures%3 == 0 {
		r.iterator = ""
	}
	if routine && r.failures == 1 {
		return errRoutine
	}
	return r.failed(err)
}

// failed backs off. It returns ErrGone for a shard that has expired.
func (r *reader) failed(err error) error {
	r.pace.due = time.Now().Add(r.backoff.Next())
	if awscall.KindOf(err) == awscall.Missing {
		r.missing++
	}
	if r.missing >= maxMissing || r.refused >= maxRefused {
		return source.ErrGone
	}
	return err
}
