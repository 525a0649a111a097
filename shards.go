package kinlease

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/backoff"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/outcome"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/syncx"
)

// shardSet starts and ends one membership's shard goroutines as the plan says.
type shardSet struct {
	member   *membership
	row      model.Client
	streams  *catalog.Catalog
	consumer *shardConsumer
	backoffs *backoff.Table
	watch    *health.Watch

	running map[model.LeaseKey]*runningShard
	resting map[model.LeaseKey]restingShard
	probes  map[string]probe // by stream name
	changes int64            // how often the leader has been asked to read the leases
	// askedVersion is the last lost plan that the leader has been asked to replace.
	askedVersion int64
	// rolledAt is when this client last finished a shard that rolls over, whose child it may be given.
	rolledAt time.Time

	// Other goroutines may use these. ended is notified when a shard's goroutine
	// ends or a parked shard is due, and emptied when no goroutine is left.
	ended, emptied syncx.Signal
	active         atomic.Int64
	goroutines     sync.WaitGroup
}

type runningShard struct {
	run      *shardRun
	drainCtx context.Context
	drain    context.CancelFunc
	move     plan.Move
	// wantedElsewhere says that some plan has given the shard to another client.
	wantedElsewhere bool
	// releaseAwaited says that the leader waits to hear of the release, because the
	// plan gives the shard to nobody or its stream was recreated.
	releaseAwaited bool
	countedClaim   bool
	reached        time.Time // the awaited stop position that the leader was last told of
	result         atomic.Pointer[outcome.Outcome]
}

// restingShard is what is kept between two leases of a shard that stays with this client.
type restingShard struct {
	entry     *catalog.Entry // a stream that has been removed since may have been reset
	consumed  model.Watermark
	tolerance *ledger.Tolerance
}

func newShardSet(member *membership, row model.Client, streams *catalog.Catalog, consumer *shardConsumer,
	backoffs *backoff.Table, watch *health.Watch,
) *shardSet {
	return &shardSet{
		member: member, row: row, streams: streams, consumer: consumer, backoffs: backoffs, watch: watch,
		running: map[model.LeaseKey]*runningShard{}, resting: map[model.LeaseKey]restingShard{},
		probes: map[string]probe{}, ended: syncx.NewSignal(), emptied: syncx.NewSignal(),
	}
}

// empty may be called from any goroutine.
func (s *shardSet) empty() bool { return s.active.Load() == 0 }

// size counts the shards that are running or resting.
func (s *shardSet) size() int { return len(s.running) + len(s.resting) }

// wait returns when every goroutine started here has ended.
func (s *shardSet) wait() {
	s.goroutines.Wait()
	s.collect()
	for _, p := range s.probes {
		<-p.done
	}
}

// follow brings the running shards into line with the plan, and says so in the client's row.
func (s *shardSet) follow(ctx context.Context, p model.Plan) {
	s.collect()
	s.learn(p)
	s.reviewJobs()
	s.forgivePaused(p)
	held := s.held()
	actions := plan.Reconcile(p, held, time.Now())
	for _, key := range actions.Drain {
		shard := s.running[key]
		shard.run.paused.Store(p.Streams[shard.run.stream.Name].Paused[key.ShardID])
		shard.drain()
	}
	planned := make(map[string]*model.StreamPlan, len(p.Streams))
	for name, stream := range p.Streams {
		planned[name] = &stream
	}
	for key, name := range actions.Start {
		s.start(key, planned[name], held.Delayed[key])
	}
	for _, name := range held.Unreadable {
		s.probe(ctx, name, p.Streams[name])
	}
	for key, shard := range s.running {
		shard.move = actions.Moves[key]
		s.followShard(shard, planned[shard.run.stream.Name])
	}
	maps.DeleteFunc(s.resting, func(key model.LeaseKey, shard restingShard) bool {
		stream := p.Streams[shard.entry.Ref.Name]
		return shard.entry.Leaving() || stream.Shards[key.ShardID] != s.member.id
	})
	if s.member.lapseCause() == nil {
		s.watch.Follow(s.assignments(p, held))
	}
	s.publish(p, actions)
}

// learn passes on what the plan says of the client's streams.
func (s *shardSet) learn(p model.Plan) {
	for _, entry := range s.streams.Entries() {
		planned, found := p.Streams[entry.Ref.Name]
		if found {
			entry.Learn(planned.Stream)
			entry.LearnShards(planned)
		}
	}
}

