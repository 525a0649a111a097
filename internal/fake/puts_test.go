package fake_test

import (
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	engine "github.com/kinlease/kinlease/internal/fake/kinesis"
)

func TestThePutLimitsCountKeys(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		name := new("small")
		create := &kinesis.CreateStreamInput{StreamName: name, ShardCount: new(int32(1))}
		_, err := r.client.CreateStream(t.Context(), create)
		require.NoError(t, err)
		put := func(records ...types.PutRecordsRequestEntry) error {
			return errOf(r.client.PutRecords(t.Context(), &kinesis.PutRecordsInput{StreamName: name, Records: records}))
		}
		largest := types.PutRecordsRequestEntry{PartitionKey: new("k"), Data: make([]byte, 1<<20-1)}
		longerKey := types.PutRecordsRequestEntry{PartitionKey: new("kk"), Data: largest.Data}
		onlyAKey := types.PutRecordsRequestEntry{PartitionKey: new("k"), Data: []byte{}}
		full := slices.Repeat([]types.PutRecordsRequestEntry{largest}, 10)

		require.NoError(t, put(onlyAKey))
		require.NoError(t, put(full...))
		requireCode(t, "ValidationException", put(longerKey))
		requireCode(t, invalid, put(append(full, onlyAKey)...))
		held, err := r.Kinesis.Records(*name, firstShard)
		require.NoError(t, err)
		assert.Len(t, held, 11)
	})
}

func TestAStreamThatIgnoresKeysNeedsNone(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		require.NoError(t, r.Kinesis.SetDistribution(stream, "AUTO"))
		_, err := r.client.PutRecord(t.Context(), &kinesis.PutRecordInput{StreamName: new(stream), Data: []byte("x")})
		require.NoError(t, err)
		assert.Len(t, r.held(), 1)

		_, err = r.Kinesis.Split(stream, firstShard)
		require.NoError(t, err)
		pinned := types.PutRecordsRequestEntry{PartitionKey: new("k"), ExplicitHashKey: new("1"), Data: []byte("x")}
		in := &kinesis.PutRecordsInput{StreamName: new(stream), Records: []types.PutRecordsRequestEntry{pinned, pinned}}
		out, err := r.client.PutRecords(t.Context(), in)
		require.NoError(t, err)
		assert.NotEqual(t, *out.Records[0].ShardId, *out.Records[1].ShardId, "the hash key is ignored too")
	})
}

func TestADryRunPutsNothing(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		in := &kinesis.PutRecordInput{
			StreamName: new(stream), PartitionKey: new("k"), Data: []byte("x"), DryRun: new(true),
		}
		requireCode(t, "DryRunOperationException", errOf(r.client.PutRecord(t.Context(), in)))
		assert.Empty(t, r.held())
	})
}

// This is not in the conformance suite, since kinesis-local answers it with a server error.
func TestOrderingAfterWhatIsNoSequenceNumberIsRefused(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		_, err := r.client.PutRecord(t.Context(), &kinesis.PutRecordInput{
			StreamName: new(stream), PartitionKey: new("k"), Data: []byte("x"),
			SequenceNumberForOrdering: new("latest"),
		})
		requireCode(t, "ValidationException", err)
	})
}

// Go's SDK does not send such a request, but a client in another process may.
func TestARecordWithoutDataIsRefused(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		request := engine.Parse("PutRecord", []byte(`{"StreamName":"orders","PartitionKey":"k"}`))
		assert.Equal(t, "ValidationException", r.Kinesis.Handle(request).Code)
	})
}
