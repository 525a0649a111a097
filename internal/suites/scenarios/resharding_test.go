package scenarios

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestChildrenWaitForTheirParentsLastAck(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		c := r.New("a", rig.Manual).Go(nil)
		r.AwaitAll(5 * time.Second)
		r.Merge(rig.Shard0, rig.Shard1)
		r.Put(5)
		for _, d := range r.Deliveries()[1:] {
			d.Ack()
		}
		time.Sleep(3 * time.Second)
		require.Len(t, r.Deliveries(), 20)
		r.Deliveries()[0].Ack()
		assert.Zero(t, r.AwaitAll(1500*time.Millisecond))
		assert.Equal(t, []error{kinlease.ErrShardEnded, kinlease.ErrShardEnded}, c.Errors("Released"))
		for _, d := range r.Deliveries() {
			d.Ack()
		}
	})
}

func TestChildrenWaitForTheParentsLastAcknowledgement(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.PutTo(rig.Shard0, "first", "last")
		low, high := r.Split(rig.Shard0)
		r.PutTo(low, "child")
		r.PutTo(high, "child")
		allButLast := rig.AckingIf(func(record *kinlease.Record) bool { return string(record.Data) != "last" })
		a := r.New("a", rig.Manual).Go(allButLast)
		r.AwaitDeliveries(2, 3*time.Second)
		time.Sleep(2 * time.Second)
		a.Kill()
		r.New("b", rig.Manual).Go(allButLast)
		r.AwaitDeliveries(3, rig.Takeover)
		time.Sleep(2 * time.Second)
		require.Equal(t, []string{"first", "last", "last"}, r.Payloads(""))
		r.Deliveries()[2].Ack()
		r.AwaitDeliveries(5, 2*rig.Check)
		assert.Equal(t, []string{"last", "child", "child"}, r.Payloads("b"))
	})
}

func TestASplitAfterTheLeadersDeathIsRead(t *testing.T) {
	rig.Each(t, map[string]int{"of its shard": 0, "of a follower's": 1}, func(t *testing.T, holder int) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			fleet, stop := r.StartBusyFleet(2, 2)
			parent := fleet[holder].Status().Shards[0].ShardID
			fleet[0].Kill()
			low, high := r.Split(parent)
			t.Log(r.Until(rig.Takeover+2*rig.Check, "both children deliver", func() bool {
				return len(r.DeliveredFrom(low)) > 0 && len(r.DeliveredFrom(high)) > 0
			}))
			stop()
			r.AwaitAll(time.Second)
		})
	})
}

func TestAParentsBacklogComesBeforeItsChildren(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		a := r.Start("a")
		r.AwaitAll(3 * time.Second)
		require.NoError(t, a.Stop())
		r.Put(1000)
		r.Split(rig.Shard0)
		r.Put(100)
		time.Sleep(time.Minute)
		r.Start("b", kinlease.WithMaxRecords(200))
		r.Start("c", kinlease.WithMaxRecords(200))
		r.AwaitExactlyOnce(10 * time.Second)
		assert.Equal(t, rig.Span(0, 1001), r.IDs()[:1001])
	})
}

func TestAKeyStaysInOrderThroughASplitAndAMerge(t *testing.T) {
	// The keys hash to different halves, so the slow parent is once the child's parent and once its adjacent parent.
	rig.Each(t, map[string]string{"lower half": "a", "upper half": "b"}, func(t *testing.T, key string) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			next := 0
			put := func() (shard string) {
				for range 10 {
					var err error
					shard, _, err = r.Kinesis.Put(rig.Stream, key, []byte(strconv.Itoa(next)))
					require.NoError(t, err)
					next++
				}
				return shard
			}
			r.StartFleet(2, 1, func(_ context.Context, record *kinlease.Record) error {
				if id := rig.ID(record); id >= 10 && id < 20 {
					time.Sleep(400 * time.Millisecond)
				}
				return nil
			})
			put()
			low, high := r.Split(rig.Shard0)
			require.Equal(t, map[string]string{"a": low, "b": high}[key], put())
			r.Settle(2)
			require.NotSame(t, r.Owner(low), r.Owner(high))
			r.Merge(low, high)
			put()
			r.AwaitDeliveries(30, 15*time.Second)
			assert.Equal(t, rig.Span(0, 30), r.IDs())
			assert.GreaterOrEqual(t, r.Deliveries()[20].At.Sub(r.Deliveries()[19].At), 400*time.Millisecond, "the child overlapped its parent")
		})
	})
}
