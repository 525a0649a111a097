package kinlease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

// planStore is the leader row, the plan, and the leases that a plan is made from.
type planStore interface {
	Elect(ctx context.Context, id string, seen model.Leader, aboveTerm int64) (model.Leader, error)
	Resign(ctx context.Context, term int64) error
	Plan(ctx context.Context) (model.Plan, error)
	WritePlan(ctx context.Context, p model.Plan, seenVersion int64) error
	Announce(ctx context.Context, seen, next model.Leader) error
	Leases(ctx context.Context) (map[model.LeaseKey]model.Lease, error)
	Reopen(ctx context.Context, seen, next model.Lease) error
	DeleteLease(ctx context.Context, seen model.Lease) error
}

// leader stands for election, and writes the plan while this client is elected.
// The plan is only advice: two leaders at once, or none, can delay work but
// cannot lose, repeat or reorder a record.
type leader struct {
	member  *membership
	config  fleetConfig
	store   planStore
	streams *catalog.Catalog
	monitor *health.Monitor
	watch   *progress.Watch
	log     *slog.Logger
	// wake asks for a pass before the next tick.
	wake syncx.Signal

	row         model.Leader
	vacantSince time.Time
	resignedAt  time.Time
	// silentSince has the clients that were seen to fall silent while the last leader did.
	silentSince map[string]time.Time
	unheldSince map[model.LeaseKey]time.Time
	term        *term // nil while another client leads
	// watermarks are the streams' as of the last pass; nil while another client leads.
	watermarks map[string]model.Watermark
	// The plans up to putOffVersion change nothing for this client, and are read at readPlanAt.
	putOffVersion int64
	readPlanAt    time.Time
	// lostVersion is the last plan that was announced, and deleted or restored before this client read it.
	lostVersion int64
}

// term is the state of one term as leader.
type term struct {
	number   int64
	listers  map[string]*catalog.Lister   // by stream name
	clients  map[string]model.ClientState // by id, as last seen
	coverage plan.Coverage
	marks    plan.Watermarks
	state    plan.LeaderState
	planning health.Streak

	reported       map[plan.Finding]bool
	noRoom         int
	reportNoRoomAt time.Time
}

func newLeader(member *membership, config fleetConfig, store planStore, streams *catalog.Catalog,
	monitor *health.Monitor, watch *progress.Watch, log *slog.Logger,
) *leader {
	return &leader{member: member, config: config, store: store, streams: streams, monitor: monitor, watch: watch, log: log, wake: syncx.NewSignal()}
}

func (l *leader) elected() bool { return l.row.Holder == l.member.id }

// elect takes over if there is no leader, and starts or ends this client's term.
func (l *leader) elect(ctx context.Context, fleet fleetView) error {
	l.row = fleet.leader
	l.noteSilence(fleet)
	if slices.ContainsFunc(fleet.clients, func(c model.Client) bool { return c.ID == l.row.Holder }) {
		l.vacantSince = time.Time{}
	} else if l.vacantSince.IsZero() {
		l.vacantSince = time.Now()
	}
	// A client that has trouble with Kinesis lets the others go first.
	wait := fleet.deference
	if !l.mayResign() || len(l.member.currentState().CannotRead) > 0 {
		wait += 3 * l.config.checkEvery
	}
	justElected := false
	if !l.vacantSince.IsZero() && !l.elected() && time.Since(l.vacantSince) >= wait {
		row, err := l.store.Elect(ctx, l.member.id, l.row, 0)
		if err != nil {
			return err
		}
		l.row = row
		justElected = l.elected()
	}
	if l.term != nil && (!l.elected() || l.row.Term != l.term.number) {
		l.stepDown()
	}
	if justElected {
		l.wake.Notify() // the term starts with a reading of the whole fleet
	} else if l.elected() && l.term == nil {
		l.log.DebugContext(ctx, "kinlease: leading", "term", l.row.Term)
		l.member.leading.Store(true)
		l.term = &term{number: l.row.Term, listers: map[string]*catalog.Lister{}, reported: map[plan.Finding]bool{}}
		l.term.coverage.SilentSince, l.term.coverage.UnheldSince = l.silentSince, l.unheldSince
	}
	return nil
}

func (l *leader) noteSilence(fleet fleetView) {
	if silence, present := fleet.silence[l.row.Holder]; l.silentSince == nil || present && silence == 0 && (l.term != nil || !l.elected()) {
		l.silentSince = map[string]time.Time{}
	}
	for id, silence := range fleet.silence {
		l.silentSince[id] = time.Now().Add(-silence)
	}
}

// mayResign limits how often the leader changes when no client can list.
func (l *leader) mayResign() bool {
	return time.Since(l.resignedAt) >= 6*(l.config.maxAge+l.config.checkEvery)
}

func (l *leader) stepDown() {
	if l.term == nil {
		return
	}
	for _, lister := range l.term.listers {
		lister.Close()
	}
	l.term = nil
	l.watermarks = nil
	l.watch.Lead(nil, 0, time.Now())
	l.member.leading.Store(false)
}

