package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// Three clients at the defaults share six busy shards, whose drain takes no time. The whole stream is
// paused, resumed and reset, at several phases of the tickers.
func TestFigureOperating(t *testing.T) {
	const shards, phases = 6, 5
	rig.SkipUnderRaceDetector(t)
	rig.Each(t, rig.Transports, func(t *testing.T, transport []kinlease.Option) {
		var pause, resume, reset, replay time.Duration
		for phase := range time.Duration(phases) {
			rig.Run(t, shards, func(t *testing.T, r *rig.Rig) {
				for i := range 3 {
					r.NewOf(rig.App, rig.Stream, fmt.Sprint("client-", i), transport...).Go(nil)
					time.Sleep(phase * 410 * time.Millisecond)
				}
				r.Produce(3*shards, 200*time.Millisecond)
				r.Settle(shards)
				wait := 6*time.Second + phase*230*time.Millisecond
				op := r.Operator(operator)

				time.Sleep(wait)
				pause = max(pause, op.MustPause())

				time.Sleep(wait)
				began := time.Now()
				op.MustResume()
				r.AwaitShardsDelivering(shards, time.Minute)
				resume = max(resume, time.Since(began))

				time.Sleep(wait)
				took := op.MustReset(kinlease.Oldest())
				reset = max(reset, took)
				replay = max(replay, took+r.AwaitShardsDelivering(shards, time.Minute))
			})
		}
		t.Logf("worst: pause %.1f s, resume %.1f s, reset %.1f s, and %.1f s until every shard delivers again",
			pause.Seconds(), resume.Seconds(), reset.Seconds(), replay.Seconds())
		assert.Less(t, pause, 5*time.Second)
		assert.Less(t, resume, 5*time.Second)
		assert.Less(t, replay, 15*time.Second)
	})
}

func TestAPauseAddsNothingToTheIdleCost(t *testing.T) {
	rig.SkipUnderRaceDetector(t)
	rig.Scenario(t, 8, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(3, 8, nil, kinlease.WithScanInterval(10*time.Second))
		time.Sleep(10 * time.Second)
		readsBefore, writesBefore := unitsInAMinute(r)
		op := r.Operator(operator)
		op.MustReset(kinlease.Oldest())
		op.MustPause("1", "2")
		time.Sleep(10 * time.Second)
		reads, writes := unitsInAMinute(r)
		assert.InEpsilon(t, readsBefore, reads, 0.02)
		assert.InEpsilon(t, writesBefore, writes, 0.02)
	})
}
