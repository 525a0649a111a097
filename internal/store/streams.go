package store

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const streamPrefix = "stream#"

// Stream is a stream's identity, and where the application starts reading it.
type Stream struct {
	Name, ARN string
	Created   time.Time
	Retention time.Duration
	// Start is where shards without a checkpoint begin; zero is the oldest record.
	Start time.Time
}

// ID tells a stream from an earlier one of the same name.
func (s Stream) ID() string { return s.ARN + "@" + strconv.FormatInt(s.Created.UnixMilli(), 10) }

// Stream reads a stream's row.
func (s *Store) Stream(ctx context.Context, name string) (stream Stream, present bool, err error) {
	row, err := s.clients.get(ctx, streamPrefix+name)
	if row == nil {
		return Stream{}, false, err
	}
	f := s.clients.fields(row)
	stream = decodeStream(f)
	return stream, true, *f.err
}

// EnsureStream records a stream on the application's first start and returns
// what is stored, with the retention given. A stream that has been recreated
// replaces its predecessor and starts at its oldest record.
func (s *Store) EnsureStream(ctx context.Context, want Stream) (stored Stream, recreated bool, err error) {
	for range 3 {
		stored, present, err := s.Stream(ctx, want.Name)
		var e expression
		switch {
		case err != nil:
			return Stream{}, false, err
		case !present:
			e.requireAbsent(SortKey)
		case stored.ARN != want.ARN:
			return Stream{}, false, fmt.Errorf(
				"%w: application %q already reads %s, so it cannot read %s: use another application name",
				ErrIncompatible, s.clients.app, stored.ARN, want.ARN)
		case stored.Created.UnixMilli() >= want.Created.UnixMilli():
			stored.Retention = want.Retention
			return stored, recreated, nil
		default:
			recreated, want.Start = true, time.Time{}
			e.require("created", "=", moment(stored.Created))
		}
		if err := unlessRefused(s.clients.put(ctx, streamPrefix+want.Name, "stream", want.attributes(), &e)); err != nil {
			return Stream{}, false, err
		}
	}
	return Stream{}, false, fmt.Errorf("the row of stream %q in %s keeps changing", want.Name, s.clients)
}

func (s Stream) attributes() item {
	return item{
		"name": text(s.Name), "arn": text(s.ARN), "created": moment(s.Created),
		"retention_ms": millis(s.Retention), "start": start(s.Start),
	}
}

func decodeStream(f fields) Stream {
	return Stream{
		Name: f.text("name"), ARN: f.text("arn"), Created: f.moment("created"),
		Retention: f.millis("retention_ms"), Start: f.moment("start"),
	}
}

// Precedes reports whether streamID names an earlier stream of s's name.
func Precedes(streamID string, s Stream) bool {
	arn, millis, _ := strings.Cut(streamID, "@")
	created, err := strconv.ParseInt(millis, 10, 64)
	return err == nil && arn == s.ARN && created < s.Created.UnixMilli()
}