// latestPlan reads the plan if a newer one has been announced.
func (l *leader) latestPlan(ctx context.Context, current model.Plan) (model.Plan, error) {
	if l.row.PlanVersion <= current.Version || l.putsOff(current) {
		return current, nil
	}
	stored, err := l.store.Plan(ctx)
	if err == nil && stored.Version < l.row.PlanVersion {
		l.lostVersion = l.row.PlanVersion
	}
	if err != nil || stored.Version < current.Version { // the leader will write past a plan that went back
		return current, err
	}
	return stored, nil
}

// putsOff spreads out a large fleet's reads of a plan, among the clients that it does not affect.
func (l *leader) putsOff(current model.Plan) bool {
	if version := l.row.PlanVersion; version != l.putOffVersion {
		// The list says nothing of versions before AffectedSince, nor of a row that has gone back.
		known := max(current.Version, l.putOffVersion)
		if len(l.row.Affected) == 0 || slices.Contains(l.row.Affected, l.member.id) || known < l.row.AffectedSince || known > version {
			return false
		}
		if l.putOffVersion <= current.Version {
			l.readPlanAt = time.Now().Add(retry.Jitter(time.Duration(l.row.FleetSize) * l.config.checkEvery / 50))
		}
		l.putOffVersion = version
	}
	return time.Now().Before(l.readPlanAt) && !l.elected()
}

// lead does nothing for a follower. It returns the plan to follow, even with an error.
func (l *leader) lead(ctx context.Context, fleet fleetView, current model.Plan) (_ model.Plan, err error) {
	t := l.term
	if slices.ContainsFunc(fleet.clients, func(c model.Client) bool { return c.ID == l.row.Holder && c.Leaving }) {
		l.unheldSince = nil // a leader that is leaving may still be draining them
	}
	if l.unheldSince = plan.Unheld(current, l.unheldSince, time.Now()); t == nil {
		return current, nil
	}
	snapshot := plan.Snapshot{Clients: l.usable(fleet.clients), Silence: fleet.silence, Plan: current, CheckEvery: l.config.checkEvery}
	l.refreshListers(ctx, snapshot.Clients)
	var unansweredFor time.Duration
	snapshot.Listings, unansweredFor = t.listings()
	failingFor := max(unansweredFor, t.planning.FailingFor(time.Now()))
	if len(snapshot.Clients) > 1 && l.mayResign() && failingFor > l.config.maxAge+l.config.checkEvery {
		l.resignedAt = time.Now()
		l.stepDown()
		return current, l.store.Resign(ctx, t.number)
	}

	var due bool
	t.coverage.Begin(current, time.Now())
	if due, t.state = plan.Review(snapshot, t.state, time.Now()); due {
		current, err = l.replan(ctx, snapshot)
	}
	l.reportUnread(current, snapshot.Clients)
	l.watermarks = t.marks.Compute(snapshot)
	switch {
	case errors.Is(err, model.ErrPlanChanged): // the next pass starts from the stored plan
		return current, nil
	case err != nil:
		t.planning.Failed(health.Began(err, time.Now()), time.Now())
		return current, err
	}
	t.planning.Succeeded(time.Now())
	return current, l.announce(ctx, current, current, len(snapshot.Clients))
}

func (l *leader) reportUnread(current model.Plan, clients []model.Client) {
	t, now, maxAge := l.term, time.Now(), l.config.maxAge
	for _, client := range clients {
		maxAge = max(maxAge, client.MaxAge)
	}
	// A client's word takes a check period to reach the leader.
	l.watch.Lead(t.coverage.Waits(current, clients, progress.NoticeAfter, now), maxAge+health.StallMargin+l.config.checkEvery, now)
	if t.noRoom > 0 && !now.Before(t.reportNoRoomAt) {
		t.reportNoRoomAt = now.Add(health.RepeatAfter)
		l.monitor.Report("shards are going unread", health.Subject{},
			fmt.Errorf("%w for %d shards: add clients, or raise WithMaxShards", model.ErrNoRoom, t.noRoom))
	}
}

// usable leaves out the clients whose rows this release cannot understand.
func (l *leader) usable(clients []model.Client) []model.Client {
	return slices.DeleteFunc(slices.Clone(clients), func(c model.Client) bool {
		if c.Unusable != nil {
			l.monitor.Report("a client is given no shards", health.Subject{}, c.Unusable)
		}
		return c.Unusable != nil
	})
}

