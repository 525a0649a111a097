package fake_test

import (
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	engine "github.com/kinlease/kinlease/internal/fake/kinesis"
)

const (
	middleHash = "170141183460469231731687303715884105728"
	lastHash   = "340282366920938463463374607431768211455"
)

func (r *rig) list(filter *types.ShardFilter) (shards []types.Shard) {
	for in := (&kinesis.ListShardsInput{StreamName: aws.String(stream), ShardFilter: filter}); ; {
		out, err := r.client.ListShards(r.t.Context(), in)
		require.NoError(r.t, err)
		shards = append(shards, out.Shards...)
		if out.NextToken == nil {
			return shards
		}
		in = &kinesis.ListShardsInput{NextToken: out.NextToken}
	}
}

func TestSplitAndMerge(t *testing.T) {
	inVirtualTime(t, unlimited, func(t *testing.T, r *rig) {
		name, lower, upper := aws.String(stream), engine.ShardID(1), engine.ShardID(2)
		r.put("last")
		split := &kinesis.SplitShardInput{StreamName: name, ShardToSplit: aws.String(firstShard), NewStartingHashKey: aws.String(middleHash)}
		require.NoError(t, errOf(r.client.SplitShard(t.Context(), split)))
		requireCode(t, invalid, errOf(r.client.SplitShard(t.Context(), split)))

		end := r.read(r.oldest())
		assert.Equal(t, []string{"last"}, payloads(end.Records))
		assert.Nil(t, end.NextShardIterator)
		require.Len(t, end.ChildShards, 2)
		assert.Equal(t, []string{firstShard}, end.ChildShards[1].ParentShards)
		assert.Equal(t, middleHash, *end.ChildShards[1].HashKeyRange.StartingHashKey)

		// The MD5 of "a" begins with 0c and that of "b" with 92.
		put, err := r.client.PutRecords(t.Context(), &kinesis.PutRecordsInput{StreamName: name, Records: []types.PutRecordsRequestEntry{
			{PartitionKey: aws.String("a"), Data: []byte{1}},
			{PartitionKey: aws.String("b"), Data: []byte{2}},
			{PartitionKey: aws.String("a"), Data: []byte{3}, ExplicitHashKey: aws.String(middleHash)},
		}})
		require.NoError(t, err)
		for i, want := range []string{lower, upper, upper} {
			assert.Equal(t, want, *put.Records[i].ShardId)
		}

		require.NoError(t, errOf(r.client.MergeShards(t.Context(),
			&kinesis.MergeShardsInput{StreamName: name, ShardToMerge: &upper, AdjacentShardToMerge: &lower})))
		shards := r.list(nil)
		require.Len(t, shards, 4)
		assert.Greater(t, *shards[2].SequenceNumberRange.EndingSequenceNumber, *put.Records[2].SequenceNumber)
		child := shards[3]
		assert.Equal(t, []string{upper, lower}, []string{*child.ParentShardId, *child.AdjacentParentShardId})
		assert.Equal(t, []string{"0", lastHash}, []string{*child.HashKeyRange.StartingHashKey, *child.HashKeyRange.EndingHashKey})
		assert.Nil(t, child.SequenceNumberRange.EndingSequenceNumber)
	})
}

func TestOnlyNeighboursMerge(t *testing.T) {
	r := newRig(t, unlimited)
	halves := r.split(firstShard)
	quarters := r.split(halves[1])
	require.ErrorContains(t, errOf(r.Kinesis.Merge(stream, halves[0], quarters[1])), "not adjacent")
	require.NoError(t, errOf(r.Kinesis.Merge(stream, halves[0], quarters[0])))
}

func TestListingPages(t *testing.T) {
	inVirtualTime(t, fake.Options{Kinesis: engine.Options{PageShards: 2}}, func(t *testing.T, r *rig) {
		r.split(r.split(firstShard)[0])
		assert.Len(t, r.list(nil), 5)
		assert.Len(t, r.list(&types.ShardFilter{Type: "AT_LATEST"}), 3)

		page, err := r.client.ListShards(t.Context(), &kinesis.ListShardsInput{StreamName: aws.String(stream)})
		require.NoError(t, err)
		assert.Len(t, page.Shards, 2)
		requireCode(t, invalid, errOf(r.client.ListShards(t.Context(), &kinesis.ListShardsInput{NextToken: page.NextToken, StreamName: aws.String(stream)})))
		time.Sleep(301 * time.Second)
		requireCode(t, "ExpiredNextTokenException", errOf(r.client.ListShards(t.Context(), &kinesis.ListShardsInput{NextToken: page.NextToken})))
	})
}

func TestClosedShardsExpire(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.Kinesis.SetRetention(stream, time.Hour))
		r.split(firstShard)
		time.Sleep(time.Hour)
		assert.Len(t, r.list(nil), 3)
		time.Sleep(time.Second)
		shards := r.list(nil)
		require.Len(t, shards, 2)
		assert.Equal(t, firstShard, *shards[0].ParentShardId)
		requireCode(t, notFound, errOf(r.seek(atTime(time.Now()))))
	})
}

func TestListingsCanBeAltered(t *testing.T) {
	r := newRig(t, unlimited)
	r.split(firstShard)
	r.Kinesis.AlterListings(func(_ string, shards []engine.Shard) []engine.Shard {
		shards[0].LastSequence = ""
		return slices.Delete(shards, 1, 2)
	})
	altered := r.list(nil)
	require.Len(t, altered, 2)
	assert.Nil(t, altered[0].SequenceNumberRange.EndingSequenceNumber)
	r.Kinesis.AlterListings(nil)
	assert.NotNil(t, r.list(nil)[0].SequenceNumberRange.EndingSequenceNumber)
}

func TestStreamStatus(t *testing.T) {
	r := newRig(t, unlimited)
	require.NoError(t, r.Kinesis.SetStatus(stream, "UPDATING"))
	summary, err := r.client.DescribeStreamSummary(t.Context(), &kinesis.DescribeStreamSummaryInput{StreamName: aws.String(stream)})
	require.NoError(t, err)
	assert.Equal(t, types.StreamStatusUpdating, summary.StreamDescriptionSummary.StreamStatus)
	r.read(r.oldest())
	require.NoError(t, r.Kinesis.SetStatus(stream, "CREATING"))
	requireCode(t, inUse, errOf(r.client.ListShards(t.Context(), &kinesis.ListShardsInput{StreamName: aws.String(stream)})))
}
