package testutil_test

import (
	"context"
	"fmt"
	"log"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/testutil"
)

func ExampleServer_Inject() {
	server := testutil.NewServer()
	defer server.Close()
	if err := server.CreateStream("orders", 2); err != nil {
		log.Print(err)
		return
	}
	client := kinesis.NewFromConfig(server.Config())
	list := &kinesis.ListShardsInput{StreamName: aws.String("orders")}

	restore := server.Inject(func(call testutil.Call) testutil.Fault {
		if call.Operation == "ListShards" {
			return testutil.Fail(400, "AccessDeniedException", "not authorized")
		}
		return testutil.Fault{}
	})
	_, err := client.ListShards(context.Background(), list)
	fmt.Println("denied:", err != nil)

	restore()
	_, err = client.ListShards(context.Background(), list)
	fmt.Println("denied:", err != nil)
	// Output:
	// denied: true
	// denied: false
}

func start(t *testing.T, options ...testutil.Option) (*testutil.Server, *kinesis.Client) {
	server := testutil.NewServer(options...)
	t.Cleanup(server.Close)
	require.NoError(t, server.CreateStream("orders", 1))
	return server, kinesis.NewFromConfig(server.Config(), func(o *kinesis.Options) { o.Retryer = aws.NopRetryer{} })
}

func fromOldest(t *testing.T, client *kinesis.Client, options ...func(*kinesis.Options)) *kinesis.GetRecordsInput {
	out, err := client.GetShardIterator(t.Context(), &kinesis.GetShardIteratorInput{
		StreamName: aws.String("orders"), ShardId: aws.String("shardId-000000000000"), ShardIteratorType: "TRIM_HORIZON",
	}, options...)
	require.NoError(t, err)
	return &kinesis.GetRecordsInput{ShardIterator: out.ShardIterator}
}

func TestPutCopiesDataAndListenServesIt(t *testing.T) {
	server, client := start(t)
	data := []byte("one")
	_, sequence, err := server.Put("orders", "key", data)
	require.NoError(t, err)
	copy(data, "two")

	url, err := server.Listen()
	require.NoError(t, err)
	onLoopback := func(o *kinesis.Options) { o.BaseEndpoint, o.HTTPClient = &url, awshttp.NewBuildableClient() }
	out, err := client.GetRecords(t.Context(), fromOldest(t, client, onLoopback), onLoopback)
	require.NoError(t, err)
	require.Len(t, out.Records, 1)
	assert.Equal(t, "one", string(out.Records[0].Data))
	assert.Equal(t, sequence, *out.Records[0].SequenceNumber)
}

func TestResharding(t *testing.T) {
	server, _ := start(t)
	parent, _, err := server.Put("orders", "key", nil)
	require.NoError(t, err)
	halves, err := server.Split("orders", parent)
	require.NoError(t, err)
	child, err := server.Merge("orders", halves[0], halves[1])
	require.NoError(t, err)
	shards, err := server.Shards("orders")
	require.NoError(t, err)
	assert.Equal(t, []testutil.Shard{
		{ID: parent},
		{ID: halves[0], Parents: []string{parent}},
		{ID: halves[1], Parents: []string{parent}},
		{ID: child, Parents: halves[:], Open: true},
	}, shards)
	_, err = server.Shards("missing")
	require.ErrorContains(t, err, "missing")
}

func TestServerOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := start(t, testutil.WithLatency(10*time.Millisecond, 0), testutil.WithoutQuotas(),
			testutil.WithIteratorLife(time.Second), testutil.WithRetention(time.Minute))
		_, _, err := server.Put("orders", "key", nil)
		require.NoError(t, err)
		in, began := fromOldest(t, client), time.Now()
		for range 10 {
			out, err := client.GetRecords(t.Context(), in)
			require.NoError(t, err)
			assert.Len(t, out.Records, 1)
		}
		assert.Equal(t, 100*time.Millisecond, time.Since(began))

		time.Sleep(time.Minute)
		_, err = client.GetRecords(t.Context(), in)
		require.ErrorContains(t, err, "ExpiredIteratorException")
		out, err := client.GetRecords(t.Context(), fromOldest(t, client))
		require.NoError(t, err)
		assert.Empty(t, out.Records)
	})
}

func TestInjectedFaults(t *testing.T) {
	for name, c := range map[string]struct {
		fault  testutil.Fault
		err    error
		takes  time.Duration
		stored int
	}{
		"delay":      {testutil.Delay(time.Second), nil, time.Second, 1},
		"silence":    {testutil.Silence(), context.DeadlineExceeded, time.Minute, 0},
		"lost reply": {testutil.LoseReply(), syscall.ECONNRESET, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, client := start(t)
				remove := server.Inject(func(call testutil.Call) testutil.Fault {
					assert.Equal(t, testutil.Call{Service: testutil.Kinesis, Operation: "PutRecord", Caller: "test", Stream: "orders"}, call)
					return c.fault
				})
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				began := time.Now()
				_, err := client.PutRecord(ctx, &kinesis.PutRecordInput{StreamName: aws.String("orders"), PartitionKey: aws.String("k"), Data: []byte("x")})
				require.ErrorIs(t, err, c.err)
				assert.Equal(t, c.takes, time.Since(began))
				remove()
				out, err := client.GetRecords(t.Context(), fromOldest(t, client))
				require.NoError(t, err)
				assert.Len(t, out.Records, c.stored)
			})
		})
	}
}
