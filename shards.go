package kinlease

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

// longestDelay is the most that a client waits before it claims a shard again.
const longestDelay = 30 * time.Second

// shardSet starts and ends one membership's shard goroutines as the plan says.
type shardSet struct {
	member  *membership
	row     model.Client
	streams *catalog.Catalog
	consume func(wanted context.Context, shard *shardStatus) shardResult
	monitor *health.Monitor

	running map[model.LeaseKey]*runningShard
	delays  map[model.LeaseKey]*claimDelay
	stuck   stuckCalls
	probes  map[string]probe // by stream name
	changes int64            // how often the leader has been asked to read the leases

	// Other goroutines may use these. ended is notified when a shard's goroutine
	// ends, and emptied when that was the last.
	ended, emptied syncx.Signal
	active         atomic.Int64
	goroutines     sync.WaitGroup
}

type runningShard struct {
	status *shardStatus
	wanted context.Context
	drain  context.CancelFunc
	move   plan.Move
	result atomic.Pointer[shardResult]
}

// claimDelay keeps a shard that was given up from being claimed again at once.
type claimDelay struct {
	plan.Delay
	backoff retry.Backoff
}

// stuckCalls has the calls of the application's code that outlived their lease. It outlasts a membership.
type stuckCalls map[model.LeaseKey][]syncx.Done

type probe struct {
	began time.Time
	done  syncx.Done
}

func newShardSet(member *membership, row model.Client, streams *catalog.Catalog,
	consume func(context.Context, *shardStatus) shardResult, stuck stuckCalls, monitor *health.Monitor,
) *shardSet {
	return &shardSet{
		member: member, row: row, streams: streams, consume: consume, stuck: stuck, monitor: monitor,
		running: map[model.LeaseKey]*runningShard{}, delays: map[model.LeaseKey]*claimDelay{}, probes: map[string]probe{},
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
		s.start(key, s.streams.Find(name), p.Streams[name].Stream)
	}
	for _, name := range held.Unreadable {
		s.probe(ctx, s.streams.Find(name), p.Streams[name])
	}
	state := model.ClientState{PlanSeen: p.Version, Declined: actions.Declined, CannotRead: actions.CannotRead, Changes: s.changes}
	for key, shard := range s.running {
		shard.move = actions.Moves[key]
		state.Load += shard.status.load()
	}
	// The owner of a shard that we gain waits to hear that we have seen the plan.
	before := s.member.currentState()
	s.member.publish(state, actions.Gained && before.PlanSeen != state.PlanSeen || before.Changes != state.Changes ||
		!slices.Equal(before.Declined, state.Declined) || !slices.Equal(before.CannotRead, state.CannotRead))
}

func (s *shardSet) held(p model.Plan) plan.Held {
	held := plan.Held{
		ClientID: s.member.id, MaxShards: s.row.MaxShards, Stopping: s.member.working.Err() != nil, Streams: map[string]string{},
		Running: make(map[model.LeaseKey]plan.Running, len(s.running)), Delayed: map[model.LeaseKey]plan.Delay{},
	}
	for _, entry := range s.streams.Entries() {
		name := entry.Ref.Name
		if planned, ok := p.Streams[name]; ok {
			entry.Learn(planned.Stream)
		}
		if held.Streams[name] = entry.Stream().ID(); s.monitor.ReadsFailingFor(name) >= s.row.MaxAge {
			held.Unreadable = append(held.Unreadable, name)
		}
	}
	for key, shard := range s.running {
		held.Running[key] = plan.Running{
			Stream: shard.status.stream.Name, Claimed: shard.status.claimed(), Draining: shard.wanted.Err() != nil, Move: shard.move,
		}
	}
	for key, delay := range s.delays {
		held.Delayed[key] = delay.Delay
	}
	for key := range s.stuck {
		held.Delayed[key] = plan.Delay{Stuck: true}
	}
	return held
}

func (s *shardSet) start(key model.LeaseKey, entry *catalog.Entry, stream model.Stream) {
	shard := &runningShard{status: &shardStatus{key: key, stream: stream, entry: entry}}
	shard.wanted, shard.drain = context.WithCancel(s.member.working)
	s.running[key] = shard
	s.active.Add(1)
	s.goroutines.Go(func() {
		var result shardResult
		defer func() { // even if a hook ends the goroutine
			shard.drain()
			shard.result.Store(&result)
			if s.active.Add(-1) == 0 {
				s.emptied.Notify()
			}
			s.ended.Notify()
		}()
		result = s.consume(shard.wanted, shard.status)
	})
}

// collect takes note of the shard goroutines, and the stuck calls, that have ended.
func (s *shardSet) collect() {
	for key, shard := range s.running {
		result := shard.result.Load()
		if result == nil {
			continue
		}
		delete(s.running, key)
		if s.stuck[key] = result.stuck; result.ending.replan {
			s.changes++
		}
		if result.ending.next == claimAtOnce {
			delete(s.delays, key)
			continue
		}
		delay := s.delays[key]
		if delay == nil || result.advanced {
			delay = &claimDelay{backoff: retry.Backoff{Min: 2 * s.row.CheckEvery, Max: max(longestDelay, s.row.CheckEvery)}}
			s.delays[key] = delay
		}
		delay.Delay = plan.Delay{Until: time.Now().Add(delay.backoff.Next()), Declined: result.ending.next == leaveToOthers}
	}
	maps.DeleteFunc(s.delays, func(_ model.LeaseKey, d *claimDelay) bool { return time.Since(d.Until) > 2*longestDelay })
	for key, calls := range s.stuck {
		if s.stuck[key] = slices.DeleteFunc(calls, syncx.Done.Ended); len(s.stuck[key]) == 0 {
			delete(s.stuck, key)
		}
	}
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

// reachedStop reports whether the fleet has acknowledged everything before this client's stop position.
func (s *shardSet) reachedStop(p model.Plan) bool {
	return !s.row.StopAt.IsZero() && !slices.ContainsFunc(s.streams.Entries(), func(entry *catalog.Entry) bool {
		planned := p.Streams[entry.Ref.Name]
		return planned.ID() != entry.Stream().ID() || planned.ReadUntil.Before(s.row.StopAt)
	})
}

// probe keeps trying a stream that this client could not read, once it has no
// shard left whose reader would find out.
func (s *shardSet) probe(ctx context.Context, entry *catalog.Entry, planned model.StreamPlan) {
	name := entry.Ref.Name
	if last, ok := s.probes[name]; ok && (!last.done.Ended() || time.Since(last.began) < max(s.row.MaxAge/2, time.Second)) {
		return
	}
	for _, shard := range s.running {
		if shard.status.entry == entry && shard.status.claimed() {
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