// replan reads the plan and the leases, and carries out what the planner decides. It
// takes neither from memory, since either may have been deleted or restored.
func (l *leader) replan(ctx context.Context, snapshot plan.Snapshot) (current model.Plan, err error) {
	t, current := l.term, snapshot.Plan
	var planErr error
	planRead := syncx.Go(func() { snapshot.Plan, planErr = l.store.Plan(ctx) })
	snapshot.Leases, err = l.store.Leases(ctx)
	if <-planRead; cmp.Or(err, planErr) != nil {
		return current, cmp.Or(err, planErr)
	}
	l.member.noteProgress()
	stored := snapshot.Plan
	if stored.Term > t.number { // this term is over, or the leader row has gone back
		if _, err := l.store.Elect(ctx, l.member.id, l.row, stored.Term); err != nil {
			return current, err
		}
		l.wake.Notify()
		return current, model.ErrPlanChanged
	}
	decision, state := plan.Next(snapshot, t.state, time.Now())
	if highest := max(stored.Version, current.Version, l.row.PlanVersion, snapshot.HighestSeen()); decision.Changed || highest > stored.Version {
		decision.Plan.Version, decision.Plan.Term = highest+1, t.number
		if err := l.store.WritePlan(ctx, decision.Plan, stored.Version); err != nil {
			return current, err
		}
		l.member.noteProgress()
	} else {
		decision.Plan = stored
	}
	current = decision.Plan
	t.coverage.Decided(decision, snapshot.Leases, time.Now())
	if t.noRoom == 0 { // a fleet that is starting has too little room for a moment
		t.reportNoRoomAt = time.Now().Add(2 * l.config.checkEvery)
	}
	t.noRoom = len(decision.NoRoom)
	l.reportFindings(decision.Cleanup) // before a client can read, and so cover up, what was found
	t.marks.Planned(current, decision.Stored)
	if err := l.announce(ctx, stored, current, len(snapshot.Clients)); err != nil {
		return current, err
	}
	if err := l.cleanUp(ctx, decision.Cleanup); err != nil {
		return current, err
	}
	t.state = state
	return current, nil
}

func (l *leader) announce(ctx context.Context, before, p model.Plan, clients int) error {
	next := plan.Announcement(l.row, before, p, clients)
	if p.Version < max(l.row.PlanVersion, 1) || next.PlanVersion == l.row.PlanVersion && next.FleetSize == l.row.FleetSize {
		return nil
	}
	err := l.store.Announce(ctx, l.row, next)
	if err == nil {
		l.row = next // the next pass reads whether that is so
	}
	return err
}

func (l *leader) reportFindings(cleanup plan.Cleanup) {
	report := func(findings []plan.Finding, message string, explain func(what string) error) {
		for _, f := range findings {
			if !l.term.reported[f] {
				l.term.reported[f] = true
				l.monitor.Report(message, health.Subject{Stream: f.Stream, StreamID: f.StreamID, ShardID: f.ShardID},
					explain(fmt.Sprintf("%s of stream %q %s", f.ShardID, f.Stream, f.Why)))
			}
		}
	}
	report(cleanup.Gaps, "records may have expired unread", func(what string) error {
		return fmt.Errorf("%w: %s; raise the retention, or read sooner", ErrPossibleGap, what)
	})
	report(cleanup.OutOfOrder, "a parent is read after its children", func(what string) error {
		return fmt.Errorf("%s: its row was deleted or restored, or a listing left it out; it is read now, "+
			"and they are read again after it, so that each key's latest record comes last", what)
	})
}

func (l *leader) cleanUp(ctx context.Context, cleanup plan.Cleanup) error {
	for _, rewind := range cleanup.Rewinds {
		if err := l.store.Reopen(ctx, rewind.Seen, rewind.Next); err != nil {
			return err
		}
		l.member.noteProgress()
	}
	for _, lease := range cleanup.Delete {
		if err := l.store.DeleteLease(ctx, lease); err != nil {
			return err
		}
		l.member.noteProgress()
	}
	for name, lister := range l.term.listers {
		lister.Check(cleanup.Check[name])
	}
	return nil
}

// refreshListers lists every stream that some client reads, whether or not this one does.
func (l *leader) refreshListers(ctx context.Context, clients []model.Client) {
	t, wanted, seen, recheck := l.term, map[string]bool{}, make(map[string]model.ClientState, len(clients)), false
	for _, client := range clients {
		// A change may be that a reader found its stream recreated, unless it is one of the client's streams.
		before, known := t.clients[client.ID]
		recheck = recheck || client.Changes != before.Changes && (!known || slices.Equal(client.Streams, before.Streams))
		seen[client.ID] = client.ClientState
		for _, nameOrARN := range client.Streams {
			name := model.StreamName(nameOrARN)
			if wanted[name] = true; t.listers[name] != nil {
				continue
			} else if ref, err := model.ParseStreamRef(nameOrARN); err == nil {
				entry := cmp.Or(l.streams.Find(name), l.streams.Open(ref, catalog.Position{}, time.Now()))
				t.listers[name] = catalog.StartLister(ctx, entry, l.config.checkEvery, l.wake)
			}
		}
	}
	for name, lister := range t.listers {
		if !wanted[name] {
			lister.Close()
			delete(t.listers, name)
			l.monitor.Forget(name)
		} else if recheck {
			lister.Recheck()
		}
	}
	t.clients = seen
}

// listings also returns the longest time for which Kinesis has not answered a lister.
func (t *term) listings() (listings map[string]model.Listing, unansweredFor time.Duration) {
	listings = map[string]model.Listing{}
	for name, lister := range t.listers {
		listing, answeredAt := lister.Latest()
		listings[name], unansweredFor = listing, max(unansweredFor, time.Since(answeredAt))
	}
	return listings, unansweredFor
}
