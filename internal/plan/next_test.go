package plan

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
)

var (
	now    = time.Unix(1_700_000_000, 0)
	orders = model.Stream{
		Name: "orders", ARN: "arn:orders", Created: now.Add(-100 * time.Hour), Retention: 24 * time.Hour,
	}.BegunAt(time.Time{}, now)
)

const halfOfKeys, lastKey = "170141183460469231731687303715884105728", "340282366920938463463374607431768211455"

func key(shardID string) model.LeaseKey {
	return model.LeaseKey{StreamID: orders.ID(), ShardID: shardID}
}

func planOf(holders map[string]string) model.Plan {
	return model.Plan{Version: 7, Streams: map[string]model.StreamPlan{"orders": {Stream: orders, Shards: holders}}}
}

// settled is clients a and b, which hold shards 0 and 1 as planned.
func settled() *Snapshot {
	s := &Snapshot{
		Clients: []model.Client{{ID: "a", ClientState: readsOrders}, {ID: "b", ClientState: readsOrders}},
		Listings: map[string]model.Listing{"orders": {Stream: orders, Version: 1, At: now, Missing: map[string]bool{}, Shards: map[string]model.Shard{
			"0": {ID: "0", FirstKey: "0", LastKey: halfOfKeys}, "1": {ID: "1", FirstKey: halfOfKeys, LastKey: lastKey},
		}}},
		Plan: planOf(map[string]string{"0": "a", "1": "b"}), Leases: map[model.LeaseKey]model.Lease{}, CheckEvery: time.Second,
	}
	s.setLease("0", "a", model.Progress{})
	s.setLease("1", "b", model.Progress{})
	return s
}

func (s *Snapshot) setLease(shardID, owner string, p model.Progress) {
	s.Leases[key(shardID)] = model.Lease{LeaseKey: key(shardID), Owner: owner, Epoch: 1, Progress: p}
}

func (s *Snapshot) editListing(edit func(*model.Listing)) {
	listing := s.Listings["orders"]
	listing.Shards = maps.Clone(listing.Shards)
	edit(&listing)
	listing.Version++
	s.Listings["orders"] = listing
}

// split gives shard 0 a child, 2.
func (s *Snapshot) split() {
	s.editListing(func(l *model.Listing) {
		l.Shards["2"] = model.Shard{ID: "2", Parents: []string{"0"}, FirstKey: "0", LastKey: halfOfKeys}
	})
}

// expire is for shard 0.
func (s *Snapshot) expire() {
	s.editListing(func(l *model.Listing) { delete(l.Shards, "0"); l.Missing["0"] = true })
}

// decide makes the first pass of a term, and another after the wait.
func decide(s *Snapshot, wait time.Duration) Decision {
	_, state := Review(*s, LeaderState{}, now)
	_, state = Review(*s, state, now.Add(wait))
	d, _ := Next(*s, state, now.Add(wait))
	return d
}

