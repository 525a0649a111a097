package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/source"
)

// TransferLimit bounds a reply that keeps arriving slowly. It is a Kinesis iterator's life.
const TransferLimit = 5 * time.Minute

// Watchdog cancels a call that falls silent, but not one that is merely slow.
// It counts only while we wait on the network, so back-pressure is not silence.
type Watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	limit  time.Duration
	next   aws.HTTPClient
	// accept sees each successful response before the SDK does.
	accept func(*http.Response) error

	// Reads move the deadline and not the timer, since setting that wakes a thread.
	began    time.Time
	deadline atomic.Int64 // after began; 0 while nothing is awaited
	timer    *time.Timer
	hurried  atomic.Bool
}

// NewWatchdog allows first for the response to begin, and limit for each silence after that.
func NewWatchdog(ctx context.Context, next aws.HTTPClient, first, limit time.Duration,
	accept func(*http.Response) error,
) *Watchdog {
	w := &Watchdog{next: next, limit: limit, accept: accept, began: time.Now()}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.deadline.Store(int64(first))
	w.timer = time.AfterFunc(math.MaxInt64, w.check)
	w.timer.Reset(min(first, source.SilenceLimit)) // only now, since check uses w.timer
	return w
}

func (w *Watchdog) check() {
	left := min(w.limit, source.SilenceLimit) // the call may be hurried at any time
	if deadline := w.deadline.Load(); deadline != 0 {
		left = min(left, time.Duration(deadline)-time.Since(w.began))
	}
	if left <= 0 {
		w.cancel(fmt.Errorf("timed out: the connection fell silent: %w", context.DeadlineExceeded))
	} else if w.ctx.Err() == nil {
		w.timer.Reset(left)
	}
}

// Hurry allows no silence beyond [source.SilenceLimit] until relax is called.
func (w *Watchdog) Hurry() (relax func()) {
	w.hurried.Store(true)
	return func() { w.hurried.Store(false) }
}

// Context is the one to make the call with.
func (w *Watchdog) Context() context.Context { return w.ctx }

// Do implements [aws.HTTPClient].
func (w *Watchdog) Do(request *http.Request) (*http.Response, error) {
	response, err := w.next.Do(request)
	if err != nil {
		return nil, err // the deadline stands, since the request may be sent again
	}
	w.deadline.Store(0)
	response.Body = watchedBody{response.Body, w}
	if response.StatusCode == http.StatusOK {
		if err := w.accept(response); err != nil {
			_ = response.Body.Close()
			return nil, err
		}
	}
	return response, nil
}

// Explain replaces a bare cancellation with its reason.
func (w *Watchdog) Explain(err error) error {
	if err == nil || w.ctx.Err() == nil {
		return err
	}
	cause := context.Cause(w.ctx)
	if errors.Is(cause, context.DeadlineExceeded) && awscall.KindOf(err) == awscall.Credentials {
		// No request was sent. Only the text of err is kept, as its cancellation is not the caller's.
		return errors.New("timed out waiting for credentials: " + err.Error())
	}
	return cause
}

// Stop ends the call.
func (w *Watchdog) Stop() {
	w.cancel(nil)
	w.timer.Stop()
}

type watchedBody struct {
	io.ReadCloser
	watchdog *Watchdog
}

func (b watchedBody) Read(p []byte) (int, error) {
	w := b.watchdog
	limit := w.limit
	if w.hurried.Load() {
		limit = min(limit, source.SilenceLimit)
	}
	w.deadline.Store(int64(time.Since(w.began) + limit))
	defer w.deadline.Store(0)
	return b.ReadCloser.Read(p)
}
