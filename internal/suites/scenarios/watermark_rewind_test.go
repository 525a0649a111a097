package scenarios

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// These tests are of the two things that may move the watermark back.

// rewindLeases writes what a reset to the oldest record does.
func rewindLeases(r *rig.Rig) {
	r.T.Helper()
	db := dynamodb.NewFromConfig(r.Config("operator"))
	store := dynamo.New(dynamo.Config{
		App: rig.App, ClientsTable: rig.ClientsTable, LeaseTable: rig.LeasesTable,
		Clients: db, Leases: db, Timeout: time.Second,
	})
	leases, err := store.Leases(r.T.Context())
	require.NoError(r.T, err)
	for key, lease := range leases {
		next := model.Lease{LeaseKey: key, Epoch: lease.Epoch + 1, HasStart: true}
		require.NoError(r.T, store.Reposition(r.T.Context(), lease.Epoch, next, true))
	}
}

// The leader reads another stream, and its heartbeats are far apart. What was known before the reset is still at hand.
func TestTheWatermarkGoesBackWithAReset(t *testing.T) {
	rig.Each(t, map[string]int{"caught up": -1, "parked": 1}, func(t *testing.T, bad int) {
		t.Parallel()
		rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
			require.NoError(t, r.Kinesis.CreateStream(secondStream, 1))
			leader := r.NewOf(rig.App, secondStream, "leader", kinlease.WithClientRecordMaxAge(40*time.Second)).Go(nil)
			r.AwaitHolding(leader, 1)
			var replaying atomic.Bool
			wait, unblock := r.Blocking(rig.AnyRecord)
			c := r.New("follower", kinlease.WithParking()).Go(func(ctx context.Context, record *kinlease.Record) error {
				if replaying.Load() {
					return wait(ctx, record)
				}
				return rig.Failing(bad)(ctx, record)
			})
			r.Put(1)
			put := r.Now()
			time.Sleep(time.Minute)
			r.Put(1)
			time.Sleep(time.Minute + 2*time.Second)
			require.True(t, c.Watermark(rig.Stream).After(put))

			require.NoError(t, c.RemoveStream(t.Context(), rig.Stream))
			time.Sleep(1500 * time.Millisecond) // the leader's check period has passed
			rewindLeases(r)
			replaying.Store(true)
			require.NoError(t, c.AddStream(t.Context(), rig.Stream))
			time.Sleep(time.Minute)
			assert.WithinRange(t, c.Watermark(rig.Stream), put.Add(-longestTrail), put)
			unblock()
			awaitWatermarksOf(r, rig.Stream, longestTrail, c)
		})
	})
}

// The rows of the killed clients still have the watermark from before the reset.
func TestANewFleetTakesNoWatermarkFromBeforeAReset(t *testing.T) {
	t.Parallel()
	rig.Run(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		put := r.Now()
		fleet := r.StartFleet(2, 2, nil)
		time.Sleep(time.Minute)
		awaitWatermarks(r, longestTrail)
		for _, c := range fleet {
			c.Kill()
		}
		rewindLeases(r)
		h, _ := r.Blocking(rig.AnyRecord)
		r.New("c").Go(h)
		r.New("d").Go(h)
		assertHeldAt(r, put)
	})
}

func TestTheWatermarkGoesBackWithASinksRestore(t *testing.T) {
	rig.Each(t, map[string]bool{"in a shard": false, "to before a split": true}, func(t *testing.T, split bool) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			var s sink
			var restored atomic.Bool
			wait, unblock := r.Blocking(func(*kinlease.Record) bool { return restored.Load() })
			r.StartFleet(3, 1, func(ctx context.Context, record *kinlease.Record) error {
				if string(record.Data) == "notices" && !restored.Swap(true) {
					return rig.ErrBoom // gives the shard back, so that the sink is asked again
				}
				_ = wait(ctx, record)
				return s.handle(ctx, record)
			}, s.option(), kinlease.WithParking())
			r.PutTo(rig.Shard0, "kept")
			awaitWatermarks(r, longestTrail)
			backup, _ := s.positions.Load(rig.Shard0)
			r.PutTo(rig.Shard0, "lost")
			lost, open := r.Now(), rig.Shard0
			if split {
				open, _ = r.Split(rig.Shard0)
			}
			time.Sleep(time.Minute)
			awaitWatermarks(r, longestTrail)

			s.positions.Store(rig.Shard0, backup)
			r.PutTo(open, "notices")
			assertHeldAt(r, lost)
			unblock()
			awaitWatermarks(r, longestTrail)
		})
	})
}

func TestANewFleetTakesNoWatermarkFromLeasesThatAreAheadOfTheSink(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(10, 10*time.Second)
		began := r.Now()
		time.Sleep(time.Minute)
		stop()
		runWith(r, &sink{})
		h, _ := r.Blocking(rig.AnyRecord)
		c := r.New("restored", (&sink{}).option()).Go(h)
		for range time.Minute / auditEvery {
			time.Sleep(auditEvery)
			require.False(t, c.Watermark(rig.Stream).After(began))
		}
		assert.NotZero(t, c.Watermark(rig.Stream))
	})
}

func TestWithASinkTheWatermarkMovesOnThroughHandoversAndReshards(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		var s sink
		h := newAudit(r).after(s.handle)
		fleet := r.StartFleet(2, 2, h, s.option())
		r.Produce(1, 4*time.Second)
		for _, step := range []func(){
			func() { r.New("c", s.option()).Go(h) },
			func() { r.Split(rig.Shard0) },
			func() { fleet[0].MustShutdown() },
			fleet[1].Kill,
		} {
			step()
			awaitWatermarks(r, longestTrail+rig.Takeover)
		}
	})
}