func TestWhoIsGivenWhichShard(t *testing.T) {
	type holders = map[string]string
	cannotRead := func(s *Snapshot) { s.Clients[1].CannotRead = []string{"orders"} }
	for name, c := range map[string]struct {
		change func(*Snapshot)
		wait   time.Duration
		want   holders
		noRoom int
	}{
		"nothing changed":         {func(*Snapshot) {}, 0, holders{"0": "a", "1": "b"}, 0},
		"a client is leaving":     {func(s *Snapshot) { s.Clients[1].Leaving = true }, 0, holders{"0": "a", "1": "a"}, 0},
		"a client is gone":        {func(s *Snapshot) { s.Clients = s.Clients[1:] }, 0, holders{"0": "b", "1": "b"}, 0},
		"no room":                 {func(s *Snapshot) { s.Clients, s.Clients[0].MaxShards = s.Clients[:1], 1 }, 0, holders{"0": "a", "1": ""}, 1},
		"another stream's reader": {func(s *Snapshot) { s.Clients[1].Streams = []string{"other"} }, 0, holders{"0": "a", "1": "a"}, 0},
		"declined by all": {func(s *Snapshot) {
			s.Clients[0].Declined, s.Clients[1].Declined = []string{"orders/1"}, []string{"orders/1"}
		}, 0, holders{"0": "a", "1": "b"}, 0},
		"declined, and its lease is another's": {func(s *Snapshot) {
			s.Clients = append(s.Clients, model.Client{ID: "c", ClientState: readsOrders}, model.Client{ID: "d", ClientState: readsOrders})
			s.Clients[2].Declined = []string{"orders/1"}
			s.Plan = planOf(holders{"0": "a", "1": "c"})
			s.setLease("1", "a", model.Progress{})
		}, 0, holders{"0": "b", "1": "a"}, 0},
		"cannot read, briefly": {cannotRead, time.Second, holders{"0": "a", "1": "b"}, 0},
		"cannot read, still":   {cannotRead, 2 * time.Second, holders{"0": "a", "1": "a"}, 0},
		"nobody can read": {func(s *Snapshot) {
			s.Clients[0].CannotRead, s.Clients[1].CannotRead = []string{"orders"}, []string{"orders"}
		}, time.Hour, holders{"0": "a", "1": "b"}, 0},
		"a child waits":      {(*Snapshot).split, 0, holders{"0": "a", "1": "b"}, 0},
		"its parent is done": {func(s *Snapshot) { s.split(); s.setLease("0", "", model.Progress{Finished: true}) }, 0, holders{"1": "b", "2": "a"}, 0},
		"its parent expired": {func(s *Snapshot) { s.split(); s.expire(); s.setLease("0", "", model.Progress{}) }, 0, holders{"1": "b", "2": "a"}, 0},
		"expired, but held":  {func(s *Snapshot) { s.split(); s.expire() }, 0, holders{"0": "a", "1": "b"}, 0},
		"merely not listed":  {func(s *Snapshot) { s.editListing(func(l *model.Listing) { delete(l.Shards, "1") }) }, 0, holders{"0": "a", "1": "b"}, 0},
		"not listed yet":     {func(s *Snapshot) { s.Listings["orders"] = model.Listing{} }, 0, holders{"0": "a", "1": "b"}, 0},
	} {
		s := settled()
		c.change(s)
		d := decide(s, c.wait)
		assert.Equal(t, c.want, d.Plan.Streams["orders"].Shards, name)
		assert.Equal(t, !maps.Equal(c.want, holders{"0": "a", "1": "b"}) || d.Plan.Streams["orders"].Closed["0"], d.Changed, name)
		assert.Len(t, d.NoRoom, c.noRoom, name)
	}
}

func TestWhenTheLeasesAreReadAgain(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Snapshot)
		due    bool
	}{
		"nothing changed":   {func(*Snapshot) {}, false},
		"a heartbeat":       {func(s *Snapshot) { s.Clients[0].Beat++ }, false},
		"a load":            {func(s *Snapshot) { s.Clients[0].Load = 5 }, false},
		"a finished shard":  {func(s *Snapshot) { s.Clients[0].Changes++ }, true},
		"a client leaves":   {func(s *Snapshot) { s.Clients[0].Leaving = true }, true},
		"a client is gone":  {func(s *Snapshot) { s.Clients = s.Clients[1:] }, true},
		"a shard is listed": {(*Snapshot).split, true},
	} {
		s := settled()
		due, state := Review(*s, LeaderState{}, now)
		assert.True(t, due, "a term starts with a plan")
		_, state = Next(*s, state, now)
		c.change(s)
		due, _ = Review(*s, state, now.Add(time.Hour))
		assert.Equal(t, c.due, due, name)
	}
}

func TestTheLeasesAreReadUntilThatOfAnExpiredShardIsFree(t *testing.T) {
	s := settled()
	s.split()
	s.expire()
	s.Plan = planOf(map[string]string{"1": "b"})
	_, state := Next(*s, LeaderState{}, now)
	due, state := Review(*s, state, now)
	assert.True(t, due, "its owner does not announce the release")

	s.setLease("0", "", model.Progress{})
	d, state := Next(*s, state, now)
	assert.Contains(t, d.Plan.Streams["orders"].Shards, "2")
	due, _ = Review(*s, state, now)
	assert.False(t, due)
}

