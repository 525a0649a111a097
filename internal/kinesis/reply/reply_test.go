package reply

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"
	"weak"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// longBody holds 600 records and spans several windows.
var longBody = envelope(usualRecords(slices.Repeat([]int{1024}, 600)...))

func TestGetDecodesAReply(t *testing.T) {
	body := envelope(`{"ApproximateArrivalTimestamp":1.7000000005E9,"Data":"aGk=","PartitionKey":"k","SequenceNumber":"42"}`)
	got := mustGet(t, body)
	assert.Equal(t, []Record{{Data: []byte("hi"), Key: "k", Sequence: "42", Arrival: time.UnixMilli(1700000000500).UTC()}}, got.Records)
	assert.Equal(t, Reply{
		Records:      got.Records,
		NextIterator: "next",
		MillisBehind: 12,
		HasLag:       true,
	}, got)
}

func TestEmptyBodyGivesEmptyReply(t *testing.T) {
	assert.Zero(t, mustGet(t, nil))
}

func TestHasChildren(t *testing.T) {
	for children, want := range map[string]bool{
		`null`:   false,
		`[]`:     false,
		`[null]`: false,
		`[{"ParentShards":["a"]},{"ParentShards":[]}]`:        false,
		`[{"ParentShards":["a"]},{"ParentShards":["a","b"]}]`: true,
	} {
		got := mustGet(t, []byte(`{"Records":[{}],"ChildShards":`+children+`}`))
		assert.Equal(t, want, got.HasChildren, children)
	}
}

func TestTruncatedBodyIsAnError(t *testing.T) {
	body := envelope(usualRecords(3, 4))
	for size := 1; size < len(body); size++ {
		get(t, serving(body[:size]), func(got Reply, err error) {
			require.Error(t, err, "%s", body[:size])
			require.Zero(t, got)
		})
	}
}

func TestReadErrorComesBackWithNoRecords(t *testing.T) {
	for _, cause := range []error{errors.New("over budget"), io.ErrUnexpectedEOF, fmt.Errorf("silent: %w", io.EOF)} {
		for _, body := range [][]byte{longBody, bytes.Replace(longBody, []byte("},"), []byte("},null,"), 1)} {
			for _, size := range []int{0, 10, 5000, windowSize, windowSize + 5000, len(body)} {
				client := newClient(doFunc(func(*http.Request) (*http.Response, error) {
					return response(http.StatusOK, io.MultiReader(bytes.NewReader(body[:size]), iotest.ErrReader(cause))), nil
				}))
				get(t, client, func(got Reply, err error) {
					require.ErrorIs(t, err, cause)
					require.Zero(t, got)
				})
			}
		}
	}
}

type closeCounter struct {
	io.Reader
	count *int
}

func (c closeCounter) Close() error { *c.count++; return nil }

func TestEveryBodyIsClosedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		body   func() io.Reader
		want   []Record
	}{
		"refused": {http.StatusInternalServerError, func() io.Reader { return strings.NewReader(`{"__type":"InternalFailureException"}`) }, nil},
		"broken": {http.StatusOK, func() io.Reader {
			return io.MultiReader(bytes.NewReader(longBody[:100_000]), iotest.ErrReader(errors.New("connection reset")))
		}, nil},
		"byte by byte": {http.StatusOK, func() io.Reader {
			return iotest.DataErrReader(iotest.OneByteReader(bytes.NewReader(envelope(`{"SequenceNumber":"1"}`))))
		}, []Record{{Sequence: "1"}}},
	} {
		var requests, closed int
		client := newClient(doFunc(func(r *http.Request) (*http.Response, error) {
			assert.Contains(t, r.Header.Get("Authorization"), "Signature=", name)
			requests++
			return &http.Response{StatusCode: c.status, Header: http.Header{}, Body: closeCounter{c.body(), &closed}}, nil
		}))
		get(t, client, func(got Reply, err error) {
			assert.Equal(t, c.want == nil, err != nil, "%s: %v", name, err)
			assert.Equal(t, c.want, got.Records, name)
		})
		assert.Equal(t, 1, requests, name)
		assert.Equal(t, 1, closed, name)
	}
}

