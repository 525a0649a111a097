package dynamo

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// This file has what only an operator reads and writes.

const changePrefix = "change#"

// Change reads the unfinished change of a stream that is not stored with a pause: a
// forget, or an earlier release's reset or import. It is zero if there is none.
func (s *Store) Change(ctx context.Context, stream string) (model.Change, error) {
	row, err := s.clients.get(ctx, changePrefix+stream)
	if err != nil {
		return model.Change{}, err
	}
	f := s.clients.fields(row)
	change := decodeChange(f)
	return change, *f.err
}

// BeginChange records a change, in place of any earlier one.
func (s *Store) BeginChange(ctx context.Context, stream string, c model.Change) error {
	row := item{"command": text(c.Command), "start": start(c.Time)}
	return s.clients.put(ctx, changePrefix+stream, "change", row, &expression{})
}

// EndChange forgets a stream's change.
func (s *Store) EndChange(ctx context.Context, stream string) error {
	return s.clients.delete(ctx, changePrefix+stream, &expression{})
}

// ChangedStreams names the streams that have an unfinished change.
func (s *Store) ChangedStreams(ctx context.Context) ([]string, error) {
	rows, err := s.clients.query(ctx, changePrefix)
	var names []string
	for _, row := range rows {
		names = append(names, strings.TrimPrefix(s.clients.fields(row).text(SortKey), changePrefix))
	}
	return names, err
}

// Streams lists the streams that the application has read, by name.
func (s *Store) Streams(ctx context.Context) ([]model.Stream, error) {
	rows, err := s.clients.query(ctx, streamPrefix)
	var streams []model.Stream
	for _, row := range rows {
		f := s.clients.fields(row)
		if streams = append(streams, decodeStream(f)); *f.err != nil {
			return nil, *f.err
		}
	}
	return streams, err
}

// DeleteStream removes a stream's row, and so its start position.
func (s *Store) DeleteStream(ctx context.Context, name string) error {
	return s.clients.delete(ctx, streamPrefix+name, &expression{})
}

// DeleteLeadership removes the plan and the leader row.
func (s *Store) DeleteLeadership(ctx context.Context) error {
	if err := s.clients.delete(ctx, planID, &expression{}); err != nil {
		return err
	}
	return s.clients.delete(ctx, leaderID, &expression{})
}

// SetStart replaces the start position of a stream's row, which was read as stored. The first start is kept.
func (s *Store) SetStart(ctx context.Context, stored model.Stream, to time.Time) error {
	var e expression
	e.set("start", start(to))
	if stored.FirstStartGuessed && to.After(stored.FirstStart) {
		e.set("first_start", start(stored.FirstStart))
	}
	return s.updateStream(ctx, stored, &e)
}

// historyAttributes say where an application began in a stream, and what the stream may have lost since.
var historyAttributes = []string{
	"start", "first_start", "began", "oldest_at_begin", "retention_ms", "expired_before", "asked_start", "reset_to",
}

// RestoreStream gives a stream's row the start positions and the history of an export.
func (s *Store) RestoreStream(ctx context.Context, stream model.Stream) error {
	var e expression
	attributes := streamAttributes(stream)
	for _, name := range historyAttributes {
		e.setIf(attributes[name] != nil, name, attributes[name])
	}
	return s.updateStream(ctx, stream, &e)
}

// SameHistory reports whether RestoreStream would store the same for two rows of a stream.
func SameHistory(stream, other model.Stream) bool {
	ours, theirs := streamAttributes(stream), streamAttributes(other)
	differs := func(name string) bool { return !reflect.DeepEqual(ours[name], theirs[name]) }
	return !slices.ContainsFunc(historyAttributes, differs)
}

// NoteReset records that a whole stream has been reset to a time, so that a backfill may begin there.
func (s *Store) NoteReset(ctx context.Context, stream model.Stream, to time.Time) error {
	var e expression
	e.set("reset_to", start(to))
	return s.updateStream(ctx, stream, &e)
}

// Reposition gives a lease the start, progress, mark of a sink and epoch of next, and frees it. That
// epoch must be higher, so that no earlier owner can write again. It returns ErrFenced if
// the epoch is no longer the one seen or, unless overwrite is set, if the lease has progress.
func (s *Store) Reposition(ctx context.Context, seenEpoch int64, next model.Lease, overwrite bool) error {
	var e expression
	e.stamp("lease")
	e.set("epoch", number(next.Epoch))
	e.remove("owner", "writes", "reopened_at")
	e.setIf(next.HasStart, "start", start(next.Start))
	e.setIf(next.Sink, "sink", flag(true))
	e.setProgress(next)
	e.requireCounter("epoch", seenEpoch)
	if !overwrite {
		e.requireAbsent("sequence")
		e.requireAbsent("finished")
	}
	_, err := s.leases.update(ctx, leaseID(next.LeaseKey), &e)
	if !refused(err) {
		return err
	}
	now, err := s.Lease(ctx, next.LeaseKey)
	if err == nil && (now.Epoch != next.Epoch || now.Owner != "" || now.ReleasedEpoch == now.Epoch || !SamePlace(now, next)) {
		return model.ErrFenced
	}
	return err
}

// Fence raises a lease's epoch and keeps the rest, so that no write which expects the epoch seen can land.
// It returns ErrFenced if the epoch is no longer that one.
func (s *Store) Fence(ctx context.Context, seen model.Lease) error {
	var e expression
	e.raiseEpoch(seen, seen.Epoch+1)
	_, err := s.leases.update(ctx, leaseID(seen.LeaseKey), &e)
	if !refused(err) {
		return err
	}
	now, err := s.Lease(ctx, seen.LeaseKey)
	if err == nil && (now.Epoch != seen.Epoch+1 || now.Placed != seen.Placed || !SamePlace(now, seen)) {
		return model.ErrFenced
	}
	return err
}

// SamePlace reports whether two leases of a shard store the same position.
func SamePlace(l, other model.Lease) bool {
	sameStart := l.HasStart == other.HasStart && (!l.HasStart || l.Start.Equal(other.Start))
	return sameStart && l.Finished == other.Finished && sameCheckpoint(l.Checkpoint, other.Checkpoint) &&
		sameCheckpoint(l.Last, other.Last) && sameDetour(l.Detour, other.Detour)
}

func sameCheckpoint(c, other model.Checkpoint) bool {
	return c.Compare(other) == 0 && c.Partial == other.Partial
}

func sameDetour(d, other *model.Detour) bool {
	if d == nil || other == nil {
		return d == other
	}
	return d.Rewound == other.Rewound && d.Start.Equal(other.Start) && sameCheckpoint(d.Checkpoint, other.Checkpoint)
}

// Skip moves a lease's checkpoint forward and drops its failure, or returns ErrFenced if
// anyone has written the lease since it was seen. It raises the epoch, so that an owner cannot
// store its older checkpoint, and keeps that owner, which may still be delivering.
func (s *Store) Skip(ctx context.Context, seen model.Lease, to model.Progress) error {
	var e expression
	e.stamp("lease")
	e.set("epoch", number(seen.Epoch+1))
	to.Failure = model.Failure{}
	e.setProgress(model.Lease{Epoch: seen.Epoch + 1, Progress: to})
	e.requireCounter("epoch", seen.Epoch)
	// A claim stores 0, and a reposition nothing.
	e.conditions = append(e.conditions, "(attribute_not_exists("+e.name("writes")+") OR "+e.compare("writes", "=", number(seen.Writes))+")")
	_, err := s.leases.update(ctx, leaseID(seen.LeaseKey), &e)
	if refused(err) {
		return model.ErrFenced
	}
	return err
}
