package kinesis

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
)

var (
	errNoRoom   = errors.New("the reply is larger than the room left in the budget")
	errFalseEnd = errors.New("the reply has neither a next iterator nor child shards")
)

type poller struct {
	cursor
	Config
	pacer    pacer
	sizer    sizer
	target   awscall.Target
	iterator string
	lastGood time.Time // the last reply
	atTip    time.Time // the last reply, if it had no lag
	failures int       // in a row

	// A scan reads up to MaxRecords, in several calls if our own Limit cuts it short.
	scanBegan time.Time
	scanned   int
	due       time.Time
	hurry     bool // the next call need not be evenly spaced
	hungry    bool
}

func newPoller(stream *Source, spec source.ReadSpec) *poller {
	p := &poller{
		cursor: cursor{ReadSpec: spec, Stream: stream}, Config: stream.config, pacer: newPacer(spec.ShardID, time.Now()),
		target: stream.target("GetRecords", spec.ShardID),
	}
	if spec.Handlers > 0 {
		p.sizer.horizon, p.sizer.handlers = 2*p.window(), spec.Handlers
	}
	p.setHungry(true)
	return p
}

// window is how much of the quota one reply should be worth. Large replies cost
// the least CPU, but small ones let readers that share a shard take turns.
func (p *poller) window() time.Duration {
	switch {
	case p.pacer.alone(time.Now()):
		return max(5*time.Second, p.Interval)
	case p.Rescan:
		return time.Second
	}
	return max(time.Second, p.Interval)
}

// size returns the next call's Limit, and the bytes to reserve for it.
func (p *poller) size() (limit int, reserve int64) {
	limit, reserve = p.sizer.fit(p.MaxRecords-p.scanned, p.window(), p.Budget, p.hungry)
	perRecord := p.sizer.quotaSize * float64(time.Second) / quotaBytesPerSecond
	if debt := time.Duration(float64(limit) * perRecord); p.hungry && p.Rescan {
		if trimmed := p.pacer.trim(time.Now(), debt); trimmed < debt {
			limit = max(1, int(float64(trimmed)/perRecord))
		}
	}
	return limit, reserve
}

func (p *poller) Close() {
	p.setHungry(false)
	p.dropPending()
}

func (p *poller) setHungry(hungry bool) {
	if hungry && !p.hungry {
		p.Budget.AddHungry(1)
	} else if !hungry && p.hungry {
		p.Budget.AddHungry(-1)
	}
	p.hungry = hungry
}

func (p *poller) Next(ctx context.Context, hints source.Hints) (*source.Page, error) {
	p.sizer.perRecord = hints.PerRecord
	return p.next(hints, func() (*source.Page, error) { return p.poll(ctx) })
}

func (p *poller) poll(ctx context.Context) (*source.Page, error) {
	for {
		turn := model.Later(p.due, p.pacer.next(p.hurry))
		p.hurry = false
		if err := retry.Sleep(ctx, time.Until(turn)); err != nil {
			return nil, err
		}
		if p.Pause.IsClosed() {
			return nil, source.ErrPaused
		}
		limit, reserve := p.size()
		hold, err := p.Budget.Reserve(ctx, reserve)
		if err != nil {
			return nil, err
		}
		page, err := p.fetch(ctx, limit, hold)
		if err == nil {
			page.Hold = hold
			return page, nil
		}
		hold.Release()
		if _, recheck := errors.AsType[*source.RecheckError](err); recheck {
			return nil, err
		}
		// These two are routine, and mended by the next call.
		if expected := errors.Is(err, errNoRoom) || awscall.KindOf(err) == awscall.Expired && p.failures == 1; !expected {
			return nil, err
		}
	}
}

func (p *poller) fetch(ctx context.Context, limit int, hold *budget.Hold) (*source.Page, error) {
	if p.Pause.IsClosed() { // the wait for the budget may have been long
		return nil, source.ErrPaused
	}
	began := time.Now()
	if err := p.open(ctx); p.gap != nil {
		return nil, err
	} else if err != nil {
		p.failures++
		p.pacer.failed(began, time.Now())
		return nil, err
	}
	sent, body := time.Now(), &chargedBody{hold: hold}
	r, err := p.get(ctx, limit, body)
	var page *source.Page
	if err == nil {
		asked := sent
		if !p.Stop.IsZero() { // a closed shard may look caught up just before it ends, so a stop takes two replies
			asked = p.atTip
		}
		page, err = p.page(r, asked)
	}
	if err != nil {
		return nil, p.failed(p.target.Failed(sent, err), sent, limit, body)
	}

	hold.Resize(body.read)
	bytes := r.Records.Bytes()
	p.sizer.replied(r.Records.Len(), body.read, bytes)
	p.pacer.replied(sent, body.answered, bytes)
	p.schedule(began, r.Records.Len(), limit, page.Lag)
	if p.atTip = (time.Time{}); r.MillisBehind == 0 {
		p.atTip = sent
	}
	p.iterator, p.lastGood, p.failures = r.NextIterator, sent, 0
	return page, nil
}