func TestHowFarAStreamHasBeenRead(t *testing.T) {
	early, late := now.Add(-time.Hour), now.Add(-time.Minute)
	for name, c := range map[string]struct {
		change func(*Snapshot)
		want   time.Time
	}{
		"as far as its slowest shard": {func(*Snapshot) {}, early},
		"a shard has no lease":        {func(s *Snapshot) { delete(s.Leases, key("1")) }, time.Time{}},
		"nobody has a stop":           {func(s *Snapshot) { s.Clients[0].StopAt = time.Time{} }, time.Time{}},
		"a shard is not listed":       {func(s *Snapshot) { s.editListing(func(l *model.Listing) { delete(l.Shards, "1") }) }, time.Time{}},
	} {
		s := settled()
		s.Clients[0].StopAt = now
		s.setLease("0", "a", model.Progress{Place: model.Place{ReadUntil: early}})
		s.setLease("1", "b", model.Progress{Place: model.Place{ReadUntil: late}})
		c.change(s)
		assert.Equal(t, c.want, decide(s, 0).Plan.Streams["orders"].ReadUntil, name)
	}
}

func TestWhichLeasesAreDeletedAndWhichAreGaps(t *testing.T) {
	for name, c := range map[string]struct {
		change        func(*Snapshot)
		deleted, gaps int
	}{
		"all listed":             {func(*Snapshot) {}, 0, 0},
		"finished, then expired": {func(s *Snapshot) { s.expire(); s.setLease("0", "", model.Progress{Finished: true}) }, 1, 0},
		"expired unfinished":     {func(s *Snapshot) { s.expire(); s.setLease("0", "gone", model.Progress{}) }, 1, 1},
		"expired, but held":      {func(s *Snapshot) { s.expire() }, 0, 0},
		"merely not listed": {func(s *Snapshot) {
			s.editListing(func(l *model.Listing) { delete(l.Shards, "0") })
			s.setLease("0", "", model.Progress{})
		}, 0, 0},
		"of an earlier stream": {func(s *Snapshot) {
			old := model.LeaseKey{StreamID: orders.ARN + "@1", ShardID: "0"}
			s.Leases[old] = model.Lease{LeaseKey: old}
		}, 1, 0},
		"the start has expired": {func(s *Snapshot) {
			s.editListing(func(l *model.Listing) { l.Stream.Start = now.Add(-25 * time.Hour) })
		}, 0, 2},
		"the start has expired, and one holder reports that itself": {func(s *Snapshot) {
			s.editListing(func(l *model.Listing) { l.Stream.Start = now.Add(-25 * time.Hour) })
			s.Clients[0].Revision = model.Revision
		}, 0, 1},
		"the first read is late": {func(s *Snapshot) {
			s.editListing(func(l *model.Listing) { l.At = now.Add(time.Hour) })
		}, 0, 2},
	} {
		s := settled()
		c.change(s)
		d := decide(s, 0)
		assert.Len(t, d.Delete, c.deleted, name)
		assert.Len(t, d.Gaps, c.gaps, name)
	}
}

var readsOrders = model.ClientState{Streams: []string{"orders"}}

func TestAnUnlistedShardIsClosedIfOthersHaveAllTheKeys(t *testing.T) {
	for _, whole := range []bool{true, false} {
		s := settled()
		s.editListing(func(l *model.Listing) {
			if l.Shards["expired"], l.Present = (model.Shard{ID: "expired"}), map[string]bool{"expired": true}; !whole {
				delete(l.Shards, "1")
			}
		})
		decision, _ := Next(*s, LeaderState{}, now)
		assert.Equal(t, whole, decision.Plan.Streams["orders"].Closed["expired"])
	}
}

func TestAStreamIsNotIncompleteWhileAShardWithUnknownKeysIsRead(t *testing.T) {
	for name, c := range map[string]struct {
		shard      model.Shard
		incomplete bool
	}{
		"a shard is missing":                       {model.Shard{}, true},
		"Kinesis answers for it, and lists it not": {model.Shard{ID: "1"}, false},
	} {
		s := settled()
		s.Plan = model.Plan{}
		s.editListing(func(l *model.Listing) {
			delete(l.Shards, "1")
			if c.shard.ID != "" {
				l.Shards["1"] = c.shard
			}
		})
		decision, _ := Next(*s, LeaderState{}, now)
		assert.Equal(t, c.incomplete, decision.Incomplete["orders"] != nil, name)
	}
}
