// Package reply calls GetRecords with a decoder that is cheaper than the SDK's.
//
// It decodes the records while the body streams in, and hands the SDK the same
// body with one placeholder where they stood. So the SDK still judges the rest
// of the reply and any read error, and if this package declines a record, the
// SDK carries on from there.
package reply

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
)

// Record is a Kinesis record, with zero values where a field was absent. It shares no memory with another.
type Record struct {
	Data          []byte
	Key, Sequence string
	Arrival       time.Time
}

// WireSize is about what the record takes in a reply.
func (r Record) WireSize() int { return len(r.Data)*4/3 + len(r.Key) + len(r.Sequence) + 100 }

// QuotaBytes counts data and partition keys, as Kinesis's quota does.
func QuotaBytes(records []Record) (n int) {
	for i := range records {
		n += len(records[i].Data) + len(records[i].Key)
	}
	return n
}

// Reply is the result of one GetRecords call, or one fan-out event.
type Reply struct {
	Records      []Record
	NextIterator string // Or an event's continuation. Empty when absent or null.
	HasChildren  bool   // There are child shards, and each names its parents.
	MillisBehind int64
	HasLag       bool // MillisBehind was present.
}

// Long is the length from which a reply is worth a wide window, and costs much more CPU over HTTP/2.
const Long = 4 * windowSize

// Lender is an HTTP client that can find more memory for the decoding of the reply that it has just returned.
type Lender interface {
	Lend(bytes int64) bool
}

// placeholder is the sequence number of the record that stands in for those
// decoded here. It is random so that no reply can contain it.
var placeholder = rand.Text()

// Get makes one attempt through the given HTTP client, with room for the expected
// number of records. It returns the SDK's errors unchanged.
func Get(ctx context.Context, sdk *kinesis.Client, via aws.HTTPClient, in *kinesis.GetRecordsInput, expected int) (Reply, error) {
	d := &decoding{next: via, expected: expected, records: newList(expected)}
	out, err := sdk.GetRecords(ctx, in, awscall.Kinesis(d))
	if err != nil {
		return Reply{}, err //nolint:wrapcheck // The SDK's error names the operation.
	}
	return d.complete(out), nil
}

// AppendSDK appends records that the SDK decoded. It copies no data.
func AppendSDK(records []Record, more []types.Record) []Record {
	for _, r := range more {
		records = append(records, Record{
			slices.Clip(r.Data), aws.ToString(r.PartitionKey), aws.ToString(r.SequenceNumber), aws.ToTime(r.ApproximateArrivalTimestamp),
		})
	}
	return records
}

// decoding is the HTTP client of one Get. It takes the records out of the reply.
type decoding struct {
	next     aws.HTTPClient
	expected int // records
	records  []Record
}

func (d *decoding) Do(request *http.Request) (*http.Response, error) {
	response, err := d.next.Do(request)
	if err == nil && response.StatusCode == http.StatusOK {
		rest := d.takeRecords(response.Body, d.windowsFor(response))
		response.Body = readCloser{rest, response.Body}
		response.ContentLength = -1
	}
	return response, err //nolint:wrapcheck // The SDK wraps it.
}

func (d *decoding) windowsFor(response *http.Response) *sync.Pool {
	lender, canLend := d.next.(Lender)
	isLong := response.ContentLength >= Long
	hasSmallRecords := response.ContentLength <= int64(d.expected)*windowSize // large ones widen the window themselves
	if canLend && isLong && hasSmallRecords && lender.Lend(wideWindowSize) {
		return wideWindows
	}
	return usualWindows
}

// takeRecords decodes what records it can, and returns the body with the placeholder in their stead.
func (d *decoding) takeRecords(body io.Reader, pool *sync.Pool) io.Reader {
	w := openWindow(body, pool)
	defer w.close()
	return d.takeFrom(&w)
}

func (d *decoding) takeFrom(w *window) io.Reader {
	n, ok := findRecords(w.unread)
	if !ok {
		return w.remainder(nil)
	}
	head := bytes.Clone(w.unread[:n])
	w.unread = w.unread[n:]
	if d.records = decodeRecords(d.records, w); len(d.records) > 0 {
		head = append(head, `{"SequenceNumber":"`+placeholder+`"}`...)
	}
	return w.remainder(head)
}

// complete adds what the SDK made of the rest of the body.
func (d *decoding) complete(out *kinesis.GetRecordsOutput) Reply {
	rest := out.Records
	if len(rest) > 0 && aws.ToString(rest[0].SequenceNumber) == placeholder {
		rest = rest[1:]
	} else {
		d.records = nil // A second Records member replaces the first.
	}
	return Reply{
		Records:      AppendSDK(d.records, rest),
		NextIterator: aws.ToString(out.NextShardIterator),
		HasChildren:  len(out.ChildShards) > 0 && !slices.ContainsFunc(out.ChildShards, lacksParents),
		MillisBehind: aws.ToInt64(out.MillisBehindLatest),
		HasLag:       out.MillisBehindLatest != nil,
	}
}

func lacksParents(child types.ChildShard) bool { return len(child.ParentShards) == 0 }

type readCloser struct {
	io.Reader
	io.Closer
}
