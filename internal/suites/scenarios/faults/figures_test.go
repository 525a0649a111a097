package faults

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
)

func TestFigureNineSecondsAway(t *testing.T) {
	const shards, away = 4, 9 * time.Second
	cutOff := func(fault fake.Fault) func(*scene, string, *freezer) {
		return func(s *scene, client string, _ *freezer) {
			time.AfterFunc(away, s.Break(fault, between(client, fake.DynamoDB)))
		}
	}
	each(t, map[string]func(*scene, string, *freezer){
		"cut off by resets":  cutOff(reset),
		"cut off by silence": cutOff(silence),
		"frozen":             func(s *scene, client string, f *freezer) { f.freeze(s, client, away) },
	}, func(t *testing.T, disturb func(*scene, string, *freezer)) {
		each(t, roles, func(t *testing.T, role int) {
			play(t, shards, func(t *testing.T, s *scene) {
				// A frozen handler finishes the record in hand when it wakes, so this counts calls by their end.
				type call struct {
					shard string
					epoch int64
				}
				var mu sync.Mutex
				var calls []call
				freezers := []*freezer{{}, {}}
				for i, name := range []string{"a", "b"} {
					s.client(name).Go(func(ctx context.Context, r *kinlease.Record) error {
						err := freezers[i].handle(ctx, r)
						mu.Lock()
						defer mu.Unlock()
						calls = append(calls, call{r.ShardID, r.LeaseEpoch})
						return err
					})
					s.Settle(shards)
				}
				stop := s.Produce(8, 100*time.Millisecond)
				time.Sleep(time.Second + rand.N(time.Second))
				disturb(s, s.clients[role].Name, freezers[role])
				taken := s.Until(takeover, "the other has every shard", func() bool { return s.clients[1-role].Holds() == shards })
				time.Sleep(away - taken)
				rejoined := s.Settle(shards)
				stop()
				repeated := s.AwaitAll(5 * time.Second)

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
				if freezers[role].until.Load() != nil {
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
	each(t, map[string]fake.Break{"replies reset": fake.ReplyReset, "replies silent": fake.ReplySilence}, func(t *testing.T, lost fake.Break) {
		play(t, shards, func(t *testing.T, s *scene) {
			_, stop := s.busy(2, shards)
			from := time.Now()
			faulted := s.Calls(func(r fake.Result) bool { return r.Fault != fake.Fault{} })
			s.breakEvery(10, serverError, to(fake.DynamoDB))
			s.breakEvery(20, fake.Fault{Break: lost}, isWrite)
			s.breakEvery(20, serverError, to(fake.Kinesis))
			// A reader in use never holds an iterator for 5 s, so a short life alone would expire none.
			for range 4 {
				for i := range shards {
					s.breakOnce(refusal("ExpiredIteratorException"), func(c fake.Call) bool { return reading(c) && c.Shard == kinesis.ShardID(i) })
				}
				time.Sleep(5 * time.Second)
			}
			stop()
			s.exactlyOnce(2 * time.Second)
			longest := slices.Max(slices.Collect(maps.Values(s.Pauses(from))))
			t.Logf("%d faults; %d moves; longest pause %s", len(faulted()), len(s.Moves(from)), longest)
			assert.Empty(t, s.Moves(from))
			assert.LessOrEqual(t, longest, 2*time.Second)
		})
	})
}

func TestFigureASilentGetRecordsIsGivenUp(t *testing.T) {
	each(t, map[string]fake.Break{"before the headers": fake.Silence, "in mid-body": fake.HalfBodySilence}, func(t *testing.T, how fake.Break) {
		play(t, 1, func(t *testing.T, s *scene) {
			_, stop := s.busy(1, 1)
			s.Until(time.Second, "the fault strikes", s.breakOnce(fake.Fault{Break: how}, reading))
			t.Logf("records again after %s", s.flowing(10*time.Second, 1))
			stop()
			s.exactlyOnce(time.Second)
		})
	})
}

func TestFigureASlowReplyIsNotGivenUp(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		const slow = time.Minute
		s.putRecord(shard0, kinesis.Record{Key: "k", Data: make([]byte, 10<<20-1)})
		s.breakOnce(fake.Fault{Drip: slow}, reading)
		s.start("a", unhurried(time.Minute)...)
		took := s.awaitDeliveries(1, slow+time.Second)
		t.Logf("10 MiB arrived after %s", took)
		require.Greater(t, took, slow)
		assert.Empty(t, s.troubles(""))
	})
}
