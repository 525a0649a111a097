package scenarios

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// A quarter of the default budget, with a quarter of the data, keeps these tests cheap.
const (
	heldShards, heldBacklog = 12, 4 << 20
	heldBudget              = 64 << 20
)

var healthyShard = kinesis.ShardID(heldShards)

func isHeld(record *kinlease.Record) bool { return record.ShardID != healthyShard }

func isHealthy(record *kinlease.Record) bool { return !isHeld(record) }

// waysToHold each start a client whose application holds up every shard but healthyShard.
var waysToHold = map[string]func(*rig.Rig) *rig.Client{
	"a blocked handler": func(r *rig.Rig) *rig.Client {
		blocked, _ := r.Blocking(isHeld)
		return r.New("a").Go(blocked)
	},
	"a slow handler": func(r *rig.Rig) *rig.Client {
		return r.New("a").Go(func(ctx context.Context, record *kinlease.Record) error {
			if isHeld(record) {
				select {
				case <-time.After(20 * time.Second):
				case <-kinlease.Draining(ctx):
				}
			}
			return nil
		})
	},
	"key concurrency": func(r *rig.Rig) *rig.Client {
		blocked, _ := r.Blocking(isHeld)
		return r.New("a", kinlease.WithKeyConcurrency(8)).Go(blocked)
	},
	"batches": func(r *rig.Rig) *rig.Client {
		blocked, _ := r.Blocking(isHeld)
		return r.New("a").GoBatch(func(ctx context.Context, records []*kinlease.Record) error {
			return blocked(ctx, records[0])
		})
	},
	"unanswered records": func(r *rig.Rig) *rig.Client {
		return r.New("a", rig.Manual, kinlease.WithMaxUnacked(5)).Go(rig.AckingIf(isHealthy))
	},
}

func putSized(r *rig.Rig, shard string, bytes, size int) (records int) {
	data := make([]byte, size)
	for range bytes / size {
		r.PutBytes(shard, data)
	}
	return bytes / size
}

func holdingOptions() []kinlease.Option {
	return []kinlease.Option{
		kinlease.WithMaxBufferedBytes(heldBudget), kinlease.WithImmediateRescan(),
		kinlease.WithDrainTimeout(time.Second), kinlease.WithAckTimeout(time.Hour),
	}
}

// requireHealthyShardKeepsUp wants 4 MiB in 20 s, which a shard that is served only now and then does not reach.
func requireHealthyShardKeepsUp(r *rig.Rig, c *rig.Client, size int) {
	total := putSized(r, healthyShard, 4<<20, size)
	r.Until(20*time.Second, "the healthy shard has caught up", func() bool {
		assert.LessOrEqual(r.T, c.Status().BufferedBytes, int64(heldBudget/2))
		return len(r.DeliveredFrom(healthyShard)) >= total
	})
	put := r.Records(healthyShard)
	for i, delivery := range r.DeliveredFrom(healthyShard) {
		assert.Equal(r.T, put[i].Sequence, delivery.SequenceNumber)
	}
}

func TestHeldShardsOfLargeRecordsStarveNoOther(t *testing.T) {
	rig.Each(t, waysToHold, func(t *testing.T, hold func(*rig.Rig) *rig.Client) {
		rig.ScenarioPerTransport(t, heldShards+1, func(_ *testing.T, r *rig.Rig) {
			const size = 100_000
			r.Options = append(r.Options, holdingOptions()...)
			for i := range heldShards {
				putSized(r, kinesis.ShardID(i), heldBacklog, size)
			}
			c := hold(r)
			time.Sleep(25 * time.Second)
			requireHealthyShardKeepsUp(r, c, size)
		})
	})
}

// Each shard falls behind while the budget still has room to spare for it.
func TestShardsThatAreHeldOneAfterAnotherStarveNoOther(t *testing.T) {
	sizes := map[string]int{}
	for _, size := range []int{20_000, 500_000} {
		sizes[fmt.Sprint(size, " bytes")] = size
	}
	rig.Each(t, sizes, func(t *testing.T, size int) {
		rig.ScenarioPerTransport(t, heldShards+1, func(_ *testing.T, r *rig.Rig) {
			r.Options = append(r.Options, holdingOptions()...)
			c := waysToHold["batches"](r)
			for i := range heldShards {
				time.Sleep(3 * time.Second)
				putSized(r, kinesis.ShardID(i), 2*heldBacklog, size)
			}
			time.Sleep(15 * time.Second)
			requireHealthyShardKeepsUp(r, c, size)
		})
	})
}

// One record of each held shard is more than the budget can take.
func TestSmallRecordsPassWhenLargeOnesHaveFilledTheBudget(t *testing.T) {
	rig.ScenarioPerTransport(t, heldShards+1, func(_ *testing.T, r *rig.Rig) {
		r.Options = append(r.Options, holdingOptions()...)
		for i := range heldShards {
			putSized(r, kinesis.ShardID(i), 3<<20, 3<<20)
		}
		waysToHold["a blocked handler"](r)
		time.Sleep(25 * time.Second)
		total := putSized(r, healthyShard, 100_000, 1000)
		r.Until(2*time.Second, "the healthy shard delivers", func() bool {
			return len(r.DeliveredFrom(healthyShard)) == total
		})
	})
}

func TestShardsThatWaitForMemoryAreNamedWhileSmallRecordsPass(t *testing.T) {
	rig.ScenarioPerTransport(t, heldShards+1, func(t *testing.T, r *rig.Rig) {
		r.Options = append(r.Options, holdingOptions()...)
		for i := range heldShards {
			putSized(r, kinesis.ShardID(i), 3<<20, 3<<20)
		}
		c := waysToHold["a blocked handler"](r)
		for range 250 {
			r.PutTo(healthyShard, "small")
			time.Sleep(200 * time.Millisecond)
		}
		named := map[string]bool{}
		for _, trouble := range c.Status().Trouble {
			named[trouble.ShardID] = true
		}
		assert.Len(t, named, heldShards)
		assert.NotEmpty(t, r.ErrorsContaining("WithMaxBufferedBytes"))
	})
}

func TestHeldShardsCutNoOtherShardsBatchesShort(t *testing.T) {
	rig.ScenarioPerTransport(t, heldShards+1, func(t *testing.T, r *rig.Rig) {
		const batch = 10
		r.Options = append(r.Options, holdingOptions()...)
		for i := range heldShards {
			putSized(r, kinesis.ShardID(i), heldBacklog, 100_000)
		}
		var first atomic.Int64
		blocked, _ := r.Blocking(isHeld)
		c := r.New("a", kinlease.WithBatch(batch, unlimited, time.Minute))
		c.GoBatch(func(ctx context.Context, records []*kinlease.Record) error {
			if isHealthy(records[0]) {
				first.CompareAndSwap(0, int64(len(records)))
			}
			return blocked(ctx, records[0])
		})
		time.Sleep(25 * time.Second)
		for range batch {
			r.PutTo(healthyShard, "small")
			time.Sleep(time.Second)
		}
		assert.EqualValues(t, batch, first.Load())
	})
}
