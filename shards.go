package kinlease

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/syncx"
)

// shardSet starts and ends one membership's shard goroutines as the plan says.
type shardSet struct {
	member  *membership
	row     model.Client
	streams *catalog.Catalog
	consume func(wanted context.Context, shard *progress.Shard, again bool) shardResult
	monitor *health.Monitor
	watch   *progress.Watch
	budget  *budget.Budget
	history *progress.History

	running map[model.LeaseKey]*runningShard
	probes  map[string]probe // by stream name
	changes int64            // how often the leader has been asked to read the leases
	// askedVersion is the last lost plan that the leader has been asked to replace.
	askedVersion int64

	// Other goroutines may use these. ended is notified when a shard's goroutine
	// ends, and emptied when that was the last.
	ended, emptied syncx.Signal
	active         atomic.Int64
	goroutines     sync.WaitGroup
}

type runningShard struct {
	status *progress.Shard
	wanted context.Context
	drain  context.CancelFunc
	move   plan.Move
	// wantedElsewhere says that some plan has given the shard to another client.
	wantedElsewhere bool
	// releaseAwaited says that the leader waits to hear of its release: the plan gives it to nobody, or its stream was recreated.
	releaseAwaited bool
	countedClaim   bool
	reached        time.Time // the awaited stop position that the leader was last told of
	result         atomic.Pointer[shardResult]
}

type probe struct {
	began time.Time
	done  syncx.Done
}

func newShardSet(member *membership, row model.Client, streams *catalog.Catalog, budget *budget.Budget,
	consume func(context.Context, *progress.Shard, bool) shardResult, history *progress.History, monitor *health.Monitor, watch *progress.Watch,
) *shardSet {
	return &shardSet{
		member: member, row: row, streams: streams, budget: budget, consume: consume, history: history, monitor: monitor, watch: watch,
		running: map[model.LeaseKey]*runningShard{}, probes: map[string]probe{},
		ended: syncx.NewSignal(), emptied: syncx.NewSignal(),
	}
}

// empty may be called from any goroutine.
func (s *shardSet) empty() bool { return s.active.Load() == 0 }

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
	held := s.held(p)
	actions := plan.Reconcile(p, held, time.Now())
	for _, key := range actions.Drain {
		s.running[key].drain()
	}
	for key, name := range actions.Start {
		s.start(key, name, p.Streams[name])
	}
	for _, name := range held.Unreadable {
		if entry := s.streams.Find(name); entry != nil {
			s.probe(ctx, entry, p.Streams[name])
		}
	}
	before, state := s.member.currentState(), model.ClientState{
		Streams: s.streams.NamesOrARNs(), PlanSeen: p.Version, Declined: actions.Declined, CannotRead: actions.CannotRead, CannotClaim: s.cannotClaim(),
	}
	if !slices.Equal(before.Streams, state.Streams) {
		s.changes++ // the first release's leader looks at nothing else
		s.forget(before.Streams)
	}
	for key, shard := range s.running {
		shard.move = actions.Moves[key]
		state.Load += shard.status.Load()
		s.followShard(shard, p.Streams[shard.status.Stream.Name])
	}
	state.Changes = s.changes
	if s.member.lapseCause() == nil {
		s.watch.Follow(s.assignments(p, held))
	}
	// The owner of a shard that we gain waits to hear that we have seen the plan.
	s.member.publish(state, s.consumed(p), actions.Gained && before.PlanSeen != state.PlanSeen || before.Changes != state.Changes ||
		before.CannotClaim != state.CannotClaim || !slices.Equal(before.Declined, state.Declined) || !slices.Equal(before.CannotRead, state.CannotRead))
}

// askForLostPlan has the leader plan again. It follows the plan from memory, and so would not notice the loss.
func (s *shardSet) askForLostPlan(version int64) {
	if version != s.askedVersion {
		s.askedVersion = version
		s.changes++
	}
}

