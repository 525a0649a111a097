package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
)

func TestAResetToTheOldestRecordGivesUpExpiredRecordsOnlyForTheTable(t *testing.T) {
	for name, goesByTable := range map[string]bool{"a sink of its own": false, "a sink that goes by the table": true} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 1, func(t *testing.T, w *world) {
				sink := kinlease.WithSinkCheckpoints(func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
					if goesByTable {
						return e.Checkpoint, nil
					}
					return kinlease.Checkpoint{}, nil
				})
				w.runFor(10*time.Second, sink)
				w.put(0, "expires")
				time.Sleep(30 * time.Hour)
				w.put(0, "stays")

				w.ok("reset", "--to", "oldest", "--table-only", "--yes")

				assert.Equal(t, []string{"stays"}, w.runFor(10*time.Second, sink))
				assert.Equal(t, goesByTable, len(w.Gaps()) == 0, "the gaps: %v", w.Gaps())
			})
		})
	}
}
