package model

import (
	"maps"
	"time"
)

// Plan says who should hold what. It is advice: the lease rows are the truth.
type Plan struct {
	Version int64
	Term    int64                 // of the leader that wrote it
	Streams map[string]StreamPlan // by name
	// PausesVersion is that of the Pauses which the plan obeys.
	PausesVersion int64
}

// StreamPlan is one stream's part of a Plan.
type StreamPlan struct {
	Stream
	// Shards maps every readable shard to a client id, or to "" if no client can take it.
	Shards map[string]string
	// Paused has those of the Shards that a pause keeps from being read. They have no client.
	Paused map[string]bool
	// Seats has the client that is to get each paused shard afterwards. A shard keeps
	// its seat while it waits for an ancestor that a reset has reopened.
	Seats map[string]string
	// Rewind is the stream's latest reset. Resetting says that the reset has not ended.
	Rewind    Rewind
	Resetting bool
	// Closed has those of the Shards that are known to have children.
	Closed map[string]bool
	// Fresh describes some of the Shards that a reshard has just made, which saves each client a listing.
	// If listings are scarce, it describes the other Shards too.
	Fresh []Shard
	// Inherited has, for those of the Shards whose ancestors say more than their own leases, the time
	// from which they are owed records. It is nil in an earlier release's plan.
	Inherited map[string]time.Time
	// ReadUntil is set while some client has a stop position: every record of
	// the stream that arrived before it is acknowledged.
	ReadUntil time.Time
	// Awaited is a stop position that some client waits for and others do not share.
	Awaited time.Time
}

// SameAs reports whether two plans give the same advice.
func (p Plan) SameAs(other Plan) bool {
	same := func(a, b StreamPlan) bool {
		return a.SameButForShards(b) && maps.Equal(a.Shards, b.Shards) && maps.Equal(a.Closed, b.Closed) &&
			maps.Equal(a.Paused, b.Paused) && maps.Equal(a.Seats, b.Seats)
	}
	return p.PausesVersion == other.PausesVersion && maps.EqualFunc(p.Streams, other.Streams, same)
}

// SameButForShards compares what concerns every client.
func (s StreamPlan) SameButForShards(other StreamPlan) bool {
	return s.ID() == other.ID() && s.Retention == other.Retention && s.Start.Equal(other.Start) &&
		s.ExpiredBefore.Equal(other.ExpiredBefore) && s.ReadUntil.Equal(other.ReadUntil) &&
		s.Awaited.Equal(other.Awaited) && s.Rewind.Version == other.Rewind.Version && s.Resetting == other.Resetting
}
