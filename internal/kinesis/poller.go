package kinesis

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/fetch"
	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

// poller is the transport that calls GetRecords.
type poller struct {
	client  *client
	shardID string
	target  awscall.Target
	budget  *budget.Account
	pause   *syncx.Gate

	cursor *cursor
	scan   scan
	pacer  pacer
	sizer  fetch.Sizer

	// longVia, unless it is nil, is the HTTP client to use while the replies are too long for HTTP/2.
	longVia aws.HTTPClient
	tooLong bool

	iterator  string
	lastReply time.Time // when its call was sent
	failures  int       // in a row
}

func newPoller(c *client, config Config, at *cursor, spec source.ReadSpec) *poller {
	p := &poller{
		client: c, shardID: spec.ShardID, target: c.target("GetRecords", spec.ShardID), budget: spec.Budget, pause: spec.Pause,
		cursor: at, pacer: newPacer(time.Now()), sizer: fetch.NewSizer(config, spec.Handlers),
		scan: scan{
			interval: config.Interval, maxInterval: config.MaxInterval, grid: config.Grid,
			rescan: config.Rescan, maxRecords: config.MaxRecords,
		},
	}
	if config.LongRepliesVia != nil {
		p.longVia = awscall.Checked(config.LongRepliesVia, c.clock)
	}
	p.setBehind(true)
	return p
}

func (p *poller) close() { p.setBehind(false) }

func (p *poller) setBehind(behind bool) {
	fetch.NoteBacklog(p.budget, p.scan.behind, behind)
	p.scan.behind = behind
}

func (p *poller) fetch(ctx context.Context, hints source.Hints) (*source.Page, error) {
	p.sizer.SetPerRecord(hints.PerRecord)
	for {
		due := model.Later(p.scan.due, p.pacer.next(p.scan.urgent))
		p.scan.urgent = false
		if err := retry.Sleep(ctx, time.Until(due)); err != nil {
			return nil, err
		}
		if p.pause.IsClosed() {
			return nil, source.ErrPaused
		}
		limit, hold, err := p.reserve(ctx)
		if err != nil {
			return nil, err
		}
		page, err := p.poll(ctx, limit, hold)
		if err == nil {
			page.Hold, page.NextDue = hold, model.Later(p.scan.due, p.pacer.next(false))
			return page, nil
		}
		hold.Release()
		if !errors.Is(err, errRoutine) {
			return nil, err
		}
	}
}

// reserve waits for room for a reply, and returns the Limit that suits the room.
func (p *poller) reserve(ctx context.Context) (limit int, hold *budget.Hold, err error) {
	worth := p.pacer.replyWorth(time.Now())
	return p.sizer.Reserve(ctx, p.budget, p.scan.maxRecords-p.scan.records, worth, p.scan.behind)
}

func (p *poller) poll(ctx context.Context, limit int, hold *budget.Hold) (*source.Page, error) {
	if p.pause.IsClosed() { // the wait for the budget may have been long
		return nil, source.ErrPaused
	}
	began := time.Now()
	if err := p.open(ctx); err != nil {
		p.failures++
		p.pacer.failed(began, time.Now())
		return nil, err
	}
	sent := time.Now()
	reserved := hold.Size()
	body := &fetch.Body{Hold: hold}
	r, err := p.getRecords(ctx, limit, body)
	if err != nil {
		return nil, p.failed(p.target.Failed(sent, err), sent, limit, body)
	}
	hold.Resize(body.Bytes)
	maxBytes := int(hold.Settle(reserved))
	bytes := reply.QuotaBytes(r.Records)
	page, cut, err := p.cursor.advance(r, arrival{
		madeAfter: p.client.timeAt(sent), now: p.client.clock.Now(), maxBytes: maxBytes,
	})
	if err != nil {
		p.iterator = ""
		return nil, p.failed(p.target.Failed(sent, err), sent, limit, body)
	}

	p.iterator = r.NextIterator
	next := p.scan.after(began, len(r.Records), limit, page.Lag)
	if cut { // as if the Limit had been lower
		hold.Resize(min(body.Bytes, sizeAfterCut(page, maxBytes)))
		p.iterator = ""
		next = p.scan.after(began, page.Count, page.Count, page.Lag)
	}
	p.sizer.Replied(len(r.Records), body.Bytes, bytes)
	p.pacer.replied(sent, body.Answered, bytes, next.behind)
	page.Recycle = recycler(r.Records, cut)
	p.setBehind(next.behind)
	p.scan = next
	p.tooLong = body.Bytes >= reply.Long && (body.HTTP2 || p.tooLong)
	p.lastReply = sent
	p.failures = 0
	return page, nil
}

