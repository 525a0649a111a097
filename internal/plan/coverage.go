package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// Coverage is the leader's side of the progress watch. Each client watches the shards
// that stay with it. The leader times those that no client vouches for: ones that nobody
// holds, or that pass from client to client and never advance. The zero value is ready.
type Coverage struct {
	// SilentSince, by client id, lets a new leader count the time for which the last one's fleet was unread.
	SilentSince map[string]time.Time
	// UnheldSince does the same for the shards that the last one gave to nobody. See [Unheld].
	UnheldSince map[model.LeaseKey]time.Time

	shards     map[model.LeaseKey]*covered
	beats      map[string]int64 // by client id, at the last pass
	noRoom     map[model.LeaseKey]bool
	incomplete map[string]Wait // by stream name
}

type covered struct {
	holder  string
	version int64       // of the plan that first named the holder
	movedAt time.Time   // to that holder
	lease   model.Lease // as last read
	read    bool
	since   time.Time // when the shard was last known to be well
	entered time.Time // when it came into the plan, if it took over another shard's wait
	dropped bool      // from the plan
}

// Wait is a shard, or without a ShardID a stream, that is not known to be read.
type Wait struct {
	model.LeaseKey
	Stream string
	Since  time.Time
	Cause  error
}

// Unheld returns since when each shard that a plan gives to nobody has been so, given its last result.
func Unheld(p model.Plan, before map[model.LeaseKey]time.Time, now time.Time) map[model.LeaseKey]time.Time {
	since := map[model.LeaseKey]time.Time{}
	for _, planned := range p.Streams {
		for shardID, holder := range planned.Shards {
			if holder == "" {
				key := model.LeaseKey{StreamID: planned.ID(), ShardID: shardID}
				since[key] = cmp.Or(before[key], now)
			}
		}
	}
	return since
}

// Begin takes in the plan that a term starts with. Later calls do nothing.
func (c *Coverage) Begin(p model.Plan, now time.Time) {
	if c.shards == nil {
		c.follow(p, now)
	}
}

// Decided takes in a decision, and the leases that it was made from.
func (c *Coverage) Decided(d Decision, leases map[model.LeaseKey]model.Lease, now time.Time) {
	before := c.shards
	c.follow(d.Plan, now)
	c.inheritWaits(before, leases, now)
	if len(d.Incomplete) < len(d.Plan.Streams) || slices.ContainsFunc(slices.Collect(maps.Values(d.Incomplete)), isError) {
		maps.Copy(c.shards, before) // a shard that is left out only until it is listed keeps its clock
	}
	c.noRoom = d.NoRoom
	for key, shard := range c.shards {
		lease := leases[key]
		if shard.read && (lease.Checkpoint != shard.lease.Checkpoint || lease.ReadUntil.After(shard.lease.ReadUntil)) {
			shard.since = now
		}
		shard.lease, shard.read = lease, true
	}
	incomplete := map[string]Wait{}
	for name, planned := range d.Plan.Streams {
		wait, waited := c.incomplete[name]
		if why, judged := d.Incomplete[name]; why != nil && !waited {
			incomplete[name] = Wait{model.LeaseKey{StreamID: planned.ID()}, name, now, why}
		} else if waited && (why != nil || !judged) {
			incomplete[name] = wait
		}
	}
	c.incomplete = incomplete
}

// inheritWaits has children go on with their parents' wait. A parent may have expired unread, or have been finished long before a leader noticed.
func (c *Coverage) inheritWaits(before map[model.LeaseKey]*covered, leases map[model.LeaseKey]model.Lease, now time.Time) {
	waited := map[string]time.Time{} // by stream id
	for key, shard := range before {
		dropped, justFinished := c.shards[key] == nil, shard.read && leases[key].Finished
		if dropped && !shard.dropped && !justFinished && shard.since.Before(cmp.Or(waited[key.StreamID], now)) {
			waited[key.StreamID] = shard.since
		}
		shard.dropped = dropped
	}
	for key, shard := range c.shards {
		if since, ok := waited[key.StreamID]; ok && before[key] == nil {
			shard.since, shard.entered = since, now
		}
	}
}

func isError(err error) bool { return err != nil }

func (c *Coverage) follow(p model.Plan, now time.Time) {
	shards := make(map[model.LeaseKey]*covered, len(c.shards))
	for _, planned := range p.Streams {
		id := planned.ID()
		for shardID, holder := range planned.Shards {
			key := model.LeaseKey{StreamID: id, ShardID: shardID}
			shard := c.shards[key]
			if shard == nil {
				shard = &covered{since: cmp.Or(c.SilentSince[holder], c.UnheldSince[key], now)}
			}
			if shard.holder != holder {
				shard.holder, shard.version, shard.movedAt = holder, p.Version, now
			}
			shards[key] = shard
		}
	}
	c.shards, c.SilentSince, c.UnheldSince = shards, nil, nil
}

// Waits takes one pass's rows of the clients, and returns what nobody has vouched for since atLeast.
func (c *Coverage) Waits(p model.Plan, clients []model.Client, atLeast time.Duration, now time.Time) []Wait {
	byID, before := make(map[string]*model.Client, len(clients)), c.beats
	c.beats = make(map[string]int64, len(clients))
	for i, client := range clients {
		byID[client.ID], c.beats[client.ID] = &clients[i], client.Beat
	}
	waits := slices.Collect(maps.Values(c.incomplete))
	for name, planned := range p.Streams {
		id := planned.ID()
		for shardID := range planned.Shards {
			key := model.LeaseKey{StreamID: id, ShardID: shardID}
			shard := c.shards[key]
			vouches := func(clientID string, version int64) bool {
				client := byID[clientID]
				beat, seen := before[clientID]
				return client != nil && client.Beat != beat && seen && client.PlanSeen >= version &&
					(len(client.Progress.Unproven) == 0 || !slices.Contains(client.Progress.Unproven, model.DeclinedName(name, shardID)))
			}
			if shard == nil {
				continue
			}
			holder := byID[shard.holder]
			// The last owner reads on until its successor has seen the plan, and knows nothing of the shard after that.
			moving := shard.lease.Owner != shard.holder && holder != nil && holder.PlanSeen < shard.version
			// Without a successor, it has the leases read again once it has drained.
			owner := byID[shard.lease.Owner]
			draining := owner != nil && now.Sub(shard.movedAt) < owner.DrainTimeout
			switch {
			case shard.holder == "" && (!c.noRoom[key] || draining), vouches(shard.holder, shard.version), moving && vouches(shard.lease.Owner, 0):
				shard.since = now
			case now.Sub(model.Later(shard.since, shard.entered)) >= atLeast:
				waits = append(waits, Wait{key, name, shard.since, whyUnread(holder, c.noRoom[key])})
			}
		}
	}
	return waits
}

var errNoRoom = fmt.Errorf("%w for it: add clients, or raise WithMaxShards", model.ErrNoRoom)

func whyUnread(holder *model.Client, noRoom bool) error {
	switch {
	case noRoom:
		return errNoRoom
	case holder == nil:
		return errors.New("its client is gone, and the leader has not been able to give it to another")
	}
	return fmt.Errorf("none of the clients that it was given to has read it; the latest is %q, whose log may say why", holder.Name)
}
