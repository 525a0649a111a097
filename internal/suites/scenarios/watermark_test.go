package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestTheWatermarkIsZeroUntilKnownAndForOtherStreams(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream("refunds", 1))
		r.NewOf(rig.App, "refunds", "other").Go(nil)
		c := r.New("a")
		time.Sleep(time.Minute)
		assert.Zero(t, c.Watermark(rig.Stream), "before Run")
		c.Go(nil)
		awaitWatermarksOf(r, rig.Stream, longestTrail, c)
		assert.Zero(t, c.Watermark("refunds"), "the fleet reads it, and this client does not")
		assert.Zero(t, c.Watermark(""))

		calls := r.CallsMatching(rig.AnyCall)
		began, mark := time.Now(), c.Watermark(rig.Stream)
		assert.Equal(t, mark, c.Watermark(kinesis.StreamARN(rig.Stream)))
		assert.Zero(t, time.Since(began))
		assert.Empty(t, calls())

		require.NoError(t, c.Stop())
		assert.False(t, c.Watermark(rig.Stream).Before(mark), "after Run")
	})
}

func TestEveryClientKnowsTheWatermarkOfIdleShards(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		a := newAudit(r)
		fleet := r.StartFleet(3, 2, a.handle)
		require.Zero(t, min(fleet[0].Holds(), fleet[1].Holds(), fleet[2].Holds()))
		awaitWatermarks(r, longestTrail)
		r.Put(10)
		for range 25 { // through the end of a subscription
			awaitWatermarks(r, longestTrail)
		}
	})
}

func TestTheWatermarkIsByKinesissClock(t *testing.T) {
	offsets := map[string]time.Duration{"slow host": 10 * time.Minute, "fast host": -10 * time.Minute}
	rig.Each(t, offsets, func(t *testing.T, offset time.Duration) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			time.Sleep(time.Hour)
			r.SetClockOffset(offset)
			r.StartFleet(2, 2, newAudit(r).handle)
			awaitWatermarks(r, longestTrail)
			r.Put(10)
			awaitWatermarks(r, longestTrail)
		})
	})
}

func TestTheWatermarkMovesThroughReshards(t *testing.T) {
	rig.Each(t, map[string]int{"idle": 0, "busy": 2}, func(t *testing.T, perSecond int) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			r.StartFleet(3, 2, newAudit(r).after(rig.Taking(100*time.Millisecond)))
			r.Produce(perSecond, time.Second)
			awaitWatermarks(r, longestTrail)
			low, high := r.Split(rig.Shard0)
			awaitWatermarks(r, longestTrail)
			merged := r.Merge(high, rig.Shard1)
			r.Put(perSecond)
			r.Split(r.Merge(low, merged))
			awaitWatermarks(r, longestTrail)
		})
	})
}

func TestTheWatermarkMovesThroughABacklog(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		began := r.Now()
		stop := r.Produce(10, time.Minute)
		time.Sleep(20 * time.Minute)
		low, high := r.Split(rig.Shard0)
		time.Sleep(20 * time.Minute)
		r.Merge(low, high)
		time.Sleep(20 * time.Minute)
		stop()

		fleet := r.StartFleet(3, 2, newAudit(r).after(rig.Taking(300*time.Millisecond)))
		tens := map[time.Duration]bool{}
		r.Until(5*time.Minute, "the backlog is read", func() bool {
			read := fleet[2].Watermark(rig.Stream).Sub(began)
			tens[read/(10*time.Minute)] = true
			return read > time.Hour
		})
		for ten := range time.Duration(6) {
			assert.True(t, tens[ten], "it was never in the ten minutes from %d", ten*10)
		}
	})
}

func TestTheWatermarkBeginsAtTheStartPosition(t *testing.T) {
	rig.Each(t, map[string]func(time.Time) kinlease.Position{
		"Latest":           func(time.Time) kinlease.Position { return kinlease.Latest() },
		"a time past":      func(now time.Time) kinlease.Position { return kinlease.AtTime(now.Add(-time.Minute)) },
		"a time yet to be": func(now time.Time) kinlease.Position { return kinlease.AtTime(now.Add(5 * time.Second)) },
	}, func(t *testing.T, start func(time.Time) kinlease.Position) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.PutTo(rig.Shard0, "not owed")
			low, _ := r.Split(rig.Shard0)
			time.Sleep(time.Hour)
			h, unblock := r.Blocking(rig.AnyRecord)
			r.StartFleet(2, 2, h, kinlease.WithStartPosition(start(r.Now())))
			time.Sleep(6 * time.Second)
			r.PutTo(low, "owed")
			assertHeldAt(r, r.Now())
			unblock()
			awaitWatermarks(r, longestTrail)
			assert.Equal(t, []string{"owed"}, r.Payloads(""))
		})
	})
}

func TestTheWatermarkAllowsForLateRecords(t *testing.T) {
	late := func(o *fake.Options) { o.Kinesis.LateBy = lateMargin - 100*time.Millisecond }
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(2, 2, newAudit(r).handle)
		r.Produce(1, 17300*time.Millisecond)
		time.Sleep(2 * time.Minute)
		r.Split(rig.Shard0)
		time.Sleep(time.Minute)
		awaitWatermarks(r, longestTrail+lateMargin)
	}, late)
}

