//go:build integration && unix

package localstack

import (
	"context"
	"crypto/rand"
	"math/big"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/require"
)

const (
	shard0 = "shardId-000000000000"
	shard1 = "shardId-000000000001"
	shard2 = "shardId-000000000002"
	shard3 = "shardId-000000000003"
	shard4 = "shardId-000000000004"

	// The MD5 sums of these partition keys lie in the lower and the upper half of the hash space.
	lowKey, highKey = "a", "b"

	// patience bounds a wait that would otherwise never end. It is long enough for a busy machine.
	patience = 2 * time.Minute
)

// app is one application with a stream of its own.
type app struct {
	t            *testing.T
	name, stream string
	// fanOut is the name of the fan-out consumer that its clients use, or empty for polling.
	fanOut  string
	kinesis *kinesis.Client
}

// newApp makes the test parallel, since it will mostly wait.
func newApp(t *testing.T, shards int32) *app {
	t.Parallel()
	return newAppAlone(t, shards)
}

// newAppAlone is for a test that must not run beside others.
func newAppAlone(t *testing.T, shards int32) *app {
	id := rand.Text()
	a := &app{t: t, name: "app-" + id, stream: "stream-" + id}
	a.kinesis = kinesis.NewFromConfig(config, retryWhileLimited)
	_, err := a.kinesis.CreateStream(t.Context(), &kinesis.CreateStreamInput{StreamName: &a.stream, ShardCount: &shards})
	require.NoError(t, err)
	t.Cleanup(a.remove)
	a.awaitActive()
	return a
}

// retryWhileLimited is for the calls that LocalStack limits to a few a second, for all tests together.
func retryWhileLimited(o *kinesis.Options) { o.RetryMaxAttempts = 10 }

var fanOutByTransport = map[string]string{"polling": "", "fan-out": "reader"}

// eachTransport runs a test once with polling and once with enhanced fan-out.
func eachTransport(t *testing.T, shards int32, test func(*testing.T, *app)) {
	t.Parallel()
	for transport, fanOut := range fanOutByTransport {
		t.Run(transport, func(t *testing.T) {
			a := newApp(t, shards)
			a.fanOut = fanOut
			test(t, a)
		})
	}
}

// remove only keeps a long-lived LocalStack tidy, so its errors do not matter.
func (a *app) remove() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	stream := &kinesis.DeleteStreamInput{StreamName: &a.stream, EnforceConsumerDeletion: new(true)}
	_, _ = a.kinesis.DeleteStream(ctx, stream)
	for _, table := range []string{a.name + "-clients", a.name + "-leases"} {
		_, _ = dynamodb.NewFromConfig(config).DeleteTable(ctx, &dynamodb.DeleteTableInput{TableName: &table})
	}
}

// until polls, since LocalStack announces no change of state.
func (a *app) until(what string, done func() bool) {
	a.t.Helper()
	began := time.Now()
	for !done() {
		require.Less(a.t, time.Since(began), patience, "waiting until %s", what)
		time.Sleep(200 * time.Millisecond)
	}
}

// context bounds a call that waits.
func (a *app) context() context.Context {
	ctx, cancel := context.WithTimeout(a.t.Context(), patience)
	a.t.Cleanup(cancel)
	return ctx
}

func (a *app) summary() *types.StreamDescriptionSummary {
	in := &kinesis.DescribeStreamSummaryInput{StreamName: &a.stream}
	out, err := a.kinesis.DescribeStreamSummary(a.t.Context(), in)
	require.NoError(a.t, err)
	return out.StreamDescriptionSummary
}

func (a *app) awaitActive() {
	a.until("the stream is active", func() bool { return a.summary().StreamStatus == types.StreamStatusActive })
}

// put writes a record for each payload, all with one key, and returns their sequence numbers.
func (a *app) put(key string, payloads ...string) []string {
	var records []types.PutRecordsRequestEntry
	for _, payload := range payloads {
		records = append(records, types.PutRecordsRequestEntry{PartitionKey: &key, Data: []byte(payload)})
	}
	return a.putRecords(records)
}

func (a *app) putRecords(records []types.PutRecordsRequestEntry) (sequences []string) {
	out, err := a.kinesis.PutRecords(a.t.Context(), &kinesis.PutRecordsInput{StreamName: &a.stream, Records: records})
	require.NoError(a.t, err)
	require.Zero(a.t, aws.ToInt32(out.FailedRecordCount))
	for _, record := range out.Records {
		sequences = append(sequences, *record.SequenceNumber)
	}
	return sequences
}

// split divides a shard at so many quarters of the whole hash space.
func (a *app) split(shard string, quarters int64) {
	at := new(big.Int).Lsh(big.NewInt(quarters), 126)
	in := &kinesis.SplitShardInput{StreamName: &a.stream, ShardToSplit: &shard, NewStartingHashKey: new(at.String())}
	_, err := a.kinesis.SplitShard(a.t.Context(), in)
	require.NoError(a.t, err)
	a.awaitActive()
}

func (a *app) merge(lower, upper string) {
	in := &kinesis.MergeShardsInput{StreamName: &a.stream, ShardToMerge: &lower, AdjacentShardToMerge: &upper}
	_, err := a.kinesis.MergeShards(a.t.Context(), in)
	require.NoError(a.t, err)
	a.awaitActive()
}

// boundary returns a time after every record so far, and before every later one. It keeps
// a second clear on each side, since LocalStack and the Date header cut times to the second.
func boundary() time.Time {
	at := time.Now().Truncate(time.Second).Add(2 * time.Second)
	time.Sleep(time.Until(at.Add(time.Second)))
	return at
}
