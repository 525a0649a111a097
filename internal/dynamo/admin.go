package dynamo

import (
	"context"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// This file has what only the kinlease command reads and writes.

const changePrefix = "change#"

// Change is a reset or an import that has begun and not ended. Clients ignore it.
type Change struct {
	// Command is the verb and flags that would complete it.
	Command string
	// Time is what its position came to, so that "latest" means the same on a rerun.
	Time time.Time
}

// Change reads a stream's unfinished change. It is zero if there is none.
func (s *Store) Change(ctx context.Context, stream string) (Change, error) {
	row, err := s.clients.get(ctx, changePrefix+stream)
	if err != nil {
		return Change{}, err
	}
	f := s.clients.fields(row)
	change := Change{Command: f.text("command"), Time: f.moment("start")}
	return change, *f.err
}

// BeginChange records a change, in place of any earlier one.
func (s *Store) BeginChange(ctx context.Context, stream string, c Change) error {
	return s.clients.put(ctx, changePrefix+stream, "change", item{"command": text(c.Command), "start": start(c.Time)}, &expression{})
}

// EndChange forgets a stream's change.
func (s *Store) EndChange(ctx context.Context, stream string) error {
	return s.clients.delete(ctx, changePrefix+stream, &expression{})
}

// StreamARNs lists the streams that the application has read, by name.
func (s *Store) StreamARNs(ctx context.Context) ([]string, error) {
	rows, err := s.clients.query(ctx, streamPrefix)
	var arns []string
	for _, row := range rows {
		f := s.clients.fields(row)
		if arns = append(arns, decodeStream(f).ARN); *f.err != nil {
			return nil, *f.err
		}
	}
	return arns, err
}

// SetStart replaces the start position in a stream's row.
func (s *Store) SetStart(ctx context.Context, stream model.Stream) error {
	var e expression
	e.set("start", start(stream.Start))
	e.require("created", "=", moment(stream.Created))
	_, err := s.clients.update(ctx, streamPrefix+stream.Name, &e)
	return err
}

// Reposition gives a lease the start and progress of next, and frees it. It
// raises the epoch, so that no earlier owner can write again. It returns
// ErrFenced if the epoch is no longer that of next or, unless overwrite is set,
// if the lease has progress.
func (s *Store) Reposition(ctx context.Context, next model.Lease, overwrite bool) error {
	var e expression
	e.stamp("lease")
	e.set("epoch", number(next.Epoch+1))
	e.remove("owner", "writes")
	e.setIf(next.HasStart, "start", start(next.Start))
	e.setProgress(next)
	e.requireCounter("epoch", next.Epoch)
	if !overwrite {
		e.requireAbsent("sequence")
		e.requireAbsent("finished")
	}
	_, err := s.leases.update(ctx, leaseID(next.LeaseKey), &e)
	if !refused(err) {
		return err
	}
	now, err := s.Lease(ctx, next.LeaseKey)
	if err == nil && (now.Epoch != next.Epoch+1 || now.Owner != "" || now.ReleasedEpoch == now.Epoch || !samePlace(now, next)) {
		return model.ErrFenced
	}
	return err
}

func samePlace(l, other model.Lease) bool {
	return l.HasStart == other.HasStart && l.Start.Equal(other.Start) && l.Finished == other.Finished &&
		l.Checkpoint.Sequence == other.Checkpoint.Sequence && l.Checkpoint.Sub == other.Checkpoint.Sub
}
