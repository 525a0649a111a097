// Package reply calls GetRecords with a decoder that is cheaper than the SDK's.
//
// It decodes the records while the body streams in. Unless the whole reply is
// of the usual kind, the SDK gets the same body with one placeholder where they
// stood. So the SDK still judges an odd envelope and any read error, and if this
// package declines a record, the SDK simply carries on from there.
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
	"github.com/go-faster/jx"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/recycle"
)

// Reply is the result of one GetRecords call.
type Reply struct {
	Records      List
	NextIterator string // Empty when absent or null.
	HasChildren  bool   // There are child shards, and each names its parents.
	MillisBehind int64
	HasLag       bool // MillisBehind was present.
}

// Client calls GetRecords on one stream. It is safe for concurrent use.
type Client struct {
	sdk       *kinesis.Client
	shortcut  *awscall.Shortcut
	streamARN *string
	// placeholder is the sequence number of the record that stands in for those
	// decoded here. It is random so that no reply can contain it.
	placeholder string
}

// NewClient returns a Client. streamARN may be nil.
func NewClient(sdk *kinesis.Client, streamARN *string) *Client {
	return &Client{sdk: sdk, shortcut: awscall.KinesisShortcut(new(sdk.Options())), streamARN: streamARN, placeholder: rand.Text()}
}

// Room is memory for a reply's records. The zero value allocates all of it.
type Room struct {
	List   List
	Chunks *recycle.Pool
}

// Get makes one attempt through the given HTTP client. It returns the SDK's errors unchanged.
func (c *Client) Get(ctx context.Context, via aws.HTTPClient, iterator string, limit int32, room Room) (Reply, error) {
	d := &decoding{next: via, placeholder: c.placeholder, records: builder{List: room.List.Emptied(), chunks: room.Chunks}}
	var r Reply
	err := c.shortcut.Do(ctx, awscall.Call{
		Client: d, Body: c.encode(iterator, limit),
		Accept: func(*http.Response) (ok bool) {
			r, ok = decodeEnvelope(d.envelope)
			return ok
		},
		SDK: func(via aws.HTTPClient) error {
			in := &kinesis.GetRecordsInput{ShardIterator: new(iterator), StreamARN: c.streamARN, Limit: new(limit)}
			out, err := c.sdk.GetRecords(ctx, in, awscall.Kinesis(via))
			if err == nil {
				r = d.complete(out)
			}
			return err //nolint:wrapcheck // The SDK's error names the operation.
		},
	})
	if err != nil {
		return Reply{}, err
	}
	r.Records = d.records.List
	return r, nil
}

func (c *Client) encode(iterator string, limit int32) []byte {
	w := jx.Writer{Buf: make([]byte, 0, len(iterator)+len(aws.ToString(c.streamARN))+64)}
	w.RawStr(`{"Limit":`)
	w.Int32(limit)
	w.RawStr(`,"ShardIterator":`)
	w.Str(iterator)
	if c.streamARN != nil {
		w.RawStr(`,"StreamARN":`)
		w.Str(*c.streamARN)
	}
	w.ObjEnd()
	return w.Buf
}

// FromSDK lists records that the SDK decoded. It copies no data.
func FromSDK(records []types.Record) List {
	var b builder
	b.addSDK(records)
	return b.List
}

// decoding is the HTTP client of one Get. It takes the records out of the reply.
type decoding struct {
	next        aws.HTTPClient
	placeholder string
	records     builder
	// envelope is the body without its records, if all were decoded and it ended well.
	envelope []byte
}

func (d *decoding) Do(request *http.Request) (*http.Response, error) {
	response, err := d.next.Do(request)
	if err == nil && response.StatusCode == http.StatusOK {
		response.Body, response.ContentLength = readCloser{d.takeRecords(response.Body), response.Body}, -1
	}
	return response, err //nolint:wrapcheck // The SDK wraps it.
}

// takeRecords decodes what records it can, and returns the body with the placeholder in their stead.
func (d *decoding) takeRecords(body io.Reader) io.Reader {
	w := openWindow(body)
	defer w.close()
	n, ok := findRecords(w.unread)
	if !ok {
		return w.remainder(nil)
	}
	head := bytes.Clone(w.unread[:n])
	w.unread = w.unread[n:]
	decodeRecords(&d.records, &w)
	if !w.ended() && hasPrefix(skipSpace(w.unread), "]") {
		w.fill()
	}
	if w.whole() && hasPrefix(skipSpace(w.unread), "]") {
		d.envelope = slices.Concat(head, w.unread)
	}
	if d.records.Len() > 0 {
		head = append(head, `{"SequenceNumber":"`+d.placeholder+`"}`...)
	}
	return w.remainder(head)
}

// complete adds what the SDK made of the rest of the body.
func (d *decoding) complete(out *kinesis.GetRecordsOutput) Reply {
	rest := out.Records
	if len(rest) > 0 && aws.ToString(rest[0].SequenceNumber) == d.placeholder {
		rest = rest[1:]
	} else {
		d.records = builder{List: d.records.Emptied()} // A second Records member replaces the first.
	}
	d.records.addSDK(rest)
	return Reply{
		NextIterator: aws.ToString(out.NextShardIterator),
		HasChildren:  len(out.ChildShards) > 0 && !slices.ContainsFunc(out.ChildShards, lacksParents),
		MillisBehind: aws.ToInt64(out.MillisBehindLatest),
		HasLag:       out.MillisBehindLatest != nil,
	}
}

func lacksParents(child types.ChildShard) bool { return len(child.ParentShards) == 0 }

func (b *builder) addSDK(records []types.Record) {
	b.entries, b.data = slices.Grow(b.entries, len(records)), slices.Grow(b.data, len(records))
	for i, r := range records {
		arrival := int64(undated)
		if t := aws.ToTime(r.ApproximateArrivalTimestamp); !t.IsZero() {
			arrival = t.UnixNano()
		}
		b.add(r.Data, []byte(aws.ToString(r.PartitionKey)), []byte(aws.ToString(r.SequenceNumber)), arrival, len(records)-i)
	}
}

type readCloser struct {
	io.Reader
	io.Closer
}
