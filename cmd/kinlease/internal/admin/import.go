package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/cmd/kinlease/internal/importer"
	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
)

// PlanImport plans to take over an old application's positions. start is for
// shards that have none, and may be zero if there is no such shard.
func (a *App) PlanImport(ctx context.Context, s *Stream, old *importer.Source, start *When) (*Plan, error) {
	p, err := a.newPlan(ctx, s, true)
	if err != nil {
		return nil, err
	}
	var theirs *importer.Reading
	if err := patiently(ctx, func() (err error) { theirs, err = old.Read(ctx, s.identity.ARN); return err }); err != nil {
		return nil, err
	}
	p.Notes = theirs.Warnings
	command := "import --from " + old.Library
	if start.text != "" {
		command += fmt.Sprintf(" --start %q", start.text)
	}
	at, err := p.aim(command, start)
	if err != nil {
		return nil, err
	}
	// Shards made later, and any that an interruption leaves without a row, must be read whole.
	p.start = new(time.Time)

	// Once clients have taken over, the old start position no longer applies to anything.
	takenOver := !strings.HasPrefix(p.rows.change.Command, "import") && slices.ContainsFunc(slices.Collect(maps.Values(p.rows.leases)), placed)
	places, kept := inferPlaces(s, theirs), 0
	var unplaced []string
	for _, id := range s.shardIDs() {
		step := p.step(id)
		switch place := places[id]; {
		case placed(step.Before):
			kept++
		case place.Kind == importer.Finished && s.shards[id].LastSequence == "":
			return nil, fmt.Errorf("the old table has finished %s, which is open in stream %q: check that the table belongs "+
				"to this stream, and that the stream has not been recreated", id, s.Name)
		case place.Kind == importer.Finished:
			step.set(finish, model.Progress{Finished: true})
		case place.Kind == importer.Checkpoint:
			step.set(resume, model.Progress{Checkpoint: place.Position})
		case takenOver && step.Before.Start.IsZero():
		case place.Kind == importer.Oldest || takenOver:
			step.startAt(begin, time.Time{})
		default:
			step.startAt(begin, at)
			unplaced = append(unplaced, id)
		}
		p.Steps = append(p.Steps, step)
	}
	if len(unplaced) > 0 && start.text == "" {
		return nil, fmt.Errorf("the old table has no position for %s: give the old application's start position as --start; "+
			"if that was the tip, give a time before it was stopped", some(unplaced))
	}
	if len(unplaced) > 0 && start.latest() {
		p.note("With --start latest, what has reached %s since the old application stopped is skipped.", some(unplaced))
	}
	if kept > 0 {
		p.note("Shards that already have a position in kinlease keep it, ahead of the old one or not. " +
			"To import afresh, use new tables or another --app.")
	}
	if expired := slices.DeleteFunc(slices.Sorted(maps.Keys(theirs.Places)), func(id string) bool {
		_, listed := s.shards[id]
		return listed || theirs.Places[id].Kind == importer.Finished
	}); len(expired) > 0 {
		p.note("The stream no longer has %s; their rows are ignored. Records may have expired unread.", some(expired))
	}
	return p, p.verifyCheckpoints(ctx)
}

func placed(lease model.Lease) bool {
	return lease.HasStart || lease.Finished || !lease.Checkpoint.IsZero()
}

// some names a few shards.
func some(ids []string) string {
	if len(ids) > 2 {
		return fmt.Sprintf("%s and %d more", ids[0], len(ids)-1)
	}
	return strings.Join(ids, " and ")
}

// inferPlaces adds what the lineage says about shards that have no position.
func inferPlaces(s *Stream, theirs *importer.Reading) map[string]importer.Place {
	hasRow := func(id string) bool { _, ok := theirs.Places[id]; return ok }
	hasPosition := func(id string) bool { return theirs.Places[id].Kind != importer.Unplaced }
	underWay := func(id string) bool {
		_, listed := s.shards[id]
		return listed && hasRow(id) && theirs.Places[id].Kind != importer.Finished
	}
	aboveRow := map[string]bool{}
	for id := range theirs.Places {
		maps.Copy(aboveRow, s.ancestors(id))
	}
	places := maps.Clone(theirs.Places)
	for id := range s.shards {
		switch {
		case hasPosition(id):
		case !hasRow(id) && theirs.DeletesFinished && aboveRow[id] && !s.anyAncestor(id, underWay):
			places[id] = importer.Place{Kind: importer.Finished}
		case s.anyAncestor(id, hasPosition), !hasRow(id) && s.anyAncestor(id, hasRow):
			places[id] = importer.Place{Kind: importer.Oldest}
		}
	}
	return places
}

