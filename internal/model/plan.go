package model

import (
	"maps"
	"time"
)

// Plan says who should hold what. It is advice: the lease rows are the truth.
type Plan struct {
	Version int64
	Streams map[string]StreamPlan // by name
}

// StreamPlan is one stream's part of a Plan.
type StreamPlan struct {
	Stream
	// Shards maps every readable shard to a client id, or to "" if no client can take it.
	Shards map[string]string
	// ReadUntil is set while some client has a stop position: every record of
	// the stream that arrived before it is acknowledged.
	ReadUntil time.Time
}

// SameAs reports whether two plans give the same advice.
func (p Plan) SameAs(other Plan) bool {
	return maps.EqualFunc(p.Streams, other.Streams, func(a, b StreamPlan) bool {
		return a.ID() == b.ID() && a.Retention == b.Retention && a.Start.Equal(b.Start) &&
			a.ReadUntil.Equal(b.ReadUntil) && maps.Equal(a.Shards, b.Shards)
	})
}
