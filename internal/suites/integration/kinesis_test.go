package integration

import (
	"math/big"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	shard0 = "shardId-000000000000"
	shard1 = "shardId-000000000001"
	shard2 = "shardId-000000000002"

	// The MD5 sums of these partition keys lie in the lower and the upper half of the hash space.
	lowKey, highKey = "a", "b"

	invalidArgument = "InvalidArgumentException"
)

var (
	trimHorizon = kinesis.GetShardIteratorInput{ShardIteratorType: types.ShardIteratorTypeTrimHorizon}
	latest      = kinesis.GetShardIteratorInput{ShardIteratorType: types.ShardIteratorTypeLatest}

	hashMiddle = new(big.Int).Lsh(big.NewInt(1), 127)
	lowerHalf  = hashRange(new(big.Int), hashMiddle)
	upperHalf  = hashRange(hashMiddle, new(big.Int).Lsh(hashMiddle, 1))
)

func hashRange(from, below *big.Int) *types.HashKeyRange {
	return &types.HashKeyRange{StartingHashKey: new(from.String()), EndingHashKey: new(new(big.Int).Sub(below, big.NewInt(1)).String())}
}

func atSequence(number *string) kinesis.GetShardIteratorInput {
	return kinesis.GetShardIteratorInput{ShardIteratorType: types.ShardIteratorTypeAtSequenceNumber, StartingSequenceNumber: number}
}

func afterSequence(number *string) kinesis.GetShardIteratorInput {
	return kinesis.GetShardIteratorInput{ShardIteratorType: types.ShardIteratorTypeAfterSequenceNumber, StartingSequenceNumber: number}
}

func atTime(at time.Time) kinesis.GetShardIteratorInput {
	return kinesis.GetShardIteratorInput{ShardIteratorType: types.ShardIteratorTypeAtTimestamp, Timestamp: &at}
}

func shardIDs(shards []types.Shard) (ids []string) {
	for _, shard := range shards {
		ids = append(ids, *shard.ShardId)
	}
	return ids
}

func TestKinesisDescribesAndRoutes(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		s := newTestStream(t, b, 2)
		summary := s.summary()
		assert.Equal(t, int32(2), *summary.OpenShardCount)
		assert.Equal(t, int32(24), *summary.RetentionPeriodHours)
		assert.Regexp(t, `^arn:aws[a-z-]*:kinesis:`+b.config.Region+`:\d{12}:stream/`+*s.name+`$`, *summary.StreamARN)
		assert.WithinDuration(t, time.Now(), *summary.StreamCreationTimestamp, time.Hour)

		listed, err := s.client.ListShards(t.Context(), &kinesis.ListShardsInput{StreamARN: summary.StreamARN})
		require.NoError(t, err)
		require.Equal(t, []string{shard0, shard1}, shardIDs(listed.Shards))
		lower, upper := listed.Shards[0].HashKeyRange, listed.Shards[1].HashKeyRange
		assert.Equal(t, lowerHalf.StartingHashKey, lower.StartingHashKey)
		assert.Equal(t, upperHalf.EndingHashKey, upper.EndingHashKey)
		b.expect(t, evenHashRanges, *lower.EndingHashKey == *lowerHalf.EndingHashKey && *upper.StartingHashKey == *upperHalf.StartingHashKey)

		assert.Equal(t, shard0, *s.put(lowKey, "low")[0].ShardId)
		assert.Equal(t, shard1, *s.put(highKey, "high")[0].ShardId)
		explicit, err := s.client.PutRecord(t.Context(), &kinesis.PutRecordInput{
			StreamName: s.name, PartitionKey: new(lowKey), ExplicitHashKey: upperHalf.StartingHashKey, Data: []byte("explicit"),
		})
		require.NoError(t, err)
		assert.Equal(t, shard1, *explicit.ShardId)

		byARN := trimHorizon
		byARN.StreamARN = summary.StreamARN
		assert.Equal(t, []string{"high", "explicit"}, s.read(shard1, byARN))
	})
}

