package dynamo

import (
	"context"
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

const streamPrefix = "stream#"

// Stream reads a stream's row.
func (s *Store) Stream(ctx context.Context, name string) (stream model.Stream, present bool, err error) {
	row, err := s.clients.get(ctx, streamPrefix+name)
	if row == nil {
		return model.Stream{}, false, err
	}
	f := s.clients.fields(row)
	stream = decodeStream(f)
	return stream, true, *f.err
}

// EnsureStream records a stream on the application's first start and returns what
// is stored, with the retention given. A stream that has been recreated replaces
// its predecessor and starts at its oldest record. recreated is called before that
// write, since afterwards nothing shows that there was a predecessor.
func (s *Store) EnsureStream(ctx context.Context, want model.Stream, recreated func()) (model.Stream, error) {
	for range 3 {
		stored, present, err := s.Stream(ctx, want.Name)
		var e expression
		switch {
		case err != nil:
			return model.Stream{}, err
		case !present:
			if want, err = s.recoverStart(ctx, want); err != nil {
				return model.Stream{}, err
			}
			e.requireAbsent(SortKey)
		case stored.ARN != want.ARN:
			return model.Stream{}, fmt.Errorf(
				"%w: application %q already reads %s, so it cannot read %s: use another application name",
				model.ErrIncompatible, s.clients.app, stored.ARN, want.ARN)
		case stored.Created.UnixMilli() >= want.Created.UnixMilli():
			stored.Retention = want.Retention
			return stored, nil
		default:
			recreated()
			want.Start = time.Time{}
			e.require("created", "=", moment(stored.Created))
		}
		if err := unlessRefused(s.clients.put(ctx, streamPrefix+want.Name, "stream", streamAttributes(want), &e)); err != nil {
			return model.Stream{}, err
		}
	}
	return model.Stream{}, fmt.Errorf("the row of stream %q in %s keeps changing", want.Name, s.clients)
}

// recoverStart keeps a stream whose row has been lost from starting anew, at a
// later position that would skip records on shards without a checkpoint.
func (s *Store) recoverStart(ctx context.Context, want model.Stream) (model.Stream, error) {
	if want.Start.IsZero() {
		return want, nil
	}
	plan, err := s.Plan(ctx)
	if planned := plan.Streams[want.Name]; err != nil || planned.ID() == want.ID() {
		want.Start, want.Began = planned.Start, planned.Began
		return want, err
	}
	leases, err := s.leases.query(ctx, leasePrefix+want.ARN+"@")
	if len(leases) > 0 {
		want.Start = time.Time{}
	}
	return want, err
}

func streamAttributes(s model.Stream) item {
	row := item{
		"name": text(s.Name), "arn": text(s.ARN), "created": moment(s.Created),
		"retention_ms": millis(s.Retention), "start": start(s.Start),
	}
	if !s.Began.IsZero() {
		row["began"] = moment(s.Began)
	}
	return row
}

func decodeStream(f fields) model.Stream {
	return model.Stream{
		Name: f.text("name"), ARN: f.text("arn"), Created: f.moment("created"),
		Retention: f.millis("retention_ms"), Start: f.moment("start"), Began: f.moment("began"),
	}
}
