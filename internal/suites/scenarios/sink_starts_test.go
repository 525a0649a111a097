package scenarios

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestASinksPositionOutranksLatestOnNewTables(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(4)
		s := sinkAt(r, rig.Shard0, 1, 0)
		low, high := r.Split(rig.Shard0)
		r.Put(4)
		r.Merge(low, high)
		r.Put(4)
		time.Sleep(time.Hour)
		assert.ElementsMatch(t, rig.Span(2, 12), runWith(r, s, fromLatest))
		_, _, misordered := r.Tally()
		assert.Zero(t, misordered)
		assert.Empty(t, r.Events("Error"))
	})
}

func TestASinksPositionInAnExpiredGrandparentOutranksLatestOnNewTables(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		s := sinkAt(r, rig.Shard0, 0, 0)
		low, high := r.Split(rig.Shard0)
		time.Sleep(40 * time.Minute)
		r.Merge(low, high)
		r.Put(4)
		time.Sleep(40 * time.Minute)
		assert.Equal(t, rig.Span(1, 5), runWith(r, s, fromLatest))
	}, func(o *fake.Options) { o.Kinesis.Retention = time.Hour })
}

func TestASinkThatGoesByTheTableFollowsAResetToBeforeTheFirstStart(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		echo := kinlease.WithSinkCheckpoints(func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
			return e.Checkpoint, nil
		})
		r.Put(4)
		time.Sleep(time.Hour)
		first := r.Start("first", fromLatest, echo)
		time.Sleep(15 * time.Second)
		require.NoError(t, first.Stop())
		require.Empty(t, r.Deliveries())

		rewindLeases(r)
		r.Start("second", fromLatest, echo)
		r.AwaitExactlyOnce(15 * time.Second)
	})
}

func TestAnEmptySinkStillBeginsAtLatest(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(4)
		r.Split(rig.Shard0)
		r.Put(4)
		time.Sleep(time.Hour)
		s := &sink{}
		assert.Empty(t, runWith(r, s, fromLatest))
		r.Put(4)
		assert.ElementsMatch(t, rig.Span(8, 12), runWith(r, s, fromLatest))
	})
}

func TestTheQuestionsAtAClaimDoNotGrowWithHistory(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		leaf := rig.Shard0
		for range 10 {
			leaf = r.Merge(r.Split(leaf))
		}
		s := &sink{}
		require.Equal(t, []int{0}, runWith(r, s))
		require.True(t, slices.ContainsFunc(r.Events("Acquired"), func(e rig.Event) bool { return e.ShardID == leaf }))
		before := s.asked.Len()
		runWith(r, s)
		assert.Equal(t, 2, s.asked.Len()-before, "about the open shard, and the one ancestor that had records")
	})
}

func TestASinkThatIsAheadOfTheTableHasNoGapOnAQuietShard(t *testing.T) {
	const retention = 4 * time.Hour
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Options = rig.SlowTimers(10 * time.Minute)
		r.Put(2)
		s := sinkAt(r, rig.Shard0, 1, 0)
		assert.Empty(t, runFor(r, retention+time.Hour, s.option()))
		r.Put(1)
		assert.Equal(t, []int{2}, runFor(r, time.Hour, s.option()))
		assert.Empty(t, r.Gaps())
	}, func(o *fake.Options) { o.Kinesis.Retention = retention })
}

func TestASinkWithKeyConcurrencyIsRefused(t *testing.T) {
	_, err := kinlease.New(rig.App, rig.Stream, (&sink{}).option(), kinlease.WithKeyConcurrency(2))
	assert.ErrorContains(t, err, "WithSinkCheckpoints and WithKeyConcurrency")
}