// consumed returns the function that says how far the shards that a plan gives this client are
// consumed, stream by stream. The heartbeat calls it, so that what it sends is fresh.
func (s *shardSet) consumed(p model.Plan) func() map[string]model.Watermark {
	given := map[string][]*progress.Shard{} // nil for a shard that has not had a goroutine lately
	for name, planned := range p.Streams {
		id, entry := planned.ID(), s.streams.Find(name)
		for shardID, holder := range planned.Shards {
			if holder != s.member.id {
				continue
			}
			key := model.LeaseKey{StreamID: id, ShardID: shardID}
			shard := s.history.Last(key)
			if running := s.running[key]; running != nil {
				shard = running.status
			}
			if shard != nil && shard.Entry != entry { // the stream has been removed since, and may have been reset
				shard = nil
			}
			given[name] = append(given[name], shard)
		}
	}
	return func() map[string]model.Watermark {
		consumed := make(map[string]model.Watermark, len(given))
		for name, shards := range given {
			least := shards[0].Watermark()
			for _, shard := range shards[1:] {
				mark := shard.Watermark()
				least = model.Watermark{Time: model.Earlier(least.Time, mark.Time), Rewound: least.Rewound || mark.Rewound}
			}
			consumed[name] = least
		}
		return consumed
	}
}

// forget drops what is kept for those of the streams that have been removed.
func (s *shardSet) forget(streams []string) {
	for _, stream := range streams {
		name := model.StreamName(stream)
		if entry := s.streams.Find(name); entry == nil || entry.Leaving() {
			s.history.Forget(name)
		}
	}
	maps.DeleteFunc(s.probes, func(name string, p probe) bool { return p.done.Ended() && s.streams.Find(name) == nil })
}

func (s *shardSet) followShard(shard *runningShard, planned model.StreamPlan) {
	shard.status.Follow(planned)
	if position.Reached(position.Current(shard.status.Stored()), planned.Awaited) && !shard.reached.Equal(planned.Awaited) {
		shard.reached = planned.Awaited
		s.changes++
	}
	if shard.status.TakePlanRequest() {
		s.changes++
	}
	holder, readable := planned.Shards[shard.status.Key.ShardID]
	shard.releaseAwaited = readable && holder == "" || planned.Replaces(shard.status.Key.StreamID)
	shard.wantedElsewhere = shard.wantedElsewhere || holder != "" && holder != s.member.id
	// A lease that its owner cannot release is freed only by the end of that owner's membership.
	if shard.wantedElsewhere && shard.status.BlockedFor() >= s.watch.StallAfter() {
		s.member.lapse(fmt.Errorf("the lease of %s could not be released for %s, and another client waits for it", shard.status, s.watch.StallAfter()))
	}
}

func (s *shardSet) cannotClaim() bool {
	var failing, succeeded bool
	for _, shard := range s.running {
		failing = failing || !shard.status.Claimed() && shard.status.BlockedFor() >= s.row.MaxAge
		succeeded = succeeded || shard.status.Claimed() && !shard.countedClaim
		shard.countedClaim = shard.status.Claimed()
	}
	return s.history.CannotClaim(failing, succeeded, time.Now())
}

func (s *shardSet) cannotRead(stream string) bool {
	reading := false
	for _, shard := range s.running {
		reading = reading || shard.status.Stream.Name == stream && time.Since(shard.status.LastFetch()) < s.row.MaxAge
	}
	return s.history.CannotRead(stream, s.monitor.ReadsFailingFor(stream) >= s.row.MaxAge, reading, time.Now())
}

// assignments returns what this client answers for.
func (s *shardSet) assignments(p model.Plan, held plan.Held) map[model.LeaseKey]progress.Assignment {
	assignments := make(map[model.LeaseKey]progress.Assignment, len(s.running))
	for name, id := range held.Streams {
		if entry := s.streams.Find(name); held.Stopping || entry == nil || entry.Leaving() {
			continue
		} else if p.Streams[name].ID() != id {
			assignments[model.LeaseKey{StreamID: name}] = progress.Assignment{Stream: name}
			continue
		}
		for shardID, holder := range p.Streams[name].Shards {
			if key := (model.LeaseKey{StreamID: id, ShardID: shardID}); holder == s.member.id {
				assignments[key] = progress.Assignment{Stream: name, Shard: s.history.Last(key)}
			}
		}
	}
	for key, shard := range s.running {
		if _, planned := assignments[key]; planned || shard.status.Held() {
			assignments[key] = progress.Assignment{Stream: shard.status.Stream.Name, Shard: shard.status}
		}
	}
	return assignments
}