// forgivePaused lets a paused shard be claimed as soon as it is resumed. The operator may have mended what failed.
func (s *shardSet) forgivePaused(p model.Plan) {
	waits := s.backoffs.Waits()
	for _, planned := range p.Streams {
		id := planned.ID()
		for shardID := range planned.Paused {
			key := model.LeaseKey{StreamID: id, ShardID: shardID}
			if !waits[key].Stuck {
				s.backoffs.Reset(key)
			}
		}
	}
}

func (s *shardSet) held() plan.Held {
	now := time.Now()
	held := plan.Held{
		ClientID: s.member.id, Stopping: s.member.readCtx.Err() != nil,
		Streams: map[string]string{}, Running: make(map[model.LeaseKey]plan.Running, len(s.running)),
		Delayed: s.backoffs.Waits(),
	}
	for _, entry := range s.streams.Entries() {
		name := entry.Ref.Name
		held.Streams[name] = entry.Stream().ID()
		if !entry.Leaving() && s.backoffs.Declines(backoff.Job(name), now) {
			held.Unreadable = append(held.Unreadable, name)
		}
	}
	for key, shard := range s.running {
		phase := shard.run.current()
		held.Running[key] = plan.Running{
			Stream: shard.run.stream.Name, Claimed: phase.claimed(), Draining: shard.drainCtx.Err() != nil,
			Move: shard.move, Blocked: phase.blockedFor() >= s.row.MaxAge,
		}
	}
	return held
}

// publish says in the client's row what the leader and other clients need to know.
func (s *shardSet) publish(p model.Plan, actions plan.Actions) {
	before := s.member.currentState()
	state := model.ClientState{
		Streams: s.streams.NamesOrARNs(), PlanSeen: p.Version, Declined: actions.Declined,
		CannotRead: actions.CannotRead, CannotClaim: s.backoffs.Declines(backoff.Claiming, time.Now()),
		PausesSeen: p.PausesVersion, Draining: actions.Draining,
	}
	if !slices.Equal(before.Streams, state.Streams) {
		s.changes++ // the first release's leader looks at nothing else
		s.forgetRemoved(before.Streams)
	}
	state.Changes = s.changes
	for _, shard := range s.running {
		lease := shard.run.current().lease
		if lease != nil {
			state.Load += lease.checkpointer.load()
		}
	}
	// The owner of a shard that we gain waits to hear that we have seen the plan.
	awaited := actions.Gained && before.PlanSeen != state.PlanSeen
	changed := before.Changes != state.Changes || before.CannotClaim != state.CannotClaim ||
		!slices.Equal(before.Declined, state.Declined) || !slices.Equal(before.CannotRead, state.CannotRead)
	operatorWaits := before.PausesSeen != state.PausesSeen || !slices.Equal(before.Draining, state.Draining)
	s.member.publish(state, s.consumed(p), awaited || changed || operatorWaits)
}

// askForLostPlan has the leader plan again. It follows the plan from memory, and so would not notice the loss.
func (s *shardSet) askForLostPlan(version int64) {
	if version != s.askedVersion {
		s.askedVersion = version
		s.changes++
	}
}

// followShard takes a nil plan for a stream that has none any more.
func (s *shardSet) followShard(shard *runningShard, planned *model.StreamPlan) {
	run := shard.run
	if planned == nil {
		planned = &model.StreamPlan{}
	}
	run.planned.Store(planned)
	phase := run.current()
	if phase.claimed() && !shard.reached.Equal(planned.Awaited) {
		stored := phase.lease.checkpointer.storedLease()
		if position.Reached(position.Current(stored), planned.Awaited) {
			shard.reached = planned.Awaited
			s.changes++
		}
	}
	asked := run.asksForPlan.Swap(false)
	if asked {
		s.changes++
	}
	holder, readable := planned.Shards[run.key.ShardID]
	shard.releaseAwaited = readable && holder == "" || planned.Replaces(run.key.StreamID)
	shard.wantedElsewhere = shard.wantedElsewhere || holder != "" && holder != s.member.id
	// A lease that its owner cannot release is freed only by the end of that owner's membership.
	limit := s.member.config.stallAfter()
	if shard.wantedElsewhere && phase.blockedFor() >= limit {
		s.member.lapse(fmt.Errorf(
			"the lease of %s could not be released for %s, and another client waits for it", run, limit))
	}
}

