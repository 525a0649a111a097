package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease/cmd/kinlease/internal/positions"
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// PlanRestore plans to give a stream the positions that the named file has for it.
func (a *App) PlanRestore(ctx context.Context, s *Stream, fileName string, file positions.File) (*Plan, error) {
	i := slices.IndexFunc(file.Streams, func(saved positions.Stream) bool { return saved.Name == s.Name })
	if i < 0 {
		return nil, fmt.Errorf("the file is from another stream: it has %s, not %q; check --stream and --to-file", some(file.StreamNames()), s.Name)
	}
	saved := file.Streams[i]
	p, err := a.newPlan(ctx, s, true)
	switch {
	case err != nil:
		return nil, err
	case saved.ARN != s.identity.ARN:
		return nil, fmt.Errorf("the file is from another stream: it has %s, not %s; check the account and the region", saved.ARN, s.identity.ARN)
	case saved.ID() != s.identity.ID():
		return nil, fmt.Errorf("the file is from another stream: %q was created at %s, and the one in the file at %s; "+
			"positions do not carry over to a recreated stream, so give --to", s.Name, Stamp(s.identity.Created), Stamp(saved.Created))
	}
	if _, err := p.aim(fmt.Sprintf("reset --to-file %q", fileName), &When{}); err != nil {
		return nil, err
	}
	p.start, p.raisesStart, p.began = &saved.Start, true, saved.Began
	if file.App != a.Name {
		p.note("The file was exported from application %q.", file.App)
	}
	isNew := p.rows.stream.ID() != saved.ID()
	if p.createsTables {
		p.note("The tables do not exist, and are created.")
	} else if !isNew && !saved.Start.Equal(p.rows.stream.Start) {
		p.note("Shards without a position of their own will begin at %s instead of %s.", Stamp(saved.Start), Stamp(p.rows.stream.Start))
	}

	leases, expired := map[string]model.Lease{}, []string(nil)
	for _, lease := range saved.Leases {
		if _, listed := s.shards[lease.ShardID]; !listed && !lease.Finished {
			expired = append(expired, lease.ShardID)
		}
		leases[lease.ShardID] = lease
	}
	if len(expired) > 0 {
		p.note("The stream no longer has %s; their positions are ignored. Records may have expired unread.", some(expired))
	}
	for _, id := range s.shardIDs() {
		p.Steps = append(p.Steps, restoreStep(p.step(id), leases[id], saved.Stream, isNew))
	}
	if !isNew {
		p.noteSkips()
	}
	return p, p.verifyRestored(ctx)
}

// restoreStep leaves a shard that the file lacks without a position, as it was at the export.
func restoreStep(step Step, saved model.Lease, stream model.Stream, isNew bool) Step {
	saved.LeaseKey, saved.Start = step.Before.LeaseKey, saved.StartIn(stream)
	now := step.Before
	switch {
	// An owner that is frozen could still write, and a sink may fence by the epoch.
	case dynamo.SamePlace(now, saved) && now.Owner == "" && now.Epoch >= saved.Epoch && (placed(now) || now.ReadUntil.Equal(saved.ReadUntil)):
		step.After.Start = saved.Start
		return step
	case isNew && saved.Checkpoint.IsZero() && !saved.Finished:
		step.Action = begin
	case isNew && !saved.Finished:
		step.Action = resume
	default:
		step.Action = direction(now, saved)
	}
	step.After = saved
	return step
}

// verifyRestored has Kinesis vouch for the positions, since a file can be edited.
func (p *Plan) verifyRestored(ctx context.Context) error {
	s := p.stream
	var steps []*Step
	for i := range p.Steps {
		switch step := &p.Steps[i]; {
		case step.Action == Keep:
		case step.After.Finished && s.shards[step.After.ShardID].LastSequence == "":
			return fmt.Errorf("the file has finished %s, which is open: use the file as it was exported", step.After.ShardID)
		case !step.After.Finished && !step.After.Checkpoint.IsZero():
			steps = append(steps, step)
		}
	}
	err := inParallel(ctx, steps, func(ctx context.Context, step *Step) error {
		lease := &step.After
		answer, arrival, err := s.vouch(ctx, lease.ShardID, lease.Checkpoint.Sequence)
		if err == nil && answer == foreign {
			return fmt.Errorf("checkpoint %s in the file is not from %s: use the file as it was exported", lease.Checkpoint, lease.ShardID)
		}
		// Another time means that the number was edited, and ReadUntil is about the one before.
		if !arrival.IsZero() && arrival.Sub(lease.Checkpoint.Arrival).Abs() > time.Millisecond {
			lease.Checkpoint.Arrival, lease.ReadUntil = arrival, time.Time{}
		}
		return err
	})
	var stale []string
	for _, step := range p.Steps {
		if s.outlived(step.After) {
			stale = append(stale, step.After.ShardID)
		}
	}
	if len(stale) > 0 {
		p.note("The position of %s is beyond the stream's retention. Reading begins at the oldest record, and records may have expired unread.", some(stale))
	}
	return err
}

// outlived reports whether records that follow a position may have expired.
func (s *Stream) outlived(lease model.Lease) bool {
	readUntil := position.Seen(position.Current(lease))
	return !lease.Finished && !readUntil.IsZero() && s.Clock().Now().Sub(readUntil) > s.identity.Retention
}
