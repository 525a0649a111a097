package scenarios

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func stopAt(t time.Time) kinlease.Option { return kinlease.WithStopPosition(kinlease.AtTime(t)) }

// lateMargin is how long an idle shard is read past a stop position, for records that show up late.
const lateMargin = 10 * time.Second

var stopAtLatest = kinlease.WithStopPosition(kinlease.Latest())

// writeWithReshards writes 20 records a minute for five minutes, and reshards after each 20.
// A stream of two shards has two again afterwards.
func writeWithReshards(r *rig.Rig, write func(first, end int)) (began time.Time) {
	began = time.Now()
	var low, high string
	for minute := range 5 {
		write(minute*20, minute*20+20)
		time.Sleep(time.Minute)
		switch minute {
		case 0:
			low, high = r.Split(rig.Shard0)
		case 2:
			r.Merge(low, high)
		}
	}
	return began
}

func TestABackfillReadsFromOneTimeToAnotherOnSeveralClients(t *testing.T) {
	type window struct {
		opts     []kinlease.Option
		from, to int // in minutes
	}
	rig.Each(t, map[string]window{
		"through a split and a merge": {nil, 0, 4}, "ending before the merge": {nil, 1, 2}, "ending before the split": {nil, 0, 1},
		"with fan-out": {[]kinlease.Option{rig.FanOut}, 1, 4}, "one shard each": {[]kinlease.Option{kinlease.WithMaxShards(1)}, 0, 3},
	}, func(t *testing.T, w window) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			began := writeWithReshards(r, func(first, end int) { r.Put(end - first) })
			opts := append(slices.Clone(w.opts), kinlease.WithStartPosition(kinlease.AtTime(began.Add(time.Duration(w.from)*time.Minute))),
				stopAt(began.Add(time.Duration(w.to)*time.Minute)))
			slow := rig.Taking(100 * time.Millisecond)
			for _, c := range []*rig.Client{r.New("a", opts...).Go(slow), r.New("b", opts...).Go(slow)} {
				require.NoError(t, c.Wait(30*time.Second))
			}
			assert.ElementsMatch(t, rig.Span(w.from*20, w.to*20), r.IDs())

			require.NoError(t, r.Start("again", opts...).Wait(10*time.Second))
			assert.Empty(t, r.DeliveredTo("again"))
			r.Start("unbounded")
			r.AwaitDeliveries(100-w.from*20, 30*time.Second)
			assert.ElementsMatch(t, rig.Span(w.from*20, 100), r.IDs(), "the rest is still there to be read")
		})
	})
}

func TestLatestAsAStopIsFixedAtTheStart(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.SetClockOffset(-time.Hour + 300*time.Millisecond)
		r.Put(40)
		c := r.New("a", stopAtLatest).Go(rig.Taking(100 * time.Millisecond))
		time.Sleep(200 * time.Millisecond)
		r.Produce(5, 100*time.Millisecond)
		require.NoError(t, c.Wait(15*time.Second))
		assert.ElementsMatch(t, rig.Span(0, 40), r.IDs())
	})
}

func TestAStopPositionIsReachedOnShardsWithoutRecords(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		end := time.Now().Add(4 * time.Second)
		c := r.Start("a", stopAt(end))
		time.Sleep(4*time.Second - time.Millisecond)
		r.Put(1)
		require.NoError(t, c.Wait(lateMargin+12*time.Second), "the margin, and two events of an idle subscription")
		assert.Equal(t, []int{0}, r.IDs())
	})
}

func TestEmptyRepliesAreNotTheStopPosition(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		time.Sleep(time.Hour)
		r.Put(3)
		require.NoError(t, r.Kinesis.SetEmptyReplies(rig.Stream, rig.Shard0, 10))
		require.NoError(t, r.Start("a", stopAtLatest).Wait(lateMargin+7*time.Second))
		assert.Equal(t, rig.Span(0, 3), r.IDs())
	})
}

func TestEveryClientWaitsForTheLastAck(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		opts := []kinlease.Option{rig.Manual, stopAtLatest, kinlease.WithDrainTimeout(time.Second)}
		a, b := r.Start("a", opts...), r.Start("b", opts...)
		time.Sleep(lateMargin + 3*time.Second)
		require.True(t, a.Running() && b.Running())
		r.Deliveries()[0].Ack()
		assert.NoError(t, errors.Join(a.Wait(3*time.Second), b.Wait(3*time.Second)))
		assert.Equal(t, []int{0}, r.IDs())
	})
}

