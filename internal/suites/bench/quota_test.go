package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const (
	quota   = 2 << 20 // bytes a second
	keySize = 16
)

// fill gives each shard records of random data that share their memory.
func fill(k *kinesis.Service, shards, records, size int) error {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	keys := make([]string, 1000)
	for i := range keys {
		keys[i] = fmt.Sprintf("%0*d", keySize, i)
	}
	for shard := range shards {
		for i := range records {
			if _, err := k.PutToShard(rig.Stream, kinesis.ShardID(shard), kinesis.Record{Key: keys[i%len(keys)], Data: data}); err != nil {
				return err
			}
		}
	}
	return nil
}

// backlog puts the given seconds' worth of the quota, an hour old, on the one shard.
func backlog(r *rig.Rig, seconds, size int) {
	require.NoError(r.T, fill(r.Kinesis, 1, seconds*quota/(size+keySize), size))
	time.Sleep(time.Hour)
}

func getRecords(r *rig.Rig, caller string) func() []fake.Result {
	return r.Calls(func(c fake.Result) bool { return c.Operation == "GetRecords" && c.Caller == caller })
}

// consume runs a Consumer that records nothing, until the test ends.
func consume(r *rig.Rig, app string, h kinlease.Handler, options ...kinlease.Option) {
	c := r.NewOf(app, rig.Stream, app, append(options, kinlease.WithImmediateRescan())...)
	r.Background(func(ctx context.Context) { assert.NoError(r.T, c.Run(ctx, h)) })
}

func discard(context.Context, *kinlease.Record) error { return nil }

// share is the part of the quota used from began to the last call that found
// records. That call's own bytes are left out: their time had yet to pass.
func share(calls []fake.Result, began time.Time) (used float64, throttles int) {
	bytes := 0
	for _, call := range calls {
		if call.Throttled() {
			throttles++
		} else if call.Records > 0 {
			used = float64(bytes) / quota / call.Time.Sub(began).Seconds()
			bytes += call.Bytes
		}
	}
	return used, throttles
}

func TestCatchingUp(t *testing.T) {
	const seconds = 22
	for _, size := range []int{100, 1024} {
		for _, run := range []struct {
			name        string
			scan        time.Duration
			busy, least float64
		}{
			{"rescan", rig.Scan, 0, 0.97},
			{"5s-interval", 5 * time.Second, 0, 0.97},
			{"busy-handler", rig.Scan, 0.8, 0.95},
		} {
			t.Run(fmt.Sprintf("%dB/%s", size, run.name), func(t *testing.T) {
				if size == 100 && run.name != "rescan" {
					needFull(t)
				}
				t.Parallel()
				rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
					backlog(r, seconds, size)
					work := time.Duration(run.busy * float64(size+keySize) / quota * float64(time.Second))
					calls, began := getRecords(r, "app"), time.Now()
					consume(r, "app", func(context.Context, *kinlease.Record) error { time.Sleep(work); return nil },
						kinlease.WithScanInterval(run.scan))
					time.Sleep((seconds + 8) * time.Second)
					used, throttles := share(calls(), began)
					t.Logf("%.1f%% of the quota, %d throttles", 100*used, throttles)
					assert.GreaterOrEqual(t, used, run.least)
					assert.Zero(t, throttles)

					before := len(calls())
					time.Sleep(10 * time.Second)
					assert.InDelta(t, float64(10*time.Second/run.scan), len(calls())-before, 1, "calls once caught up")
				})
			})
		}
		t.Run(fmt.Sprintf("%dB/baseline", size), func(t *testing.T) {
			needFull(t)
			rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
				backlog(r, seconds, size)
				calls, began := getRecords(r, "bare"), time.Now()
				r.Background(func(ctx context.Context) { bareLoop(ctx, r.Config("bare"), 1, func(string, []byte) {}) })
				time.Sleep(3 * seconds * time.Second)
				used, throttles := share(calls(), began)
				t.Logf("%.1f%% of the quota, %d throttles", 100*used, throttles)
				assert.Positive(t, used)
			})
		})
	}
}

func TestTwoApplicationsShareAShard(t *testing.T) {
	const seconds = 30
	for _, size := range []int{100, 1024} {
		for _, later := range []time.Duration{0, 700 * time.Millisecond, 9 * time.Second} {
			t.Run(fmt.Sprintf("%dB/second-starts-%s-later", size, later), func(t *testing.T) {
				if size == 100 {
					needFull(t)
				}
				t.Parallel()
				rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
					backlog(r, 2*seconds, size)
					consume(r, "first", discard)
					time.Sleep(later)
					consume(r, "second", discard)
					apps := map[string]func() []fake.Result{"first": getRecords(r, "first"), "second": getRecords(r, "second")}
					time.Sleep(seconds * time.Second)
					for app, calls := range apps {
						bytes := 0
						for _, call := range calls() {
							bytes += call.Bytes
						}
						used := float64(bytes) / quota / seconds
						t.Logf("%s: %.1f%% of the quota", app, 100*used)
						assert.GreaterOrEqual(t, used, 0.4, app)
					}
				})
			})
		}
	}
}
