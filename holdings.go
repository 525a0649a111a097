package kinlease

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// maxDeclined keeps a client's row small. Beyond it, the client declines whole streams.
const maxDeclined = 4

// holdings starts and ends a membership's shard goroutines as the plan says.
// It belongs to the coordinator's goroutine.
type holdings struct {
	*membership
	version  int64                     // of the plan that assigned came from
	assigned map[model.LeaseKey]string // to stream names
	running  map[model.LeaseKey]*shardConsumer
	moves    map[model.LeaseKey]move
	resting  map[model.LeaseKey]*rest
	probes   map[string]probe // by stream name
	ended    bell
	// For other goroutines: the shards running, and those of them that wait for their lease.
	active, watchers atomic.Int64

	shards sync.WaitGroup
	// emptied is called once the membership has stopped working and no shard runs.
	emptied func()
}

// move is a shard that the plan has given to another client since a version.
type move struct {
	to      string
	version int64
}

// rest keeps a shard that was given up from being claimed again at once.
type rest struct {
	until    time.Time
	pace     retry.Backoff
	declined bool
}

type probe struct {
	began time.Time
	ended <-chan struct{}
}

func newHoldings(m *membership) *holdings {
	return &holdings{
		membership: m, running: map[model.LeaseKey]*shardConsumer{}, moves: map[model.LeaseKey]move{},
		resting: map[model.LeaseKey]*rest{}, probes: map[string]probe{}, ended: newBell(),
	}
}

func (h *holdings) handingOver() bool { return len(h.moves) > 0 }

func (h *holdings) checkEmptied() {
	if h.working.Err() != nil && h.active.Load() == 0 {
		h.emptied()
	}
}

// finish waits for every goroutine started here.
func (h *holdings) finish() {
	h.shards.Wait()
	h.collect()
	for _, p := range h.probes {
		<-p.ended
	}
}

func (h *holdings) follow(ctx context.Context, plan model.Plan) {
	h.collect()
	if plan.Version != h.version {
		h.adopt(plan)
	}
	// An owner waits to hear that we have seen the plan, so say so at once if it gives us anything.
	gained := false
	for key, name := range h.assigned {
		if h.running[key] == nil {
			gained = true
			h.begin(key, plan.Streams[name])
		}
	}
	declined, cannotRead := h.limits(ctx, plan)
	var load int64
	for _, shard := range h.running {
		load += shard.load.Load()
	}
	h.publish(func(state *model.ClientState) bool {
		news := gained && state.PlanSeen != plan.Version ||
			!slices.Equal(state.Declined, declined) || !slices.Equal(state.CannotRead, cannotRead)
		state.PlanSeen, state.Declined, state.CannotRead, state.Load = plan.Version, declined, cannotRead, load
		return news
	})
}

// adopt works out what a new plan asks of this client.
func (h *holdings) adopt(plan model.Plan) {
	h.version, h.assigned = plan.Version, map[model.LeaseKey]string{}
	for name, planned := range plan.Streams {
		if s := h.reads[name]; s != nil && s.adopt(planned.Stream) {
			id := planned.ID()
			for shardID, holder := range planned.Shards {
				if holder == h.id {
					h.assigned[model.LeaseKey{StreamID: id, ShardID: shardID}] = name
				}
			}
		}
	}
	for key, shard := range h.running {
		planned := plan.Streams[shard.stream.Name]
		switch successor := planned.Shards[key.ShardID]; {
		case h.assigned[key] != "":
			delete(h.moves, key)
		case successor == "" || successor == h.id || planned.ID() != key.StreamID || !shard.claimed.Load():
			h.giveUp(key)
		case h.moves[key].to != successor:
			h.moves[key] = move{successor, plan.Version}
		}
	}
}

func (h *holdings) giveUp(key model.LeaseKey) {
	delete(h.moves, key)
	h.running[key].drain()
}

