package kinlease

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/syncx"
)

// planStore is the leader row, the plan, and the leases that a plan is made from.
type planStore interface {
	Elect(ctx context.Context, id string, seen model.Leader) (model.Leader, error)
	Resign(ctx context.Context, term int64) error
	Plan(ctx context.Context) (model.Plan, error)
	WritePlan(ctx context.Context, p model.Plan, seenVersion, term int64) error
	Announce(ctx context.Context, seen model.Leader, version int64) error
	Leases(ctx context.Context) (map[model.LeaseKey]model.Lease, error)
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
	log     *slog.Logger
	// wake asks for a pass before the next tick.
	wake syncx.Signal

	row         model.Leader
	vacantSince time.Time
	resignedAt  time.Time
	term        *term // nil while another client leads
}

// term is the state of one term as leader.
type term struct {
	number   int64
	listers  map[string]*catalog.Lister // by stream name
	changes  string                     // the clients' counters of changed leases, as last seen
	planRead bool
	state    plan.LeaderState
	planning health.Streak

	reportedGaps   map[model.LeaseKey]bool
	noRoom         int
	reportNoRoomAt time.Time
}

func newLeader(member *membership, config fleetConfig, store planStore, streams *catalog.Catalog, monitor *health.Monitor, log *slog.Logger) *leader {
	return &leader{member: member, config: config, store: store, streams: streams, monitor: monitor, log: log, wake: syncx.NewSignal()}
}

func (l *leader) elected() bool { return l.row.Holder == l.member.id }

// elect takes over if there is no leader, and starts or ends this client's term.
func (l *leader) elect(ctx context.Context, fleet fleetView) error {
	l.row = fleet.leader
	if slices.ContainsFunc(fleet.clients, func(c model.Client) bool { return c.ID == l.row.Holder }) {
		l.vacantSince = time.Time{}
	} else if l.vacantSince.IsZero() {
		l.vacantSince = time.Now()
	}
	// A client that has trouble with Kinesis lets the others go first.
	troubled := !l.mayResign() || len(l.member.currentState().CannotRead) > 0
	justElected := false
	if !l.vacantSince.IsZero() && !l.elected() && (!troubled || time.Since(l.vacantSince) >= 3*l.config.checkEvery) {
		row, err := l.store.Elect(ctx, l.member.id, l.row)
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
		l.term = &term{number: l.row.Term, listers: map[string]*catalog.Lister{}, reportedGaps: map[model.LeaseKey]bool{}}
	}
	return nil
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
	l.member.leading.Store(false)
}

// latestPlan reads the plan if a newer one has been announced.
func (l *leader) latestPlan(ctx context.Context, current model.Plan) (model.Plan, error) {
	if l.row.PlanVersion <= current.Version {
		return current, nil
	}
	return l.readPlan(ctx, current)
}

func (l *leader) readPlan(ctx context.Context, current model.Plan) (model.Plan, error) {
	stored, err := l.store.Plan(ctx)
	if err != nil {
		return current, err
	}
	return stored, nil
}

