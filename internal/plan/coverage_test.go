package plan

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
)

func TestWhichShardsNobodyVouchesFor(t *testing.T) {
	for name, c := range map[string]struct {
		row   model.Client // of b, which is given shard 1, a minute later
		waits int
	}{
		"it beats":                 {model.Client{Beat: 2, ClientState: model.ClientState{PlanSeen: 7}}, 0},
		"it is silent":             {model.Client{Beat: 1, ClientState: model.ClientState{PlanSeen: 7}}, 1},
		"it has not seen the plan": {model.Client{Beat: 2, ClientState: model.ClientState{PlanSeen: 6}}, 1},
		"it has not read the shard": {model.Client{Beat: 2, ClientState: model.ClientState{
			PlanSeen: 7, Progress: model.ClientProgress{Unproven: []string{"orders/1"}},
		}}, 1},
	} {
		var coverage Coverage
		p := planOf(map[string]string{"1": "b"})
		coverage.Begin(p, now)
		coverage.Waits(p, []model.Client{{ID: "b", Beat: 1}}, time.Second, now)
		c.row.ID = "b"
		assert.Len(t, coverage.Waits(p, []model.Client{c.row}, time.Second, now.Add(time.Minute)), c.waits, name)
	}
}

func TestWhoIsToldToReadAPlanAtOnce(t *testing.T) {
	before, next := planOf(map[string]string{"0": "a", "1": "b"}), planOf(map[string]string{"0": "a", "1": "c"})
	next.Version++
	for name, c := range map[string]struct {
		announced int64
		clients   int
		want      []string // none for all
	}{
		"a small fleet":            {7, SmallFleet, nil},
		"a large fleet":            {7, 100, []string{"b", "c"}},
		"after an unannounced one": {6, 100, nil},
	} {
		row := Announcement(model.Leader{PlanVersion: c.announced}, before, next, c.clients)
		assert.Equal(t, c.want, row.Affected, name)
		assert.Equal(t, next.Version, row.PlanVersion, name)
	}
}

func TestAnOldOwnerVouchesOnlyUntilItsSuccessorHasSeenThePlan(t *testing.T) {
	for seen, waits := range map[int64]int{6: 0, 7: 1} {
		var coverage Coverage
		p := planOf(map[string]string{"1": "b"})
		coverage.Decided(Decision{Plan: p}, map[model.LeaseKey]model.Lease{key("1"): {Owner: "a"}}, now)
		coverage.Waits(p, []model.Client{{ID: "a"}, {ID: "b"}}, time.Second, now)
		later := []model.Client{{ID: "a", Beat: 1}, {ID: "b", ClientState: model.ClientState{PlanSeen: seen}}}
		assert.Len(t, coverage.Waits(p, later, time.Second, now.Add(time.Minute)), waits, "it has seen %d", seen)
	}
}

func TestAChildTakesOverTheWaitOfAParentThatExpiredUnread(t *testing.T) {
	for finished, since := range map[bool]time.Time{false: now, true: now.Add(30 * time.Second)} {
		var coverage Coverage
		children, replanned := planOf(map[string]string{"1": "b"}), now.Add(30*time.Second)
		coverage.Decided(Decision{Plan: planOf(map[string]string{"0": "b"})}, nil, now)
		coverage.Decided(Decision{Plan: children}, map[model.LeaseKey]model.Lease{key("0"): {Progress: model.Progress{Finished: finished}}}, replanned)
		assert.Empty(t, coverage.Waits(children, nil, time.Second, replanned), "its client has had no time yet")
		if waits := coverage.Waits(children, nil, time.Second, replanned.Add(time.Second)); assert.Len(t, waits, 1) {
			assert.Equal(t, since, waits[0].Since, "finished: %t", finished)
		}
	}
}

func TestAShardWithoutRoomIsNotTimedWhileItsOwnerDrains(t *testing.T) {
	var coverage Coverage
	p, owner := planOf(map[string]string{"1": "a"}), []model.Client{{ID: "a", DrainTimeout: time.Minute}}
	coverage.Begin(p, now)
	p = planOf(map[string]string{"1": ""})
	coverage.Decided(Decision{Plan: p, NoRoom: map[model.LeaseKey]bool{key("1"): true}}, map[model.LeaseKey]model.Lease{key("1"): {Owner: "a"}}, now)
	assert.Empty(t, coverage.Waits(p, owner, time.Second, now.Add(50*time.Second)))
	assert.Len(t, coverage.Waits(p, owner, time.Second, now.Add(70*time.Second)), 1)
}
