package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// handling is a way of giving records to a handler.
type handling struct{ concurrency, keys int }

var handlings = map[string]handling{
	"sequential":      {concurrency: 1, keys: 1000},
	"key-concurrency": {concurrency: 32, keys: 1000},
	"two-busy-keys":   {concurrency: 32, keys: 2},
}

func TestARecordTakesThreeAllocations(t *testing.T) {
	for name, way := range handlings {
		synctest.Test(t, func(t *testing.T) {
			perRecord := allocationsPerRecord(t, way)
			t.Logf("%s: %.2f", name, perRecord)
			assert.InDelta(t, 3, perRecord, 0.05, name)
		})
	}
}

func BenchmarkAllocations(b *testing.B) {
	for name, way := range handlings {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(allocationsPerRecord(b, way), "allocs/record")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// allocationsPerRecord leaves out what a reply costs whatever its length, by comparing a long one with a short one.
// Other goroutines can only add to a count, so each is the least of three.
func allocationsPerRecord(t testing.TB, way handling) float64 {
	const few, many = 2000, 9000
	least := func(records int) float64 {
		return float64(min(allocations(t, way, records), allocations(t, way, records), allocations(t, way, records)))
	}
	return (least(many) - least(few)) / (many - few)
}

// allocations counts those of the whole process, from the first byte of one reply to its last handler call.
func allocations(t testing.TB, way handling, records int) uint64 {
	server := fake.New(fake.Options{Kinesis: kinesis.Options{NoQuotas: true}})
	defer server.Close()
	require.NoError(t, server.Kinesis.CreateStream(rig.Stream, 1))
	for i := range records {
		key := fmt.Sprintf("%0*d", keySize, i%way.keys)
		_, _, err := server.Kinesis.Put(rig.Stream, key, make([]byte, 100))
		require.NoError(t, err)
	}
	config := server.Config("a")
	client := &wholeReplies{next: config.HTTPClient}
	config.HTTPClient = client
	consumer, err := kinlease.New(rig.App, rig.Stream,
		kinlease.WithAWSConfig(config), kinlease.WithLogger(slog.New(slog.DiscardHandler)),
		kinlease.WithStartPosition(kinlease.Oldest()), kinlease.WithKeyConcurrency(way.concurrency))
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var handled atomic.Int64
	var after uint64
	require.NoError(t, consumer.Run(ctx, func(context.Context, *kinlease.Record) error {
		if handled.Add(1) == int64(records) {
			after = mallocs()
			cancel()
		}
		return nil
	}))
	require.EqualValues(t, 1, client.replies.Load(), "replies with records")
	require.EqualValues(t, records, handled.Load())
	return after - client.before.Load()
}

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

// wholeReplies asks for all of a shard's records at once, and has the server finish the reply before the
// consumer sees any of it.
type wholeReplies struct {
	next    aws.HTTPClient
	replies atomic.Int64  // with records
	before  atomic.Uint64 // the allocations until the last of them was ready
}

var limitMember = regexp.MustCompile(`"Limit":\d+`)

func (c *wholeReplies) Do(request *http.Request) (*http.Response, error) {
	if !strings.HasSuffix(request.Header.Get("X-Amz-Target"), "GetRecords") {
		return c.next.Do(request)
	}
	asked, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	request.Body = io.NopCloser(bytes.NewReader(limitMember.ReplaceAll(asked, []byte(`"Limit":10000`))))
	response, err := c.next.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	whole := *response
	whole.Body = io.NopCloser(bytes.NewReader(body))
	if bytes.Contains(body, []byte("SequenceNumber")) {
		c.replies.Add(1)
		time.Sleep(100 * time.Millisecond) // until the calls of the start are over
		c.before.Store(mallocs())
	}
	return &whole, err
}
