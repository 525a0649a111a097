package operate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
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

	stream *Stream
	rows   rows
	change dynamo.Change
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
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	r, err := a.read(ctx, s)
	if err != nil && (!mayCreateTables || !missing(err)) {
		return nil, err
	}
	p := &Plan{stream: s, rows: r, createsTables: err != nil}
	if r.stream.ARN != "" && r.stream.ID() != s.identity.ID() {
		p.note("Stream %q has been recreated since the application last read it. What it had not read of the old one is gone.", s.Name)
	}
	return p, s.requireWhole(ctx, r.leases)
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
	p.change = dynamo.Change{Command: command, Time: at}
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
	return p.Moves() == 0 && p.rows.change.Command != p.change.Command && rowStands
}

// isKnown reports whether the tables have a row for this stream, and not just for an earlier one of its name.
func (p *Plan) isKnown() bool {
	return p.rows.stream.ID() == p.stream.identity.ID()
}

// Apply carries the plan out, given what AwaitSilence returned. Wherever it is
// interrupted, a client skips no record that the whole plan would have given it.
func (a *App) Apply(ctx context.Context, p *Plan, silent []model.Client) error {
	if p.createsTables {
		if err := a.CreateTables(ctx, nil); err != nil {
			return err
		}
	}
	a.survey(ctx, p)
	verb, _, _ := strings.Cut(p.change.Command, " ")
	begun := false
	err := a.asLeader(ctx, verb, silent, func(ctx context.Context) error {
		begun = true
		if err := patiently(ctx, func() error { return a.beginChange(ctx, p) }); err != nil {
			return err
		}
		err := a.addOwedRows(ctx, p)
		if err != nil {
			return err
		}
		for _, generation := range p.generations() {
			if err := inParallel(ctx, generation, func(ctx context.Context, step Step) error {
				err := patiently(ctx, func() error {
					return a.Store.Reposition(ctx, step.Before.Epoch, step.write(p.hasSink), !p.keepsProgress)
				})
				if errors.Is(err, model.ErrFenced) {
					return fmt.Errorf("a client has used %s since the plan was made", step.Before.ShardID)
				}
				return err
			}); err != nil {
				return err
			}
		}
		return patiently(ctx, func() error { return a.endChange(ctx, p) })
	})
	if err != nil && begun {
		return fmt.Errorf("%w; the %s is incomplete: run the same command again before starting clients", err, verb)
	}
	return err
}

// CreateTables makes the tables that are missing, and waits until both are usable.
func (a *App) CreateTables(ctx context.Context, tags map[string]string) error {
	return patiently(ctx, func() error { return a.Store.CreateTables(ctx, tags) })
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
		return fmt.Errorf("stream %q has been recreated since the plan was made", stored.Name)
	}
	err = a.Store.BeginChange(ctx, p.stream.Name, p.change)
	switch {
	case err != nil:
		return err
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
	return a.Store.EndChange(ctx, p.stream.Name)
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
