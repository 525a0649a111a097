package dynamo

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/kinlease/kinlease/internal/model"
)

// pausesID has the fleet's prefix, so that the leader's query brings the row at no further cost. It
// sorts last, so a query that finds a client has read every pause from before that client joined.
const pausesID = fleetPrefix + "pauses"

// maxPausesBytes is far below an item's limit, because the leader reads the row in every check.
const maxPausesBytes = 200_000

// Pauses reads the pauses. An absent row is empty, with version 0.
func (s *Store) Pauses(ctx context.Context) (model.Pauses, error) {
	row, err := s.clients.get(ctx, pausesID)
	if err != nil {
		return model.Pauses{}, err
	}
	return s.decodePauses(row)
}

// NextPausesVersion returns a version above any that the row has had, even if the row was lost since.
func (s *Store) NextPausesVersion(seen int64) int64 { return max(seen+1, s.Now().UnixMilli()) }

// WritePauses replaces the pauses of version seen, or returns ErrPausesChanged.
func (s *Store) WritePauses(ctx context.Context, next model.Pauses, seen int64) error {
	streams, size := pausesAttribute(next.Streams)
	if size > maxPausesBytes {
		return fmt.Errorf("the pauses would take %d bytes, and the limit is %d: name fewer shards, or none for "+
			"the whole stream", size, maxPausesBytes)
	}
	var e expression
	e.requireCounter("version", seen)
	err := s.clients.put(ctx, pausesID, "pauses", item{"version": number(next.Version), "streams": streams}, &e)
	if !refused(err) {
		return err
	}
	stored, err := s.Pauses(ctx)
	if err != nil {
		return err
	}
	storedStreams, _ := pausesAttribute(stored.Streams)
	if stored.Version != next.Version || !reflect.DeepEqual(storedStreams, streams) {
		return model.ErrPausesChanged
	}
	return nil
}

// DeletePauses removes the row.
func (s *Store) DeletePauses(ctx context.Context) error {
	return s.clients.delete(ctx, pausesID, &expression{})
}

// pausesAttribute also returns about how many bytes the attribute takes.
func pausesAttribute(streams map[string]model.StreamPauses) (attribute types.AttributeValue, size int) {
	byName := item{}
	for name, stream := range streams {
		var pauses []types.AttributeValue
		for _, pause := range stream.Pauses {
			shards := shardList(pause.Shards)
			pauses = append(pauses, nested(item{
				"shards": optional(!pause.Whole(), text(shards)), "since": moment(pause.Since),
				"command":  optional(pause.ByReset(), text(pause.Change.Command)),
				"start":    optional(pause.ByReset(), start(pause.Change.Time)),
				"operator": optional(pause.ByReset(), text(pause.Change.Operator)),
				"lapses":   optional(pause.Lapses, flag(true)),
			}))
			size += len(shards) + len(pause.Change.Command) + 2*bytesPerAttribute
		}
		row := item{
			"stream_id": optional(len(pauses) > 0, text(stream.StreamID)),
			"pauses":    optional(len(pauses) > 0, &types.AttributeValueMemberL{Value: pauses}),
			"rewind":    rewindAttribute(stream.Rewind),
		}.present()
		byName[name] = optional(len(row) > 0, nested(row))
		size += len(name) + len(stream.StreamID) + 3*bytesPerAttribute
	}
	return nested(byName), size
}

func (s *Store) decodePauses(row item) (model.Pauses, error) {
	f := s.clients.fields(row)
	all := model.Pauses{Version: f.number("version"), Streams: map[string]model.StreamPauses{}}
	streams := f.nested("streams")
	for name := range streams.row {
		stream := streams.nested(name)
		decoded := model.StreamPauses{StreamID: stream.text("stream_id"), Rewind: decodeRewind(stream.nested("rewind"))}
		for _, element := range member[types.AttributeValueMemberL](stream, "pauses").Value {
			pause := stream.with(item{"pauses": element}).nested("pauses")
			decoded.Pauses = append(decoded.Pauses, model.Pause{
				Shards: pause.shards("shards"), Since: pause.moment("since"),
				Change: decodeChange(pause), Lapses: pause.flag("lapses"),
			})
		}
		all.Streams[name] = decoded
	}
	return all, *f.err
}

func decodeChange(f fields) model.Change {
	return model.Change{Command: f.text("command"), Time: f.moment("start"), Operator: f.text("operator")}
}

func rewindAttribute(r model.Rewind) types.AttributeValue {
	row := item{"version": number(r.Version), "previous": number(r.Previous), "to": start(r.To)}
	return optional(r.Version > 0, nested(row))
}

func decodeRewind(f fields) model.Rewind {
	return model.Rewind{Version: f.number("version"), Previous: f.number("previous"), To: f.moment("to")}
}

// shardList writes shard ids in their short form, separated by spaces.
func shardList(ids []string) string {
	short := make([]string, len(ids))
	for i, id := range ids {
		short[i] = shortenShardID(id)
	}
	return strings.Join(short, " ")
}

// shards reads what shardList wrote.
func (f fields) shards(name string) (ids []string) {
	for short := range strings.FieldsSeq(f.text(name)) {
		ids = append(ids, expandShardID(short))
	}
	return ids
}