// handOver drains the shards whose successors have seen the plan, and so are
// watching for the release: make before break.
func (h *holdings) handOver(ctx context.Context) error {
	successors := map[string]model.Client{}
	for _, m := range h.moves {
		successors[m.to] = model.Client{}
	}
	if len(successors) > 2 {
		_, clients, err := h.store.Fleet(ctx)
		if err != nil {
			return err
		}
		for _, client := range clients {
			successors[client.ID] = client
		}
	} else {
		for id := range successors {
			client, _, err := h.store.Client(ctx, id)
			if err != nil {
				return err
			}
			successors[id] = client
		}
	}
	for key, m := range h.moves {
		if successor := successors[m.to]; successor.PlanSeen >= m.version && !successor.Leaving {
			h.giveUp(key)
		}
	}
	return nil
}

// begin starts a shard's goroutine, unless something stands in the way for now.
func (h *holdings) begin(key model.LeaseKey, planned model.StreamPlan) {
	s, resting := h.reads[planned.Name], h.resting[key]
	if h.working.Err() != nil || h.maxShards > 0 && len(h.running) >= h.maxShards || len(h.stuck[key]) > 0 ||
		resting != nil && time.Now().Before(resting.until) || !s.adopt(planned.Stream) {
		return
	}
	shard := newShardConsumer(h.membership, s, planned.Start, key)
	h.running[key] = shard
	h.active.Add(1)
	h.shards.Go(func() {
		defer h.ended.ring()
		defer h.checkEmptied()
		defer h.active.Add(-1)
		defer shard.ended.Store(true)
		shard.consume(&h.watchers)
	})
}

// collect takes note of the shard goroutines, and the stuck calls, that have ended.
func (h *holdings) collect() {
	for key, shard := range h.running {
		if !shard.ended.Load() {
			continue
		}
		delete(h.running, key)
		delete(h.moves, key)
		h.stuck[key] = shard.stuckCalls
		if shard.outcome == handedOver {
			delete(h.resting, key)
			continue
		}
		r := h.resting[key]
		if r == nil {
			r = &rest{pace: retry.Backoff{Min: 2 * h.checkEvery, Max: max(longestRest, h.checkEvery)}}
			h.resting[key] = r
		}
		if shard.advanced {
			r.pace.Reset()
		}
		r.until, r.declined = time.Now().Add(r.pace.Next()), shard.outcome == declined
	}
	maps.DeleteFunc(h.resting, func(_ model.LeaseKey, r *rest) bool { return time.Since(r.until) > 2*longestRest })
	for key, calls := range h.stuck {
		if !slices.ContainsFunc(calls, func(ended <-chan struct{}) bool { return !isClosed(ended) }) {
			delete(h.stuck, key)
		}
	}
}

const longestRest = 30 * time.Second

// limits lists what the leader had better give to another client.
func (h *holdings) limits(ctx context.Context, plan model.Plan) (declined, cannotRead []string) {
	var declinedStreams []string
	for name, s := range h.reads {
		id := s.identity().ID()
		decline := func(key model.LeaseKey) {
			if key.StreamID == id {
				declined, declinedStreams = append(declined, declinedName(name, key.ShardID)), append(declinedStreams, name)
			}
		}
		for key := range h.stuck {
			decline(key)
		}
		for key, r := range h.resting {
			if r.declined && time.Now().Before(r.until) {
				decline(key)
			}
		}
		if s.reading.failingFor() >= h.maxAge {
			cannotRead = append(cannotRead, name)
			h.probe(ctx, s, plan.Streams[name])
		}
	}
	if len(declined) > maxDeclined {
		declined, cannotRead = nil, append(cannotRead, declinedStreams...)
	}
	slices.Sort(declined)
	slices.Sort(cannotRead)
	return declined, slices.Compact(cannotRead)
}

func declinedName(stream, shardID string) string { return stream + "/" + shardID }

// probe keeps trying a stream that this client could not read, once it has no
// shard left whose reader would find out.
func (h *holdings) probe(ctx context.Context, s *stream, planned model.StreamPlan) {
	if last, ok := h.probes[s.Name]; ok && (!isClosed(last.ended) || time.Since(last.began) < max(h.maxAge/2, time.Second)) {
		return
	}
	for _, shard := range h.running {
		if shard.stream == s && shard.claimed.Load() {
			return
		}
	}
	for shardID := range planned.Shards { // any one, and not always the same
		h.probes[s.Name] = probe{time.Now(), spawn(func() {
			if err := s.Probe(ctx, shardID); ctx.Err() == nil {
				h.observeRead(s, Shard{Stream: s.Name}, err)
			}
		})}
		return
	}
}
