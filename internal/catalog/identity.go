package catalog

import (
	"context"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source"
)

// This file tells a stream from a later one of the same name. A description would do, but its
// quota is the whole account's. So the stream's row keeps the mark of a listing, whose quota is the stream's.

// confirmByListingWithin is short because records wait meanwhile, and a description will do too.
const confirmByListingWithin = time.Second

// Ping shows that the stream can be listed.
func (e *Entry) Ping(ctx context.Context) error {
	mark, err := e.Source.Ping(ctx)
	if err == nil {
		e.noteMark(mark)
	}
	return err
}

func (e *Entry) list(ctx context.Context) ([]model.Shard, error) {
	shards, err := e.Source.List(ctx)
	e.noteListing(shards)
	return shards, err
}

func (e *Entry) survey(ctx context.Context, ended []string) (source.Survey, error) {
	survey, err := e.Source.Survey(ctx, ended)
	e.noteListing(survey.Shards)
	return survey, err
}

func (e *Entry) noteListing(shards []model.Shard) {
	if len(shards) > 0 {
		e.noteMark(shards[0].Mark())
	}
}

func (e *Entry) noteMark(mark string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lastMark = mark
}

func (e *Entry) mark() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.lastMark
}

// Predates reports whether a record arrived before the stream of an ID was last known to exist,
// and so is that stream's.
func (e *Entry) Predates(streamID string, arrival time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if arrival.IsZero() || e.confirmedAt.IsZero() || e.stream.ID() != streamID {
		return false
	}
	confirmed, _ := e.Source.Clock().At(e.confirmedAt)
	return confirmed.Sub(arrival) > position.LateMargin
}

// Confirm makes sure that Stream is the stream that existed at the given moment, or a later one.
// Calls that come together share their requests.
func (e *Entry) Confirm(ctx context.Context, since time.Time) error {
	confirmed := func() bool { return e.confirmedSince(since) }
	return e.confirming.Do(ctx, confirmed, func() error { return e.confirm(ctx, since) })
}

func (e *Entry) confirm(ctx context.Context, since time.Time) error {
	asked := time.Now()
	briefly, cancel := context.WithTimeout(ctx, confirmByListingWithin)
	defer cancel()
	mark, err := e.Source.Ping(briefly)
	if err != nil {
		return e.Refresh(ctx, since)
	}
	confirmed := e.confirmBy(mark, asked)
	if confirmed {
		return nil
	}
	return e.Refresh(ctx, since)
}

func (e *Entry) confirmedSince(since time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return !e.confirmedAt.Before(since)
}

// confirmBy takes in the mark of a listing, and reports whether it is the stream's.
func (e *Entry) confirmBy(mark string, asked time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lastMark = mark
	if mark == "" || mark != e.stream.Mark {
		return false
	}
	e.confirmedAt = model.Later(e.confirmedAt, asked)
	return true
}