func TestKinesisPollsInPages(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		s := newTestStream(t, b, 1)
		written := s.put(lowKey, "1", "\x00\xff", "3")
		start := s.iterator(shard0, trimHorizon)

		first := s.get(start, 2)
		require.Equal(t, []string{"1", "\x00\xff"}, payloads(first))
		for i, record := range first.Records {
			assert.Equal(t, *written[i].SequenceNumber, *record.SequenceNumber)
			assert.Regexp(t, `^[1-9]\d{55}$`, *record.SequenceNumber)
			assert.Less(t, *record.SequenceNumber, *written[i+1].SequenceNumber)
			assert.Equal(t, lowKey, *record.PartitionKey)
			assert.WithinDuration(t, time.Now(), *record.ApproximateArrivalTimestamp, time.Hour)
		}
		assert.Equal(t, payloads(first), payloads(s.get(start, 2)), "an iterator can be used again")

		second := s.get(first.NextShardIterator, 2)
		assert.Equal(t, []string{"3"}, payloads(second))

		idle := s.get(second.NextShardIterator, 2)
		assert.Empty(t, idle.Records)
		assert.Equal(t, new(int64(0)), idle.MillisBehindLatest)

		s.put(lowKey, "4")
		assert.Equal(t, []string{"4"}, payloads(s.get(idle.NextShardIterator, 2)))
	})
}

func TestKinesisStartPositions(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		s := newTestStream(t, b, 1)
		written := s.put(lowKey, "1", "2", "3")
		assert.Equal(t, []string{"2", "3"}, s.read(shard0, atSequence(written[1].SequenceNumber)))
		assert.Equal(t, []string{"3"}, s.read(shard0, afterSequence(written[1].SequenceNumber)))
		assert.Empty(t, s.read(shard0, afterSequence(written[2].SequenceNumber)))
		assert.Equal(t, []string{"1", "2", "3"}, s.read(shard0, atTime(time.Now().Add(-48*time.Hour))))

		// Times are rounded on the wire, so this one is kept clear of the arrivals on either side.
		between := s.get(s.iterator(shard0, trimHorizon), 3).Records[2].ApproximateArrivalTimestamp.Add(10 * time.Millisecond)
		if b.name == localStack || b.name == otherLocalStack { // it cuts AT_TIMESTAMP to the second
			between = between.Truncate(time.Second).Add(time.Second)
		}
		waitUntil(t, "the clock has moved on", func() bool { return time.Since(between) > 10*time.Millisecond })
		tip := s.iterator(shard0, latest)
		s.put(lowKey, "4")
		assert.Equal(t, []string{"4"}, payloads(s.get(tip, 100)))
		assert.Equal(t, []string{"4"}, s.read(shard0, atTime(between)))
	})
}

func TestKinesisListsShardsInPages(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		s := newTestStream(t, b, 3)
		first, err := s.client.ListShards(t.Context(), &kinesis.ListShardsInput{StreamName: s.name, MaxResults: aws.Int32(2)})
		require.NoError(t, err)
		assert.Equal(t, []string{shard0, shard1}, shardIDs(first.Shards))
		require.NotNil(t, first.NextToken)

		_, err = s.client.ListShards(t.Context(), &kinesis.ListShardsInput{StreamName: s.name, NextToken: first.NextToken})
		assert.Equal(t, invalidArgument, errorCode(err), "a token must come alone")

		second, err := s.client.ListShards(t.Context(), &kinesis.ListShardsInput{NextToken: first.NextToken})
		require.NoError(t, err)
		assert.Equal(t, []string{shard2}, shardIDs(second.Shards))
		assert.Nil(t, second.NextToken)
	})
}

