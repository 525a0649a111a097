// Package positions is the file that `kinlease export` writes and `kinlease reset --to-file` reads.
package positions

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// File is one application's positions.
type File struct {
	App     string
	Streams []Stream
}

// Stream is a stream's identity and start, and the positions in its shards.
type Stream struct {
	model.Stream
	Leases []model.Lease
}

// StreamNames lists the streams in the file.
func (f File) StreamNames() (names []string) {
	for _, stream := range f.Streams {
		names = append(names, stream.Name)
	}
	return names
}

const (
	format = 1
	oldest = "oldest"
)

// Document is a File as JSON. Its times are text, so that an error in one can say where it is.
type Document struct {
	Format  int              `json:"kinlease_positions"`
	App     string           `json:"app"`
	Streams []streamDocument `json:"streams"`
}

// streamDocument follows the stream's row. An earlier release writes nothing after Began.
type streamDocument struct {
	Name          string          `json:"name"`
	ARN           string          `json:"arn"`
	Created       string          `json:"created"`
	Start         string          `json:"start"`
	Began         string          `json:"began,omitempty"`
	FirstStart    string          `json:"first_start,omitempty"`
	OldestAtBegin string          `json:"oldest_at_begin,omitempty"`
	RetentionMS   int64           `json:"retention_ms,omitempty"`
	ExpiredBefore string          `json:"expired_before,omitempty"`
	AskedStart    string          `json:"asked_start,omitempty"`
	ResetTo       string          `json:"reset_to,omitempty"`
	Shards        []shardDocument `json:"shards"`
}

// shardDocument follows the lease row.
type shardDocument struct {
	ID        string            `json:"id"`
	Epoch     int64             `json:"epoch"`
	Start     string            `json:"start,omitempty"`
	Sequence  string            `json:"sequence_number,omitempty"`
	Sub       int32             `json:"sub_sequence_number,omitempty"`
	Partial   bool              `json:"inside_aggregate,omitempty"`
	Arrival   string            `json:"arrival,omitempty"`
	ReadUntil string            `json:"read_until,omitempty"`
	Quiet     *quietDocument    `json:"quiet,omitempty"`
	Finished  bool              `json:"finished,omitempty"`
	Last      string            `json:"last,omitempty"`
	Sink      bool              `json:"sink,omitempty"`
	Detour    *detourDocument   `json:"detour,omitempty"`
	Forebears map[string]string `json:"forebears,omitempty"`
}

// detourDocument is where a sink, or a shard that is read again, stands.
type detourDocument struct {
	Start     string         `json:"start"`
	Sequence  string         `json:"sequence_number,omitempty"`
	Sub       int32          `json:"sub_sequence_number,omitempty"`
	Partial   bool           `json:"inside_aggregate,omitempty"`
	Arrival   string         `json:"arrival,omitempty"`
	ReadUntil string         `json:"read_until,omitempty"`
	Quiet     *quietDocument `json:"quiet,omitempty"`
	Rewound   bool           `json:"rewound,omitempty"`
}

// quietDocument is a stretch without records. It names the position that it Follows,
// since it would hide records from one that has been edited.
type quietDocument struct {
	Follows       string `json:"follows"`
	ConsumedUntil string `json:"consumed_until,omitempty"`
	Scanned       string `json:"scanned,omitempty"`
	ResumeAt      string `json:"resume_at,omitempty"`
}

// Document returns what is to be written.
func (f File) Document() Document {
	d := Document{Format: format, App: f.App}
	for _, s := range f.Streams {
		d.Streams = append(d.Streams, s.document())
	}
	return d
}

func (s Stream) document() streamDocument {
	d := streamDocument{
		Name: s.Name, ARN: s.FullARN(), Created: moment(s.Created), Start: start(s.Start), Began: moment(s.Began),
		OldestAtBegin: moment(s.OldestAtBegin), RetentionMS: s.Retention.Milliseconds(),
		ExpiredBefore: moment(s.ExpiredBefore), AskedStart: moment(s.AskedStart), Shards: []shardDocument{},
	}
	if !s.FirstStartGuessed {
		d.FirstStart = start(s.FirstStart)
	}
	if s.WasReset {
		d.ResetTo = start(s.ResetTo)
	}
	for _, lease := range s.Leases {
		d.Shards = append(d.Shards, s.shardDocument(lease))
	}
	return d
}

func (s Stream) shardDocument(lease model.Lease) shardDocument {
	at := lease.Checkpoint
	d := shardDocument{
		ID: lease.ShardID, Epoch: lease.Epoch, Sequence: at.Sequence, Sub: int32(at.Sub), Partial: at.Partial,
		Arrival: moment(at.Arrival), ReadUntil: moment(lease.ReadUntil), Quiet: quiet(lease.Place, lease.StartIn(s.Stream)),
		Finished: lease.Finished, Last: lease.Last.String(), Sink: position.KeptBySink(lease),
		Forebears: map[string]string{},
	}
	if lease.HasStart {
		d.Start = start(lease.Start)
	}
	if detour := lease.Detour; detour != nil {
		at := detour.Checkpoint
		d.Detour = &detourDocument{
			Start: start(detour.Start), Sequence: at.Sequence, Sub: int32(at.Sub), Partial: at.Partial,
			Arrival: moment(at.Arrival), ReadUntil: moment(detour.ReadUntil), Quiet: quiet(detour.Place, detour.Start),
			Rewound: detour.Rewound,
		}
	}
	for _, forebear := range lease.Forebears {
		d.Forebears[forebear.ShardID] = forebear.Last.String()
	}
	return d
}

// quiet returns nil if nothing is known of the time after a place.
func quiet(p model.Place, from time.Time) *quietDocument {
	if p.ConsumedUntil.IsZero() && p.Scanned.IsZero() && p.ResumeAt.IsZero() {
		return nil
	}
	return &quietDocument{
		Follows:       name(p.Checkpoint, from),
		ConsumedUntil: moment(p.ConsumedUntil), Scanned: moment(p.Scanned), ResumeAt: moment(p.ResumeAt),
	}
}

// name tells a position from every other in its shard.
func name(checkpoint model.Checkpoint, from time.Time) string {
	switch {
	case checkpoint.IsZero():
		return "start " + start(from)
	case checkpoint.Partial:
		return "inside " + checkpoint.String()
	}
	return "after " + checkpoint.String()
}

func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

func start(t time.Time) string {
	if t.IsZero() {
		return oldest
	}
	return moment(t)
}
