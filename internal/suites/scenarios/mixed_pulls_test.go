package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestNextDoesNotWaitForAnotherGoroutinesBatch(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		reader := r.New("a", kinlease.WithBatch(500, unlimited, time.Minute)).Pull()
		var pulled rig.List[*kinlease.Record]
		r.Background(func(ctx context.Context) {
			record, err := reader.Next(ctx)
			if err == nil {
				pulled.Add(record)
			}
		})
		time.Sleep(time.Second)
		r.Background(func(ctx context.Context) {
			records, err := reader.NextBatch(ctx)
			if err == nil {
				pulled.Add(records[0])
			}
		})
		time.Sleep(time.Second)
		r.Put(1)
		r.Until(2*rig.Scan, "either has the record", func() bool { return len(pulled.All()) == 1 })
	})
}

func TestBatchesFillAgainOnceNextHasGivenUp(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		reader := r.New("a", kinlease.WithBatch(3, unlimited, time.Minute)).Pull()
		sizes := make(chan int, 1)
		r.Background(func(ctx context.Context) {
			records, _ := reader.NextBatch(ctx)
			sizes <- len(records)
		})
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := reader.Next(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		for range 3 {
			r.Put(1)
			time.Sleep(time.Second)
		}
		assert.Equal(t, 3, <-sizes)
	})
}
