package kinlease

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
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
	member   *membership
	config   fleetConfig
	store    planStore
	streams  *catalog.Catalog
	problems *health.Problems
	watch    *health.Watch
	log      *slog.Logger
	// wake asks for a pass before the next tick.
	wake syncx.Signal

	row         model.Leader
	vacantSince time.Time
	resignedAt  time.Time
	listProbe   *listProbe // nil unless the last term ended in a resignation
	term        *term      // nil while another client leads
	// watermarks are the streams' as of the last pass; nil while another client leads.
	watermarks map[string]model.Watermark
	// The plans up to delayedVersion change nothing for this client, and are read at readPlanAt.
	delayedVersion int64
	readPlanAt     time.Time
	// lostVersion is the last plan that was announced, and deleted or restored before this client read it.
	lostVersion int64
}

// term is the state of one term as leader.
type term struct {
	number   int64
	listers  map[string]*catalog.Lister // by stream name
	coverage plan.Coverage
	marks    plan.Watermarks
	state    plan.LeaderState
	planning health.Streak

	// paused has a problem for each shard that the plan leaves out for a pause.
	paused map[health.Key]health.Problem
	// doubtedPlan is the version of the last stored plan that obeyed later pauses than this leader had read.
	doubtedPlan int64

	reported map[plan.Finding]bool
	// noRoom counts the shards that no client has room for. There have been some since noRoomSince.
	noRoom      int
	noRoomSince time.Time
}

func newLeader(member *membership, store planStore, streams *catalog.Catalog, problems *health.Problems,
	watch *health.Watch, log *slog.Logger,
) *leader {
	return &leader{
		member: member, config: member.config, store: store, streams: streams,
		problems: problems, watch: watch, log: log, wake: syncx.NewSignal(),
	}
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
	wait := fleet.electionDelay + l.handicap()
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
		l.beginTerm(ctx)
	}
	return nil
}

// handicap lets the clients stand first that are likely to make better leaders.
func (l *leader) handicap() (wait time.Duration) {
	if len(l.member.currentState().CannotRead) > 0 {
		wait += l.config.troubledElectionDelay()
	}
	if !l.mayResign() || len(l.listProbe.streams()) > 0 { // it has had its try
		wait += l.config.troubledElectionDelay()
	}
	return wait
}

func (l *leader) beginTerm(ctx context.Context) {
	l.log.DebugContext(ctx, "kinlease: leading", "term", l.row.Term)
	l.listProbe.close()
	l.listProbe = nil
	l.member.leading.Store(true)
	l.term = &term{number: l.row.Term, listers: map[string]*catalog.Lister{}, reported: map[plan.Finding]bool{}}
}

func (l *leader) stepDown() {
	if l.term == nil {
		return
	}
	for _, lister := range l.term.listers {
		lister.Close()
	}
	l.reportPaused(nil)
	l.term = nil
	l.watermarks = nil
	l.watch.Lead(nil)
	l.problems.Clear(health.Subject{}, health.Unread)
	l.member.leading.Store(false)
}

// close is for the end of the membership.
func (l *leader) close() {
	l.stepDown()
	l.listProbe.close()
}

func (l *leader) mayResign() bool { return time.Since(l.resignedAt) >= l.config.resignAgainAfter() }

// shouldResign reports whether this leader fails at its job, and another client may do better.
func (l *leader) shouldResign(clients []model.Client, unlisted map[string]*catalog.Entry) bool {
	cannotPlan := l.term.planning.FailingFor(time.Now()) > l.config.resignAfter()
	mayDoBetter := func(client model.Client) bool {
		failures := 0
		for _, name := range client.CannotList {
			if l.term.listers[name] != nil {
				failures++
			}
		}
		return client.ID != l.member.id && (cannotPlan || failures < len(unlisted))
	}
	return l.mayResign() && slices.ContainsFunc(clients, mayDoBetter)
}

func (l *leader) resign(ctx context.Context, unlisted map[string]*catalog.Entry) error {
	number := l.term.number
	l.resignedAt = time.Now()
	l.stepDown()
	l.listProbe = startListProbe(ctx, unlisted, l.config.probeEvery())
	return l.store.Resign(ctx, number)
}