func TestEmptyRepliesThatAreBehindDoNotMoveTheWatermark(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		time.Sleep(time.Hour)
		r.Put(1)
		time.Sleep(time.Hour)
		r.New("a").Go(newAudit(r).handle)
		awaitWatermarks(r, 30*time.Minute)
		assert.Equal(t, []int{0}, r.IDs())
	}, func(o *fake.Options) { o.Kinesis.EmptySpan = time.Minute })
}

// The events that were sent while the handler was busy say that the shard is idle, and are out of date.
func TestIdleEventsThatLayInABufferDoNotMoveTheWatermark(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.New("a", rig.FanOut).Go(newAudit(r).after(rig.Taking(50 * time.Second)))
		awaitWatermarks(r, longestTrail)
		for _, pause := range []time.Duration{1, 1, 1, 30, 30, 30} {
			time.Sleep(pause * time.Second)
			r.Put(1)
		}
		awaitWatermarks(r, 6*time.Minute)
	}, func(o *fake.Options) { o.ReadAhead = 1 << 20 })
}

func TestTheWatermarkOutlivesItsLeaders(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Client){
		"killed":    (*rig.Client).Kill,
		"shut down": func(c *rig.Client) { c.MustShutdown() },
	}, func(t *testing.T, end func(*rig.Client)) {
		rig.ScenarioPerTransport(t, 4, func(t *testing.T, r *rig.Rig) {
			a := newAudit(r)
			r.StartFleet(3, 4, a.handle)
			r.Produce(1, 3*time.Second)
			for _, name := range []string{"d", "e", "f"} {
				awaitWatermarks(r, longestTrail)
				end(leaderFirst(livingClients(r))[0])
				r.New(name).Go(a.handle)
				awaitWatermarks(r, longestTrail+rig.Takeover)
			}
		})
	})
}

// The leases of idle shards are an hour old at worst, so a new leader begins by knowing less.
func TestTheWatermarkStandsStillWhenTheTablesGoBack(t *testing.T) {
	tables := map[string]string{"leases": rig.LeasesTable, "clients": rig.ClientsTable}
	rig.Each(t, tables, func(t *testing.T, table string) {
		t.Parallel()
		rig.Run(t, 2, func(t *testing.T, r *rig.Rig) {
			r.StartFleet(2, 2, newAudit(r).after(rig.Taking(100*time.Millisecond)))
			r.Produce(1, time.Second)
			awaitWatermarks(r, longestTrail)
			backup := r.DB.Snapshot(table)
			time.Sleep(time.Minute)
			r.DB.Restore(backup)
			awaitWatermarks(r, 2*time.Minute)
		})
	})
}

func TestTheWatermarkSurvivesAnOutage(t *testing.T) {
	services := map[string]fake.Service{"Kinesis": fake.Kinesis, "DynamoDB": fake.DynamoDB}
	rig.Each(t, services, func(t *testing.T, service fake.Service) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			r.StartFleet(2, 2, newAudit(r).handle)
			awaitWatermarks(r, longestTrail)
			heal := r.Break(rig.Reset, rig.To(service))
			time.Sleep(rig.Takeover)
			r.Put(10)
			assertHeldAt(r, r.Now())
			heal()
			awaitWatermarks(r, 2*time.Minute)
		})
	})
}

func TestTheWatermarkEndsAtTheStopPosition(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Produce(4, 10*time.Second)
		time.Sleep(5*time.Minute + time.Second)
		stop := r.Now()
		time.Sleep(5 * time.Minute)
		a := newAudit(r)
		for _, name := range []string{"a", "b", "c"} {
			r.New(name, kinlease.WithStopPosition(kinlease.AtTime(stop))).Go(a.after(rig.Taking(100 * time.Millisecond)))
		}
		for _, c := range r.Clients() {
			require.NoError(t, c.Wait(time.Minute))
			assert.WithinDuration(t, stop, c.Watermark(rig.Stream), 0, c.Name)
		}
	})
}

func TestTheWatermarkPassesASkippedRecord(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		a := newAudit(r)
		deadLetter := kinlease.WithFailureHandler(func(ctx context.Context, record *kinlease.Record, _ error) error {
			time.Sleep(time.Minute)
			return a.handle(ctx, record)
		})
		r.New("a", deadLetter).Go(a.after(rig.Failing(1)))
		r.Put(3)
		awaitWatermarks(r, time.Minute+longestTrail)
	})
}

func TestTheWatermarkPassesExpiredRecordsOnlyOnceTheyAreReported(t *testing.T) {
	rig.Each(t, map[string]bool{"in a shard": false, "with their shard": true}, func(t *testing.T, split bool) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(1)
			r.RunSuccessor()
			r.Put(1)
			lost := r.Now()
			if split {
				r.Split(rig.Shard0)
			}
			time.Sleep(25 * time.Hour)
			c := r.Start("a")
			r.Until(3*time.Minute, "the watermark passes", func() bool { return c.Watermark(rig.Stream).After(lost) })
			assert.NotEmpty(t, r.Gaps())
			awaitWatermarks(r, longestTrail)
		})
	})
}
