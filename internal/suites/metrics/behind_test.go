package metrics

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// caughtUp is the most that the watermark trails, in seconds.
const caughtUp = 30

func (p process) requireBehind(clients int, least, most float64) {
	p.T.Helper()
	values := p.scrape("behind_seconds", `stream="orders"`)
	require.Len(p.T, values, clients)
	for _, value := range values {
		assert.GreaterOrEqual(p.T, value, least)
		assert.LessOrEqual(p.T, value, most)
	}
}

func TestEveryClientKnowsHowFarBehindTheStreamIs(t *testing.T) {
	holds := map[string]func(process, *rig.Client) (release func()){
		"paused": func(_ process, owner *rig.Client) func() {
			owner.Pause()
			return owner.Resume
		},
		"paused by an operator": func(p process, _ *rig.Client) func() {
			operator := p.Operator("operator")
			operator.MustPause()
			return func() { operator.MustResume() }
		},
		"throttled": func(p process, _ *rig.Client) func() {
			return p.Break(rig.Refusal("ProvisionedThroughputExceededException"),
				func(c fake.Call) bool { return c.Operation == "GetRecords" })
		},
	}
	for name, hold := range holds {
		t.Run(name, func(t *testing.T) {
			run(t, 1, func(_ *testing.T, p process) {
				p.SetClockOffset(time.Hour) // the host's clock must not count
				owner, _ := p.start("owner", nil)
				p.AwaitHolding(owner, 1)
				p.start("idle", nil)
				p.Produce(1, 5*time.Second)
				time.Sleep(time.Minute)
				p.requireBehind(2, 10, caughtUp)

				release := hold(p, owner)
				time.Sleep(2 * time.Minute)
				p.requireBehind(2, 120, 120+caughtUp)
				release()
				time.Sleep(time.Minute)
				p.requireBehind(2, 10, caughtUp)
			})
		})
	}
}

func TestShardsThatNobodyHoldsCountAsBehind(t *testing.T) {
	run(t, 4, func(t *testing.T, p process) {
		p.Put(40)
		p.start("a", nil, kinlease.WithMaxShards(1))
		time.Sleep(2 * time.Minute)
		assert.Less(t, p.value("shard_lag_seconds", ""), 1.0)
		p.requireBehind(1, 120, 120+caughtUp)
	})
}

func TestBehindIsAbsentWhileTheWatermarkIsUnknown(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		heal := p.Break(rig.Reset, func(c fake.Call) bool { return c.Service == fake.DynamoDB })
		a, _ := p.start("a", nil)
		time.Sleep(2 * time.Second)
		p.requireBehind(0, 0, 0)
		heal()
		time.Sleep(time.Minute)
		p.requireBehind(1, 10, caughtUp)
		require.NoError(t, a.RemoveStream(t.Context(), rig.Stream))
		p.requireBehind(0, 0, 0)
	})
}

func TestAPauseByTheApplicationShows(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		a, _ := p.start("a", nil)
		assert.Equal(t, []float64{0, 0}, p.scrape("paused", ""))
		a.Pause()
		assert.Equal(t, 1.0, p.value("paused", `by="application",consumer="a",stream="orders"`))
		assert.Zero(t, p.value("paused", `by="operator"`))
		a.Resume()
		assert.Equal(t, []float64{0, 0}, p.scrape("paused", ""))
	})
}

func TestAPauseByAnOperatorShowsOnTheLeader(t *testing.T) {
	run(t, 2, func(t *testing.T, p process) {
		a, _ := p.start("a", nil)
		p.AwaitHolding(a, 2)
		operator := p.Operator("operator")
		operator.MustPause("0")
		time.Sleep(2 * time.Second)
		assert.Equal(t, 1.0, p.value("paused", `by="operator",consumer="a",stream="orders"`))
		assert.Zero(t, p.value("paused", `by="application"`))
		assert.Equal(t, 1.0, p.value("leases_released_total", `reason="paused"`))
		assert.Zero(t, p.value("leases_released_total", `reason="handed_over"`))
		operator.MustResume()
		time.Sleep(3 * time.Second)
		assert.Equal(t, []float64{0, 0}, p.scrape("paused", ""))
	})
}