// latestPlan reads the plan if a newer one has been announced.
func (l *leader) latestPlan(ctx context.Context, current model.Plan) (model.Plan, error) {
	if l.row.PlanVersion <= current.Version {
		return current, nil
	}
	l.schedulePlanRead(current)
	if l.delaysPlanRead() {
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

// planReadsInACheck is how many clients of a large fleet read a plan that does not affect them in one check period.
const planReadsInACheck = 50

// schedulePlanRead spreads out a large fleet's reads of a plan, among the clients that the plan does not affect.
func (l *leader) schedulePlanRead(current model.Plan) {
	version := l.row.PlanVersion
	// The list says nothing of versions before AffectedSince, nor of a row that has gone back.
	known := max(current.Version, l.delayedVersion)
	listHolds := len(l.row.Affected) > 0 && known >= l.row.AffectedSince && known <= version
	if version == l.delayedVersion || !listHolds || slices.Contains(l.row.Affected, l.member.id) {
		return
	}
	if l.delayedVersion <= current.Version {
		spread := time.Duration(l.row.FleetSize) * l.config.checkEvery / planReadsInACheck
		l.readPlanAt = time.Now().Add(retry.Jitter(spread))
	}
	l.delayedVersion = version
}

func (l *leader) delaysPlanRead() bool {
	return l.row.PlanVersion == l.delayedVersion && time.Now().Before(l.readPlanAt) && !l.elected()
}

// lead does nothing for a follower. It returns the plan to follow, even with an error.
func (l *leader) lead(ctx context.Context, fleet fleetView, current model.Plan) (model.Plan, error) {
	if l.term == nil {
		l.member.publishCannotList(l.listProbe.streams())
		return current, nil
	}
	snapshot := plan.Snapshot{
		Clients: l.usable(fleet.clients), Silence: fleet.silence, Plan: current, CheckEvery: l.config.checkEvery,
		Pauses: fleet.pauses.WithoutLapsed(fleet.clients),
	}
	l.refreshListers(ctx, snapshot.Clients)
	err := l.followResets(ctx, snapshot.Pauses)
	if err != nil {
		return current, err
	}
	var unlisted map[string]*catalog.Entry
	snapshot.Listings, unlisted = l.listings()
	l.member.publishCannotList(slices.Sorted(maps.Keys(unlisted)))
	if l.shouldResign(snapshot.Clients, unlisted) {
		return current, l.resign(ctx, unlisted)
	}
	return l.review(ctx, snapshot)
}

// usable leaves out the clients whose rows this release cannot understand, and reports them.
func (l *leader) usable(clients []model.Client) (usable []model.Client) {
	for _, client := range clients {
		if client.Unusable == nil {
			usable = append(usable, client)
		} else {
			l.problems.Emit(health.Subject{}.Has(health.StrangeClient, client.Unusable))
		}
	}
	return usable
}

// refreshListers lists every stream that some client reads, whether or not this one does.
func (l *leader) refreshListers(ctx context.Context, clients []model.Client) {
	listers := l.term.listers
	wanted := map[string]bool{}
	for _, client := range clients {
		for _, nameOrARN := range client.Streams {
			name := model.StreamName(nameOrARN)
			wanted[name] = true
			if listers[name] != nil {
				continue
			}
			ref, err := model.ParseStreamRef(nameOrARN)
			if err != nil {
				continue
			}
			entry := l.streams.Find(name)
			if entry == nil {
				entry = l.streams.Open(ref, catalog.Position{})
			}
			listers[name] = catalog.StartLister(ctx, entry, l.config.checkEvery, l.wake)
		}
	}
	for name, lister := range listers {
		if !wanted[name] {
			lister.Close()
			delete(listers, name)
			l.problems.Forget(name)
		}
	}
}

// followResets learns the start positions that resets have left, before their shards are planned again.
func (l *leader) followResets(ctx context.Context, pauses model.Pauses) error {
	for name, stream := range pauses.Streams {
		lister := l.term.listers[name]
		if lister == nil || stream.Reset().ByReset() {
			continue
		}
		err := lister.FollowReset(ctx, stream.Rewind.Version)
		if err != nil {
			return err
		}
		l.member.noteProgress()
	}
	return nil
}

// listings also returns the streams whose listers Kinesis has not answered for too long.
func (l *leader) listings() (listings map[string]model.Listing, unlisted map[string]*catalog.Entry) {
	listings = map[string]model.Listing{}
	unlisted = map[string]*catalog.Entry{}
	for name, lister := range l.term.listers {
		listing, answeredAt := lister.Latest()
		listings[name] = listing
		if time.Since(answeredAt) > l.config.resignAfter() {
			unlisted[name] = lister.Entry()
		}
	}
	return listings, unlisted
}
