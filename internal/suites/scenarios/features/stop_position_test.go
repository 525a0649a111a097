package features

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func stopAt(t time.Time) kinlease.Option { return kinlease.WithStopPosition(kinlease.AtTime(t)) }

var stopAtLatest = kinlease.WithStopPosition(kinlease.Latest())

// history writes 20 records a minute for five minutes, and reshards after each 20.
// A stream of two shards has two again afterwards.
func history(r *rig.Rig, write func(first, end int)) (began time.Time) {
	began = time.Now()
	children := [2]string{}
	for minute := range 5 {
		write(minute*20, minute*20+20)
		time.Sleep(time.Minute)
		switch minute {
		case 0:
			children = split(r, shard0)
		case 2:
			_, err := r.Kinesis.Merge(rig.Stream, children[0], children[1])
			require.NoError(r.T, err)
		}
	}
	return began
}

func TestABackfillReadsFromOneTimeToAnotherOnSeveralClients(t *testing.T) {
	type window struct {
		opts     options
		from, to int // in minutes
	}
	scenarios(t, 2, map[string]window{
		"through a split and a merge": {nil, 0, 4}, "ending before the merge": {nil, 1, 2}, "ending before the split": {nil, 0, 1},
		"with fan-out": {options{fanOut}, 1, 4}, "one shard each": {options{kinlease.WithMaxShards(1)}, 0, 3},
	}, func(t *testing.T, r *rig.Rig, w window) {
		began := history(r, func(first, end int) { r.Put(end - first) })
		opts := with(w.opts, kinlease.WithStartPosition(kinlease.AtTime(began.Add(time.Duration(w.from)*time.Minute))),
			stopAt(began.Add(time.Duration(w.to)*time.Minute)))
		for _, c := range []*rig.Client{r.New("a", opts...).Go(taking(100 * ms)), r.New("b", opts...).Go(taking(100 * ms))} {
			require.NoError(t, c.Wait(30*second))
		}
		assert.ElementsMatch(t, span(w.from*20, w.to*20), r.IDs())

		require.NoError(t, r.Start("again", opts...).Wait(10*second))
		assert.Empty(t, deliveredTo(r, "again"))
		r.Start("unbounded")
		awaitDeliveries(r, 100-w.from*20)
		assert.ElementsMatch(t, span(w.from*20, 100), r.IDs(), "the rest is still there to be read")
	})
}

func TestLatestAsAStopIsFixedAtTheStart(t *testing.T) {
	scenarios(t, 2, transports, func(t *testing.T, r *rig.Rig, opts options) {
		r.SetClockOffset(-time.Hour + 300*ms)
		r.Put(40)
		c := r.New("a", with(opts, stopAtLatest)...).Go(taking(100 * ms))
		time.Sleep(200 * ms)
		r.Produce(5, 100*ms)
		require.NoError(t, c.Wait(15*second))
		assert.ElementsMatch(t, span(0, 40), r.IDs())
	})
}

func TestAStopPositionIsReachedOnShardsWithoutRecords(t *testing.T) {
	scenarios(t, 2, transports, func(t *testing.T, r *rig.Rig, opts options) {
		end := time.Now().Add(4 * second)
		c := r.Start("a", with(opts, stopAt(end))...)
		time.Sleep(4*second - ms)
		r.Put(1)
		require.NoError(t, c.Wait(15*second))
		assert.Equal(t, []int{0}, r.IDs())
	})
}

func TestEmptyRepliesAreNotTheStopPosition(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		time.Sleep(time.Hour)
		r.Put(3)
		require.NoError(t, r.Kinesis.SetEmptyReplies(rig.Stream, shard0, 10))
		require.NoError(t, r.Start("a", stopAtLatest).Wait(10*second))
		assert.Equal(t, span(0, 3), r.IDs())
	})
}

