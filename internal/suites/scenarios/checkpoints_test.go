package scenarios

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestARefusedCheckpointStopsThatShardOnly(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(10, 100*time.Millisecond)
		c := r.Start("a")
		time.Sleep(2 * time.Second)
		db, table := dynamodb.NewFromConfig(r.Config("")), aws.String("app-leases")
		rows, err := db.Scan(t.Context(), &dynamodb.ScanInput{TableName: table})
		require.NoError(t, err)
		for _, row := range rows.Items {
			if text, _ := json.Marshal(row); bytes.Contains(text, []byte(rig.Shard0)) && row["epoch"] != nil {
				rise := &types.AttributeValueMemberN{Value: "6"}
				// Writing the whole row back would undo a checkpoint that was stored since the scan.
				_, err = db.UpdateItem(t.Context(), &dynamodb.UpdateItemInput{
					TableName:                 table,
					Key:                       map[string]types.AttributeValue{"app": row["app"], "id": row["id"]},
					UpdateExpression:          aws.String("ADD epoch :n"),
					ExpressionAttributeValues: map[string]types.AttributeValue{":n": rise},
				})
				require.NoError(t, err)
			}
		}
		from := time.Now()
		time.Sleep(10 * time.Second)
		require.Equal(t, []error{kinlease.ErrLeaseLost}, c.Errors("Released"))
		assert.Equal(t, map[string]int{rig.Shard0: 1}, r.Moves(from))
		assert.Less(t, r.Pauses(from)[rig.Shard1], rig.Scan+20*time.Millisecond)
		stop()
		r.AwaitAll(5 * time.Second)
	})
}

func TestTheCommitFrequencyBoundsWhatACrashRepeats(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(1, 50*time.Millisecond)
		a := r.Start("a", kinlease.WithCommitFrequency(2*time.Second))
		time.Sleep(7 * time.Second)
		a.Kill()
		stop()
		killed, again := time.Now(), r.RunSuccessor()
		for _, d := range r.Deliveries() {
			if d.Client == "a" && slices.Contains(again, rig.ID(d.Record)) {
				assert.Less(t, killed.Sub(d.At), 2*time.Second+10*time.Millisecond)
			}
		}
		r.AwaitAll(time.Second)
	})
}

func TestManualAcksInAnyOrderStoreOnlyThePrefix(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		a := r.New("a", rig.Manual).Go(nil)
		r.AwaitAll(time.Second)
		for _, id := range []int{9, 3, 1, 1, 7, 0, 2, 5, 0} {
			go r.Deliveries()[id].Ack()
		}
		time.Sleep(time.Millisecond)
		r.Deliveries()[3].Fail(rig.ErrBoom) // the first of Ack and Fail counts
		time.Sleep(2 * rig.Commit)
		require.True(t, a.Running())
		a.Kill()
		assert.Equal(t, rig.Span(4, 10), r.RunSuccessor())
		r.Deliveries()[4].Ack()
		r.Deliveries()[6].Fail(rig.ErrBoom)
	})
}

func TestAManualRecordsContextLastsUntilAckOrFail(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var contexts rig.List[context.Context]
		r.Put(2)
		c := r.New("a", rig.Manual, kinlease.WithDrainTimeout(2*time.Second)).Go(func(ctx context.Context, _ *kinlease.Record) error {
			contexts.Add(ctx)
			return nil
		})
		r.AwaitAll(time.Second)
		r.Deliveries()[0].Ack()
		time.AfterFunc(time.Second, func() { assert.NoError(t, contexts.All()[1].Err(), "a stop does not cancel it") })
		require.ErrorIs(t, c.Stop(), kinlease.ErrDrainTimeout)
		assert.ErrorIs(t, context.Cause(contexts.All()[1]), kinlease.ErrDrainTimeout)
	})
}

func TestAckDoesNothingInAutomaticMode(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		c := r.New("a").Go(func(_ context.Context, record *kinlease.Record) error { record.Ack(); return rig.ErrBoom })
		require.ErrorIs(t, c.Wait(time.Second), rig.ErrBoom)
		assert.Equal(t, []int{0}, r.RunSuccessor())
	})
}

func TestACrashResumesAfterWhatWasAcknowledged(t *testing.T) {
	type crash struct {
		wait   time.Duration
		resume int
	}
	rig.Each(t, map[string]crash{"before a commit": {0, 0}, "after a commit": {rig.CommitWait, 40}}, func(t *testing.T, v crash) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(100)
			a := r.New("a", rig.Manual).Go(rig.AckingIf(func(record *kinlease.Record) bool { return rig.ID(record) < 40 }))
			r.AwaitDeliveries(100, time.Second)
			time.Sleep(v.wait)
			a.Kill()
			r.Start("b")
			r.AwaitDeliveries(200-v.resume, rig.Takeover)
			assert.Equal(t, rig.Span(v.resume, 100), r.IDs()[100:])
		})
	})
}

func TestOnlyTheAcknowledgedPrefixOfEachShardIsStored(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.PutTo(rig.Shard0, "1", "2", "3")
		r.PutTo(rig.Shard1, "1", "2", "3")
		r.Start("a", rig.Manual)
		r.AwaitDeliveries(6, time.Second)
		for _, step := range []struct{ acks, stored [2]int }{
			{acks: [2]int{3, 1}, stored: [2]int{0, 1}},
			{acks: [2]int{1, 3}, stored: [2]int{1, 1}},
			{acks: [2]int{2, 3}, stored: [2]int{3, 1}},
			{acks: [2]int{1, 2}, stored: [2]int{3, 3}},
		} {
			r.DeliveredFrom(rig.Shard0)[step.acks[0]-1].Ack()
			r.DeliveredFrom(rig.Shard1)[step.acks[1]-1].Ack()
			time.Sleep(rig.CommitWait)
			assert.Equal(t, step.stored, [2]int{r.Checkpointed(rig.Shard0), r.Checkpointed(rig.Shard1)}, "after %v", step.acks)
		}
	})
}

func TestAckOrFailAfterTheLeaseMovedIsHarmless(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.PutTo(rig.Shard0, "1", "2")
		r.PutTo(rig.Shard1, "1", "2")
		a := r.Start("a", rig.Manual, kinlease.WithDrainTimeout(time.Second))
		r.AwaitDeliveries(4, time.Second)
		b := r.Start("b", rig.Manual)
		r.AwaitDeliveries(6, 4*time.Second)
		moved := b.Status().Shards[0].ShardID
		r.DeliveredFrom(moved)[0].Ack()
		r.DeliveredFrom(moved)[1].Fail(rig.ErrBoom)
		time.Sleep(rig.CommitWait)
		assert.Zero(t, r.Checkpointed(rig.Shard0)+r.Checkpointed(rig.Shard1))
		assert.True(t, a.Running())
		r.DeliveredFrom(moved)[2].Ack()
		time.Sleep(rig.CommitWait)
		assert.Equal(t, 1, r.Checkpointed(moved))
	})
}