// assignments returns what this client answers for.
func (s *shardSet) assignments(p model.Plan, held plan.Held) map[model.LeaseKey]health.Assignment {
	assignments := make(map[model.LeaseKey]health.Assignment, s.size())
	for name, id := range held.Streams {
		if held.Stopping || !s.streams.Reads(name) {
			continue
		}
		if p.Streams[name].ID() != id {
			assignments[model.LeaseKey{StreamID: name}] = health.Assignment{Stream: name}
			continue
		}
		for shardID, holder := range p.Streams[name].Shards {
			if holder == s.member.id {
				assignments[model.LeaseKey{StreamID: id, ShardID: shardID}] = health.Assignment{Stream: name}
			}
		}
	}
	for key, shard := range s.running {
		_, planned := assignments[key]
		if planned || shard.run.current().held() {
			assignments[key] = health.Assignment{Stream: shard.run.stream.Name, Shard: shard.run}
		}
	}
	return assignments
}

func (s *shardSet) start(key model.LeaseKey, planned *model.StreamPlan, last backoff.Wait) {
	entry, done := s.streams.Use(planned.Name)
	if entry == nil {
		return
	}
	known := entry.Stream() // has what an earlier release's leader leaves out of the plan
	if known.ID() != planned.ID() {
		known = planned.Stream
	}
	known.Start = planned.Start
	run := &shardRun{shardOrders: shardOrders{
		key: key, stream: known, inherited: planned.Inherited, entry: entry,
		account: s.consumer.config.delivery.Budget.Account(), tolerance: s.resting[key].tolerance,
		waitedInVain: last.Reason == backoff.Unreleased,
	}}
	run.planned.Store(planned)
	shard := &runningShard{run: run}
	shard.drainCtx, shard.drain = context.WithCancel(s.member.readCtx)
	unlink := context.AfterFunc(entry.DrainCtx, shard.drain)
	delete(s.resting, key)
	s.running[key] = shard
	s.active.Add(1)
	s.goroutines.Go(func() {
		result := s.consumer.consume(shard.drainCtx, run)
		shard.result.Store(&result)
		shard.drain()
		unlink()
		done()
		left := s.active.Add(-1)
		if left == 0 {
			s.emptied.Notify()
		}
		s.ended.Notify()
	})
}

// collect takes note of the shard goroutines that have ended.
func (s *shardSet) collect() {
	now := time.Now()
	for key, shard := range s.running {
		result := shard.result.Load()
		if result == nil {
			continue
		}
		delete(s.running, key)
		s.resting[key] = restingShard{entry: shard.run.entry, consumed: result.Consumed, tolerance: result.Tolerance}
		if result.End == outcome.ShardEnded && shard.run.entry.Traits.RollsOver {
			s.rolledAt = now
		}
		rule := result.End.Rule()
		if rule.Replan || shard.releaseAwaited || shard.run.asksForPlan.Load() {
			s.changes++
		}
		if result.Advanced || result.End.Claimed() && rule.Backoff == backoff.None {
			s.backoffs.Reset(key)
		}
		if rule.Backoff == backoff.None && len(result.Stuck) == 0 {
			continue
		}
		wait := s.backoffs.Add(key, rule.Backoff, result.Stuck, now)
		if rule.Backoff == backoff.Parked { // on time, however long the check period
			time.AfterFunc(wait.Until.Sub(now), s.ended.Notify)
		}
	}
	s.backoffs.Tidy(now)
}

// allDraining reports whether no shard will deliver any more.
func (s *shardSet) allDraining() bool {
	for _, shard := range s.running {
		if shard.drainCtx.Err() == nil {
			return false
		}
	}
	return true
}

// successors returns the clients that are to get shards from this one.
func (s *shardSet) successors() []string {
	ids := map[string]bool{}
	for _, shard := range s.running {
		if shard.move.To != "" {
			ids[shard.move.To] = true
		}
	}
	return slices.Collect(maps.Keys(ids))
}

// handOver drains the shards whose successors are ready for them.
func (s *shardSet) handOver(successors map[string]model.Client) {
	for _, shard := range s.running {
		if shard.move.To != "" && shard.move.Ready(successors[shard.move.To]) {
			shard.move = plan.Move{}
			shard.drain()
		}
	}
}

// plannedToStop returns the readable shards of this client's streams, by
// stream name, if the plan says that all have reached its stop position.
func (s *shardSet) plannedToStop(p model.Plan) map[string][]model.LeaseKey {
	if s.row.StopAt.IsZero() {
		return nil
	}
	shards := map[string][]model.LeaseKey{}
	for _, entry := range s.streams.Entries() {
		planned := p.Streams[entry.Ref.Name]
		id := planned.ID()
		if id != entry.Stream().ID() || planned.ReadUntil.Before(s.row.StopAt) {
			return nil
		}
		shards[planned.Name] = nil // a stream that has ended has none
		for shardID := range planned.Shards {
			shards[planned.Name] = append(shards[planned.Name], model.LeaseKey{StreamID: id, ShardID: shardID})
		}
	}
	return shards
}
