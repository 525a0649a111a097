package integration

import (
	"context"
	"math/big"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/require"
)

type testStream struct {
	t       *testing.T
	backend backend
	client  *kinesis.Client
	name    *string
}

func newTestStream(t *testing.T, b backend, shards int32) testStream {
	s := testStream{t: t, backend: b, client: kinesis.NewFromConfig(b.config), name: aws.String(uniqueName(t, b.streams))}
	// Streams are created at a limited rate, which all tests share.
	waitUntil(t, "the stream is created", func() bool {
		_, err := s.client.CreateStream(t.Context(), &kinesis.CreateStreamInput{StreamName: s.name, ShardCount: &shards})
		if errorCode(err) != "LimitExceededException" {
			require.NoError(t, err)
		}
		return err == nil
	})
	t.Cleanup(func() {
		// This only keeps a long-lived LocalStack under its shard limit.
		_, _ = s.client.DeleteStream(context.Background(), &kinesis.DeleteStreamInput{StreamName: s.name}, withoutRetries)
	})
	s.waitActive()
	return s
}

func withoutRetries(o *kinesis.Options) { o.Retryer = aws.NopRetryer{} }

func (s testStream) summary() *types.StreamDescriptionSummary {
	out, err := s.client.DescribeStreamSummary(s.t.Context(), &kinesis.DescribeStreamSummaryInput{StreamName: s.name})
	require.NoError(s.t, err)
	return out.StreamDescriptionSummary
}

func (s testStream) waitActive() {
	waitUntil(s.t, "the stream is active", func() bool { return s.summary().StreamStatus == types.StreamStatusActive })
}

func (s testStream) shards() []types.Shard {
	out, err := s.client.ListShards(s.t.Context(), &kinesis.ListShardsInput{StreamName: s.name})
	require.NoError(s.t, err)
	return out.Shards
}

// put writes one record for each payload, all with the same partition key.
func (s testStream) put(key string, payloads ...string) []types.PutRecordsResultEntry {
	in := &kinesis.PutRecordsInput{StreamName: s.name}
	for _, payload := range payloads {
		in.Records = append(in.Records, types.PutRecordsRequestEntry{PartitionKey: &key, Data: []byte(payload)})
	}
	out, err := s.client.PutRecords(s.t.Context(), in)
	require.NoError(s.t, err)
	require.Zero(s.t, aws.ToInt32(out.FailedRecordCount))
	return out.Records
}

func (s testStream) split(shard string, at *big.Int) {
	_, err := s.client.SplitShard(s.t.Context(), &kinesis.SplitShardInput{
		StreamName: s.name, ShardToSplit: &shard, NewStartingHashKey: aws.String(at.String()),
	})
	require.NoError(s.t, err)
	s.waitActive()
}

// pace keeps within a shard's five calls a second, where those are enforced.
func (s testStream) pace() {
	if s.backend.name == embedded || s.backend.name == realAccount {
		time.Sleep(250 * time.Millisecond)
	}
}

func (s testStream) tryIterator(shard string, in kinesis.GetShardIteratorInput) (*string, error) {
	s.pace()
	in.ShardId = &shard
	if in.StreamARN == nil {
		in.StreamName = s.name
	}
	out, err := s.client.GetShardIterator(s.t.Context(), &in)
	if err != nil {
		return nil, err
	}
	return out.ShardIterator, nil
}

func (s testStream) iterator(shard string, position kinesis.GetShardIteratorInput) *string {
	if s.backend.name == realAccount {
		time.Sleep(time.Second) // records that were put together may become readable apart
	}
	iterator, err := s.tryIterator(shard, position)
	require.NoError(s.t, err)
	return iterator
}

// get returns the next reply. AWS may send empty ones before a record, so there it returns
// the first with records, or the shard's last, or the eighth that is empty and has no lag.
func (s testStream) get(iterator *string, limit int32) *kinesis.GetRecordsOutput {
	for idle := 0; ; {
		s.pace()
		out, err := s.client.GetRecords(s.t.Context(), &kinesis.GetRecordsInput{ShardIterator: iterator, Limit: &limit})
		require.NoError(s.t, err)
		if aws.ToInt64(out.MillisBehindLatest) == 0 {
			idle++
		}
		iterator = out.NextShardIterator
		if s.backend.name != realAccount || len(out.Records) > 0 || iterator == nil || idle == 8 {
			return out
		}
	}
}

// read returns the payloads in the first reply from a position.
func (s testStream) read(shard string, position kinesis.GetShardIteratorInput) []string {
	return payloads(s.get(s.iterator(shard, position), 100))
}

// readToEnd follows a closed shard, two records a call, and returns the children it announces.
func (s testStream) readToEnd(shard string, position kinesis.GetShardIteratorInput) (read []string, children []types.ChildShard) {
	iterator := s.iterator(shard, position)
	for calls := 0; iterator != nil; calls++ {
		require.Less(s.t, calls, 20, "the shard does not end")
		require.Empty(s.t, children, "children were announced before the end")
		out := s.get(iterator, 2)
		read, children, iterator = append(read, payloads(out)...), out.ChildShards, out.NextShardIterator
	}
	return read, children
}

func payloads(out *kinesis.GetRecordsOutput) (texts []string) {
	for _, record := range out.Records {
		texts = append(texts, string(record.Data))
	}
	return texts
}