func (p *poller) open(ctx context.Context) error {
	if p.iterator != "" {
		return nil
	}
	from, err := p.locate(ctx)
	if err != nil {
		return err
	}
	if p.iterator, err = p.Stream.iterator(ctx, p.ShardID, from); rejectsPosition(err) {
		p.refusals++
		return &source.RecheckError{Err: err, Rejected: true}
	}
	return err
}

func (p *poller) get(ctx context.Context, limit int, body *chargedBody) (reply.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, transferLimit)
	defer cancel()
	watch := newWatchdog(ctx, p.Stream.http, source.SilenceLimit, body.accept)
	defer watch.stop()
	in, expected := &sdk.GetRecordsInput{ShardIterator: &p.iterator, StreamARN: p.Stream.arn, Limit: new(int32(limit))}, 0
	if p.hungry {
		expected = limit
	}
	r, err := reply.Get(watch.ctx, p.Stream.client, watch, in, expected)
	if err == nil && r.NextIterator == "" && !r.HasChildren && r.Records.Len() == 0 {
		return r, errFalseEnd
	}
	return r, watch.explain(err)
}

func (p *poller) failed(err error, sent time.Time, limit int, body *chargedBody) error {
	switch kind := awscall.KindOf(err); {
	case kind == awscall.Throttled:
		p.pacer.throttled(sent)
		return err
	case errors.Is(err, errNoRoom):
		p.sizer.dropped(limit, body.wanted)
		p.setHungry(true)
		// Kinesis has charged for it all the same: three bytes for every four of base64.
		p.pacer.replied(sent, body.answered, int(max(body.read, body.length)/4*3))
		return err
	default:
		p.failures++
		if rejectsPosition(err) {
			err = &source.RecheckError{Err: err, Rejected: true}
		} else if kind == awscall.Expired && time.Since(p.lastGood) > time.Minute && p.failures == 1 {
			err = &source.RecheckError{Err: err} // long enough to have missed the stream's deletion
		}
		// Whatever keeps failing may be the iterator's fault.
		if rejectsPosition(err) || kind == awscall.Expired || p.failures%3 == 0 {
			p.iterator = ""
		}
	}
	p.pacer.failed(sent, time.Now())
	return err
}

// schedule decides when the next call is wanted; the pacer decides when it is allowed.
func (p *poller) schedule(began time.Time, records, limit int, lag time.Duration) {
	if p.scanned == 0 {
		p.scanBegan = began
	}
	full := records >= limit
	p.setHungry(full || records > 0 && lag > p.Interval)
	p.scanned += records
	switch {
	case p.Rescan && lag > p.Interval:
		// The small first call should not cost a backlog a fifth of a second.
		p.hurry = full && p.lastGood.IsZero() && limit < p.MaxRecords && lag > 2*time.Second
		p.scanned = 0
	case !full || p.scanned >= p.MaxRecords:
		p.scanned, p.due = 0, p.scanBegan.Add(p.Interval)
	}
}

// chargedBody grows a reservation to the true size of its reply, or fails.
type chargedBody struct {
	io.ReadCloser
	hold         *budget.Hold
	answered     time.Time
	length       int64 // as announced, if it was
	read, wanted int64
}

func (b *chargedBody) accept(response *http.Response) error {
	b.answered, b.ReadCloser, response.Body = time.Now(), response.Body, b
	b.length, b.wanted = response.ContentLength, response.ContentLength
	if b.wanted > b.hold.Size() && !b.hold.Resize(b.wanted) {
		return errNoRoom
	}
	return nil
}

func (b *chargedBody) Read(p []byte) (int, error) {
	if b.read > b.hold.Size() { // the SDK may read again after an error
		return 0, errNoRoom
	}
	n, err := b.ReadCloser.Read(p)
	if b.read += int64(n); b.read > b.hold.Size() && !b.hold.Resize(b.read) {
		b.wanted = max(b.read, min(8*b.read, maxReplySize)) // its length is unknown
		return 0, errNoRoom
	}
	return n, err
}
