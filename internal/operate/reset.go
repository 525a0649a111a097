package operate

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// Reset says what PlanReset moves.
type Reset struct {
	// To takes one shard if it is a record.
	To     When
	Shards []string // none for the whole stream
	// TableOnly lets the table of an application with a sink be changed.
	TableOnly bool
}

// PlanReset plans to move shards to a position.
func (a *App) PlanReset(ctx context.Context, s *Stream, reset *Reset) (*Plan, error) {
	to, shards := &reset.To, reset.Shards
	p, err := a.newPlan(ctx, s, false)
	if err != nil {
		return nil, err
	}
	if p.rows.stream.ARN == "" {
		return nil, a.neverRead(s.Name)
	}
	chosen, err := s.choose(shards)
	if err != nil {
		return nil, err
	}
	p.again = func(ctx context.Context, a *App) (*Plan, error) { return a.PlanReset(ctx, s, reset) }
	p.title = fmt.Sprintf("Reset application %s on stream %s to %s", a.Name, s.Name, to)
	command := fmt.Sprintf("reset --to %q", to.text)
	if len(shards) > 0 {
		command += " --shard " + strings.Join(chosen, ",")
	}
	at, err := p.aim(withFlag(command, tableOnlyFlag, reset.TableOnly), to)
	if err != nil {
		return nil, err
	}
	err = a.checkSink(ctx, p, reset.TableOnly)
	if err != nil {
		return nil, err
	}
	if len(shards) == 0 {
		p.start = &at
		p.resetsAll = true
	}

	steps := map[string]Step{}
	for _, id := range chosen {
		if !to.IsRecord() {
			steps[id] = p.resetStep(id, at, to.latest())
		} else if steps[id], err = p.recordStep(ctx, id, to); err != nil {
			return nil, err
		}
	}
	isReset := func(id string) bool { step, isChosen := steps[id]; return isChosen && step.Action != Keep }
	descendants := false
	for _, id := range s.shardIDs() {
		step, isChosen := steps[id]
		if !isChosen {
			if !s.anyAncestor(id, isReset) {
				continue
			}
			step, descendants = p.resetStep(id, at, to.latest()), true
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
	p.noteSkips()
	p.notePauses()
	p.oweFromNow()
	err = p.findOwedAncestors(ctx)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// PlanAbandon plans to end an interrupted reset that cannot be completed, and to leave each shard where it stands.
func (a *App) PlanAbandon(ctx context.Context, s *Stream) (*Plan, error) {
	p, err := a.newPlan(ctx, s, false)
	if err != nil {
		return nil, err
	}
	p.again = func(ctx context.Context, a *App) (*Plan, error) { return a.PlanAbandon(ctx, s) }
	p.title = fmt.Sprintf("Abandon the interrupted reset of application %s on stream %s", a.Name, s.Name)
	p.change = model.Change{Command: "reset --abandon"}
	interrupted := p.rows.pauses.Reset()
	if interrupted.ByReset() {
		p.note("This ends `kinlease %s` and its pause. Shards that it has moved stay moved.",
			interrupted.Change.Command)
	}
	return p, nil
}

// recordStep moves a shard to just before a record, or just after it.
func (p *Plan) recordStep(ctx context.Context, id string, to *When) (Step, error) {
	step := p.step(id)
	record, err := p.stream.locate(ctx, id, to.record)
	if err != nil {
		return step, err
	}
	checkpoint, start := record.Checkpoint, time.Time{}
	if !to.after {
		if checkpoint, start, err = p.stream.before(ctx, id, record.Checkpoint); err != nil {
			return step, err
		}
	} else if record.Partial {
		p.note("The record is in an aggregate of %d, whose rest is delivered. To begin after all of it, give after:%s.", record.siblings, record.last())
	}
	switch {
	case checkpoint.IsZero():
		step.startAt(move, start)
	case step.Before.Finished && to.after && !record.Partial && Standing(step.Before).Checkpoint.Sequence == record.Sequence:
		return step, nil // it is the shard's last
	default:
		step.set(move, model.Progress{Place: model.Place{Checkpoint: checkpoint}})
	}
	step.Action = direction(step.Before, step.After)
	return step, nil
}

func (p *Plan) resetStep(id string, at time.Time, latest bool) Step {
	step := p.step(id)
	now := Standing(step.Before)
	arrival := now.Checkpoint.Arrival
	// A finished shard's checkpoint is its last record, though one before it may have a later time.
	endedBefore := !arrival.IsZero() && arrival.Add(position.LateMargin).Before(at)
	switch {
	case step.Before.Finished && (latest || endedBefore):
	case step.Before.Finished:
		step.startAt(reopen, at)
	case now.Checkpoint.IsZero() && now.Start.Before(at), !arrival.IsZero() && arrival.Before(at):
		step.startAt(skip, at)
	case !now.Checkpoint.IsZero() && arrival.IsZero() && !at.IsZero():
		step.startAt(move, at)
	default:
		step.startAt(rewind, at)
	}
	return step
}
