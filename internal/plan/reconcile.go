package plan

import (
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/backoff"
	"github.com/kinlease/kinlease/internal/model"
)

// maxDeclinedBytes bounds what a heartbeat costs, and is room for about 500 shards.
// Beyond it, the client declines whole streams.
const maxDeclinedBytes = 16 << 10

// Held is what one client is doing.
type Held struct {
	ClientID string
	Stopping bool
	// Streams has the ID of each stream that the client reads, by name.
	Streams map[string]string
	// Unreadable names those that it has failed to read for too long.
	Unreadable []string
	Running    map[model.LeaseKey]Running
	// Delayed has the shards that the client is not to claim again yet.
	Delayed map[model.LeaseKey]backoff.Wait
}

// Running is a shard that has a goroutine.
type Running struct {
	Stream            string
	Claimed, Draining bool
	Move              Move
	// Blocked means that the calls which would claim or release the lease have failed for too long.
	Blocked bool
}

// Move is a shard that the plan has given to another client since a version. The zero value is none.
type Move struct {
	To      string
	Version int64
}

// Ready reports whether the successor is watching for the release, so that the shard will hardly pause.
func (m Move) Ready(successor model.Client) bool {
	return successor.PlanSeen >= m.Version && !successor.Leaving
}

// Actions are what a client does to follow a plan.
type Actions struct {
	Start map[model.LeaseKey]string // to stream names
	Drain []model.LeaseKey
	// Moves are the shards to go on reading until their Move is Ready.
	Moves map[model.LeaseKey]Move
	// Gained says that the plan gives the client a shard that is not running.
	Gained bool
	// Declined, CannotRead and Draining are for the client's row.
	Declined, CannotRead, Draining []string
}

// Reconcile compares what a client does with what the plan asks of it.
func Reconcile(p model.Plan, held Held, now time.Time) Actions {
	a := Actions{Start: map[model.LeaseKey]string{}, Moves: map[model.LeaseKey]Move{}}
	for name, id := range held.Streams {
		if p.Streams[name].ID() != id { // the plan is for a stream that has been recreated since
			continue
		}
		for shardID, holder := range p.Streams[name].Shards {
			key := model.LeaseKey{StreamID: id, ShardID: shardID}
			_, running := held.Running[key]
			if holder != held.ClientID || running {
				continue
			}
			a.Gained = true
			if !held.Stopping && !held.Delayed[key].Holds(now) {
				a.Start[key] = name
			}
		}
	}
	for key, shard := range held.Running {
		planned := p.Streams[shard.Stream]
		holder := planned.Shards[key.ShardID]
		switch {
		case shard.Draining:
		case holder == "" || key.StreamID != held.Streams[shard.Stream] || key.StreamID != planned.ID():
			a.Drain = append(a.Drain, key)
		case holder == held.ClientID:
		case !shard.Claimed:
			a.Drain = append(a.Drain, key)
		case shard.Move.To == holder:
			a.Moves[key] = shard.Move
		default:
			a.Moves[key] = Move{holder, p.Version}
		}
	}
	a.Declined, a.CannotRead = held.refusals(now)
	a.Draining = held.draining(p)
	return a
}

// maxDraining keeps a heartbeat small. Beyond it, the client names only the streams.
const maxDraining = 16

// draining lists the running shards that the plan gives to nobody, for an operator who waits for a pause.
func (h Held) draining(p model.Plan) []string {
	if p.PausesVersion == 0 {
		return nil
	}
	var shards, streams []string
	for key, shard := range h.Running {
		if p.Streams[shard.Stream].Shards[key.ShardID] == "" {
			shards = append(shards, model.QualifiedShardID(shard.Stream, key.ShardID))
			streams = append(streams, model.QualifiedShardID(shard.Stream, ""))
		}
	}
	if len(shards) > maxDraining {
		shards = streams
	}
	slices.Sort(shards)
	return slices.Compact(shards)
}

// refusals lists what the leader should give to another client.
func (h Held) refusals(now time.Time) (declined, cannotRead []string) {
	names := make(map[string]string, len(h.Streams)) // by ID
	for name, id := range h.Streams {
		names[id] = name
	}
	var declinedStreams []string
	size := 0
	for _, key := range h.declinedShards(now) {
		name, read := names[key.StreamID]
		if !read {
			continue
		}
		shard := model.QualifiedShardID(name, key.ShardID)
		declined = append(declined, shard)
		declinedStreams = append(declinedStreams, name)
		size += len(shard)
	}
	cannotRead = slices.Clone(h.Unreadable)
	if size > maxDeclinedBytes {
		declined = nil
		cannotRead = append(cannotRead, declinedStreams...)
	}
	slices.Sort(declined)
	slices.Sort(cannotRead)
	return slices.Compact(declined), slices.Compact(cannotRead)
}

func (h Held) declinedShards(now time.Time) (keys []model.LeaseKey) {
	for key, wait := range h.Delayed {
		_, running := h.Running[key]
		if wait.Stuck || now.Before(wait.DeclinedUntil) && (!running || wait.Holds(now)) {
			keys = append(keys, key)
		}
	}
	for key, shard := range h.Running {
		if shard.Blocked {
			keys = append(keys, key)
		}
	}
	return keys
}
