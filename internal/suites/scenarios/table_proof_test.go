package scenarios

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/streams"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func stopAtTime(t time.Time) kinlease.Option { return kinlease.WithStopPosition(kinlease.AtTime(t)) }

func TestAStopOnAnIdleTableWaitsForARecordOrTheShardsEnd(t *testing.T) {
	proofs := map[string]func(*rig.Rig){"record": func(r *rig.Rig) { r.Put(1) }, "end": (*rig.Rig).RollAll}
	rig.Each(t, proofs, func(t *testing.T, prove func(*rig.Rig)) {
		rig.Each(t, oddTables, func(t *testing.T, answers streams.Answers) {
			rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
				r.Put(3)
				time.Sleep(5 * time.Second)
				stop := time.Now()
				c := r.Start("a", stopAtTime(stop))
				time.Sleep(2 * time.Minute)
				require.True(t, c.Running(), "empty pages are no proof")
				assert.True(t, c.Watermark(rig.TableStream).Before(stop))

				prove(r)
				require.NoError(t, c.Wait(30*time.Second))
				assert.Equal(t, rig.Span(0, 3), r.IDs())
				assert.Equal(t, stop.UTC(), c.Watermark(rig.TableStream).UTC())
				assert.Empty(t, r.Events("Error"))
			}, tableAnswers(answers))
		})
	})
}

func TestEmptyPagesBeforeRecordsMoveNeitherTheWatermarkNorTheStop(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		written := time.Now()
		r.Put(3)
		time.Sleep(time.Hour)
		c := r.Start("a", kinlease.WithStopPosition(kinlease.Latest()))
		r.Until(5*time.Minute, "the records come", func() bool {
			require.False(t, c.Watermark(rig.TableStream).After(written))
			return len(r.IDs()) == 3
		})
		assert.True(t, c.Running())
		assert.Empty(t, r.Events("Error"))
	}, tableAnswers(streams.Answers{EmptyPages: 500}))
}

func TestAStaleListingProvesNoStop(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a", stopAtTime(time.Now().Add(time.Minute)))
		time.Sleep(30 * time.Second)
		r.RollAll()
		r.Put(3)
		r.AwaitAll(5 * time.Minute)
		assert.True(t, c.Running())
	}, tableAnswers(streams.Answers{OpenAfterClose: 2 * time.Minute, ChildDelay: 2 * time.Minute, EmptyPages: 3}))
}

func TestAStopWaitsForASiblingThatIsListedLate(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a", stopAtTime(time.Now().Add(32*time.Second)))
		time.Sleep(30 * time.Second)
		_, err := r.Streams.Split(rig.Table, r.OpenTableShards()[0])
		require.NoError(t, err)
		r.Put(50)
		time.Sleep(3 * time.Second)
		r.Put(50)
		require.NoError(t, c.Wait(time.Minute))
		assert.ElementsMatch(t, rig.Span(0, 50), r.IDs())
	}, tableAnswers(streams.Answers{SiblingDelay: 12 * time.Second}))
}

func TestABusyTablesWatermarkKeepsUpThroughRollovers(t *testing.T) {
	rig.TableScenario(t, 2, func(t *testing.T, r *rig.Rig) {
		atDefaults(r, "a")
		c := atDefaults(r, "b")
		r.Produce(20, time.Second)
		time.Sleep(30 * time.Second)
		for second := range 120 {
			if second%40 == 0 {
				r.RollAll()
			}
			time.Sleep(time.Second)
			require.WithinDuration(t, time.Now(), c.Watermark(rig.TableStream), 30*time.Second)
		}
	})
}

func TestAClosedShardThatNeverEndsAndAChildThatNeverComesAreNamed(t *testing.T) {
	type oddity struct {
		streams.Answers
		cause string
	}
	cases := map[string]oddity{
		"no end":   {streams.Answers{EmptyPages: 1 << 30}, "does not say that its records have ended"},
		"no child": {streams.Answers{ChildDelay: time.Hour}, "no child of it is listed"},
	}
	rig.Each(t, cases, func(t *testing.T, odd oddity) {
		rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Start("a")
			r.RollAll()
			time.Sleep(4 * time.Minute)
			stalls := r.ErrorsContaining(kinlease.ErrStalled.Error())
			require.NotEmpty(t, stalls)
			assert.Contains(t, stalls[0], odd.cause)
		}, tableAnswers(odd.Answers))
	})
}

func TestTrimmedChangesAreAPossibleGap(t *testing.T) {
	losses := map[string]func(*rig.Rig){
		"by age":           func(*rig.Rig) { time.Sleep(25 * time.Hour) },
		"with their shard": func(r *rig.Rig) { r.RollAll(); time.Sleep(25 * time.Hour) },
		"early": func(r *rig.Rig) {
			require.NoError(r.T, r.Streams.Trim(rig.Table, r.OpenTableShards()[0]))
		},
	}
	rig.Each(t, losses, func(t *testing.T, lose func(*rig.Rig)) {
		rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
			c := r.Start("a")
			r.Put(2)
			r.AwaitAll(5 * time.Second)
			require.NoError(t, c.Stop())
			r.Put(2)
			lose(r)
			r.Put(2)

			r.Start("b")
			r.AwaitDeliveries(4, time.Minute)
			assert.Equal(t, []int{4, 5}, r.DeliveredTo("b"))
			assert.NotEmpty(t, r.Gaps())
			for _, e := range r.Events("Error") { // the last plan may name a shard that has expired
				expected := []kinlease.Reason{kinlease.ReasonPossibleGap, kinlease.ReasonMissing}
				assert.Contains(t, expected, e.Reason, e.Err)
			}
		})
	})
}

