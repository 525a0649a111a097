package faults

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestCase19ItStartsWhileTheStreamAndTablesAreUpdating(t *testing.T) {
	playBoth(t, 2, func(t *testing.T, s *scene) {
		a := s.client("a")
		require.NoError(t, a.CreateTables(t.Context()))
		s.DB.SetTableStatus(clientsTable, "UPDATING")
		s.DB.SetTableStatus(leasesTable, "UPDATING")
		require.NoError(t, s.Kinesis.SetStatus(rig.Stream, "UPDATING"))
		s.Put(20)
		a.Go(nil)
		s.exactlyOnce(3 * time.Second)
		assert.Empty(t, s.troubles(""))
	})
}

func (s *scene) startTogether(clients int, limit time.Duration, options ...kinlease.Option) time.Duration {
	s.T.Helper()
	for i := range clients {
		s.start(fmt.Sprint("client-", i), options...)
	}
	return s.Until(limit, "every client has joined", func() bool {
		return !slices.ContainsFunc(s.clients, func(c *rig.Client) bool { return !c.Status().Joined })
	})
}

func TestCase19TenClientsCreateTheTablesAtOnce(t *testing.T) {
	playBoth(t, 2, func(t *testing.T, s *scene) {
		s.Put(20)
		s.startTogether(10, 2*time.Second)
		s.exactlyOnce(3 * time.Second)
		assert.Empty(t, s.troubles("dynamodb:"))
	}, func(o *fake.Options) { o.Dynamo.CreateDelay = 500 * time.Millisecond })
}

func TestCase23TwoHundredClientsStartWithinTheDescribeQuota(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.Put(1)
		throttled := s.Calls(fake.Result.Throttled)
		clients := 200
		if racing() {
			clients = 40 // still twice the quota
		}
		t.Log(s.startTogether(clients, 5*time.Second, unhurried(time.Minute)...))
		assert.NotEmpty(t, throttled(), "the quota was never met")
		s.AwaitAll(time.Second)
	})
}

// stops are the two ways to end Run.
var stops = map[string]func(*rig.Client) error{
	"cancel": (*rig.Client).Stop,
	"Shutdown": func(c *rig.Client) error {
		_ = c.Shutdown(context.Background()) // Wait has Run's result
		return c.Wait(time.Millisecond)
	},
}

func TestCase28AStopDuringTheStartReturnsInTime(t *testing.T) {
	hung := map[string]string{}
	for _, purpose := range []string{
		"ListShards", "DescribeTable", "CreateTable", "DescribeStreamSummary", "GetItem", "stream", "register",
		"Query", "elect", "plan", "claim", "GetShardIterator", "GetRecords", "RegisterStreamConsumer", "SubscribeToShard",
	} {
		hung[purpose] = purpose
	}
	each(t, hung, func(t *testing.T, hanging string) {
		each(t, stops, func(t *testing.T, stop func(*rig.Client) error) {
			play(t, 1, func(t *testing.T, s *scene) {
				if hanging == "RegisterStreamConsumer" || hanging == "SubscribeToShard" {
					s.options = []kinlease.Option{fanOut}
				}
				struck := s.breakOnce(silence, calling(hanging))
				a := s.start("a")
				s.Until(3*time.Second, "the call hangs", struck)
				s.Break(silence, calling(hanging))
				began := time.Now()
				require.NoError(t, stop(a))
				assert.LessOrEqual(t, time.Since(began), rig.MaxAge+rig.Check)
				assert.Empty(t, s.rowsOf("client"))
			})
		})
	})
}

func TestCase28AStopOutlastsCodeThatNeverReturns(t *testing.T) {
	const drain = 2 * time.Second
	hook := func(never kinlease.Handler) func(context.Context, kinlease.Event) error {
		return func(ctx context.Context, _ kinlease.Event) error { return never(ctx, nil) }
	}
	each(t, map[string]func(*scene, kinlease.Handler) *rig.Client{
		"handler": func(s *scene, never kinlease.Handler) *rig.Client { return s.client("a").Go(never) },
		"keyed handler": func(s *scene, never kinlease.Handler) *rig.Client {
			return s.client("a", kinlease.WithKeyConcurrency(4)).Go(never)
		},
		"batch handler": func(s *scene, never kinlease.Handler) *rig.Client {
			return s.client("a").GoBatch(func(ctx context.Context, batch []*kinlease.Record) error { return never(ctx, batch[0]) })
		},
		"Acquired hook": func(s *scene, never kinlease.Handler) *rig.Client {
			return s.start("a", kinlease.WithHooks(kinlease.Hooks{Acquired: hook(never)}))
		},
		"Draining hook": func(s *scene, never kinlease.Handler) *rig.Client {
			return s.start("a", manual, kinlease.WithHooks(kinlease.Hooks{Draining: hook(never)}))
		},
	}, func(t *testing.T, start func(*scene, kinlease.Handler) *rig.Client) {
		each(t, stops, func(t *testing.T, stop func(*rig.Client) error) {
			play(t, 1, func(t *testing.T, s *scene) {
				s.options = []kinlease.Option{kinlease.WithDrainTimeout(drain), kinlease.WithShardCheckFrequency(time.Second)}
				s.Put(10)
				never, _ := s.gate(anyRecord)
				a := start(s, never)
				time.Sleep(rig.Check)
				began := time.Now()
				require.ErrorIs(t, stop(a), kinlease.ErrDrainTimeout)
				assert.LessOrEqual(t, time.Since(began), drain+time.Second)
				assert.Zero(t, s.checkpoint(shard0))
				assert.False(t, s.lease(shard0).Has("owner"))
			})
		})
	})
}

func TestCase28AStopDuringAnOutageReturnsInTime(t *testing.T) {
	each(t, outages, func(t *testing.T, outage fake.Fault) {
		each(t, stops, func(t *testing.T, stop func(*rig.Client) error) {
			play(t, 1, func(t *testing.T, s *scene) {
				fleet, _ := s.busy(1, 1)
				s.Break(outage, anyCall)
				began := time.Now()
				assert.NoError(t, stop(fleet[0]), "a lapse is an event, not an error")
				assert.Len(t, s.lostLeases(), 1)
				assert.LessOrEqual(t, time.Since(began), 3*rig.MaxAge)
			})
		})
	})
}
