package plan

import (
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// maxDeclined keeps a client's row small. Beyond it, the client declines whole streams.
const maxDeclined = 4

// Held is what one client is doing.
type Held struct {
	ClientID  string
	MaxShards int // 0 for no limit
	Stopping  bool
	// Streams has the ID of each stream that the client reads, by name.
	Streams map[string]string
	// Unreadable names those that it has failed to read for too long.
	Unreadable []string
	Running    map[model.LeaseKey]Running
	// Delayed has the shards that the client is not to claim again yet.
	Delayed map[model.LeaseKey]Delay
}

// Running is a shard that has a goroutine.
type Running struct {
	Stream            string
	Claimed, Draining bool
	Move              Move
	// Blocked means that the write which would claim or release the lease has failed for too long.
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

// Delay keeps a client from claiming a shard.
type Delay struct {
	Until time.Time
	// Until DeclinedUntil, the leader is asked to give the shard to another client.
	DeclinedUntil time.Time
	// Stuck means that a call from an earlier lease is still running. It declines the shard too.
	Stuck bool
}

// Actions are what a client does to follow a plan.
type Actions struct {
	Start map[model.LeaseKey]string // to stream names
	Drain []model.LeaseKey
	// Moves are the shards to go on reading until their Move is Ready.
	Moves map[model.LeaseKey]Move
	// Gained says that the plan gives the client a shard that is not running.
	Gained bool
	// Declined and CannotRead are for the client's row.
	Declined, CannotRead []string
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
			if holder != held.ClientID {
				continue
			} else if _, running := held.Running[key]; running {
				continue
			}
			full := held.MaxShards > 0 && len(held.Running)+len(a.Start) >= held.MaxShards
			if a.Gained = true; !held.Stopping && !full && !held.Delayed[key].holds(now) {
				a.Start[key] = name
			}
		}
	}
	for key, shard := range held.Running {
		planned := p.Streams[shard.Stream]
		switch holder := planned.Shards[key.ShardID]; {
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
	return a
}

func (d Delay) holds(now time.Time) bool { return d.Stuck || now.Before(d.Until) }

// refusals lists what the leader should give to another client.
func (h Held) refusals(now time.Time) (declined, cannotRead []string) {
	var declinedStreams []string
	for name, id := range h.Streams {
		decline := func(key model.LeaseKey, wanted bool) {
			if wanted && key.StreamID == id {
				declined, declinedStreams = append(declined, model.DeclinedName(name, key.ShardID)), append(declinedStreams, name)
			}
		}
		for key, delay := range h.Delayed {
			_, running := h.Running[key]
			decline(key, delay.Stuck || now.Before(delay.DeclinedUntil) && (!running || delay.holds(now)))
		}
		for key, shard := range h.Running {
			decline(key, shard.Blocked && shard.Claimed)
		}
	}
	if cannotRead = slices.Clone(h.Unreadable); len(declined) > maxDeclined {
		declined, cannotRead = nil, append(cannotRead, declinedStreams...)
	}
	slices.Sort(declined)
	slices.Sort(cannotRead)
	return declined, slices.Compact(cannotRead)
}
