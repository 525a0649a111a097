package scenarios

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestFigureAClientCutOffOrFrozenForNineSeconds(t *testing.T) {
	const shards, away = 4, 9 * time.Second
	cutOff := func(fault fake.Fault) func(*rig.Rig, string, *rig.Freezer) {
		return func(r *rig.Rig, client string, _ *rig.Freezer) {
			time.AfterFunc(away, r.Break(fault, rig.Between(client, fake.DynamoDB)))
		}
	}
	rig.Each(t, map[string]func(*rig.Rig, string, *rig.Freezer){
		"cut off by resets":  cutOff(rig.Reset),
		"cut off by silence": cutOff(rig.Silence),
		"frozen":             func(r *rig.Rig, client string, f *rig.Freezer) { f.Freeze(r, client, away) },
	}, func(t *testing.T, disturb func(*rig.Rig, string, *rig.Freezer)) {
		rig.Each(t, rig.Roles, func(t *testing.T, role int) {
			rig.Scenario(t, shards, func(t *testing.T, r *rig.Rig) {
				// A frozen handler finishes its current record afterwards, so this counts calls by their end.
				type call struct {
					shard string
					epoch int64
				}
				var mu sync.Mutex
				var calls []call
				freezers := []*rig.Freezer{{}, {}}
				for i, name := range []string{"a", "b"} {
					r.New(name).Go(func(ctx context.Context, record *kinlease.Record) error {
						err := freezers[i].Handle(ctx, record)
						mu.Lock()
						defer mu.Unlock()
						calls = append(calls, call{record.ShardID, record.LeaseEpoch})
						return err
					})
					r.Settle(shards)
				}
				stop := r.Produce(8, 100*time.Millisecond)
				time.Sleep(time.Second + rand.N(time.Second))
				disturb(r, r.Clients()[role].Name, freezers[role])
				taken := r.Until(rig.Takeover, "the other has every shard", func() bool { return r.Clients()[1-role].Holds() == shards })
				time.Sleep(away - taken)
				rejoined := r.Settle(shards)
				stop()
				repeated := r.AwaitAll(5 * time.Second)

				mu.Lock()
				defer mu.Unlock()
				late, epochs := map[string]int{}, map[string]int64{}
				for _, c := range calls {
					if epochs[c.shard] = max(epochs[c.shard], c.epoch); c.epoch < epochs[c.shard] {
						late[c.shard]++
					}
				}
				t.Logf("taken over after %s; calls that ended after the new owner's first: %v; repeats: %d; even again %s after its return",
					taken, late, repeated, rejoined)
				allowed := 0
				if freezers[role].WasFrozen() {
					allowed = 1
				}
				for shard, n := range late {
					assert.LessOrEqual(t, n, allowed, shard)
				}
			})
		})
	})
}

func TestFigureSteadyErrors(t *testing.T) {
	const shards = 4
	rig.Each(t, map[string]fake.Break{"replies reset": fake.ReplyReset, "replies silent": fake.ReplySilence}, func(t *testing.T, lost fake.Break) {
		rig.Scenario(t, shards, func(t *testing.T, r *rig.Rig) {
			_, stop := r.StartBusyFleet(2, shards)
			from := time.Now()
			faulted := r.Calls(func(result fake.Result) bool { return result.Fault != fake.Fault{} })
			r.BreakEvery(10, rig.ServerError, rig.To(fake.DynamoDB))
			r.BreakEvery(20, fake.Fault{Break: lost}, rig.IsWrite)
			r.BreakEvery(20, rig.ServerError, rig.To(fake.Kinesis))
			// A reader in use never holds an iterator for 5 s, so a short expiry alone would expire none.
			for range 4 {
				for i := range shards {
					r.BreakOnce(rig.Refusal("ExpiredIteratorException"), func(c fake.Call) bool { return rig.IsFetch(c) && c.Shard == kinesis.ShardID(i) })
				}
				time.Sleep(5 * time.Second)
			}
			stop()
			r.AwaitExactlyOnce(2 * time.Second)
			longest := slices.Max(slices.Collect(maps.Values(r.Pauses(from))))
			t.Logf("%d faults; %d moves; longest pause %s", len(faulted()), len(r.Moves(from)), longest)
			assert.Empty(t, r.Moves(from))
			assert.LessOrEqual(t, longest, 2*time.Second)
		})
	})
}

func TestFigureASilentGetRecordsTimesOut(t *testing.T) {
	rig.Each(t, map[string]fake.Break{"before the headers": fake.Silence, "in mid-body": fake.HalfBodySilence}, func(t *testing.T, how fake.Break) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			_, stop := r.StartBusyFleet(1, 1)
			r.Until(time.Second, "the fault is applied", r.BreakOnce(fake.Fault{Break: how}, rig.IsFetch))
			t.Logf("records again after %s", r.AwaitShardsDelivering(1, 10*time.Second))
			stop()
			r.AwaitExactlyOnce(time.Second)
		})
	})
}

func TestFigureASlowReplyDoesNotTimeOut(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		const slow = time.Minute
		r.PutRecord(rig.Shard0, kinesis.Record{Key: "k", Data: make([]byte, 10<<20-1)})
		r.BreakOnce(fake.Fault{Drip: slow}, rig.IsFetch)
		r.Start("a", rig.SlowTimers(time.Minute)...)
		took := r.AwaitDeliveries(1, slow+time.Second)
		t.Logf("10 MiB arrived after %s", took)
		require.Greater(t, took, slow)
		assert.Empty(t, r.ErrorsContaining(""))
	})
}