func TestABackfillSurvivesACrash(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(100)
		a, b := r.New("a", stopAtLatest).Go(rig.Taking(100*time.Millisecond)), r.New("b", stopAtLatest).Go(rig.Taking(100*time.Millisecond))
		r.Settle(2)
		a.Kill()
		require.NoError(t, b.Wait(20*time.Second))
		missing, _, _ := r.Tally()
		assert.Zero(t, missing)
	})
}

func TestOneClientWithRoomForOneShardFinishesEveryStream(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 2))
		for id := range 20 {
			r.PutKeyed([]string{rig.Stream, refunds}[id%2], fmt.Sprint("key-", id), id)
		}
		require.NoError(t, r.Start("a", withRefunds, stopAtLatest, kinlease.WithMaxShards(1)).Wait(20*time.Second))
		assert.ElementsMatch(t, rig.Span(0, 20), r.IDs())
	})
}

func TestAnEmptyWindowEndsRunAtOnce(t *testing.T) {
	from := kinlease.WithStartPosition
	rig.Each(t, map[string]func(now time.Time) []kinlease.Option{
		"latest to the past": func(now time.Time) []kinlease.Option {
			return []kinlease.Option{from(kinlease.Latest()), stopAt(now.Add(-time.Hour))}
		},
		"the future to latest": func(now time.Time) []kinlease.Option {
			return []kinlease.Option{from(kinlease.AtTime(now.Add(time.Hour))), stopAtLatest}
		},
		"latest to latest":        func(time.Time) []kinlease.Option { return []kinlease.Option{from(kinlease.Latest()), stopAtLatest} },
		"before the stream began": func(now time.Time) []kinlease.Option { return []kinlease.Option{stopAt(now.Add(-100 * time.Hour))} },
		"the same through fan-out": func(now time.Time) []kinlease.Option {
			return []kinlease.Option{stopAt(now.Add(-100 * time.Hour)), rig.FanOut}
		},
	}, func(t *testing.T, window func(time.Time) []kinlease.Option) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(3)
			time.Sleep(time.Minute)
			require.NoError(t, r.Start("a", window(time.Now())...).Wait(lateMargin+7*time.Second))
			assert.Empty(t, r.IDs())
		})
	})
}

func TestAStopPositionBehindTheCheckpointMovesNothingBack(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		time.Sleep(time.Minute)
		r.Put(3)
		require.Len(t, r.RunSuccessor(), 6)
		require.NoError(t, r.Start("a", stopAt(time.Now().Add(-30*time.Second))).Wait(5*time.Second))
		r.RunSuccessor()
		assert.Equal(t, rig.Span(0, 6), r.IDs())
	})
}

func TestDrainingRunsAtTheStopPosition(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.Start("a", rig.Manual, stopAtLatest, kinlease.WithHooks(kinlease.Hooks{Draining: func(context.Context, kinlease.Event) error {
			for _, d := range r.Deliveries() {
				d.Ack()
			}
			return nil
		}}))
		require.NoError(t, c.Wait(lateMargin+2*time.Second))
		assert.Equal(t, rig.Span(0, 3), r.IDs())
		assert.Empty(t, r.RunSuccessor())
	})
}

func TestAFailedRecordKeepsABackfillFromSucceeding(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		require.ErrorIs(t, r.New("a", stopAtLatest).Go(rig.Failing(2)).Wait(5*time.Second), rig.ErrBoom)
		require.NoError(t, r.Start("b", stopAtLatest).Wait(lateMargin+2*time.Second))
		assert.Equal(t, []int{0, 1, 2, 2}, r.IDs())
	})
}

func TestABackfillEndsWhileItsLeaderHasNoStopPosition(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Produce(5, 200*time.Millisecond)
		endless := r.Start("endless")
		r.AwaitHolding(endless, 2)
		require.NoError(t, r.Start("bounded", stopAtLatest).Wait(30*time.Second))
		r.AwaitHolding(endless, 2)
	})
}

func TestAParentThatIsNotFinishedDoesNotEndABackfill(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Split(rig.Shard0)
		r.Put(100)
		time.Sleep(time.Minute)
		var failed atomic.Bool
		a := r.Start("a", kinlease.WithStopPosition(kinlease.AtTime(time.Now().Add(-30*time.Second))),
			kinlease.WithHooks(kinlease.Hooks{Draining: func(context.Context, kinlease.Event) error {
				if !failed.Swap(true) {
					return errors.New("no flush")
				}
				return nil
			}}))
		require.NoError(t, a.Wait(time.Minute))
		assert.Len(t, r.Deliveries(), 100)
	})
}
