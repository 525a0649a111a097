package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kinlease/kinlease/internal/fake/dynamo"
)

// This file judges what operators do.

const pausesRow = "fleet#pauses"

// wholeStream stands for a pause that names no shard.
const wholeStream = "all"

// readPauses returns the numbers of each stream's paused shards, a reset's too.
func readPauses(row dynamo.Item) map[string][]string {
	paused := map[string][]string{}
	for stream := range row.Map("streams") {
		for _, pause := range row.Map("streams").Map(stream).Maps("pauses") {
			paused[stream] = append(paused[stream], strings.Fields(cmp.Or(pause.String("shards"), wholeStream))...)
		}
	}
	return paused
}

// observePauses notes what the row holds up, and the resets that begin.
func (w *world) observePauses(before, after dynamo.Item) {
	e := event{kind: pausesStored, paused: readPauses(after)}
	e.text = fmt.Sprint(e.paused)
	w.add(e)
	for stream := range after.Map("streams") {
		version := func(row dynamo.Item) int64 { return row.Map("streams").Map(stream).Map("rewind").Int("version") }
		if version(after) != version(before) {
			w.add(event{kind: resetBegan, stream: stream})
		}
	}
}

// operators is what the checker knows of them.
type operators struct {
	stored map[string][]string // as readPauses gives it
	// calls has the calls of Pause that no Resume has overlapped, and promises those of them that have returned nil.
	calls    map[string]*event // by operator
	promises []*event
	resumes  map[string]int // under way, by stream
}

func (c *checker) noteOperator(e *event) {
	o := &c.operators
	ofStream := func(other *event) bool { return other.stream == e.stream }
	switch e.kind {
	case pausesStored:
		o.stored = e.paused
	case pausing:
		if o.resumes[e.stream] == 0 {
			o.calls[e.text] = e
		}
	case pauseHolds:
		if o.calls[e.text] != nil {
			c.counts["pauses that took effect"]++
			o.promises = append(o.promises, e)
			c.checkReleased(e)
		}
	case resuming:
		o.resumes[e.stream]++
		o.promises = slices.DeleteFunc(o.promises, ofStream)
		maps.DeleteFunc(o.calls, func(_ string, call *event) bool { return ofStream(call) })
	case resumeEnded:
		o.resumes[e.stream]--
	case resetBegan:
		for _, state := range c.clients {
			state.mayRewind[e.stream]++
		}
	case resetEnded:
		c.counts["resets completed"]++
		c.checkWatermarksAgain(e.stream)
	case stuck:
		c.blame("operator stuck", "", "%s has not ended, long after the faults: %v", e.text, e.err)
	}
}

// descends reports whether holds is true of a shard or of any ancestor.
func (c *checker) descends(s *shardState, holds func(*shardState) bool) bool {
	ofParent := func(name shardName) bool { return c.descends(c.shards[name], holds) }
	return holds(s) || slices.ContainsFunc(s.parents, ofParent)
}

// mayBePaused goes by the table.
func (c *checker) mayBePaused(s *shardState) bool {
	numbers := c.operators.stored[s.name.stream()]
	return len(numbers) > 0 && c.descends(s, func(s *shardState) bool {
		named := func(number string) bool {
			return number == wholeStream || nameOf(s.name.incarnation(), "0"+number) == s.name
		}
		return slices.ContainsFunc(numbers, named)
	})
}

// promisedBy returns a call of Pause that has promised to hold a shard up. Such a promise rests on the tables.
func (c *checker) promisedBy(s *shardState) *event {
	for _, promise := range c.operators.promises {
		if !c.tampered && promise.stream == s.name.stream() && (promise.shard == "" || c.isLinked(s, promise)) {
			return promise
		}
	}
	return nil
}

// isLinked reports whether a shard is the one that a pause names, or is known to descend from it.
// Only Kinesis knows of a shard made since the pause, and forgets its parents once it has expired.
func (c *checker) isLinked(s *shardState, pause *event) bool {
	if s.name == pause.shard {
		return s.deletedAt == 0
	}
	ofParent := func(name shardName) bool { return c.isLinked(c.shards[name], pause) }
	return !c.isShardGone(s) && slices.ContainsFunc(s.parents, ofParent)
}

// checkReleased requires every lease of a pause's shards to be over, or its client to be out of the fleet.
func (c *checker) checkReleased(pause *event) {
	for name, s := range c.shards {
		owner, member := c.members[s.lease.owner]
		t := s.tenures[s.lease.epoch]
		if member && t != nil && !t.released && !c.client(owner).lapsed && c.promisedBy(s) == pause {
			c.blame("pause ignored", name, "%s returned while %s had the lease", pause.text, owner)
		}
	}
}

func (c *checker) checkNotPaused(e *event) {
	promise := c.promisedBy(c.shards[e.shard])
	if promise != nil {
		c.blame("pause ignored", e.shard, "%s delivered, and %s has held it up since %s",
			e.client.name, promise.text, promise.at)
	}
}
