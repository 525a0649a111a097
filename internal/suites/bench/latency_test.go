package bench

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestKeyConcurrency(t *testing.T) {
	t.Parallel()
	slow := func(context.Context, *kinlease.Record) error { time.Sleep(10 * time.Millisecond); return nil }
	rate := map[int]float64{}
	for concurrency, records := range map[int]int{1: 1000, 32: 20_000} {
		rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(records)
			r.New("first", kinlease.WithKeyConcurrency(concurrency)).Go(slow)
			time.Sleep(15 * time.Second)
			assert.Zero(t, r.AwaitAll(time.Second))
			deliveries := r.Deliveries()
			rate[concurrency] = float64(records) / deliveries[records-1].At.Sub(deliveries[0].At).Seconds()
		})
	}
	t.Logf("%.0f records a second, %.1f times the sequential rate", rate[32], rate[32]/rate[1])
	assert.GreaterOrEqual(t, rate[32]/rate[1], 25.0)

	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(12_000)
		first := r.New("first", kinlease.WithKeyConcurrency(32)).Go(slow)
		time.Sleep(time.Second)
		second := r.New("second", kinlease.WithKeyConcurrency(32)).Go(slow)
		assert.NoError(t, first.Shutdown(t.Context()))
		assert.Less(t, len(r.Deliveries()), 12_000, "the handover must come in mid-stream")
		time.Sleep(5 * time.Second)
		assert.Zero(t, r.AwaitAll(time.Second), "repeats")
		assert.Equal(t, 1, second.Holds())
	})
}

func TestFanOutLatency(t *testing.T) {
	t.Parallel()
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		r.NewOf("polling", rig.Stream, "polling").Go(nil)
		r.NewOf("fan-out", rig.Stream, "fan-out", kinlease.WithEnhancedFanOut("bench")).Go(nil)
		time.Sleep(290 * time.Second) // so that a renewal is among what is measured
		stop := r.Produce(1, 17*time.Millisecond)
		time.Sleep(20 * time.Second)
		stop()
		time.Sleep(time.Second)
		latencies := map[string][]time.Duration{}
		for _, d := range r.Deliveries() {
			latencies[d.Client] = append(latencies[d.Client], d.At.Sub(d.ArrivalTime))
		}
		p99 := func(client string) time.Duration {
			slices.Sort(latencies[client])
			return latencies[client][len(latencies[client])*99/100]
		}
		assert.Len(t, latencies["fan-out"], len(latencies["polling"]))
		t.Logf("p99 from arrival to handler: fan-out %s, polling %s", p99("fan-out"), p99("polling"))
		assert.LessOrEqual(t, 5*p99("fan-out"), p99("polling"))
	})
}
