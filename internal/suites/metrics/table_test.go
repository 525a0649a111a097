package metrics

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestAnIdleTableIsNotBehindAndAStuckOneIs(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.UseTable(2)
		stuck, unblock := p.Blocking(func(r *kinlease.Record) bool { return rig.ID(r) == 0 })
		for _, name := range []string{"a", "b", "without shards"} {
			p.start(name, stuck)
		}
		requireBehind := func(least, most float64) {
			values := p.scrape("behind_seconds", `stream="dynamodb:products"`)
			require.Len(t, values, 3)
			for _, value := range values {
				assert.GreaterOrEqual(t, value, least)
				assert.LessOrEqual(t, value, most)
			}
		}
		time.Sleep(3 * time.Minute)
		requireBehind(0, caughtUp)

		p.Put(1)
		time.Sleep(2 * time.Minute)
		requireBehind(119, 120+caughtUp) // the server's clock is known to the second
		unblock()
		time.Sleep(10 * time.Second)
		requireBehind(0, caughtUp)
	})
}
