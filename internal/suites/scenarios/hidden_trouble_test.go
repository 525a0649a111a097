package scenarios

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

func troubleWith(c *rig.Client, reason kinlease.Reason) []kinlease.Event {
	return slices.DeleteFunc(c.Status().Trouble, func(e kinlease.Event) bool { return e.Reason != reason })
}

func TestAHungCallIsAStallWhateverElseIsGoingOn(t *testing.T) {
	type variant struct {
		options []kinlease.Option
		before  func(*kinlease.Record) // is called for each record, before the third hangs
		paused  bool
	}
	noTimeout := kinlease.WithAckTimeout(0)
	rig.Each(t, map[string]variant{
		"an earlier record awaits its Ack": {options: []kinlease.Option{rig.Manual, noTimeout}},
		"the client is paused":             {options: []kinlease.Option{noTimeout}, paused: true},
		"it has its Ack, and other keys go on": {
			options: []kinlease.Option{rig.Manual, kinlease.WithKeyConcurrency(4)}, before: (*kinlease.Record).Ack,
		},
	}, func(t *testing.T, v variant) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			var bug fault
			defer bug.end()
			for id := range 3 {
				r.PutKeyed(rig.Stream, fmt.Sprint("first-", id), id)
			}
			c := r.New("a", v.options...).Go(func(_ context.Context, record *kinlease.Record) error {
				if v.before != nil {
					v.before(record)
				}
				if record.PartitionKey == "first-2" {
					return bug.hang()
				}
				return nil
			})
			r.AwaitDeliveries(3, time.Second)
			if v.paused {
				c.Pause()
			}
			r.Produce(1, time.Second)
			assert.ErrorContains(t, awaitStall(r).Err, "has not returned")
			bug.heal()
			awaitNoTrouble(r, 5*time.Second)
			c.Kill()
		})
	})
}

func TestLongWorkThatIsSoundIsNoStall(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Rig) *rig.Client{
		"a batch that acknowledges as it goes": func(r *rig.Rig) *rig.Client {
			return r.New("a", rig.Manual).GoBatch(func(_ context.Context, records []*kinlease.Record) error {
				for _, record := range records {
					time.Sleep(5 * time.Second)
					record.Ack()
				}
				return nil
			})
		},
		"calls that follow each other behind a held record": func(r *rig.Rig) *rig.Client {
			return r.New("a", rig.Manual).Go(rig.Taking(5 * time.Second))
		},
		"a retry that waits for Resume": func(r *rig.Rig) *rig.Client {
			c := r.New("a", kinlease.WithRetries(5, 10*time.Second))
			time.AfterFunc(time.Second, c.Pause)
			time.AfterFunc(time.Minute, c.Resume)
			return c.Go(rig.Failing(0))
		},
	}, func(t *testing.T, start func(*rig.Rig) *rig.Client) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(16)
			c := start(r)
			time.Sleep(85 * time.Second)
			assert.Empty(t, stalls(r))
			c.Kill()
		})
	})
}

func TestAWaitExcusesNoShardWhoseReadsFail(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		c := r.New("a", rig.Manual).Go(nil)
		r.AwaitAll(time.Second)
		r.Break(rig.ServerError, rig.IsFetch)
		r.Until(10*time.Second, "it is listed", func() bool { return len(troubleWith(c, kinlease.ReasonAWS)) > 0 })
		r.Until(stallAfter+5*time.Second, "a stall is reported", func() bool { return len(stalls(r)) > 0 })
		assert.ErrorContains(t, stalls(r)[0].Err, "InternalFailure")
		c.Kill()
	})
}

func TestOneSubjectsSuccessHidesNoOthersFailure(t *testing.T) {
	rig.Each(t, map[string]rig.Match{
		"the checkpoints of one shard": func(c fake.Call) bool {
			return rig.Purpose(c) == "checkpoint" && rig.Mentions(c, rig.Shard1)
		},
		"the listings of one stream": func(c fake.Call) bool { return c.Operation == "ListShards" && c.Stream == "other" },
	}, func(t *testing.T, broken rig.Match) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			require.NoError(t, r.Kinesis.CreateStream("other", 1))
			c := r.Start("a", kinlease.WithStreams("other"))
			r.AwaitHolding(c, 3)
			r.Produce(20, 500*time.Millisecond)
			heal := r.Break(rig.ServerError, broken)
			time.Sleep(10 * time.Second)
			assert.Len(t, troubleWith(c, kinlease.ReasonAWS), 1)
			heal()
			awaitNoTrouble(r, 3*time.Second)
		})
	})
}

func TestAParkedShardStaysListedThroughASlowAttempt(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		options := append(rig.SlowScans(), rig.Manual, kinlease.WithParking(), kinlease.WithAckTimeout(2*time.Minute))
		c := r.New("a", options...).Go(nil)
		r.Until(3*time.Minute, "the shard parks", func() bool { return len(parkings(r)) > 0 })
		for second := range 150 {
			require.Len(t, troubleWith(c, kinlease.ReasonParked), 1, "in second %d", second)
			time.Sleep(time.Second)
		}
		c.Kill()
	})
}

func TestAParkedShardWhoseNextAttemptHangsIsAStallToo(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		hung, unblock := r.Blocking(rig.AnyRecord)
		defer unblock()
		c := r.New("a", kinlease.WithParking()).Go(func(ctx context.Context, record *kinlease.Record) error {
			if len(parkings(r)) == 0 {
				return rig.ErrBoom
			}
			return hung(ctx, record)
		})
		r.Until(stallAfter+5*time.Second, "a stall is reported", func() bool { return len(stalls(r)) > 0 })
		assert.ErrorContains(t, stalls(r)[0].Err, "the handler has not returned")
		assert.Len(t, troubleWith(c, kinlease.ReasonParked), 1)
	})
}

func TestAPulledRunThatAFailureHasEndedSaysSo(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		log := captureLog(r)
		r.Put(1)
		c := r.New("a", kinlease.WithAckTimeout(time.Second))
		reader := c.Pull()
		_, err := reader.Next(t.Context())
		require.NoError(t, err)
		time.Sleep(time.Minute)
		assert.Contains(t, log.text(), "the run has failed")
		require.Len(t, c.Status().Trouble, 1)
		assert.ErrorIs(t, c.Status().Trouble[0].Err, kinlease.ErrAckTimeout)
		assert.ErrorIs(t, reader.Close(t.Context()), kinlease.ErrAckTimeout)
	})
}

func TestAnIdleShardThatIsTakenOverIsShownToBeRead(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		a := r.Start("a")
		time.Sleep(stallAfter + 5*time.Second)
		assert.Zero(t, r.Lease(rig.Shard0).Int("writes"))
		a.Kill()
		r.AwaitHolding(r.Start("b"), 1)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, r.Lease(rig.Shard0).Int("writes"))
	})
}

func TestSoundShardsThatKeepChangingHandsAreNotNamed(t *testing.T) {
	rig.SkipUnderRaceDetector(t)
	rig.Each(t, map[string]bool{"idle": false, "paused": true}, func(t *testing.T, paused bool) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			require.NoError(t, r.Kinesis.CreateStream("other", 1))
			r.AwaitHolding(r.NewOf(rig.App, "other", "leader", rig.Figures()...).Go(nil), 1)
			began := time.Now()
			for i := 0; time.Since(began) < leaderStallAfter+30*time.Second; i++ {
				c := r.New(fmt.Sprint("crashing-", i))
				if paused {
					c.Pause()
				}
				c.Go(nil)
				time.Sleep(15 * time.Second)
				c.Kill()
			}
			assert.Empty(t, stalls(r))
		})
	})
}
