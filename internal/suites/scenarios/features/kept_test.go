package features

import (
	"bytes"
	"context"
	"encoding/binary"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// A quick handler with a backlog is when memory is reused.
func TestKeptDataStaysIntactWhileCatchingUp(t *testing.T) {
	const records, keepEvery = 8000, 100
	payload := func(i int) []byte { return bytes.Repeat(binary.BigEndian.AppendUint32(nil, uint32(i)), 1000+i%7) }
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		for i := range records {
			_, err := r.Kinesis.PutToShard(rig.Stream, kinesis.ShardID(0), kinesis.Record{Key: "k", Data: payload(i)})
			require.NoError(t, err)
		}
		time.Sleep(time.Hour)

		var handled atomic.Int64
		kept := map[int][]byte{}
		c := r.New("c", kinlease.WithImmediateRescan(), kinlease.WithMaxRecords(500))
		r.Background(func(ctx context.Context) {
			assert.NoError(t, c.Run(ctx, func(_ context.Context, record *kinlease.Record) error {
				i := int(handled.Load())
				assert.True(t, bytes.Equal(payload(i), record.Data), "record %d", i)
				if i%keepEvery == 0 {
					kept[i] = record.Data[len(record.Data)-4:]
				}
				if i%500 == 499 {
					runtime.GC()
				}
				handled.Add(1)
				return nil
			}))
		})
		r.Until(time.Minute, "every record is handled", func() bool { return handled.Load() == records })

		require.Len(t, kept, records/keepEvery)
		for i, tail := range kept {
			assert.EqualValues(t, i, binary.BigEndian.Uint32(tail))
		}
	})
}
