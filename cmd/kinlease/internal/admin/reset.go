package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// PlanReset plans to move the given shards, or all of them, to a position.
func (a *App) PlanReset(ctx context.Context, s *Stream, to *When, shards []string) (*Plan, error) {
	p, err := a.newPlan(ctx, s, false)
	if err != nil {
		return nil, err
	}
	if p.rows.stream.ARN == "" {
		return nil, fmt.Errorf("application %q has never read stream %q: check the names; "+
			"a new application begins at its WithStartPosition", a.Name, s.Name)
	}
	chosen, err := s.choose(shards)
	if err != nil {
		return nil, err
	}
	command := fmt.Sprintf("reset --to %q", to.text)
	if len(shards) > 0 {
		command += " --shard " + strings.Join(chosen, ",")
	}
	at, err := p.aim(command, to)
	if err != nil {
		return nil, err
	}
	if len(shards) == 0 {
		p.start = &at
	}

	isChosen := func(id string) bool { _, found := slices.BinarySearch(chosen, id); return found }
	isReset := func(id string) bool { return isChosen(id) && p.resetStep(id, at, to.latest()).Action != Keep }
	descendants := false
	for _, id := range s.shardIDs() {
		step := p.resetStep(id, at, to.latest())
		if !isChosen(id) {
			if !s.anyAncestor(id, isReset) {
				continue
			}
			descendants = true
			// A descendant must repeat what follows its parent's records, and skip nothing.
			if step.Action == skip || to.latest() {
				step = p.step(id)
			} else if step.Action == move {
				step.startAt(rewind, time.Time{})
			}
		}
		p.Steps = append(p.Steps, step)
	}
	if descendants {
		p.note("Descendants of the chosen shards are listed too. Each waits for its parents, and is rewound " +
			"if it has read past this position, so that every key is repeated in order. None skips ahead.")
	}
	if slices.ContainsFunc(p.Steps, func(step Step) bool { return step.Action == skip }) {
		p.note("A shard that skips ahead never delivers the records in between.")
	}
	return p, nil
}

func (p *Plan) resetStep(id string, at time.Time, latest bool) Step {
	step := p.step(id)
	lease := step.Before
	arrival := lease.Checkpoint.Arrival
	switch {
	// A finished shard's checkpoint is its last record. Arrival times are approximate.
	case lease.Finished && (latest || !arrival.IsZero() && arrival.Add(time.Second).Before(at)):
	case lease.Finished:
		step.startAt(reopen, at)
	case lease.Checkpoint.IsZero() && lease.Start.Before(at), !arrival.IsZero() && arrival.Before(at):
		step.startAt(skip, at)
	case !lease.Checkpoint.IsZero() && arrival.IsZero() && !at.IsZero():
		step.startAt(move, at)
	default:
		step.startAt(rewind, at)
	}
	return step
}
