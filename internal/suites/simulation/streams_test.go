package simulation

import (
	"context"
	"slices"
	"time"
)

// changeStreams has a client remove the last stream, or add it.
func changeStreams(w *world, c *client, _ time.Duration) {
	if c.changing.Swap(true) {
		return
	}
	stream, remove := w.streams[len(w.streams)-1], c.readsAll
	if c.readsAll = !remove; remove {
		c.note(event{kind: removing, stream: stream})
	}
	c.changedStreams = true
	w.busy.Add(1)
	go func() {
		defer w.busy.Add(-1)
		defer c.changing.Store(false)
		if remove {
			c.note(event{kind: removed, stream: stream, err: c.RemoveStream(context.Background(), stream)})
			return
		}
		c.note(event{kind: adding, stream: stream})
		c.note(event{kind: added, stream: stream, err: c.AddStream(context.Background(), stream)})
	}()
}

func (c *checker) noteStreams(state *clientState, e *event) {
	if e.err != nil {
		if !state.stopping && !state.gone && !state.mayFail {
			c.blame("unexpected error", "", "%s could not change its streams: %v", state.name, e.err)
		}
		return
	}
	switch e.kind {
	case removing:
		c.loseWitness(state)
		state.forgets = e.stream
		state.streams = slices.DeleteFunc(slices.Clone(state.streams), func(stream string) bool { return stream == e.stream })
	case removed:
		state.without = e.stream
	case adding:
		state.without = ""
	case added:
		state.streams, state.addedAt = append(slices.Clip(state.streams), e.stream), e.at
	}
}
