package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestTheWatermarkMovesIfAnIdleSubscriptionsEventsLag(t *testing.T) {
	// An event crosses less than the time between two, so each wait ends with an event that is behind.
	shortSteps := func(o *fake.Options) { o.Kinesis.EmptySpan = 2 * time.Second }
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.New("a", rig.FanOut).Go(nil)
		time.Sleep(2 * time.Minute)
		assert.WithinDuration(t, time.Now(), c.Watermark(rig.Stream), 30*time.Second)
	}, shortSteps)
}
