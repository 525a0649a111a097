package kinlease

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/lineage"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/source"
)

// survey is what the leader knows in one pass, from which it makes the plan.
type survey struct {
	clients         []model.Client
	active          []model.Client
	streams         map[string]streamView
	byLoad, evenOut bool
	// unsettled asks for another look in the next pass, even if nothing changes.
	unsettled bool
}

type streamView struct {
	listing
	// evacuate says that clients which cannot read the stream lose its shards.
	evacuate bool
}

func (c *coordinator) survey(clients []model.Client) *survey {
	l := c.leadership
	s := &survey{clients: clients, streams: map[string]streamView{}, byLoad: true}
	for _, client := range clients {
		if !client.Leaving {
			s.active = append(s.active, client)
			s.byLoad = s.byLoad && client.BalanceByLoad
		}
	}
	for name, lister := range l.listers {
		var cannot, can int
		for _, client := range s.active {
			if slices.Contains(client.CannotRead, name) {
				cannot++
			} else if readsStream(client, name) {
				can++
			}
		}
		// When Kinesis fails for all, they do not all notice at the same moment. They
		// recover further apart still, since each must wait out a silent call.
		settle := max(2*c.checkEvery, 2*time.Second)
		switch {
		case cannot == 0:
			delete(l.evacuateAt, name)
		case can == 0 && cannot > 1:
			l.evacuateAt[name] = time.Now().Add(settle + source.SilenceLimit)
		case can == 0 || l.evacuateAt[name].IsZero():
			l.evacuateAt[name] = time.Now().Add(settle)
		}
		s.streams[name] = streamView{lister.latest(), cannot > 0 && !time.Now().Before(l.evacuateAt[name])}
	}
	return s
}

func readsStream(client model.Client, name string) bool {
	return slices.ContainsFunc(client.Streams, func(nameOrARN string) bool { return streamName(nameOrARN) == name })
}

// basis differs whenever the plan might.
func (s *survey) basis() string {
	var b strings.Builder
	for _, client := range s.clients {
		fmt.Fprintln(&b, client.ID, client.Leaving, client.CannotRead, client.Declined, client.Changes)
	}
	for _, name := range slices.Sorted(maps.Keys(s.streams)) {
		fmt.Fprintln(&b, name, s.streams[name].version, s.streams[name].evacuate)
	}
	return b.String()
}

func (s *survey) loaded() bool {
	return slices.ContainsFunc(s.clients, func(client model.Client) bool { return client.Load > 0 })
}

func (s *survey) isLive(id string) bool {
	return slices.ContainsFunc(s.clients, func(client model.Client) bool { return client.ID == id })
}

// makePlan returns the next plan, without its version, and how many shards a
// client would take if it had room.
func (s *survey) makePlan(last model.Plan, leases map[model.LeaseKey]model.Lease) (next model.Plan, homeless int) {
	next.Streams = map[string]model.StreamPlan{}
	in := plan.Input{ByLoad: s.byLoad, EvenOut: s.evenOut}
	var placing []model.Lease
	for _, name := range slices.Sorted(maps.Keys(s.streams)) {
		before, view := last.Streams[name], s.streams[name].listing
		if view.listed == nil {
			// Until the stream has been listed, what was readable still is.
			if view.stream = before.Stream; before.Shards == nil {
				continue
			}
		}
		id := view.stream.ID()
		if before.ID() != id {
			before = model.StreamPlan{}
		}
		known := s.lineageOf(view, before, leases)
		planned := model.StreamPlan{Stream: view.stream, Shards: map[string]string{}}
		for i, shardID := range lineage.Readable(known) {
			key := model.LeaseKey{StreamID: id, ShardID: shardID}
			lease := leases[key]
			lease.LeaseKey = key
			placing = append(placing, lease)
			in.Shards = append(in.Shards, plan.Shard{Stream: name, Planned: before.Shards[shardID], Owner: lease.Owner, Load: lease.Load})
			if i == 0 || lease.ReadUntil.Before(planned.ReadUntil) {
				planned.ReadUntil = lease.ReadUntil
			}
		}
		if !slices.ContainsFunc(s.clients, func(c model.Client) bool { return !c.StopAt.IsZero() }) || !lineage.Whole(known) {
			planned.ReadUntil = before.ReadUntil
		}
		next.Streams[name] = planned
	}

	for _, client := range s.active {
		in.Clients = append(in.Clients, plan.Client{ID: client.ID, MaxShards: client.MaxShards})
	}
	in.Fit = func(client, shard int) plan.Fit {
		return s.fit(&s.active[client], in.Shards[shard].Stream, &placing[shard])
	}
	for shard, holder := range plan.Place(in) {
		next.Streams[in.Shards[shard].Stream].Shards[placing[shard].ShardID] = holder
		for client := 0; holder == "" && client < len(s.active); client++ {
			if in.Fit(client, shard) != plan.Never {
				homeless++
				break
			}
		}
	}
	return next, homeless
}

func (s *survey) lineageOf(view listing, before model.StreamPlan, leases map[model.LeaseKey]model.Lease) lineage.Stream {
	id := view.stream.ID()
	known := lineage.Stream{Listed: view.listed, Finished: map[string]bool{}, Gone: map[string]bool{}, Readable: map[string]bool{}}
	for key, lease := range leases {
		if key.StreamID == id && lease.Finished {
			known.Finished[key.ShardID] = true
		}
	}
	for shardID := range view.missing {
		// Its owner may still have records in hand.
		known.Gone[shardID] = !s.isLive(leases[model.LeaseKey{StreamID: id, ShardID: shardID}].Owner)
	}
	// A shard that was planned and claimed proves that its ancestors were done, even
	// if their rows have been deleted and an old listing still shows them.
	var vouchFor func(shardIDs []string)
	vouchFor = func(shardIDs []string) {
		for _, shardID := range shardIDs {
			if _, hasRow := leases[model.LeaseKey{StreamID: id, ShardID: shardID}]; !hasRow && !known.Finished[shardID] {
				known.Finished[shardID] = true
				vouchFor(view.listed[shardID].Parents)
			}
		}
	}
	for shardID := range before.Shards {
		known.Readable[shardID] = true
		if leases[model.LeaseKey{StreamID: id, ShardID: shardID}].Epoch > 0 {
			vouchFor(view.listed[shardID].Parents)
		}
	}
	return known
}

func (s *survey) fit(client *model.Client, stream string, lease *model.Lease) plan.Fit {
	cannotRead := slices.Contains(client.CannotRead, stream)
	switch {
	case !readsStream(*client, stream), !client.StopAt.IsZero() && !lease.ReadUntil.Before(client.StopAt):
		return plan.Never
	case cannotRead && s.streams[stream].evacuate,
		len(client.Declined) > 0 && slices.Contains(client.Declined, declinedName(stream, lease.ShardID)):
		return plan.LastResort
	case cannotRead:
		return plan.KeepOnly
	}
	return plan.Good
}
