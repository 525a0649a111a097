package operate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// Action says in a word what a Step does.
type Action string

// Keep is the one Action that writes nothing.
const (
	Keep   Action = "keep"
	rewind Action = "rewind"
	skip   Action = "skip ahead"
	move   Action = "move" // either way: the checkpoint has no time
	reopen Action = "reopen"
	resume Action = "resume"
	begin  Action = "begin"
	finish Action = "finish"
)

// Step is what a Plan does to one shard. In both leases, Start is where the
// shard begins if it has no checkpoint.
type Step struct {
	Action        Action
	Before, After model.Lease
}

// write returns the lease to store. Its epoch is above any that the shard has had.
func (s Step) write(hasSink bool) model.Lease {
	s.After.Epoch = max(s.Before.Epoch, s.After.Epoch) + 1
	s.After.Sink = hasSink
	s.After.Load = s.Before.Load // or a fleet that balances by load would move other shards
	return s.After
}

// Plan is what a reset or an import would do.
type Plan struct {
	Steps []Step
	Notes []string
	// Disagreements are an import's.
	Disagreements []Disagreement
	// Objection, if set, is why the plan may be shown but not applied.
	Objection error

	title string
	// again makes the plan anew.
	again  func(context.Context, *App) (*Plan, error)
	stream *Stream
	// streamID is the stream's as the plan was made.
	streamID string
	rows     rows
	change   model.Change
	// start, if set, becomes the stream's start position, unless that is earlier.
	start *time.Time
	// resetsAll says that every shard is moved to start, so that a backfill may begin there.
	resetsAll bool
	// restored, if set, becomes the stream's row.
	restored *model.Stream
	// hasSink is the mark that every lease is written with.
	hasSink bool
	// surveyed are the Steps whose position is stored with the quiet stretch that follows it.
	surveyed []*Step
	// owed are the shards that are given a row, and no position.
	owed []string
	// keepsProgress makes the write of a lease fail if a client has stored a checkpoint in it.
	keepsProgress bool
	createsTables bool
}

// newPlan reads the stream and the tables.
func (a *App) newPlan(ctx context.Context, s *Stream, mayCreateTables bool) (*Plan, error) {
	if err := a.refresh(ctx, s); err != nil {
		return nil, err
	}
	r, err := a.read(ctx, s)
	if err != nil && (!mayCreateTables || !missing(err)) {
		return nil, err
	}
	p := &Plan{stream: s, streamID: s.identity.ID(), rows: r, createsTables: err != nil}
	if r.stream.ARN != "" && r.stream.ID() != s.identity.ID() {
		p.note("Stream %q has been recreated since the application last read it. What it had not read of the old one is gone.", s.Name)
	}
	return p, s.requireWhole(ctx, r.leases)
}

// Replan makes a plan anew, from the tables and the stream as they are now. A relative position keeps its time.
func (a *App) Replan(ctx context.Context, p *Plan) (*Plan, error) {
	next, err := p.again(ctx, a)
	if p.stream.identity.ID() != p.streamID {
		return nil, recreated(p.stream.Name)
	}
	return next, err
}

func recreated(stream string) error {
	return fmt.Errorf("stream %q has been recreated since the plan was made: make a new plan", stream)
}

// aim names the plan's command, and resolves its position. A rerun of an
// interrupted command keeps the first run's time: with a later one, the shards
// that were already moved and read again would skip records.
func (p *Plan) aim(command string, w *When) (time.Time, error) {
	at, err := w.resolve(p.stream)
	switch last := p.rows.change; {
	case last.Command == command && w.relative:
		at = last.Time
		p.note("This completes an interrupted run, so %q still means %s.", w.text, Stamp(at))
	case last.Command != "" && last.Command != command:
		p.note("This replaces an interrupted `kinlease %s`.", last.Command)
	}
	if position.RetentionOf(p.rows.current).Outlived(at, p.stream.Clock().Now()) {
		p.note("%s is beyond the stream's retention, so its oldest record is used.", Stamp(at))
		at = time.Time{}
	}
	p.change = model.Change{Command: command, Time: at}
	return at, err
}

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// step returns one that leaves a shard as it is.
func (p *Plan) step(shardID string) Step {
	lease := p.rows.lease(shardID)
	return Step{Action: Keep, Before: lease, After: lease}
}

func (s *Step) set(action Action, progress model.Progress) {
	s.Action, s.After = action, model.Lease{LeaseKey: s.Before.LeaseKey, Epoch: s.Before.Epoch, Progress: progress}
}

func (s *Step) startAt(action Action, at time.Time) {
	s.set(action, model.Progress{})
	s.After.Start, s.After.HasStart = at, true
}

// direction names the way from one position to another, as far as their rows tell.
func direction(before, after model.Lease) Action {
	moment := func(a position.Account) time.Time {
		if a.Checkpoint.IsZero() {
			return a.Start
		}
		return a.Checkpoint.Arrival
	}
	undated := func(a position.Account) bool { return !a.Checkpoint.IsZero() && a.Checkpoint.Arrival.IsZero() }
	from, to := Standing(before), Standing(after)
	var forward bool
	switch {
	case after.Finished:
		return finish
	case before.Finished:
		return reopen
	case !from.Checkpoint.IsZero() && !to.Checkpoint.IsZero():
		forward = !from.Checkpoint.Covers(to.Checkpoint)
	case undated(from) || undated(to):
		return move
	default:
		forward = moment(from).Before(moment(to))
	}
	if forward {
		return skip
	}
	return rewind
}

func (p *Plan) noteSkips() {
	if slices.ContainsFunc(p.Steps, func(step Step) bool { return step.Action == skip || step.Action == finish }) {
		p.note("A shard that skips ahead never delivers the records in between.")
	}
}

func (p *Plan) notePauses() {
	holds := model.NewHolds(slices.DeleteFunc(p.rows.pauses.InForce(p.streamID), model.Pause.ByReset), p.stream.shards)
	var held []string
	for _, step := range p.Steps {
		if step.Action != Keep && holds.Has(step.Before.ShardID) {
			held = append(held, step.Before.ShardID)
		}
	}
	if len(held) > 0 {
		p.note("An operator has paused %s. That pause lasts until `kinlease resume`.", some(held))
	}
}

// Moves counts the shards that the plan changes.
func (p *Plan) Moves() (n int) {
	for _, step := range p.Steps {
		if step.Action != Keep {
			n++
		}
	}
	return n
}

// Empty reports whether there is nothing to apply, not even an interrupted run to close.
func (p *Plan) Empty() bool {
	rowStands := !p.resetsAll && (p.restored == nil || dynamo.SameHistory(*p.restored, p.rows.current) && p.isKnown())
	unfinished := p.rows.change.Command == p.change.Command || p.rows.pauses.Reset().ByReset()
	return p.Moves() == 0 && !unfinished && rowStands
}

// isKnown reports whether the tables have a row for this stream, and not just for an earlier one of its name.
func (p *Plan) isKnown() bool {
	return p.rows.stream.ID() == p.stream.identity.ID()
}
