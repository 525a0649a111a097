package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// trails samples every client's watermark for a while, and returns how far each was behind Kinesis's clock.
func trails(r *rig.Rig, during time.Duration) (mean, worst time.Duration) {
	var sum, samples time.Duration
	for range during / auditEvery {
		time.Sleep(auditEvery)
		for _, c := range r.Clients() {
			trail := r.Now().Sub(c.Watermark(rig.Stream))
			worst = max(worst, trail)
			sum += trail
			samples++
		}
	}
	return sum / samples, worst
}

// Three clients at the defaults share two shards. With fan-out they are watched until they have subscribed again.
func TestFigureWatermarkTrail(t *testing.T) {
	const phases = 4
	type load struct {
		records int
		every   time.Duration
	}
	type transport struct {
		options        []kinlease.Option
		watched, limit time.Duration
	}
	rig.SkipUnderRaceDetector(t)
	rig.Each(t, map[string]transport{
		"polling": {nil, 30 * time.Second, 20 * time.Second},
		"fan-out": {[]kinlease.Option{rig.FanOut}, 5 * time.Minute, longestTrail},
	}, func(t *testing.T, transport transport) {
		for name, load := range map[string]load{
			"idle": {0, time.Hour}, "a record every 7 s": {1, 7 * time.Second}, "busy": {10, time.Second},
		} {
			var means, worst time.Duration
			for phase := range time.Duration(phases) {
				rig.Run(t, 2, func(t *testing.T, r *rig.Rig) {
					for i := range 3 {
						r.NewOf(rig.App, rig.Stream, fmt.Sprint("client-", i), transport.options...).Go(nil)
						time.Sleep(phase * 690 * time.Millisecond)
					}
					r.Produce(load.records, load.every)
					time.Sleep(longestTrail)
					mean, longest := trails(r, transport.watched)
					means += mean
					worst = max(worst, longest)
				})
			}
			t.Logf("%s: mean %.1f s, worst %.1f s", name, (means / phases).Seconds(), worst.Seconds())
			assert.LessOrEqual(t, worst, transport.limit, name)
		}
	})
}

// Scans cost DynamoDB nothing but make this test slow, so they are few. The watermark must move all the same.
func TestFigureWatermarkCost(t *testing.T) {
	const shards, scan = 1000, 20 * time.Second
	rig.SkipUnderRaceDetector(t)
	rig.Scenario(t, shards, func(t *testing.T, r *rig.Rig) {
		for i := range 4 {
			r.NewOf(rig.App, rig.Stream, fmt.Sprint("client-", i), kinlease.WithScanInterval(scan)).Go(nil)
		}
		r.Settle(shards)
		awaitWatermarks(r, longestTrail+2*scan)
		began := r.Now()
		reads, writes := unitsInAMinute(r)
		t.Logf("%.0f write and %.0f read units a minute", writes, reads)
		assert.LessOrEqual(t, writes, 125.0)
		for _, c := range r.Clients() {
			assert.True(t, c.Watermark(rig.Stream).After(began), c.Name)
		}
	})
}
