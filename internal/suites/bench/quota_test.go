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
	"github.com/kinlease/kinlease/internal/suites/bench/bare"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const (
	quota   = 2 << 20 // bytes a second
	keySize = 16
)

func randomData(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// fill gives each shard records of random data that share their memory.
func fill(k *kinesis.Service, shards, records, size int) error {
	data, keys := randomData(size), make([]string, 1000)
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
			{"rescan", rig.Scan, 0, 0.95},
			{"5s-interval", 5 * time.Second, 0, 0.95},
			{"busy-handler", rig.Scan, 0.8, 0.94},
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
				r.Background(func(ctx context.Context) {
					bare.Loop{Stream: rig.Stream, Shards: 1, Every: 200 * time.Millisecond}.Run(ctx, r.Config("bare"), func(string, []byte) {})
				})
				time.Sleep(3 * seconds * time.Second)
				used, throttles := share(calls(), began)
				t.Logf("%.1f%% of the quota, %d throttles", 100*used, throttles)
				assert.Positive(t, used)
			})
		})
	}
}

func TestCatchingUpForTenMinutes(t *testing.T) {
	const seconds = 600
	needFull(t)
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		backlog(r, seconds, 8<<10)
		calls, began := getRecords(r, "app"), time.Now()
		consume(r, "app", discard)
		time.Sleep((seconds + 30) * time.Second)
		used, throttles := share(calls(), began)
		t.Logf("%.2f%% of the quota, %d throttles", 100*used, throttles)
		assert.GreaterOrEqual(t, used, 0.98)
		assert.Zero(t, throttles)
	})
}

func TestANeighbourOfACatchUpGetsItsShare(t *testing.T) {
	loop := func(every time.Duration) func(*rig.Rig) {
		return func(r *rig.Rig) {
			r.Background(func(ctx context.Context) {
				bare.Loop{Stream: rig.Stream, Shards: 1, Every: every, NoRetries: true}.Run(ctx, r.Config("second"), func(string, []byte) {})
			})
		}
	}
	starts := []time.Duration{10700 * time.Millisecond}
	if *full {
		starts = append(starts, 0, 730*time.Millisecond, 9*time.Second, 11111*time.Millisecond, 13070*time.Millisecond, 25160*time.Millisecond)
	}
	for name, start := range map[string]func(*rig.Rig){
		"kinlease": func(r *rig.Rig) { consume(r, "second", discard) }, "5-a-second": loop(200 * time.Millisecond), "2-a-second": loop(500 * time.Millisecond),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var longest time.Duration
			least := map[string]float64{"first": 1, "second": 1}
			for _, later := range starts {
				rig.Run(t, 1, func(_ *testing.T, r *rig.Rig) {
					backlog(r, 130, 32<<10)
					consume(r, "first", discard)
					time.Sleep(later)
					got := r.Calls(func(c fake.Result) bool { return c.Caller == "second" && c.Records > 0 })
					start(r)
					longest = max(longest, r.Until(30*time.Second, "the neighbour has data", func() bool { return len(got()) > 0 }))
					apps := map[string]func() []fake.Result{"first": getRecords(r, "first"), "second": getRecords(r, "second")}
					time.Sleep(time.Minute)
					for app, calls := range apps {
						bytes := 0
						for _, call := range calls() {
							bytes += call.Bytes
						}
						least[app] = min(least[app], float64(bytes)/quota/60)
					}
				})
			}
			t.Logf("data within %s; of the next minute at least %.0f%%, and %.0f%% for the first reader", longest, 100*least["second"], 100*least["first"])
			assert.GreaterOrEqual(t, least["second"], 0.2)
			if name == "kinlease" { // a loop that leaves no gap can starve anyone
				assert.GreaterOrEqual(t, least["first"], 0.2)
			}
		})
	}
}

func TestEveryShardOfABacklogDelivers(t *testing.T) {
	const shards = 200
	needFull(t)
	for name, options := range rig.Transports {
		rig.Run(t, shards, func(t *testing.T, r *rig.Rig) {
			require.NoError(t, fill(r.Kinesis, shards, 64, 16<<10))
			r.NewOf(rig.App, rig.Stream, "a", options...).Go(rig.Taking(800 * time.Millisecond))
			t.Logf("%s: within %s", name, r.AwaitShardsDelivering(shards, 45*time.Second))
		})
	}
}
