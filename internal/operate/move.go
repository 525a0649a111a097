package operate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// This file writes a plan's positions. Wherever that is interrupted, even a client
// that ignores the pause skips no record that the whole plan would have given it.

// writePositions returns ErrFenced if a lease has been used since the plan was made.
func (a *App) writePositions(ctx context.Context, p *Plan) error {
	err := patiently(ctx, func() error { return a.beginChange(ctx, p) })
	if err == nil {
		err = a.addOwedRows(ctx, p)
	}
	if err != nil {
		return err
	}
	for _, generation := range p.generations() {
		err = inParallel(ctx, generation, func(ctx context.Context, step Step) error {
			return patiently(ctx, func() error {
				return a.Store.Reposition(ctx, step.Before.Epoch, step.write(p.hasSink), !p.keepsProgress)
			})
		})
		if err != nil {
			return err
		}
	}
	return patiently(ctx, func() error { return a.endChange(ctx, p) })
}

// fenceReplaced is for a plan that takes the place of an abandoned reset. That reset's process may only be frozen,
// with writes on their way. So the epoch must also rise on those of its shards which this plan does not move.
func (a *App) fenceReplaced(ctx context.Context, p *Plan, replaced model.Pause) error {
	if !replaced.ByReset() {
		return nil
	}
	holds := model.NewHolds([]model.Pause{replaced}, p.stream.shards)
	kept := maps.Clone(p.rows.leases)
	maps.DeleteFunc(kept, func(id string, lease model.Lease) bool { return lease.Epoch == 0 || !holds.Has(id) })
	for _, step := range p.Steps {
		if step.Action != Keep {
			delete(kept, step.Before.ShardID)
		}
	}
	return inParallel(ctx, slices.Collect(maps.Values(kept)), func(ctx context.Context, lease model.Lease) error {
		return patiently(ctx, func() error { return a.Store.Fence(ctx, lease) })
	})
}

func (a *App) beginChange(ctx context.Context, p *Plan) error {
	now := p.stream.Clock().Now()
	want := p.stream.identity.BegunAt(time.Time{}, now)
	if p.restored != nil { // a rerun takes this row for the application's own
		want.Began, want.OldestAtBegin = p.restored.Began, p.restored.OldestAtBegin
		want.FirstStartGuessed = true
	}
	stored, err := a.Store.EnsureStream(ctx, want, now, func() {}) // the plan has noted a recreation
	if err != nil {
		return err
	}
	if stored.ID() != p.stream.identity.ID() {
		return recreated(stored.Name)
	}
	switch {
	case p.restored != nil:
		// The start is raised only at the end, when every shard that must begin earlier has its own position.
		early := *p.restored
		early.Start = model.Earlier(early.Start, stored.Start)
		return a.Store.RestoreStream(ctx, early)
	case p.start != nil && p.start.Before(stored.Start):
		return a.Store.SetStart(ctx, stored, *p.start)
	}
	return nil
}

func (a *App) endChange(ctx context.Context, p *Plan) (err error) {
	switch {
	case p.restored != nil:
		err = a.Store.RestoreStream(ctx, *p.restored)
	case p.resetsAll:
		err = a.Store.NoteReset(ctx, p.rows.current, *p.start)
	}
	if err != nil {
		return err
	}
	return a.Store.EndChange(ctx, p.stream.Name) // that of a forget, or of an earlier release's reset
}

// generations orders the writes parents first, so that no child is ever
// rewound while its parent still counts as finished.
func (p *Plan) generations() [][]Step {
	byAncestors := map[int][]Step{} // a shard has more than any of its parents
	for _, step := range p.Steps {
		if step.Action != Keep {
			n := len(p.stream.ancestors(step.After.ShardID))
			byAncestors[n] = append(byAncestors[n], step)
		}
	}
	var generations [][]Step
	for _, n := range slices.Sorted(maps.Keys(byAncestors)) {
		generations = append(generations, byAncestors[n])
	}
	return generations
}

// editPlan changes the stored plan, if edit reports a change. The version stays, since no client has to read it again.
func (a *App) editPlan(ctx context.Context, edit func(*model.Plan) (changed bool)) error {
	return patiently(ctx, func() error {
		for {
			plan, err := a.Store.Plan(ctx)
			if err != nil || !edit(&plan) {
				return err
			}
			err = a.Store.WritePlan(ctx, plan, plan.Version)
			if !errors.Is(err, model.ErrPlanChanged) {
				return err
			}
		}
	})
}