func TestKinesisSplit(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		s := newTestStream(t, b, 1)
		written := s.put(highKey, "1", "2", "3")
		s.split(shard0, hashMiddle)
		assert.Equal(t, shard2, *s.put(highKey, "4")[0].ShardId)

		shards := s.shards()
		require.Equal(t, []string{shard0, shard1, shard2}, shardIDs(shards))
		assert.NotNil(t, shards[0].SequenceNumberRange.EndingSequenceNumber)
		for _, child := range shards[1:] {
			assert.Equal(t, new(shard0), child.ParentShardId)
			assert.Nil(t, child.AdjacentParentShardId)
			assert.Nil(t, child.SequenceNumberRange.EndingSequenceNumber)
		}
		open, err := s.client.ListShards(t.Context(), &kinesis.ListShardsInput{
			StreamName: s.name, ShardFilter: &types.ShardFilter{Type: types.ShardFilterTypeAtLatest},
		})
		require.NoError(t, err)
		assert.Equal(t, []string{shard1, shard2}, shardIDs(open.Shards))

		wantChildren := []types.ChildShard{
			{ShardId: new(shard1), ParentShards: []string{shard0}, HashKeyRange: lowerHalf},
			{ShardId: new(shard2), ParentShards: []string{shard0}, HashKeyRange: upperHalf},
		}
		read, children := s.readToEnd(shard0, trimHorizon)
		assert.Equal(t, []string{"1", "2", "3"}, read)
		assert.ElementsMatch(t, wantChildren, children)
		for _, end := range []kinesis.GetShardIteratorInput{latest, afterSequence(written[2].SequenceNumber)} {
			read, children = s.readToEnd(shard0, end)
			assert.Empty(t, read, end.ShardIteratorType)
			assert.ElementsMatch(t, wantChildren, children, end.ShardIteratorType)
		}
		assert.Equal(t, []string{"4"}, s.read(shard2, trimHorizon))
	})
}

func TestKinesisMerge(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		s := newTestStream(t, b, 2)
		s.put(lowKey, "before")
		_, err := s.client.MergeShards(t.Context(), &kinesis.MergeShardsInput{
			StreamName: s.name, ShardToMerge: new(shard0), AdjacentShardToMerge: new(shard1),
		})
		require.NoError(t, err)
		s.waitActive()
		s.put(lowKey, "low")
		s.put(highKey, "high")

		shards := s.shards()
		require.Len(t, shards, 3)
		assert.Equal(t, new(shard0), shards[2].ParentShardId)
		assert.Equal(t, new(shard1), shards[2].AdjacentParentShardId)
		assert.Equal(t, int32(1), *s.summary().OpenShardCount)

		for parent, want := range map[string][]string{shard0: {"before"}, shard1: nil} {
			read, children := s.readToEnd(parent, trimHorizon)
			assert.Equal(t, want, read)
			require.Len(t, children, 1)
			assert.Equal(t, shard2, *children[0].ShardId)
			assert.ElementsMatch(t, []string{shard0, shard1}, children[0].ParentShards)
		}
		assert.Equal(t, []string{"low", "high"}, s.read(shard2, trimHorizon))
	})
}

func TestKinesisErrors(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		s := newTestStream(t, b, 2)
		getRecords := func(in kinesis.GetRecordsInput) string {
			_, err := s.client.GetRecords(t.Context(), &in, withoutRetries)
			return errorCode(err)
		}
		getIterator := func(shard string, position kinesis.GetShardIteratorInput) string {
			_, err := s.tryIterator(shard, position)
			return errorCode(err)
		}

		_, err := s.client.DescribeStreamSummary(t.Context(), &kinesis.DescribeStreamSummaryInput{StreamName: new(*s.name + "-missing")})
		assert.Equal(t, notFound, errorCode(err))
		_, err = s.client.ListShards(t.Context(), &kinesis.ListShardsInput{StreamName: new(*s.name + "-missing")})
		assert.Equal(t, notFound, errorCode(err))
		assert.Equal(t, notFound, getIterator(shard2, trimHorizon))
		assert.Equal(t, invalidArgument, getIterator(shard0, atSequence(nil)))

		foreign := s.put(highKey, "1")[0].SequenceNumber
		b.expect(t, foreignSequenceNumber, getIterator(shard0, afterSequence(foreign)) == invalidArgument)
		future := atTime(time.Now().Add(time.Hour))
		assert.Equal(t, invalidArgument, getIterator(shard1, future))
		b.expect(t, futureTimestamp, getIterator(shard0, future) == invalidArgument)

		iterator := s.iterator(shard0, trimHorizon)
		assert.Contains(t, []string{invalidArgument, validation}, getRecords(kinesis.GetRecordsInput{ShardIterator: iterator, Limit: aws.Int32(10_001)}))
		s.pace()
		for range 5 {
			assert.Equal(t, succeeded, getRecords(kinesis.GetRecordsInput{ShardIterator: iterator}))
		}
		b.expect(t, readQuota, getRecords(kinesis.GetRecordsInput{ShardIterator: iterator}) == "ProvisionedThroughputExceededException")
	})
}
