// Package health keeps the one set of problems of a Run. Status, the log, the heartbeat and the Error
// hook all read that set. The package also finds stalls, and decides when failed calls end the run.
package health

import (
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/source"
)

// Problem is something that is wrong, or has gone wrong.
type Problem struct {
	Subject
	Topic  Topic
	Err    error
	Record *Record   // nil unless the problem is with one record
	Since  time.Time // when the problem began, if that was before it was found
}

// Reason is the topic's, or else the error's.
func (p Problem) Reason() Reason {
	if p.Topic.reason != "" {
		return p.Topic.reason
	}
	return ReasonOf(p.Err)
}

// Headline is the message of the problem's line in the log.
func (p Problem) Headline() string {
	if p.Topic == Reading && busy(p.Err) {
		return "a shard is shared with another reader"
	}
	return p.Topic.headline
}

// maxKeptData is the most of a record's data that a problem keeps outside the memory budget.
const maxKeptData = 4 << 10

// Trimmed returns the problem without a large record's data.
func (p Problem) Trimmed() Problem {
	if p.Record != nil && len(p.Record.Data) > maxKeptData {
		trimmed := *p.Record
		trimmed.Data = nil
		p.Record = &trimmed
	}
	return p
}

// Record is a record, and how far its reply was from the shard's tip.
type Record struct {
	source.Record
	Lag time.Duration
}

// Subject is what a problem concerns: a shard, a stream, or if it is zero the
// whole client. It converts to kinlease.Shard.
type Subject struct {
	Stream, StreamID, ShardID string
	LeaseEpoch                int64
	Lag                       time.Duration
	LastFetch                 time.Time
	Retention                 time.Duration
}

// Has returns a problem of the subject.
func (s Subject) Has(topic Topic, err error) Problem {
	return Problem{Subject: s, Topic: topic, Err: err}
}

// Name is how an error names a shard or a stream.
func (s Subject) Name() string {
	if s.ShardID == "" {
		return fmt.Sprintf("stream %q", s.Stream)
	}
	return fmt.Sprintf("%s of stream %q", s.ShardID, s.Stream)
}

// Key is the same for a subject through all its leases.
func (s Subject) Key() Key { return Key{Stream: s.Stream, ShardID: s.ShardID} }

// Key names a shard, a stream or the client.
type Key struct{ Stream, ShardID string }
