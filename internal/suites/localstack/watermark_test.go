//go:build integration && unix

package localstack

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
)

// One client has the only shard, and the other has none. After the split, one child stays empty.
func TestTheWatermarkWaitsForARecordAndMovesOnThroughASplit(t *testing.T) {
	eachTransport(t, 1, func(t *testing.T, a *app) {
		arrived, finish := make(chan time.Time, 1), make(chan struct{})
		handler := func(ctx context.Context, r *kinlease.Record) error {
			if string(r.Data) != "slow" {
				return nil
			}
			arrived <- r.ArrivalTime
			select {
			case <-finish:
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		// The watermark travels in heartbeats, which are a quarter of the max age apart.
		maxAge := kinlease.WithClientRecordMaxAge(20 * time.Second)
		fleet := []*client{a.startWith(handler, maxAge), a.startWith(handler, maxAge)}
		awaitWatermarks := func(what string) {
			now := time.Now()
			for _, c := range fleet {
				a.until("the watermark moves "+what, func() bool { return c.Watermark(a.stream).After(now) })
			}
			t.Logf("%s, it took %s to pass the present", what, time.Since(now).Round(time.Second))
		}
		awaitWatermarks("on a shard without records")

		a.put(lowKey, "slow")
		a.until("the record is in a handler", func() bool { return len(arrived) > 0 })
		arrival := <-arrived
		time.Sleep(30 * time.Second)
		for _, c := range fleet {
			assert.False(t, c.Watermark(a.stream).After(arrival))
		}

		close(finish)
		a.split(shard0, 2)
		a.put(lowKey, "child")
		awaitWatermarks("through the split")
		assert.ElementsMatch(t, []string{"slow", "child"}, append(fleet[0].data(), fleet[1].data()...))
		for _, c := range fleet {
			c.stop()
		}
	})
}
