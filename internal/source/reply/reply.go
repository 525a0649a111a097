// Package reply calls GetRecords with a decoder that is cheaper than the SDK's.
//
// It decodes the records while the body streams in, and hands the SDK the same
// body with one placeholder where they stood. So the SDK still judges the
// envelope, the end of the body and any read error, and if this package
// declines a record, the SDK simply carries on from there.
package reply

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Record is a Kinesis record, with zero values where a field was absent. Its
// memory is never reused, and is shared with only a few neighbours.
type Record struct {
	Data          []byte
	Key, Sequence string
	Arrival       time.Time
}

// Reply is the result of one GetRecords call.
type Reply struct {
	Records      []Record
	NextIterator string // Empty when absent or null.
	HasChildren  bool   // There are child shards, and each names its parents.
	MillisBehind int64
	HasLag       bool // MillisBehind was present.
}

// Get calls GetRecords and appends the records to buf[:0]. It returns the SDK's
// errors unchanged, and then leaves no records in buf.
func Get(ctx context.Context, client *kinesis.Client, in *kinesis.GetRecordsInput, buf []Record, optFns ...func(*kinesis.Options)) (Reply, error) {
	c := &call{buf: buf[:0], records: buf[:0]}
	out, err := client.GetRecords(ctx, in, append(slices.Clip(optFns), c.install)...)
	if err != nil {
		c.discard()
		return Reply{}, err //nolint:wrapcheck // The SDK's error names the operation.
	}
	rest := out.Records
	if len(rest) > 0 && c.placeholder != "" && aws.ToString(rest[0].SequenceNumber) == c.placeholder {
		rest = rest[1:]
	} else {
		c.discard() // A second Records member replaces the first.
	}
	return Reply{
		Records:      appendSDK(c.records, rest),
		NextIterator: aws.ToString(out.NextShardIterator),
		HasChildren:  len(out.ChildShards) > 0 && !slices.ContainsFunc(out.ChildShards, lacksParents),
		MillisBehind: aws.ToInt64(out.MillisBehindLatest),
		HasLag:       out.MillisBehindLatest != nil,
	}, nil
}

func lacksParents(child types.ChildShard) bool { return len(child.ParentShards) == 0 }

// FromSDK appends records that the SDK decoded to buf[:0]. It copies no data.
func FromSDK(buf []Record, records []types.Record) []Record {
	return appendSDK(buf[:0], records)
}

func appendSDK(dst []Record, records []types.Record) []Record {
	dst = slices.Grow(dst, len(records))
	for _, r := range records {
		dst = append(dst, Record{
			Data:     slices.Clip(r.Data),
			Key:      aws.ToString(r.PartitionKey),
			Sequence: aws.ToString(r.SequenceNumber),
			Arrival:  aws.ToTime(r.ApproximateArrivalTimestamp),
		})
	}
	return dst
}

// call is the middleware of one Get, through all its attempts.
type call struct {
	buf, records []Record
	// placeholder is the sequence number of the record that stands in for
	// records. It is random so that no reply can contain it.
	placeholder string
}

func (c *call) install(o *kinesis.Options) {
	o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
		return stack.Deserialize.Insert(c, "OperationDeserializer", middleware.After)
	})
}

// discard drops the decoded records, so that the caller's buffer pins none.
func (c *call) discard() {
	clear(c.buf[:min(len(c.records), cap(c.buf))])
	c.records = c.buf
}

// ID implements [middleware.DeserializeMiddleware].
func (*call) ID() string { return "KinleaseRecordDecoder" }

// HandleDeserialize implements [middleware.DeserializeMiddleware].
func (c *call) HandleDeserialize(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
	c.discard() // An earlier attempt may have failed halfway.
	out, metadata, err := next.HandleDeserialize(ctx, in)
	if resp, ok := out.RawResponse.(*smithyhttp.Response); ok && err == nil && resp.StatusCode == http.StatusOK {
		resp.Body = readCloser{c.takeRecords(resp.Body), resp.Body}
	}
	return out, metadata, err //nolint:wrapcheck // Middleware passes errors on.
}

// takeRecords decodes what records it can, and returns the body without them.
func (c *call) takeRecords(body io.Reader) io.Reader {
	w := openWindow(body)
	defer w.close()
	var kept []byte
	if n, ok := findRecords(w.unread); ok {
		kept = bytes.Clone(w.unread[:n])
		w.unread = w.unread[n:]
		c.records = decodeRecords(c.records, &w)
	}
	if len(c.records) > 0 {
		if c.placeholder == "" {
			c.placeholder = rand.Text()
		}
		kept = append(kept, `{"SequenceNumber":"`+c.placeholder+`"}`...)
	}
	return w.remainder(kept)
}

type readCloser struct {
	io.Reader
	io.Closer
}