// lead does nothing for a follower. It returns the plan to follow, even with an error.
func (l *leader) lead(ctx context.Context, clients []model.Client, current model.Plan) (_ model.Plan, err error) {
	t := l.term
	if t == nil {
		return current, nil
	}
	snapshot := plan.Snapshot{Clients: l.usable(clients), CheckEvery: l.config.checkEvery}
	l.refreshListers(ctx, snapshot.Clients)
	var unansweredFor time.Duration
	snapshot.Listings, unansweredFor = t.listings()
	failingFor := max(unansweredFor, t.planning.FailingFor(time.Now()))
	if len(snapshot.Clients) > 1 && l.mayResign() && failingFor > l.config.maxAge+l.config.checkEvery {
		l.resignedAt = time.Now()
		l.stepDown()
		return current, l.store.Resign(ctx, t.number)
	}
	if !t.planRead {
		if current, err = l.readPlan(ctx, current); err != nil {
			return current, err
		}
		t.planRead = true
	}

	var due bool
	snapshot.Plan = current
	if due, t.state = plan.Review(snapshot, t.state, time.Now()); due {
		if current, err = l.replan(ctx, snapshot); errors.Is(err, model.ErrPlanChanged) {
			t.planRead = false
			return current, nil
		} else if err != nil {
			t.planning.Failed(health.Began(err, time.Now()), time.Now())
			return current, err
		}
	}
	t.planning.Succeeded(time.Now())
	if t.noRoom > 0 && !time.Now().Before(t.reportNoRoomAt) {
		t.reportNoRoomAt = time.Now().Add(health.RepeatAfter)
		l.monitor.Report("shards are going unread", health.Subject{},
			fmt.Errorf("no client has room for %d shards: add clients, or raise WithMaxShards", t.noRoom))
	}
	return current, l.announce(ctx, current)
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

// replan reads the leases, and carries out what the planner decides.
func (l *leader) replan(ctx context.Context, snapshot plan.Snapshot) (current model.Plan, err error) {
	t, current := l.term, snapshot.Plan
	if snapshot.Leases, err = l.store.Leases(ctx); err != nil {
		return current, err
	}
	l.member.noteProgress()
	decision, state := plan.Next(snapshot, t.state, time.Now())
	if decision.Changed {
		decision.Plan.Version = max(current.Version, l.row.PlanVersion) + 1
		if err := l.store.WritePlan(ctx, decision.Plan, current.Version, t.number); err != nil {
			return current, err
		}
		current = decision.Plan
		l.member.noteProgress()
	}
	if t.noRoom == 0 { // a fleet that is starting has too little room for a moment
		t.reportNoRoomAt = time.Now().Add(2 * l.config.checkEvery)
	}
	t.noRoom = decision.NoRoom
	if err := l.announce(ctx, current); err != nil {
		return current, err
	}
	if err := l.cleanUp(ctx, decision.Cleanup); err != nil {
		return current, err
	}
	t.state = state
	return current, nil
}

func (l *leader) announce(ctx context.Context, p model.Plan) error {
	if l.row.PlanVersion >= p.Version {
		return nil
	}
	err := l.store.Announce(ctx, l.row, p.Version)
	if err == nil {
		l.row.PlanVersion = p.Version // the next pass reads whether that is so
	}
	return err
}

func (l *leader) cleanUp(ctx context.Context, cleanup plan.Cleanup) error {
	for _, gap := range cleanup.Gaps {
		if !l.term.reportedGaps[gap.LeaseKey] {
			l.term.reportedGaps[gap.LeaseKey] = true
			l.monitor.Report("records may have expired unread", health.Subject{Stream: gap.Stream, StreamID: gap.StreamID, ShardID: gap.ShardID},
				fmt.Errorf("%w: %s of stream %q %s; raise the retention, or read sooner", ErrPossibleGap, gap.ShardID, gap.Stream, gap.Why))
		}
	}
	for _, lease := range cleanup.Delete {
		if err := l.store.DeleteLease(ctx, lease); err != nil {
			return err
		}
		l.member.noteProgress()
	}
	for name, lister := range l.term.listers {
		lister.CheckUnlisted(cleanup.Unlisted[name])
	}
	return nil
}

// refreshListers lists every stream that some client reads, whether or not this one does.
func (l *leader) refreshListers(ctx context.Context, clients []model.Client) {
	t, wanted := l.term, map[string]bool{}
	var changes strings.Builder
	for _, client := range clients {
		if client.Changes > 0 {
			fmt.Fprintln(&changes, client.ID, client.Changes)
		}
		for _, nameOrARN := range client.Streams {
			name := model.StreamName(nameOrARN)
			if wanted[name] = true; t.listers[name] != nil {
				continue
			}
			if entry := l.streams.Find(name); entry != nil {
				t.listers[name] = catalog.StartLister(ctx, entry, l.config.checkEvery, l.wake)
			} else if ref, err := model.ParseStreamRef(nameOrARN); err == nil {
				entry = l.streams.Open(ref, catalog.Position{}, time.Now())
				t.listers[name] = catalog.StartLister(ctx, entry, l.config.checkEvery, l.wake)
			}
		}
	}
	for name, lister := range t.listers {
		if !wanted[name] {
			lister.Close()
			delete(t.listers, name)
		} else if changes.String() != t.changes {
			lister.Recheck() // the change may be that a reader found the stream recreated
		}
	}
	t.changes = changes.String()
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
