package simulation

import (
	"slices"
	"time"
)

// lateMargin is how far the watermark may stay behind a stop position.
const lateMargin = 10 * time.Second

// sampleWatermarks asks every client about every stream, and records the answers that have changed.
func (w *world) sampleWatermarks() {
	for _, c := range w.clients {
		for _, stream := range w.streams {
			mark := c.Watermark(stream)
			if !mark.Equal(c.watermarks[stream]) {
				c.watermarks[stream] = mark
				c.note(event{kind: marked, stream: stream, mark: mark, clock: w.server.Now()})
			}
		}
	}
}

// awaitWatermarks requires every client's watermarks to pass the end of the faults.
func (w *world) awaitWatermarks(calmAt time.Time) {
	var behind *clientState
	var stream string
	w.await(func() bool {
		w.ensureRoom()
		behind, stream = w.checker.firstBehind(calmAt)
		if behind != nil {
			w.rollIfDue()
		}
		return behind == nil && (!w.hasTables || w.checker.caughtUp())
	})
	if behind != nil {
		w.checker.blame("watermark behind", "", "that of %s for stream %s is %s, long after the faults ended at %s",
			behind.name, stream, stamp(behind.watermarks[stream]), stamp(calmAt))
	}
}

func (c *checker) firstBehind(due time.Time) (*clientState, string) {
	for _, state := range c.clients {
		for _, stream := range state.streams {
			if !state.gone && !state.stopping && state.watermarks[stream].Before(due) {
				return state, stream
			}
		}
	}
	return nil, ""
}

// checkWatermark needs a later check of the same value only after a reset: whatever
// is put from now on arrives after it, and no client outlives a sink's restore.
func (c *checker) checkWatermark(state *clientState, e *event) {
	c.counts["watermarks"]++
	before := state.watermarks[e.stream]
	state.watermarks[e.stream] = e.mark
	switch {
	case e.mark.After(e.clock):
		c.blame("watermark ahead", "", "that of %s is %s, at %s", state.name, stamp(e.mark), stamp(e.clock))
	case !e.mark.IsZero() && state.without == e.stream:
		c.blame("watermark ahead", "", "%s has one for stream %s, which it has removed", state.name, e.stream)
	case e.mark.Before(before) && state.forgets == e.stream:
		state.forgets = ""
	case e.mark.Before(before) && state.mayRewind[e.stream] > 0:
		state.mayRewind[e.stream]--
	case e.mark.Before(before) && !c.sinkRestored:
		c.blame("watermark backwards", "", "that of %s went from %s to %s", state.name, stamp(before), stamp(e.mark))
	}
	c.checkNotAhead(state, e.stream)
}

// checkWatermarksAgain is for the end of a reset, which must have taken them back.
func (c *checker) checkWatermarksAgain(stream string) {
	for _, state := range c.clients {
		if !state.gone {
			c.checkNotAhead(state, stream)
		}
	}
}

// checkNotAhead leaves out a client that cannot know of a reset yet.
func (c *checker) checkNotAhead(state *clientState, stream string) {
	if state.missedReset {
		return
	}
	mark := state.watermarks[stream]
	i := slices.IndexFunc(c.records, func(r *fate) bool {
		owed := r.beyondStop && !r.waived || !c.isAccounted(r)
		return owed && r.arrival.Before(mark) && r.shard.stream() == stream
	})
	if i >= 0 {
		r := c.records[i]
		c.blame("watermark ahead", r.shard, "that of %s is %s, and record %d of %s is neither acknowledged nor reported",
			state.name, stamp(mark), r.id, stamp(r.arrival))
	}
}

// checkLastWatermarks is for the clients that have reached the stop position.
func (c *checker) checkLastWatermarks(stop time.Time) {
	for _, state := range c.clients {
		for _, stream := range state.streams {
			mark := state.watermarks[stream]
			if state.completed && mark.Before(stop.Add(-lateMargin)) {
				c.blame("watermark behind", "", "%s stopped at %s with one of %s", state.name, stamp(stop), stamp(mark))
			}
		}
	}
}

func stamp(t time.Time) string { return t.UTC().Format("Jan 2 15:04:05.000") }
