//go:build integration && unix

package localstack

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
)

// wire is an HTTP client that counts Kinesis's operations, and can cut a subscription.
type wire struct {
	mu    sync.Mutex
	calls map[string]int
	cut   context.CancelFunc // ends the latest subscription
}

func (w *wire) option() kinlease.Option {
	w.calls = map[string]int{}
	tapped := config
	tapped.HTTPClient = w
	return kinlease.WithAWSConfig(tapped)
}

func (w *wire) Do(request *http.Request) (*http.Response, error) {
	_, operation, _ := strings.Cut(request.Header.Get("X-Amz-Target"), ".")
	w.mu.Lock()
	w.calls[operation]++
	if operation == "SubscribeToShard" {
		ctx, cut := context.WithCancel(request.Context())
		request = request.WithContext(ctx)
		w.cut = cut
	}
	w.mu.Unlock()
	return http.DefaultTransport.RoundTrip(request)
}

func (w *wire) count(operation string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.calls[operation]
}

func (w *wire) cutSubscription() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cut()
}

// LocalStack gives a shard without records a continuation at which it then refuses to subscribe.
// The cut stands in for the end of the subscription's five minutes.
func TestFanOutReadsAShardThatWasQuietForItsFirstSubscription(t *testing.T) {
	a := newApp(t, 1)
	a.fanOut = "reader"
	var w wire
	c := a.start(w.option())
	c.awaitFetch()

	w.cutSubscription()
	a.put(lowKey, "first")

	c.await("first")
	c.stop()
	assert.Equal(t, []string{"first"}, c.data())
	assert.Greater(t, w.count("SubscribeToShard"), 1)
	assert.Zero(t, w.count("GetRecords"))
}