// recycler returns nil for a page that was cut, which has a list of its own and must not keep the whole one alive.
func recycler(records []reply.Record, cut bool) func() {
	if cut || len(records) == 0 {
		return nil
	}
	return func() { reply.Recycle(records) }
}

// open gets an iterator, unless there is one.
func (p *poller) open(ctx context.Context) (err error) {
	if p.iterator != "" {
		return nil
	}
	if err := checkExists(ctx, p.client, p.shardID, p.cursor.rejections); err != nil {
		return err
	}
	p.iterator, err = p.client.iterator(ctx, p.shardID, p.cursor.open(p.client.clock.Now()))
	if errors.Is(err, errNoIterator) {
		p.cursor.reject()
	} else if rejectsPosition(err) {
		p.cursor.reject()
		return &source.RecheckError{Err: err, Rejected: true}
	}
	return err
}

func (p *poller) getRecords(ctx context.Context, limit int, body *fetch.Body) (reply.Reply, error) {
	via := p.client.http
	if p.tooLong && p.longVia != nil {
		via = p.longVia
	}
	watch := fetch.WatchPoll(ctx, via, body)
	defer watch.Stop()
	in := &sdk.GetRecordsInput{ShardIterator: &p.iterator, StreamARN: p.client.arn, Limit: new(int32(limit))}
	expected := limit
	if !p.scan.behind { // like the last reply, with a margin
		expected = min(limit, p.sizer.LastRecords()+p.sizer.LastRecords()/8)
	}
	r, err := reply.Get(watch.Context(), p.client.sdk, lendingClient{watch, body.Hold}, in, expected)
	return r, watch.Explain(err)
}

// lendingClient lends the decoder what the budget can spare. The hold gives it back once the reply is read.
type lendingClient struct {
	aws.HTTPClient
	hold *budget.Hold
}

func (c lendingClient) Lend(bytes int64) bool { return c.hold.Grow(bytes) }

// failed accounts for a failed GetRecords, and returns the error for the caller.
func (p *poller) failed(err error, sent time.Time, limit int, body *fetch.Body) error {
	kind := awscall.KindOf(err)
	if kind == awscall.Throttled {
		p.pacer.throttled(sent)
		return err
	} else if errors.Is(err, fetch.ErrNoRoom) {
		p.sizer.Dropped(limit, body.Wanted)
		p.setBehind(true)
		// Kinesis has charged for it all the same: three bytes for every four of base64.
		p.pacer.replied(sent, body.Answered, int(max(body.Bytes, body.Length)/4*3), true)
		return errRoutine
	}
	p.pacer.failed(sent, time.Now())
	if errors.Is(err, errRoutine) {
		return errRoutine
	}
	// Whatever keeps failing may be the iterator's fault.
	if p.failures++; rejectsPosition(err) || kind == awscall.Expired || p.failures%3 == 0 {
		p.iterator = ""
	}
	switch {
	case rejectsPosition(err):
		p.cursor.reject()
		return &source.RecheckError{Err: err, Rejected: true}
	case kind != awscall.Expired || p.failures > 1:
		return err
	case time.Since(p.lastReply) > time.Minute: // long enough to have missed the stream's deletion
		return &source.RecheckError{Err: err}
	}
	return errRoutine
}
