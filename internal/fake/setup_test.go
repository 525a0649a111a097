package fake_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	engine "github.com/kinlease/kinlease/internal/fake/kinesis"
)

const (
	stream     = "orders"
	firstShard = "shardId-000000000000"
	throttled  = "ProvisionedThroughputExceededException"
	invalid    = "InvalidArgumentException"
	notFound   = "ResourceNotFoundException"
	inUse      = "ResourceInUseException"
)

var unlimited = fake.Options{Kinesis: engine.Options{NoQuotas: true}}

// rig is a Server with a stream of one shard, and a client that does not retry.
type rig struct {
	*fake.Server
	t      testing.TB
	config aws.Config
	client *kinesis.Client
}

func newRig(t testing.TB, opts fake.Options) *rig {
	r := &rig{Server: fake.New(opts), t: t}
	t.Cleanup(r.Close)
	require.NoError(t, r.Kinesis.CreateStream(stream, 1))
	r.connect(r.Config("a"))
	return r
}

func newLoopbackRig(t testing.TB) *rig {
	r := newRig(t, unlimited)
	url, err := r.Listen()
	require.NoError(t, err)
	r.connect(fake.LoopbackConfig(url, "a"))
	return r
}

func (r *rig) connect(cfg aws.Config) {
	cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	r.config, r.client = cfg, kinesis.NewFromConfig(cfg)
}

func inVirtualTime(t *testing.T, opts fake.Options, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, opts)) })
}

func (r *rig) put(data string) string {
	_, sequence, err := r.Kinesis.Put(stream, "key", []byte(data))
	require.NoError(r.t, err)
	return sequence
}

func (r *rig) held() []engine.Record {
	records, err := r.Kinesis.Records(stream, firstShard)
	require.NoError(r.t, err)
	return records
}

func (r *rig) split(shard string) [2]string {
	children, err := r.Kinesis.Split(stream, shard)
	require.NoError(r.t, err)
	return children
}

func (r *rig) seek(in kinesis.GetShardIteratorInput) (*string, error) {
	in.StreamARN = aws.String(engine.StreamARN(stream))
	if in.ShardId == nil {
		in.ShardId = aws.String(firstShard)
	}
	out, err := r.client.GetShardIterator(r.t.Context(), &in)
	if err != nil {
		return nil, err
	}
	return out.ShardIterator, nil
}

func (r *rig) oldest() *string {
	iterator, err := r.seek(kinesis.GetShardIteratorInput{ShardIteratorType: types.ShardIteratorTypeTrimHorizon})
	require.NoError(r.t, err)
	return iterator
}

func (r *rig) tryRead(ctx context.Context, iterator *string) (*kinesis.GetRecordsOutput, error) {
	return r.client.GetRecords(ctx, &kinesis.GetRecordsInput{ShardIterator: iterator})
}

func (r *rig) read(iterator *string) *kinesis.GetRecordsOutput {
	out, err := r.tryRead(r.t.Context(), iterator)
	require.NoError(r.t, err)
	return out
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), d)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) breakAll(operation string, fault fake.Fault) (remove func()) {
	return r.Inject(func(c fake.Call) fake.Fault {
		if c.Operation == operation {
			return fault
		}
		return fake.Fault{}
	})
}

// record returns a function that lists the Results from now on.
func (r *rig) record() func() []fake.Result {
	var mu sync.Mutex
	var results []fake.Result
	r.Observe(func(result fake.Result) {
		mu.Lock()
		defer mu.Unlock()
		results = append(results, result)
	})
	return func() []fake.Result {
		mu.Lock()
		defer mu.Unlock()
		return results
	}
}

func requireCode(t *testing.T, code string, err error) {
	t.Helper()
	var apiErr smithy.APIError
	require.ErrorAs(t, err, &apiErr)
	require.Equal(t, code, apiErr.ErrorCode(), apiErr.ErrorMessage())
}

func errOf[T any](_ T, err error) error { return err }

func payloads(records []types.Record) (data []string) {
	for _, record := range records {
		data = append(data, string(record.Data))
	}
	return data
}
