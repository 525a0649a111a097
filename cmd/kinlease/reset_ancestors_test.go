package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestAParentThatExpiresBehindResetChildrenIsReportedIfItWasOwed(t *testing.T) {
	rig.Each(t, map[string]bool{"it closed after the start": true, "it closed before": false}, func(t *testing.T, owed bool) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			// The client reads nothing and claims nothing, but it stores the start.
			meetStream := func() {
				heal := w.Break(rig.ServerError, rig.Calling("claim"))
				w.runFor(2*time.Second, kinlease.WithStartPosition(kinlease.Latest()))
				heal()
			}
			if owed {
				meetStream()
			}
			w.put(0, "parent")
			w.split(0)
			time.Sleep(time.Hour)
			if !owed {
				meetStream()
			}
			time.Sleep(12 * time.Hour)
			w.ok("reset", "--to", "latest", "--shard", "1,2", "--yes")
			time.Sleep(13 * time.Hour)
			w.runFor(30*time.Second, kinlease.WithScanInterval(2*time.Second))
			assert.Equal(t, owed, len(w.Gaps()) > 0, "%q", w.Gaps())
		})
	})
}