func TestAnExpiredParentThatEndsAtOnceHidesNoGapInItsChild(t *testing.T) {
	endsAtOnce := func(o *fake.Options) {
		o.Streams.ExpiredShard = streams.ExpiredEndsAtOnce
		o.Streams.ListedAfterExpiry = 2 * time.Hour
	}
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a")
		r.Put(2)
		r.AwaitAll(5 * time.Second)
		require.NoError(t, c.Stop())
		child := r.Roll(r.OpenTableShards()[0])
		r.Put(2)
		time.Sleep(25 * time.Hour)
		r.Put(2)

		r.Start("b")
		r.AwaitDeliveries(4, time.Minute)
		namesChild := func(gap string) bool { return strings.Contains(gap, child) }
		assert.True(t, slices.ContainsFunc(r.Gaps(), namesChild), r.Gaps())
	}, endsAtOnce)
}

func TestExpiredGenerationsThatStillAnswerHoldUpNoHook(t *testing.T) {
	endsAtOnce := func(o *fake.Options) { o.Streams.ExpiredShard = streams.ExpiredEndsAtOnce }
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a")
		r.Put(2)
		r.AwaitAll(5 * time.Second)
		require.NoError(t, c.Stop())
		for range 3 {
			r.RollAll()
		}
		time.Sleep(25 * time.Hour)
		r.Put(2)

		r.Start("b")
		r.AwaitDeliveries(4, 3*time.Minute)
		time.Sleep(3 * time.Minute)
		assert.Empty(t, r.ErrorsContaining("stalled"))
		isFinished := func(e rig.Event) bool { return e.Reason == kinlease.ReasonShardEnded }
		finished := slices.DeleteFunc(r.Events("Released"), func(e rig.Event) bool { return !isFinished(e) })
		assert.Len(t, finished, 2, "the one with a lease, and the parent of the open one")
	}, endsAtOnce)
}

func TestATableThatIsIdleForDaysReportsNothing(t *testing.T) {
	rig.Each(t, map[string]bool{"one shard": false, "rollovers": true}, func(t *testing.T, rolls bool) {
		rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Options = rig.SlowTimers(5 * time.Minute)
			c := r.Start("a")
			r.Put(2)
			for range 12 {
				time.Sleep(4 * time.Hour)
				if rolls {
					r.RollAll()
				}
			}
			require.NoError(t, c.Stop())
			r.Put(1)
			r.Start("b")
			time.Sleep(time.Hour)
			assert.Equal(t, rig.Span(0, 3), r.IDs())
			assert.Empty(t, r.Events("Error"))
		}, tableAnswers(streams.Answers{IdleTrimmed: true}))
	})
}

func TestAStreamThatIsTurnedOffAndOnIsReadToItsEndFirst(t *testing.T) {
	rig.Each(t, map[string]bool{"running": true, "restarted": false}, func(t *testing.T, running bool) {
		rig.TableScenario(t, 2, func(t *testing.T, r *rig.Rig) {
			fleet := r.StartFleet(2, 2, rig.Taking(10*time.Millisecond))
			for _, c := range fleet {
				if !running {
					require.NoError(t, c.Stop())
				}
			}
			for range 2 {
				r.Put(1000)
				r.RollAll()
				r.Put(1000)
				r.TurnOffAndOn()
			}
			r.Put(1000)
			r.Start("c")
			r.AwaitExactlyOnce(3 * time.Minute)

			assert.Len(t, r.Gaps(), 2)
			assert.Len(t, r.Events("Error"), 2)
			assert.NotEqual(t, r.Deliveries()[0].StreamID, r.Deliveries()[4999].StreamID)
			assert.Len(t, r.Rows("lease"), 1)
		})
	})
}

func TestAnOldStreamThatHasExpiredIsLeftWithAGap(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.StartFleet(1, 1, nil)[0].Stop())
		r.Put(1)
		r.TurnOffAndOn()
		time.Sleep(25 * time.Hour)
		r.Put(1)
		r.Start("b")
		r.AwaitDeliveries(1, time.Minute)
		assert.Equal(t, []int{1}, r.IDs())
		assert.NotEmpty(t, r.ErrorsContaining("turned off and on"))
	})
}

func TestAStreamNamedByItsARNIsReportedWhenItHasEnded(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		arn, _ := r.Streams.Latest(rig.Table)
		r.Put(3)
		r.TurnOffAndOn()
		r.Put(3)
		c := r.NewOf(rig.App, arn, "a").Go(nil)
		time.Sleep(3 * time.Minute)

		assert.Equal(t, rig.Span(0, 3), r.IDs())
		assert.Len(t, r.ErrorsContaining("has been turned off, and is read to its end"), 1)
		assert.Len(t, r.Events("Error"), 1)
		assert.Len(t, c.Status().Trouble, 1)
		assert.WithinDuration(t, time.Now(), c.Watermark(arn), 30*time.Second)
		require.NoError(t, c.Stop())
		bounded := r.NewOf(rig.App, arn, "b", kinlease.WithStopPosition(kinlease.Latest())).Go(nil)
		require.NoError(t, bounded.Wait(time.Minute))

		c = atDefaults(r, "c")
		r.AwaitExactlyOnce(time.Minute)
		require.NoError(t, c.Stop())
		assert.ErrorContains(t, r.NewOf(rig.App, arn, "d").Go(nil).Wait(time.Minute), "cannot read the earlier")
	})
}
