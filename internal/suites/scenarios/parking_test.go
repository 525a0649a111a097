package scenarios

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func parkings(r *rig.Rig) []rig.Event { return withReason(r.Events("Released"), kinlease.ReasonParked) }

func awaitParkings(r *rig.Rig, n int) {
	r.T.Helper()
	r.Until(2*time.Minute, "the shard parks", func() bool { return len(parkings(r)) >= n })
}

func (f *fault) failing(ids ...int) kinlease.Handler {
	return func(ctx context.Context, record *kinlease.Record) error {
		return f.fail(rig.Failing(ids...)(ctx, record))
	}
}

func storedFailure(r *rig.Rig, shard string) dynamo.Item { return r.Lease(shard).Map("failure") }

func TestOneBadRecordStopsOneShardUntilTheHandlerIsMended(t *testing.T) {
	rig.Each(t, rig.Ways, func(t *testing.T, run func(*rig.Client, kinlease.Handler) *rig.Client) {
		rig.ScenarioPerTransport(t, 4, func(t *testing.T, r *rig.Rig) {
			var bug fault
			r.Options = append(r.Options, kinlease.WithParking(), kinlease.WithScanInterval(time.Second))
			run(r.New("a"), bug.failing(30))
			run(r.New("b"), bug.failing(30))
			r.Settle(4)
			from, stop := time.Now(), r.Produce(10, 500*time.Millisecond)
			awaitParkings(r, 1)
			shard := parkings(r)[0].ShardID
			holder := r.Clients()[0]
			if len(withReason(holder.Events("Released"), kinlease.ReasonParked)) == 0 {
				holder = r.Clients()[1]
			}
			for until := time.Now().Add(stallAfter + 15*time.Second); time.Now().Before(until); time.Sleep(20 * time.Millisecond) {
				trouble := holder.Status().Trouble
				require.Len(t, trouble, 1)
				require.Equal(t, []any{kinlease.ReasonParked, shard, 30}, []any{trouble[0].Reason, trouble[0].ShardID, rig.ID(trouble[0].Record)})
				require.ErrorIs(t, trouble[0].Err, rig.ErrBoom)
			}
			assert.ErrorIs(t, holder.Status().Trouble[0].Err, kinlease.ErrStalled)
			assert.Empty(t, stalls(r), "it has been named already")
			assert.Equal(t, map[string]int{shard: len(parkings(r)) - 1}, r.Moves(from))
			assert.Len(t, withReason(holder.Events("Released"), kinlease.ReasonParked), len(parkings(r)), "it stays with its client")

			bug.heal()
			stop()
			awaitNoTrouble(r, 40*time.Second)
			assert.Equal(t, len(parkings(r)), r.AwaitAll(10*time.Second), "only the bad record comes again")
			time.Sleep(rig.CommitWait)
			assert.Empty(t, storedFailure(r, shard))
		})
	})
}

func TestAParkedShardIsClaimedAgainAfterADoublingWait(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var events rig.List[rig.Event]
		r.Put(5)
		c := r.New("a", append(rig.SlowScans(), kinlease.WithParking(), tracing(&events))...).Go(rig.Failing(2))
		awaitParkings(r, 8)
		assert.Zero(t, c.Status().BufferedBytes)
		for i, seconds := range []time.Duration{1, 2, 4, 8, 16, 30, 30} {
			claim := c.Events("Acquired")[i+1]
			assert.InDelta(t, seconds*time.Second, claim.At.Sub(parkings(r)[i].At), float64(50*time.Millisecond))
			assert.Greater(t, claim.LeaseEpoch, c.Events("Acquired")[i].LeaseEpoch)
		}
		var hooks []string
		for _, e := range withReason(events.All(), kinlease.ReasonParked)[:3] {
			hooks = append(hooks, e.Hook)
			assert.Equal(t, 2, rig.ID(e.Record), e.Hook)
		}
		assert.Equal(t, []string{"Error", "Draining", "Released"}, hooks)
		assert.Less(t, c.MustShutdown(), time.Second)
	})
}

func TestAParkedShardKeepsItsCountOfFailures(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		c := r.New("a", kinlease.WithParking(), kinlease.WithFailureTolerance(2, 5)).Go(rig.Failing(1, 2, 4))
		awaitParkings(r, 4)
		assert.Len(t, withReason(c.Events("Error"), kinlease.ReasonSkipped), 2)
		assert.Equal(t, 4, r.Checkpointed(rig.Shard0))
	})
}

func TestAParkedShardHoldsUpItsChildrenAndAStopPosition(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var bug fault
		r.Put(3)
		r.Split(rig.Shard0)
		r.Put(3)
		time.Sleep(2 * time.Second)
		c := r.New("a", kinlease.WithParking(), kinlease.WithStopPosition(kinlease.Latest())).Go(bug.failing(2))
		awaitParkings(r, 4)
		assert.True(t, c.Running())
		assert.Len(t, r.DeliveredFrom(rig.Shard0), len(r.Deliveries()))
		bug.heal()
		require.NoError(t, c.Wait(time.Minute))
		r.AwaitAll(time.Second)
	})
}

func TestTheRecordThatStopsAShardIsKeptAndItsRemedyNamed(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.PutBytes(rig.Shard0, rig.Aggregate(rig.Span(0, 4)))
		sequence := r.Records(rig.Shard0)[0].Sequence
		const app = "it's mine"
		options := append(rig.Figures(), kinlease.WithTables("members", "places"), kinlease.WithStoredErrorText())
		start := func(name string, h kinlease.Handler) *rig.Client {
			return r.NewOf(app, rig.Stream, name, options...).Go(h)
		}
		err := start("a", func(_ context.Context, record *kinlease.Record) error {
			if rig.ID(record) == 2 {
				return errors.New("x" + strings.Repeat("é", 5000))
			}
			return nil
		}).Wait(10 * time.Second)
		assert.ErrorContains(t, err, `kinlease skip --app 'it'\''s mine' --clients-table members --leases-table places --stream orders `+
			"--shard "+rig.Shard0+" --record "+sequence+"/2 --yes")
		failure := storedFailure(r, rig.Shard0)
		assert.Equal(t, []any{sequence, int64(2)}, []any{failure.String("sequence"), failure.Int("sub_sequence")})
		assert.Equal(t, "x"+strings.Repeat("é", 149)+"?", failure.String("error"))
		assert.NotEmpty(t, failure.String("at"))

		paused := r.NewOf(app, rig.Stream, "b", kinlease.WithTables("members", "places"))
		paused.Pause()
		r.AwaitHolding(paused.Go(nil), 1)
		require.NoError(t, paused.Stop())
		assert.Equal(t, failure, storedFailure(r, rig.Shard0), "a lease that got no further")
		start("c", nil)
		r.Until(5*time.Second, "it clears", func() bool { return len(storedFailure(r, rig.Shard0)) == 0 })
	})
}

func TestNoSkipIsOfferedForABatchThatFailedAsAWhole(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		err := r.New("a").GoBatch(func(context.Context, []*kinlease.Record) error { return rig.ErrBoom }).Wait(time.Minute)
		require.ErrorContains(t, err, "have the handler call Fail on it alone")
		assert.NotContains(t, err.Error(), "kinlease skip")
		assert.True(t, storedFailure(r, rig.Shard0).Bool("batch"))
	})
}
