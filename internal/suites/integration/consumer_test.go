//go:build integration

package integration

import (
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

// Members checkpoint only when they release a shard, unless a test says otherwise.
// So a handover that lost its last write would repeat records.

func TestConsumersShareAndHandOver(t *testing.T) {
	f := newFleet(t, 4)
	first := f.start()
	f.awaitHolding([]int{4}, first)
	f.awaitData(f.produced...)

	second, third := f.start(), f.start()
	f.awaitHolding([]int{2, 1, 1}, first, second, third)

	f.produce()
	require.True(t, first.Status().Leader)
	f.shutdown(first)
	f.awaitHolding([]int{2, 2}, second, third)

	f.produce()
	second.cancel()
	f.awaitHolding([]int{4}, third)
	f.produce()
	f.expectEachOnceInOrder(third)
}

func TestConsumerTakesOverFromACrashedLeader(t *testing.T) {
	f := newFleet(t, 2)
	f.produce()
	first := f.start()
	f.expectEachOnceInOrder(first)
	require.EqualValues(t, fleetKeys, first.checkpoints.Load())

	doomed := f.start(kinlease.WithClientRecordMaxAge(6*time.Second), kinlease.WithDrainTimeout(time.Second))
	f.produce()
	f.awaitData(f.produced...)
	doomed.crash()

	f.produce()
	successor := f.start(kinlease.WithCommitFrequency(200 * time.Millisecond))
	waitUntil(t, "the successor has checkpointed everything", func() bool { return successor.checkpoints.Load() >= 2*fleetKeys })
	sinceCheckpoint := f.produced[fleetKeys : 2*fleetKeys]
	assert.ElementsMatch(t, slices.Concat(f.produced, sinceCheckpoint), f.data())
}

func TestConsumersFollowASplitAndAMerge(t *testing.T) {
	f := newFleet(t, 1)
	first, second := f.start(), f.start()
	f.awaitHolding([]int{1, 0}, first, second)

	f.produce()
	f.split(shard0, hashMiddle)
	f.awaitHolding([]int{1, 1}, first, second)

	// One parent of the merge falls behind, and the child must wait for it.
	second.Pause()
	f.produce()
	f.produce()
	_, err := f.client.MergeShards(t.Context(), &kinesis.MergeShardsInput{
		StreamName: f.name, ShardToMerge: new(shard1), AdjacentShardToMerge: new(shard2),
	})
	require.NoError(t, err)
	f.waitActive()
	f.awaitHolding([]int{1, 0}, first, second)
	f.produce()
	time.Sleep(time.Second) // time enough for a child that did not wait to be read
	second.Resume()
	f.produce()
	f.expectEachOnceInOrder(first, second)
}

func TestConsumerReadsAStreamByARN(t *testing.T) {
	f := newFleet(t, 1)
	f.produce()
	f.expectEachOnceInOrder(f.start())

	// The name and the ARN lead to the same checkpoints.
	f.stream = *f.summary().StreamARN
	f.produce()
	f.expectEachOnceInOrder(f.start())
	assert.Equal(t, *f.name, f.records()[fleetKeys].Stream)
}

func TestLatestSurvivesARestartBeforeAnyRecord(t *testing.T) {
	f := newFleet(t, 1)
	f.put(lowKey, "old")
	time.Sleep(2 * time.Second) // Latest is known only to the second, by the server's clock
	fromLatest := kinlease.WithStartPosition(kinlease.Latest())
	first := f.start(fromLatest)
	waitUntil(t, "the shard has been scanned", func() bool {
		shards := first.Status().Shards
		return len(shards) == 1 && !shards[0].LastFetch.IsZero()
	})
	f.shutdown(first)

	f.produce()
	time.Sleep(2 * time.Second) // so that a new Latest would miss these records
	f.expectEachOnceInOrder(f.start(fromLatest))
}

func TestConsumerResumesInsideAKPLAggregate(t *testing.T) {
	f := newFleet(t, 1)
	file, err := os.ReadFile("../../kinesis/kpl/testdata/aggregates.json")
	require.NoError(t, err)
	type sample struct {
		Name      string
		Aggregate []byte
	}
	var samples []sample
	require.NoError(t, json.Unmarshal(file, &samples))
	threeRecords := samples[slices.IndexFunc(samples, func(s sample) bool { return s.Name == "repeated keys" })]
	f.put(lowKey, string(threeRecords.Aggregate), "plain")

	manual := f.start(kinlease.WithManualCheckpointing(), kinlease.WithDrainTimeout(time.Second),
		kinlease.WithCommitFrequency(200*time.Millisecond), kinlease.WithClientRecordMaxAge(6*time.Second))
	f.awaitData("plain")
	f.records()[0].Ack()
	waitUntil(t, "the first record is checkpointed", func() bool { return manual.checkpoints.Load() == 1 })
	manual.crash()

	f.start()
	waitUntil(t, "the rest comes again", func() bool { return len(f.data()) >= 7 })
	assert.Equal(t, []string{"first", "second", "third", "plain", "second", "third", "plain"}, f.data())
	resumed := f.records()[4]
	assert.Equal(t, "b", resumed.PartitionKey)
	assert.Equal(t, 1, resumed.SubSequenceNumber)
}
