//go:build unix

package compat

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// shortMaxAge makes heartbeats, which carry the watermark, 4 s apart.
	shortMaxAge = 16 * time.Second
	// hold is long enough for a watermark that overlooked a client to pass that client's records:
	// the margin for late records, and three heartbeats.
	hold = 22 * time.Second
)

// holdUpTheWatermark has a released client stop handling records, as a follower and then as the
// leader. The history fails if a watermark passes those records. Without the release, it must move on.
func holdUpTheWatermark(t *testing.T, released, current version) {
	f := newFleet(t)
	f.maxAge = shortMaxAge
	first := f.join(current)
	f.awaitLeader(first)
	f.until("there is a watermark", func() bool { return !f.history.watermark.Watermark.IsZero() })

	old := f.join(released)
	f.holdUp(old)

	f.leave(first)
	f.awaitLeader(old)
	f.join(current)
	f.holdUp(old)

	resumed := time.Now()
	f.leave(old)
	f.until("the watermark moves on", func() bool { return f.history.watermark.Watermark.After(resumed) })
	f.finish()
}

// holdUp keeps a client's handler waiting for a while, and lets the client catch up.
func (f *fleet) holdUp(c *client) {
	_, err := fmt.Fprintln(c.stdin, "hold")
	require.NoError(f.t, err)
	began := time.Now()
	f.until("the hold is over", func() bool { return time.Since(began) > hold })
	_, err = fmt.Fprintln(c.stdin, "go")
	require.NoError(f.t, err)
	f.awaitWork(c.name + " went on")
}
