package plan

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
)

func (s *Snapshot) pause(shardIDs ...string) {
	paused := model.StreamPauses{StreamID: orders.ID(), Pauses: []model.Pause{{Shards: shardIDs}}}
	s.Pauses = model.Pauses{Version: s.Pauses.Version + 1, Streams: map[string]model.StreamPauses{"orders": paused}}
}

func TestAPausedShardKeepsItsSeat(t *testing.T) {
	s := settled()
	s.pause("1")
	d, _ := Next(*s, LeaderState{}, now)
	planned := d.Plan.Streams["orders"]
	assert.Equal(t, map[string]string{"0": "a", "1": ""}, planned.Shards)
	assert.Equal(t, map[string]string{"1": "b"}, planned.Seats)
	assert.Empty(t, d.NoRoom)
	assert.Equal(t, s.Pauses.Version, d.Plan.PausesVersion)
}

func TestALeaderWithoutAListingKeepsAPauseAndCallsItNoStall(t *testing.T) {
	s := settled()
	s.setLease("1", "", model.Progress{Place: model.Place{ReadUntil: now}})
	s.pause()
	d, _ := Next(*s, LeaderState{}, now)
	s.Plan = d.Plan
	s.Listings = map[string]model.Listing{"orders": {}}

	d, _ = Next(*s, LeaderState{}, now)
	assert.Len(t, d.Paused, 2)

	s.Leases = nil // no shard is known to have been read
	d, _ = Next(*s, LeaderState{}, now)
	assert.Empty(t, d.Incomplete)
}

// A reset may have reopened the shard's parent, which only a listing would show.
func TestALeaderWithoutAListingDoesNotResumeAShard(t *testing.T) {
	s := settled()
	s.setLease("1", "", model.Progress{Place: model.Place{ReadUntil: now}})
	s.pause("1")
	d, _ := Next(*s, LeaderState{}, now)
	s.Plan = d.Plan
	s.Pauses = model.Pauses{Version: 2}
	s.Listings = map[string]model.Listing{"orders": {}}

	d, _ = Next(*s, LeaderState{}, now)

	assert.Equal(t, map[string]string{"0": "a"}, d.Plan.Streams["orders"].Shards)
	assert.Equal(t, map[string]string{"1": "b"}, d.Plan.Streams["orders"].Seats)
}

func TestAClientThatDrainsManyShardsNamesTheirStream(t *testing.T) {
	p := planOf(map[string]string{})
	p.PausesVersion = 1
	held := Held{ClientID: "a", Running: map[model.LeaseKey]Running{}}
	for i := range maxDraining {
		held.Running[key(fmt.Sprint(i))] = Running{Stream: "orders"}
	}
	assert.Len(t, Reconcile(p, held, now).Draining, maxDraining)
	held.Running[key("one more")] = Running{Stream: "orders"}
	assert.Equal(t, []string{"orders/"}, Reconcile(p, held, now).Draining)
}

// Client a has three shards that the reset does not concern, and b the three children of the shard that is reopened.
func TestShardsThatWaitForAReopenedParentKeepTheirSeats(t *testing.T) {
	s := settled()
	before := planOf(map[string]string{})
	planned := before.Streams["orders"]
	planned.Seats = map[string]string{}
	s.editListing(func(l *model.Listing) {
		for _, id := range []string{"2", "3"} {
			l.Shards[id] = model.Shard{ID: id}
		}
		for _, id := range []string{"4", "5", "6"} {
			l.Shards[id] = model.Shard{ID: id, Parents: []string{"1"}}
			planned.Seats[id] = "b"
		}
	})
	for _, id := range []string{"0", "2", "3"} {
		planned.Shards[id] = "a"
		s.setLease(id, "a", model.Progress{})
	}
	before.Streams["orders"] = planned
	s.Plan = before

	d, _ := Next(*s, LeaderState{}, now)

	assert.Equal(t, map[string]string{"0": "a", "1": "b", "2": "a", "3": "a"}, d.Plan.Streams["orders"].Shards)
	assert.Equal(t, planned.Seats, d.Plan.Streams["orders"].Seats)
}
