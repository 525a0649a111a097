package plan

import (
	"maps"
	"slices"

	"github.com/kinlease/kinlease/internal/model"
)

const (
	// SmallFleet is how many clients may all do at once what one of them needs to.
	SmallFleet = 12
	// maxAffected keeps the leader row, which every client reads in every check, to one read unit.
	maxAffected = 100
)

// Announcement returns the leader row that tells a fleet of the next plan.
func Announcement(row model.Leader, before, next model.Plan, clients int) model.Leader {
	if clients <= SmallFleet {
		row.FleetSize = 0
	} else if clients > row.FleetSize*3/2 || clients < row.FleetSize*2/3 { // not a write for every join
		row.FleetSize = clients
	}
	if next.Version == row.PlanVersion {
		return row
	}
	var ids []string
	if before.Version == row.PlanVersion && next.Version == before.Version+1 && row.FleetSize > 0 {
		ids = affected(before, next)
	}
	// The list grows while it fits, because plans can come faster than followers look.
	both := slices.Compact(slices.Sorted(slices.Values(slices.Concat(row.Affected, ids))))
	if len(row.Affected) > 0 && len(ids) > 0 && len(both) <= maxAffected {
		row.Affected = both
	} else {
		row.Affected = ids
		row.AffectedSince = before.Version
	}
	row.PlanVersion = next.Version
	return row
}

// affected returns nil if the change concerns too many clients to name.
func affected(before, next model.Plan) []string {
	sameStreams := maps.EqualFunc(before.Streams, next.Streams, model.StreamPlan.SameButForShards)
	if !sameStreams || before.PausesVersion != next.PausesVersion { // an operator waits to hear from every client
		return nil
	}
	ids := map[string]bool{}
	for name, a := range before.Streams {
		b := next.Streams[name]
		for _, shards := range []map[string]string{a.Shards, b.Shards} {
			for id := range shards {
				if a.Shards[id] != b.Shards[id] || a.Closed[id] != b.Closed[id] {
					ids[a.Shards[id]] = true
					ids[b.Shards[id]] = true
				}
			}
		}
	}
	delete(ids, "")
	if len(ids) > maxAffected {
		return nil
	}
	return slices.Sorted(maps.Keys(ids))
}