func TestEveryClientWaitsForTheLastAck(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		opts := options{manual, stopAtLatest, kinlease.WithDrainTimeout(second)}
		a, b := r.Start("a", opts...), r.Start("b", opts...)
		time.Sleep(6 * second)
		require.True(t, a.Running() && b.Running())
		r.Deliveries()[0].Ack()
		assert.NoError(t, errors.Join(a.Wait(3*second), b.Wait(3*second)))
		assert.Equal(t, []int{0}, r.IDs())
	})
}

func TestABackfillSurvivesACrash(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(100)
		a, b := r.New("a", stopAtLatest).Go(taking(100*ms)), r.New("b", stopAtLatest).Go(taking(100*ms))
		r.Settle(2)
		a.Kill()
		require.NoError(t, b.Wait(20*second))
		missing, _, _ := r.Tally()
		assert.Zero(t, missing)
	})
}

func TestOneClientWithRoomForOneShardFinishesEveryStream(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(refunds, 2))
		for id := range 20 {
			put(r, []string{rig.Stream, refunds}[id%2], fmt.Sprint("key-", id), id)
		}
		require.NoError(t, r.Start("a", withRefunds, stopAtLatest, kinlease.WithMaxShards(1)).Wait(20*second))
		assert.ElementsMatch(t, span(0, 20), r.IDs())
	})
}

func TestAnEmptyWindowEndsRunAtOnce(t *testing.T) {
	from := kinlease.WithStartPosition
	scenarios(t, 1, map[string]func(now time.Time) options{
		"latest to the past":       func(now time.Time) options { return options{from(kinlease.Latest()), stopAt(now.Add(-time.Hour))} },
		"the future to latest":     func(now time.Time) options { return options{from(kinlease.AtTime(now.Add(time.Hour))), stopAtLatest} },
		"latest to latest":         func(time.Time) options { return options{from(kinlease.Latest()), stopAtLatest} },
		"before the stream began":  func(now time.Time) options { return options{stopAt(now.Add(-100 * time.Hour))} },
		"the same through fan-out": func(now time.Time) options { return options{stopAt(now.Add(-100 * time.Hour)), fanOut} },
	}, func(t *testing.T, r *rig.Rig, window func(time.Time) options) {
		r.Put(3)
		time.Sleep(time.Minute)
		require.NoError(t, r.Start("a", window(time.Now())...).Wait(10*second))
		assert.Empty(t, r.IDs())
	})
}

func TestAStopPositionBehindTheCheckpointMovesNothingBack(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		time.Sleep(time.Minute)
		r.Put(3)
		require.Len(t, leftOver(r), 6)
		require.NoError(t, r.Start("a", stopAt(time.Now().Add(-30*second))).Wait(5*second))
		leftOver(r)
		assert.Equal(t, span(0, 6), r.IDs())
	})
}

func TestDrainingRunsAtTheStopPosition(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.Start("a", manual, stopAtLatest, kinlease.WithHooks(kinlease.Hooks{Draining: func(context.Context, kinlease.Event) error {
			for _, d := range r.Deliveries() {
				d.Ack()
			}
			return nil
		}}))
		require.NoError(t, c.Wait(5*second))
		assert.Equal(t, span(0, 3), r.IDs())
		assert.Empty(t, leftOver(r))
	})
}

func TestAFailedRecordKeepsABackfillFromSucceeding(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		require.ErrorIs(t, r.New("a", stopAtLatest).Go(failing(2)).Wait(5*second), errBoom)
		require.NoError(t, r.Start("b", stopAtLatest).Wait(5*second))
		assert.Equal(t, []int{0, 1, 2, 2}, r.IDs())
	})
}

func TestABackfillEndsWhileItsLeaderHasNoStopPosition(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Produce(5, 200*ms)
		endless := r.Start("endless")
		awaitHolding(r, endless, 2)
		require.NoError(t, r.Start("bounded", stopAtLatest).Wait(30*second))
		awaitHolding(r, endless, 2)
	})
}
