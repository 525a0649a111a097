// Package positions is the file that `kinlease export` writes and `kinlease reset --to-file` reads.
package positions

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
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

type streamDocument struct {
	Name    string          `json:"name"`
	ARN     string          `json:"arn"`
	Created string          `json:"created"`
	Start   string          `json:"start"`
	Began   string          `json:"began,omitempty"`
	Shards  []shardDocument `json:"shards"`
}

// shardDocument follows the lease row.
type shardDocument struct {
	ID        string `json:"id"`
	Epoch     int64  `json:"epoch"`
	Start     string `json:"start,omitempty"`
	Sequence  string `json:"sequence_number,omitempty"`
	Sub       int32  `json:"sub_sequence_number,omitempty"`
	Partial   bool   `json:"inside_aggregate,omitempty"`
	Arrival   string `json:"arrival,omitempty"`
	ReadUntil string `json:"read_until,omitempty"`
	Finished  bool   `json:"finished,omitempty"`
	Last      string `json:"last,omitempty"`
}

// Document returns what is to be written.
func (f File) Document() Document {
	d := Document{Format: format, App: f.App}
	for _, s := range f.Streams {
		stream := streamDocument{
			Name: s.Name, ARN: s.ARN, Created: moment(s.Created), Start: start(s.Start), Began: moment(s.Began), Shards: []shardDocument{},
		}
		for _, lease := range s.Leases {
			at := lease.Checkpoint
			shard := shardDocument{
				ID: lease.ShardID, Epoch: lease.Epoch, Sequence: at.Sequence, Sub: int32(at.Sub), Partial: at.Partial,
				Arrival: moment(at.Arrival), ReadUntil: moment(lease.ReadUntil), Finished: lease.Finished, Last: lease.Last.String(),
			}
			if lease.HasStart {
				shard.Start = start(lease.Start)
			}
			stream.Shards = append(stream.Shards, shard)
		}
		d.Streams = append(d.Streams, stream)
	}
	return d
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
