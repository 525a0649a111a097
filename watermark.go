package kinlease

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// Watermark returns a time by Kinesis's clock. Every record of the stream, from the start position
// on, that arrived before that time has been acknowledged, or reported as passed over, whichever
// client of the fleet read it. So a window of time that ends there is complete.
//
// It is zero until known, and for a stream that this Consumer does not read. The stream is given by
// name or ARN. Watermark does no I/O, and may be called at any time from any goroutine.
//
// At the defaults, a fleet that is caught up has a watermark at most 30 s old, of which 10 s allow for
// records that show up late. A shard that is unowned, paused, parked or stalled holds it back. It
// never moves back, except after a reset or a sink's restore. A crash may still repeat records from before it.
func (c *Consumer) Watermark(stream string) time.Time {
	name := model.StreamName(stream)
	if !slices.Contains(c.streams.Names(), name) {
		return time.Time{}
	}
	return c.board.watermarks.of(name)
}

// watermarks keeps what the leaders have said of one Consumer's streams. A leader
// that is new, or has lost a client, may know less than was said before.
type watermarks struct {
	mu     sync.Mutex
	latest map[string]time.Time // by stream name
}

func (w *watermarks) of(stream string) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest[stream]
}

// learn takes in what is said of the streams that the client reads, and
// forgets the others, since those may be reset before they are read again.
func (w *watermarks) learn(said map[string]model.Watermark, reads map[string]bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.latest == nil {
		w.latest = map[string]time.Time{}
	}
	for name, mark := range said {
		if mark.Rewound || mark.Time.After(w.latest[name]) {
			w.latest[name] = mark.Time
		}
	}
	maps.DeleteFunc(w.latest, func(name string, _ time.Time) bool { return !reads[name] })
}
