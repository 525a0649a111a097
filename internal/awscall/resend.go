package awscall

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/kinlease/kinlease/internal/retry"
)

// resendLimit is less than the silence after which a Kinesis call is given up, so that the report has the true cause.
const resendLimit = 4 * time.Second

// resender repeats a request that an HTTP/2 server has turned away unread (RFC 9113, section 8.7). That is routine:
// Go sends up to 100 requests on a new connection before it has learned the server's limit.
//
// With Request.GetBody the transport would repeat them itself, but it waits 1, 2 and 4 s between attempts.
type resender struct{ next aws.HTTPClient }

func (c resender) Do(request *http.Request) (*http.Response, error) {
	if request.Body == nil || request.ContentLength <= 0 {
		return c.next.Do(request)
	}
	body := make([]byte, request.ContentLength)
	_, err := io.ReadFull(request.Body, body)
	if err != nil {
		return nil, fmt.Errorf("read the request's body: %w", err)
	}
	ctx := request.Context()
	giveUpAt := time.Now().Add(resendTime(ctx))
	backoff := retry.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}
	for {
		attempt := *request
		attempt.Body = io.NopCloser(bytes.NewReader(body))
		response, err := c.next.Do(&attempt)
		if !unprocessed(err) || time.Now().After(giveUpAt) {
			return response, err
		}
		err = retry.Sleep(ctx, backoff.Next())
		if err != nil {
			return nil, err
		}
	}
}

// resendTime leaves a quarter of a call's time, so that the call fails with the refusal and not with its deadline.
func resendTime(ctx context.Context) time.Duration {
	deadline, limited := ctx.Deadline()
	if !limited {
		return resendLimit
	}
	return min(resendLimit, time.Until(deadline)*3/4)
}

// unprocessed is true of a refused stream, and of one that a GOAWAY has overtaken. The transport has no type for
// these errors. Its words say that it would have repeated the request if it could rewind the body.
func unprocessed(err error) bool {
	if err == nil {
		return false
	}
	text := err.Error()
	return strings.Contains(text, "http2: Transport: cannot retry err") || strings.Contains(text, "REFUSED_STREAM")
}