func TestServiceErrorsKeepTheirType(t *testing.T) {
	client := newClient(doFunc(func(*http.Request) (*http.Response, error) {
		return response(http.StatusBadRequest, strings.NewReader(`{"__type":"ExpiredIteratorException","message":"old"}`)), nil
	}))
	get(t, client, func(_ Reply, err error) {
		var expired *types.ExpiredIteratorException
		require.ErrorAs(t, err, &expired)
		assert.Equal(t, "old", expired.ErrorMessage())
	})
}

func TestGzippedAndChunkedReply(t *testing.T) {
	body := envelope(usualRecords(slices.Repeat([]int{1024}, 100)...), "null")
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		_, err := zipped.Write(body)
		assert.NoError(t, errors.Join(err, zipped.Close()))
	}))
	defer server.Close()
	want, err := serving(body).GetRecords(t.Context(), input)
	require.NoError(t, err)
	client := kinesis.New(newClient(server.Client()).Options(), func(o *kinesis.Options) { o.BaseEndpoint = &server.URL })
	get(t, client, func(got Reply, err error) {
		require.NoError(t, err)
		assert.Equal(t, AppendSDK(nil, want.Records), got.Records)
	})
	assert.EqualValues(t, 1, requests.Load(), "declining a record must not cost a second request")
}

func TestRecordsOutliveLaterCalls(t *testing.T) {
	first := mustGet(t, longBody)
	kept := first.Records
	mustGet(t, bytes.ReplaceAll(longBody, []byte("4"), []byte("5")))
	want, err := serving(longBody).GetRecords(t.Context(), input)
	require.NoError(t, err)
	assert.Equal(t, AppendSDK(nil, want.Records), kept)
}

func TestAKeptRecordHoldsOnToNoOther(t *testing.T) {
	got := mustGet(t, longBody)
	var payloads []weak.Pointer[byte]
	for _, r := range got.Records {
		payloads = append(payloads, weak.Make(&r.Data[0]))
	}
	record := got.Records[50]
	got.Records = nil
	runtime.GC()
	assert.Len(t, slices.DeleteFunc(payloads, func(p weak.Pointer[byte]) bool { return p.Value() == nil }), 1)
	runtime.KeepAlive(record)
}

func TestAppendSDK(t *testing.T) {
	arrival := time.Unix(5, 0).UTC()
	got := AppendSDK(nil, []types.Record{
		{Data: make([]byte, 1, 8), PartitionKey: aws.String("k"), SequenceNumber: aws.String("1"), ApproximateArrivalTimestamp: &arrival},
		{},
	})
	require.Equal(t, []Record{{Data: []byte{0}, Key: "k", Sequence: "1", Arrival: arrival}, {}}, got)
	assert.Equal(t, 1, cap(got[0].Data))
}

// BenchmarkGet times whole calls against a reply in memory. Run it with -cpu 1
// so that garbage collection is counted.
func BenchmarkGet(b *testing.B) {
	for _, c := range []struct {
		name, slash string
		count, size int
	}{
		{"100B", `/`, 2000, 100},
		{"1KiB", `/`, 2000, 1 << 10},
		{"1KiB-escaped", `\/`, 2000, 1 << 10},
		{"50KiB", `/`, 40, 50 << 10},
		{"1MiB", `/`, 4, 1 << 20},
	} {
		b.Run(c.name, func(b *testing.B) {
			records := usualRecords(slices.Repeat([]int{c.size}, c.count)...)
			client := serving(envelope(strings.ReplaceAll(records, "/", c.slash)))
			via := client.Options().HTTPClient
			b.ReportAllocs()
			for b.Loop() {
				_, err := Get(b.Context(), client, via, input, c.count)
				require.NoError(b, err)
			}
			ours := b.Elapsed().Seconds() / float64(b.N)

			start, calls := time.Now(), b.N/4+1
			for range calls {
				_, err := client.GetRecords(b.Context(), input)
				require.NoError(b, err)
			}
			b.ReportMetric(time.Since(start).Seconds()/float64(calls)/ours, "x-SDK")
			b.ReportMetric(ours*1e9/float64(c.count), "ns/record")
		})
	}
}
