package position

import (
	"cmp"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// AskedStart returns the start that the application's positions belong to, as its run gave it.
func AskedStart(stream model.Stream) time.Time { return cmp.Or(stream.AskedStart, stream.Start) }

// ServesBackfill reports whether the application's positions serve a run from a time to a stop position.
// They do if they began at that time, or if a reset has since moved them to that time or before it.
func ServesBackfill(stream model.Stream, start time.Time) bool {
	start = start.Truncate(time.Millisecond)
	return start.Equal(AskedStart(stream)) || stream.WasReset && !start.Before(stream.ResetTo)
}
