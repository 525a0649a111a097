package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate/positions"
	"github.com/kinlease/kinlease/internal/position"
)

// Restore says what PlanRestore brings back.
type Restore struct {
	FileName string
	File     positions.File
	// TableOnly lets the table of an application with a sink be changed.
	TableOnly bool
}

// PlanRestore plans to give a stream the positions that a file has for it.
func (a *App) PlanRestore(ctx context.Context, s *Stream, restore Restore) (*Plan, error) {
	file := restore.File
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
	p.again = func(ctx context.Context, a *App) (*Plan, error) { return a.PlanRestore(ctx, s, restore) }
	p.title = fmt.Sprintf("Reset application %s on stream %s to the positions in %s", a.Name, s.Name, restore.FileName)
	command := fmt.Sprintf("reset --to-file %q", restore.FileName)
	_, err = p.aim(withFlag(command, tableOnlyFlag, restore.TableOnly), &When{})
	if err != nil {
		return nil, err
	}
	err = a.checkSink(ctx, p, restore.TableOnly)
	if err != nil {
		return nil, err
	}
	// Until a client has claimed a lease in these tables, the file's mark is the latest.
	claimed := slices.ContainsFunc(p.rows.everyLease, func(lease model.Lease) bool { return !lease.Placed })
	if !claimed && !p.hasSink && position.HasSink(saved.Leases) {
		p.hasSink = true
		p.noteSink()
	}
	p.restored = new(p.restoredRow(saved.Stream))
	if file.App != a.Name {
		p.note("The file was exported from application %q.", file.App)
	}
	isNew := !p.isKnown()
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
		lease.Sink = lease.Sink && p.hasSink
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
	p.notePauses()
	return p, p.verifyRestored(ctx)
}

// restoredRow returns the file's row of the stream. What the tables know beyond the file is kept,
// if forgetting it could hide records from a sink, or hide that some have expired.
func (p *Plan) restoredRow(saved model.Stream) model.Stream {
	row := p.rows.current
	sameLife := p.isKnown() && row.Began.Equal(saved.Began)
	rerun := p.rows.change.Command == p.change.Command // the row may be one that the first run made
	if saved.Began.IsZero() && !sameLife {
		saved.Began = row.Began
	}
	if saved.OldestAtBegin.IsZero() && saved.Began.Equal(row.Began) {
		saved.OldestAtBegin = row.OldestAtBegin
	} else if saved.OldestAtBegin.IsZero() {
		saved.OldestAtBegin = saved.Began.Add(-row.Retention)
	}

	// Only tables that have been in use since the export have seen each change of the retention.
	if sameLife && !rerun {
		saved.Retention = row.Retention
	}
	saved.Retention = cmp.Or(saved.Retention, position.LeastRetention) // an earlier release's file has none
	saved = p.stream.asFound(saved)
	saved.ExpiredBefore = model.Later(saved.ExpiredBefore, row.ExpiredBefore)

	switch {
	case !p.isKnown():
	case sameLife && row.FirstStartGuessed && (rerun || !saved.FirstStartGuessed):
	case row.FirstStart.Before(saved.FirstStart), sameLife && !row.FirstStartGuessed && saved.FirstStartGuessed:
		saved.FirstStart = row.FirstStart
		saved.FirstStartGuessed = false
	}
	return saved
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
	case isNew && Standing(saved).Checkpoint.IsZero() && !saved.Finished:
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
	var steps []*Step
	for i := range p.Steps {
		switch step := &p.Steps[i]; {
		case step.Action == Keep:
		case !step.After.Finished:
			steps = append(steps, step)
		case p.stream.shards[step.After.ShardID].LastSequence == "":
			return fmt.Errorf("the file has finished %s, which is open: use the file as it was exported", step.After.ShardID)
		}
	}
	var witnessed sync.Map // by shard: whether the record of its position is still there
	err := inParallel(ctx, steps, func(ctx context.Context, step *Step) error {
		lease := &step.After
		found, err := p.stream.verifyPlace(ctx, lease.ShardID, &lease.Place)
		if err == nil && lease.Detour != nil {
			lease.Detour = new(*lease.Detour) // the file is used again for the next plan
			found, err = p.stream.verifyPlace(ctx, lease.ShardID, &lease.Detour.Place)
		}
		witnessed.Store(lease.ShardID, found)
		return err
	})
	if err != nil {
		return err
	}
	p.noteExpired(func(shardID string) position.Witness {
		if found, _ := witnessed.Load(shardID); found == true {
			return position.WitnessFound
		}
		return position.WitnessUnknown
	})
	return nil
}

// verifyPlace reports whether the checkpoint's record is still there, and corrects its time.
func (s *Stream) verifyPlace(ctx context.Context, shardID string, place *model.Place) (found bool, err error) {
	at := place.Checkpoint
	if at.IsZero() {
		return false, nil
	}
	answer, arrival, err := s.vouch(ctx, shardID, at.Sequence)
	if err == nil && answer == foreign {
		return false, fmt.Errorf("checkpoint %s in the file is not from %s: use the file as it was exported", at, shardID)
	}
	// Another time means that the number was edited, and what is known of the time after it is about the one before.
	if !arrival.IsZero() && arrival.Sub(at.Arrival).Abs() > time.Millisecond {
		at.Arrival = arrival
		*place = model.Place{Checkpoint: at}
	}
	return !arrival.IsZero(), err
}

// noteExpired names the restored positions for which a client may report a gap.
func (p *Plan) noteExpired(witness func(shardID string) position.Witness) {
	leases := map[string]model.Lease{}
	for _, step := range p.Steps {
		leases[step.After.ShardID] = step.After
	}
	family := position.NewFamily(p.stream.shards, func(shardID string) model.Lease { return leases[shardID] })
	retention := position.RetentionOf(*p.restored)
	now := p.stream.Clock().Now()
	var stale []string
	for _, step := range p.Steps {
		id := step.After.ShardID
		account := family.Account(*p.restored, id)
		risk := retention.Risk(account.OwedSince(), now)
		judged := !step.After.Finished && (step.Action != Keep || risk == position.Expired)
		if judged && retention.PossibleGap(risk, witness(id), account.Checkpoint, now) {
			stale = append(stale, id)
		}
	}
	if len(stale) > 0 {
		p.note("The position of %s is older than the stream's retention is or was, "+
			"so records may have expired unread.", some(stale))
	}
}
