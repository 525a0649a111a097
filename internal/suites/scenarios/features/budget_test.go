package features

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const kibibyte = 1 << 10

func backlog(r *rig.Rig, shards, records, size int) (total int) {
	data := make([]byte, size)
	for i := range shards * records {
		putData(r, kinesis.ShardID(i%shards), data)
	}
	return shards * records
}

func TestFetchingStopsAtTheBudgetAndGoesOnAfterwards(t *testing.T) {
	scenario(t, 6, func(t *testing.T, r *rig.Rig) {
		const budget, reply = 64 * kibibyte, 10 * 1500
		total, fetches := backlog(r, 6, 30, kibibyte), callsTo(r, "GetRecords")
		unblocked := make(chan struct{})
		c := r.New("a", kinlease.WithMaxBufferedBytes(budget), kinlease.WithMaxRecords(10))
		c.Go(func(context.Context, *kinlease.Record) error { <-unblocked; return nil })
		time.Sleep(3 * second)
		fetched := 0
		for _, call := range fetches() {
			fetched += call.Bytes
		}
		assert.LessOrEqual(t, fetched, budget)
		assert.GreaterOrEqual(t, c.Status().BufferedBytes, int64(fetched))
		assert.LessOrEqual(t, c.Status().BufferedBytes, int64(budget+reply))
		assert.Positive(t, fetched)
		close(unblocked)
		awaitDeliveries(r, total)
		require.NoError(t, c.Stop())
		assert.Zero(t, c.Status().BufferedBytes)
	})
}

func TestFanOutRespectsTheBudget(t *testing.T) {
	scenario(t, 4, func(t *testing.T, r *rig.Rig) {
		const budget, record = 32 * kibibyte, 8 * kibibyte
		var events list[rig.Event]
		unblocked := make(chan struct{})
		c := r.New("a", fanOut, kinlease.WithMaxBufferedBytes(budget), tracing(&events))
		c.Go(func(context.Context, *kinlease.Record) error { <-unblocked; return nil })
		time.Sleep(2 * second)
		total := 0
		for range 6 {
			total += backlog(r, 4, 1, record)
			time.Sleep(100 * ms)
		}
		fetched := 0
		for _, e := range events.all() {
			fetched += e.Bytes
		}
		assert.LessOrEqual(t, fetched, budget+record)
		assert.Positive(t, c.Status().BufferedBytes)
		close(unblocked)
		awaitDeliveries(r, total)
		assert.Empty(t, errorsOf(c, "Error"))
	})
}

func TestTheSmallestBudgetDeadlocksNothing(t *testing.T) {
	modes := map[string]func(*rig.Rig, options) *rig.Client{
		"sequential": func(r *rig.Rig, o options) *rig.Client { return r.Start("a", o...) },
		"keyed": func(r *rig.Rig, o options) *rig.Client {
			return r.Start("a", with(o, kinlease.WithKeyConcurrency(4))...)
		},
		"never answering": func(r *rig.Rig, o options) *rig.Client { return r.Start("a", with(o, manual)...) },
		"batches that cannot fill": func(r *rig.Rig, o options) *rig.Client {
			return r.New("a", with(o, kinlease.WithBatch(unlimited, unlimited, time.Hour))...).GoBatch(nil)
		},
	}
	t.Parallel()
	for name, opts := range transports {
		t.Run(name, func(t *testing.T) {
			scenarios(t, 3, modes, func(t *testing.T, r *rig.Rig, start func(*rig.Rig, options) *rig.Client) {
				total := backlog(r, 3, 4, 4*kibibyte)
				start(r, with(opts, kinlease.WithMaxBufferedBytes(1), kinlease.WithDrainTimeout(second)))
				awaitDeliveries(r, total)
				total += backlog(r, 3, 1, 4*kibibyte)
				awaitDeliveries(r, total)
			})
		})
	}
}
