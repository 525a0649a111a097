package model

import (
	"slices"
	"time"
)

// Pauses is the row in which operators keep shards from being read. Clients only read it.
type Pauses struct {
	// Version rises with each write, to at least DynamoDB's time in Unix milliseconds.
	Version int64
	Streams map[string]StreamPauses // by name
}

// StreamPauses is one stream's part of Pauses.
type StreamPauses struct {
	// StreamID says whose shards are named. A pause of the whole stream holds for a recreated one too.
	StreamID string
	Pauses   []Pause // oldest first
	Rewind   Rewind
}

// Pause holds up some shards and all their descendants.
type Pause struct {
	// Shards is empty for the whole stream. An operator's pause has the shard that
	// was named, and then its descendants of that time, which a later listing may not link to it.
	Shards []string
	Since  time.Time // by Kinesis's clock
	// Change is set if the pause is a reset's own. A stream has at most one such pause.
	Change Change
	// Lapses says that the pause holds only while the Change's operator has a row. It is set if no client
	// was running, so that a fleet which is started after an interrupted reset does not stand still.
	Lapses bool
}

// Change is a reset, an import or a forget that has begun and not ended. The zero value is none.
type Change struct {
	// Command is the verb and flags that would complete it.
	Command string
	// Time is what its position came to, so that "latest" means the same on a rerun.
	Time time.Time
	// Operator is the id of the row, in the clients table, of the process that began it.
	Operator string
}

// Rewind is a stream's latest reset, as far as watermarks are concerned. The zero value is none.
type Rewind struct {
	// Version is that of the Pauses in which it began, and Previous that of the reset before.
	Version, Previous int64
	// To is a time before which the reset makes no record owed again. It is zero if there is no such time.
	To time.Time
}

// Whole reports whether the pause is of the whole stream.
func (p Pause) Whole() bool { return len(p.Shards) == 0 }

// ByReset reports whether the pause is a reset's own.
func (p Pause) ByReset() bool { return p.Change.Command != "" }

// WithoutLapsed takes the clients of the same reading as the pauses, or of a later one.
func (p Pauses) WithoutLapsed(clients []Client) Pauses {
	lapsed := func(pause Pause) bool {
		isOperator := func(c Client) bool { return c.ID == pause.Change.Operator }
		return pause.Lapses && !slices.ContainsFunc(clients, isOperator)
	}
	kept := Pauses{Version: p.Version, Streams: make(map[string]StreamPauses, len(p.Streams))}
	for name, stream := range p.Streams {
		stream.Pauses = slices.DeleteFunc(slices.Clone(stream.Pauses), lapsed)
		kept.Streams[name] = stream
	}
	return kept
}

// InForce returns the pauses that hold for the stream of this ID.
func (s StreamPauses) InForce(streamID string) []Pause {
	void := func(p Pause) bool { return !p.Whole() && s.StreamID != streamID }
	return slices.DeleteFunc(slices.Clone(s.Pauses), void)
}

// Reset returns the pause of a reset that has not ended. It is zero if there is none.
func (s StreamPauses) Reset() Pause {
	i := slices.IndexFunc(s.Pauses, Pause.ByReset)
	if i < 0 {
		return Pause{}
	}
	return s.Pauses[i]
}

// Holds says which pause holds up each shard. It remembers its answers, and is for one goroutine.
type Holds struct {
	pauses []Pause
	listed map[string]Shard
	whole  int            // the index of the first pause of the whole stream
	named  map[string]int // the index of the first pause that names each shard
	found  map[string]int
}

// NewHolds takes pauses, oldest first, and what is known of the stream's shards.
func NewHolds(pauses []Pause, listed map[string]Shard) *Holds {
	h := &Holds{pauses: pauses, listed: listed, whole: len(pauses), named: map[string]int{}, found: map[string]int{}}
	for i, pause := range slices.Backward(pauses) {
		if pause.Whole() {
			h.whole = i
		}
		for _, id := range pause.Shards {
			h.named[id] = i
		}
	}
	return h
}

// On returns the oldest pause that holds up a shard.
func (h *Holds) On(shardID string) (pause Pause, held bool) {
	if len(h.pauses) == 0 {
		return Pause{}, false
	}
	i := h.oldest(shardID)
	if i == len(h.pauses) {
		return Pause{}, false
	}
	return h.pauses[i], true
}

// Has reports whether any pause holds up a shard.
func (h *Holds) Has(shardID string) bool {
	_, held := h.On(shardID)
	return held
}

// oldest returns an index into the pauses, or their number if none holds up the shard.
func (h *Holds) oldest(shardID string) int {
	oldest, known := h.found[shardID]
	if known {
		return oldest
	}
	oldest = h.whole
	own, named := h.named[shardID]
	if named {
		oldest = min(oldest, own)
	}
	h.found[shardID] = oldest // ends a cycle in a corrupt listing
	for _, parent := range h.listed[shardID].Parents {
		oldest = min(oldest, h.oldest(parent))
	}
	h.found[shardID] = oldest
	return oldest
}
