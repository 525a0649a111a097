package kinesis

import (
	"context"
	"errors"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/retry"
)

// maxWitnessCalls bounds a search, since Kinesis may give any number of empty replies before a record.
const maxWitnessCalls = 10

// findWitness asks Kinesis for a record from before a stretch that is in doubt. Its calls
// share the shard's quota, so they go through the pacer. An error means that it should be tried again.
func findWitness(ctx context.Context, c *client, shardID string, d *doubt, pace *pacer) (position.Witness, error) {
	from := fromOldest
	if !d.after.IsZero() {
		from = atSequence(d.after.Sequence)
	}
	iterator := ""
	for range maxWitnessCalls {
		err := retry.Sleep(ctx, time.Until(pace.next(false)))
		if err != nil {
			return position.WitnessUnknown, err
		}
		sent := time.Now()
		if iterator == "" {
			iterator, err = c.iterator(ctx, shardID, from)
		}
		var r reply.Reply
		if err == nil {
			r, err = c.firstRecord(ctx, shardID, iterator)
		}
		if err != nil {
			pace.failed(sent, time.Now())
			return witnessAfter(err)
		}
		pace.called(time.Now())
		switch {
		case len(r.Records) > 0 && d.isWitness(r.Records[0]):
			return position.WitnessFound, nil
		case len(r.Records) > 0, r.MillisBehind == 0, r.NextIterator == "":
			return position.WitnessGone, nil
		}
		iterator = r.NextIterator
	}
	return position.WitnessUnknown, nil
}

func witnessAfter(err error) (position.Witness, error) {
	switch {
	case rejectsPosition(err), errors.Is(err, errNoIterator):
		return position.WitnessGone, nil
	case awscall.KindOf(err) == awscall.Denied: // a policy for fan-out may lack GetRecords
		return position.WitnessUnknown, nil
	}
	return position.WitnessUnknown, err
}

// firstRecord returns a reply that has at most one record.
func (c *client) firstRecord(ctx context.Context, shardID, iterator string) (reply.Reply, error) {
	in := &sdk.GetRecordsInput{ShardIterator: &iterator, StreamARN: c.arn, Limit: new(int32(1))}
	out, err := call(ctx, c, c.target("GetRecords", shardID), in, c.sdk.GetRecords)
	if err != nil {
		return reply.Reply{}, err
	}
	r := reply.Reply{Records: reply.AppendSDK(nil, out.Records)}
	if out.NextShardIterator != nil {
		r.NextIterator = *out.NextShardIterator
	}
	if out.MillisBehindLatest != nil {
		r.MillisBehind = *out.MillisBehindLatest
	}
	return r, nil
}
