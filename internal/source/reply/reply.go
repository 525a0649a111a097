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

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Reply is the result of one GetRecords call.
type Reply struct {
	Records      List
	NextIterator string // Empty when absent or null.
	HasChildren  bool   // There are child shards, and each names its parents.
	MillisBehind int64
	HasLag       bool // MillisBehind was present.
}

// Get calls GetRecords, and uses the room of buf for the records. It returns the
// SDK's errors unchanged.
func Get(ctx context.Context, client *kinesis.Client, in *kinesis.GetRecordsInput, buf List, optFns ...func(*kinesis.Options)) (Reply, error) {
	c := &call{records: builder{List: buf.Emptied()}}
	out, err := client.GetRecords(ctx, in, append(slices.Clip(optFns), c.install)...)
	if err != nil {
		return Reply{}, err //nolint:wrapcheck // The SDK's error names the operation.
	}
	rest := out.Records
	if len(rest) > 0 && c.placeholder != "" && aws.ToString(rest[0].SequenceNumber) == c.placeholder {
		rest = rest[1:]
	} else {
		c.discard() // A second Records member replaces the first.
	}
	c.records.addSDK(rest)
	return Reply{
		Records:      c.records.List,
		NextIterator: aws.ToString(out.NextShardIterator),
		HasChildren:  len(out.ChildShards) > 0 && !slices.ContainsFunc(out.ChildShards, lacksParents),
		MillisBehind: aws.ToInt64(out.MillisBehindLatest),
		HasLag:       out.MillisBehindLatest != nil,
	}, nil
}

func lacksParents(child types.ChildShard) bool { return len(child.ParentShards) == 0 }

// FromSDK lists records that the SDK decoded. It copies no data.
func FromSDK(records []types.Record) List {
	var b builder
	b.addSDK(records)
	return b.List
}

func (b *builder) addSDK(records []types.Record) {
	b.entries, b.data = slices.Grow(b.entries, len(records)), slices.Grow(b.data, len(records))
	for i, r := range records {
		b.add(r.Data, []byte(aws.ToString(r.PartitionKey)), []byte(aws.ToString(r.SequenceNumber)),
			aws.ToTime(r.ApproximateArrivalTimestamp), len(records)-i)
	}
}

// call is the middleware of one Get, through all its attempts.
type call struct {
	records builder
	// placeholder is the sequence number of the record that stands in for
	// records. It is random so that no reply can contain it.
	placeholder string
}

func (c *call) install(o *kinesis.Options) {
	o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
		return stack.Deserialize.Insert(c, "OperationDeserializer", middleware.After)
	})
}

func (c *call) discard() { c.records = builder{List: c.records.Emptied()} }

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
		decodeRecords(&c.records, &w)
	}
	if c.records.Len() > 0 {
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
