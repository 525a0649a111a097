package source

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

const (
	// SilenceLimit is how long Kinesis may send nothing during a call.
	SilenceLimit = 5 * time.Second
	// transferLimit bounds a reply that keeps trickling. It is an iterator's life.
	transferLimit = 5 * time.Minute
)

// watchdog cancels a call that falls silent, but not one that is merely slow.
// It runs only while we wait on the network, so back-pressure is not silence.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
	next   aws.HTTPClient
	// accept sees each successful response before the SDK does.
	accept func(*http.Response) error
}

func newWatchdog(ctx context.Context, next aws.HTTPClient, limit time.Duration, accept func(*http.Response) error) *watchdog {
	w := &watchdog{next: next, limit: limit, accept: accept}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(SilenceLimit, func() {
		w.cancel(fmt.Errorf("timed out: the connection fell silent: %w", context.DeadlineExceeded))
	})
	return w
}

func (w *watchdog) Do(request *http.Request) (*http.Response, error) {
	response, err := w.next.Do(request)
	w.timer.Stop()
	if err != nil {
		return nil, err
	}
	response.Body = watchedBody{response.Body, w}
	if response.StatusCode == http.StatusOK {
		if err := w.accept(response); err != nil {
			_ = response.Body.Close()
			return nil, err
		}
	}
	return response, nil
}

// explain replaces a bare cancellation with its reason.
func (w *watchdog) explain(err error) error {
	if err != nil && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

type watchedBody struct {
	io.ReadCloser
	watchdog *watchdog
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.watchdog.timer.Reset(b.watchdog.limit)
	defer b.watchdog.timer.Stop()
	return b.ReadCloser.Read(p)
}