func (s *shardSet) held(p model.Plan) plan.Held {
	held := plan.Held{
		ClientID: s.member.id, MaxShards: s.row.MaxShards, Stopping: s.member.working.Err() != nil, Streams: map[string]string{},
		Running: make(map[model.LeaseKey]plan.Running, len(s.running)), Delayed: s.history.Delays(time.Now()),
	}
	for _, entry := range s.streams.Entries() {
		name := entry.Ref.Name
		if planned, ok := p.Streams[name]; ok {
			entry.Learn(planned.Stream)
			entry.LearnShards(planned)
		}
		if held.Streams[name] = entry.Stream().ID(); !entry.Leaving() && s.cannotRead(name) {
			held.Unreadable = append(held.Unreadable, name)
		}
	}
	for key, shard := range s.running {
		held.Running[key] = plan.Running{
			Stream: shard.status.Stream.Name, Claimed: shard.status.Claimed(), Draining: shard.wanted.Err() != nil, Move: shard.move,
			Blocked: shard.status.BlockedFor() >= s.row.MaxAge,
		}
	}
	return held
}

func (s *shardSet) start(key model.LeaseKey, stream string, planned model.StreamPlan) {
	entry, done := s.streams.Use(stream)
	if entry == nil {
		return
	}
	known := entry.Stream() // has what an earlier release's leader leaves out of the plan
	if known.ID() != planned.ID() {
		known = planned.Stream
	}
	known.Start = planned.Start
	shard := &runningShard{status: &progress.Shard{
		Key: key, Stream: known, Inherited: planned.Inherited, Entry: entry, Budget: s.budget.Account(),
	}}
	shard.status.Follow(planned)
	shard.status.Inherit(s.history.Last(key))
	shard.wanted, shard.drain = context.WithCancel(s.member.working)
	unlink := context.AfterFunc(entry.Wanted, shard.drain)
	again := s.history.Last(key) != nil && !s.history.Last(key).Claimed()
	s.running[key] = shard
	s.active.Add(1)
	s.goroutines.Go(func() {
		shard.result.Store(new(s.consume(shard.wanted, shard.status, again)))
		shard.drain()
		unlink()
		done()
		if s.active.Add(-1) == 0 {
			s.emptied.Notify()
		}
		s.ended.Notify()
	})
}

// collect takes note of the shard goroutines that have ended.
func (s *shardSet) collect() {
	for key, shard := range s.running {
		result := shard.result.Load()
		if result == nil {
			continue
		}
		delete(s.running, key)
		delay := s.history.Ended(shard.status, result.ending.next, result.advanced, result.stuck, time.Now())
		if result.ending.next == progress.ClaimAfterParking { // on time, however long the check period
			time.AfterFunc(delay, s.ended.Notify)
		}
		if result.ending.replan || shard.releaseAwaited {
			s.changes++
		}
	}
}

// allDraining reports whether no shard will deliver any more.
func (s *shardSet) allDraining() bool {
	for _, shard := range s.running {
		if shard.wanted.Err() == nil {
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
	shards := map[string][]model.LeaseKey{}
	for _, entry := range s.streams.Entries() {
		planned := p.Streams[entry.Ref.Name]
		if s.row.StopAt.IsZero() || planned.ID() != entry.Stream().ID() || planned.ReadUntil.Before(s.row.StopAt) || len(planned.Shards) == 0 {
			return nil
		}
		for shardID := range planned.Shards {
			shards[planned.Name] = append(shards[planned.Name], model.LeaseKey{StreamID: planned.ID(), ShardID: shardID})
		}
	}
	return shards
}

// probe keeps trying a stream that this client could not read, once it has no
// shard left whose reader would find out.
func (s *shardSet) probe(ctx context.Context, entry *catalog.Entry, planned model.StreamPlan) {
	name := entry.Ref.Name
	if last, ok := s.probes[name]; ok && (!last.done.Ended() || time.Since(last.began) < max(s.row.MaxAge/2, time.Second)) {
		return
	}
	for _, shard := range s.running {
		if shard.status.Entry == entry && shard.status.Claimed() {
			return
		}
	}
	for shardID := range planned.Shards { // any one, and not always the same
		s.probes[name] = probe{time.Now(), syncx.Go(func() {
			if err := entry.Source.Probe(ctx, shardID); ctx.Err() == nil {
				s.monitor.ObserveRead(health.Subject{Stream: name}, err)
			}
		})}
		return
	}
}
