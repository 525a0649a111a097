package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestARunThatEndsBeforeItsStopPositionIsIncomplete(t *testing.T) {
	later := func() kinlease.Option { return stopAt(time.Now().Add(time.Hour)) }
	rig.Each(t, map[string]func(*rig.Rig) *rig.Client{
		"Run":      func(r *rig.Rig) *rig.Client { return r.Start("a", later()) },
		"RunBatch": func(r *rig.Rig) *rig.Client { return r.New("a", later()).GoBatch(nil) },
		"Start":    func(r *rig.Rig) *rig.Client { return r.New("a", later()).GoPull(nil) },
		"without shards": func(r *rig.Rig) *rig.Client {
			r.AwaitHolding(r.Start("owner", later()), 1)
			return r.Start("a", later())
		},
		"before it has joined": func(r *rig.Rig) *rig.Client {
			r.Break(rig.Silence, rig.To(fake.DynamoDB))
			return r.Start("a", later())
		},
	}, func(t *testing.T, start func(*rig.Rig) *rig.Client) {
		rig.Each(t, rig.Stops, func(t *testing.T, stop func(*rig.Client) error) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				r.Put(3)
				c := start(r)
				time.Sleep(2 * time.Second)
				assert.ErrorIs(t, stop(c), kinlease.ErrIncomplete)
			})
		})
	})
}

func TestAnApplicationNameServesOnePeriod(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		began := time.Now()
		for range 4 {
			r.Put(1)
			time.Sleep(time.Minute)
		}
		run := func(from, to time.Duration) error {
			start := kinlease.WithStartPosition(kinlease.AtTime(began.Add(from * time.Minute)))
			return r.Start("a", start, stopAt(began.Add(to*time.Minute))).Wait(time.Minute)
		}
		require.NoError(t, run(1, 2))
		assert.ErrorContains(t, run(0, 1), "`kinlease reset --app app --stream orders --to 2000-01-01T00:00:00Z --yes`")
		assert.ErrorContains(t, run(3, 4), "kinlease reset")
		require.NoError(t, run(1, 3), "a later stop")
		assert.Equal(t, []int{1, 2}, r.IDs())
	})
}
