package reply

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	smithytime "github.com/aws/smithy-go/time"
)

// Event decodes the payload of a fan-out event. Package json takes the SDK's part.
func Event(payload []byte) (Reply, error) {
	var d decoding
	var event struct {
		Records []struct {
			types.Record
			ApproximateArrivalTimestamp *float64
		}
		ContinuationSequenceNumber *string
		MillisBehindLatest         *int64
		ChildShards                []types.ChildShard
	}
	if err := json.NewDecoder(d.takeFrom(&window{unread: payload, err: io.EOF})).Decode(&event); err != nil {
		return Reply{}, fmt.Errorf("decode an event: %w", err)
	}
	out := kinesis.GetRecordsOutput{NextShardIterator: event.ContinuationSequenceNumber, MillisBehindLatest: event.MillisBehindLatest, ChildShards: event.ChildShards}
	for _, r := range event.Records {
		if r.ApproximateArrivalTimestamp != nil {
			r.Record.ApproximateArrivalTimestamp = new(smithytime.ParseEpochSeconds(*r.ApproximateArrivalTimestamp))
		}
		out.Records = append(out.Records, r.Record)
	}
	return d.complete(&out), nil
}