// verifyCheckpoints has Kinesis vouch for each checkpoint, and learns its time.
// Most tables do not name their stream, and a sequence number from another one
// could hide every record.
func (p *Plan) verifyCheckpoints(ctx context.Context) error {
	var steps []*Step
	for i := range p.Steps {
		if p.Steps[i].Action == resume {
			steps = append(steps, &p.Steps[i])
		}
	}
	err := inParallel(ctx, steps, p.stream.verify)
	var trimmed, undated []string
	for _, step := range steps {
		if step.Action != resume {
			trimmed = append(trimmed, step.After.ShardID)
		} else if step.After.Checkpoint.Arrival.IsZero() {
			undated = append(undated, step.After.ShardID)
		}
	}
	if len(undated) > 0 {
		p.note("The checkpoint's record of %s was not found. If it has expired, later records may have expired unread, "+
			"and the first client will report that.", some(undated))
	}
	if len(trimmed) > 0 {
		p.note("Kinesis no longer knows the checkpoint of %s, so reading begins at the oldest record. "+
			"Records may have expired unread.", some(trimmed))
	}
	return err
}

func (s *Stream) verify(ctx context.Context, step *Step) error {
	shard, at := s.shards[step.After.ShardID], &step.After.Checkpoint
	foreign := fmt.Errorf("checkpoint %s is not from %s of stream %q: check that the old table belongs to this stream, "+
		"and that the stream has not been recreated", at.Sequence, shard.ID, s.Name)
	if model.CompareSequences(at.Sequence, shard.FirstSequence) < 0 ||
		shard.LastSequence != "" && model.CompareSequences(at.Sequence, shard.LastSequence) > 0 {
		return foreign
	}
	var first model.Checkpoint
	noteFirst := func(page *source.Page) bool {
		for r := range page.Records {
			first = r.Checkpoint
			break
		}
		return !first.IsZero()
	}
	justBefore := model.Checkpoint{Sequence: at.Sequence, Sub: -1, Partial: true}
	_, err := s.peek(ctx, source.ReadSpec{ShardID: shard.ID, Checkpoint: justBefore}, source.Hints{}, noteFirst)
	if first.Sequence == at.Sequence {
		at.Arrival = first.Arrival
	}
	if awscall.KindOf(err) != awscall.Invalid {
		return err
	}
	// Kinesis may also refuse a number whose record has expired. No record precedes such a one.
	if _, err := s.peek(ctx, source.ReadSpec{ShardID: shard.ID}, source.Hints{}, noteFirst); err != nil {
		return err
	}
	if !first.IsZero() && model.CompareSequences(first.Sequence, at.Sequence) < 0 {
		return foreign
	}
	step.startAt(begin, time.Time{})
	return nil
}

// AwaitOldSilence watches the old application's tables, and fails if they change.
func (a *App) AwaitOldSilence(ctx context.Context, s *Stream, old *importer.Source, wait time.Duration) error {
	const readings = 6 // so that a running application is found out early
	var first *importer.Reading
	for i := 0; ; i++ {
		var now *importer.Reading
		if err := patiently(ctx, func() (err error) { now, err = old.Read(ctx, s.identity.ARN); return err }); err != nil {
			return err
		}
		if first == nil {
			first = now
		}
		if changed := now.ChangedSince(first); changed != "" {
			return fmt.Errorf("the old application is running (%s changed), so nothing was imported: stop it first", changed)
		}
		if now.Stopped || i == readings {
			return nil
		}
		if i == 0 {
			a.Progress(fmt.Sprintf("Watching the old application for signs of life for %s.", wait))
		}
		if err := retry.Sleep(ctx, wait/readings); err != nil {
			return err
		}
	}
}
