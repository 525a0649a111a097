package dynamo

import (
	"cmp"
	"context"

	"github.com/kinlease/kinlease/internal/model"
)

// Leader reads the leader row.
func (s *Store) Leader(ctx context.Context) (model.Leader, error) {
	row, err := s.clients.get(ctx, leaderID)
	if err != nil {
		return model.Leader{}, err
	}
	return s.decodeLeader(row)
}

// Elect makes id the leader if the term is still the one seen, and returns the
// row as it then stands, whoever holds it. The new term is above the given one too,
// which matters once the row has been deleted or restored.
func (s *Store) Elect(ctx context.Context, id string, seen model.Leader, above int64) (model.Leader, error) {
	e := expression{returns: wholeRow}
	e.stamp("leader")
	e.set("holder", text(id))
	e.set("term", number(max(seen.Term, above)+1))
	e.requireCounter("term", seen.Term)
	row, err := s.clients.update(ctx, leaderID, &e)
	if refused(err) {
		return s.Leader(ctx)
	} else if err != nil {
		return model.Leader{}, err
	}
	return s.decodeLeader(row)
}

// Resign empties the leader's seat, if the term is still current.
func (s *Store) Resign(ctx context.Context, term int64) error {
	var e expression
	e.remove("holder")
	e.require("term", "=", number(term))
	_, err := s.clients.update(ctx, leaderID, &e)
	return unlessRefused(err)
}

// Announce tells followers of a plan, if the term is still current. The version
// never goes back, even if an earlier announcement lands late.
func (s *Store) Announce(ctx context.Context, seen, next model.Leader) error {
	var e expression
	e.set("plan_version", number(next.PlanVersion))
	e.setIf(next.FleetSize > 0, "fleet_size", number(int64(next.FleetSize)))
	e.setIf(len(next.Affected) > 0, "affected", texts(next.Affected))
	e.setIf(len(next.Affected) > 0, "affected_in", number(next.PlanVersion))
	e.setIf(len(next.Affected) > 0, "affected_since", number(next.AffectedSince))
	e.require("term", "=", number(seen.Term))
	e.requireCounter("plan_version", seen.PlanVersion)
	_, err := s.clients.update(ctx, leaderID, &e)
	return unlessRefused(err)
}

func (s *Store) decodeLeader(row item) (model.Leader, error) {
	f := s.clients.fields(row)
	leader := model.Leader{
		Holder: f.text("holder"), Term: f.number("term"), PlanVersion: f.number("plan_version"), FleetSize: int(f.number("fleet_size")),
	}
	if f.number("affected_in") == leader.PlanVersion { // an earlier release leaves the list as it is
		// A list without affected_since covers one version.
		leader.Affected, leader.AffectedSince = f.texts("affected"), cmp.Or(f.number("affected_since"), leader.PlanVersion-1)
	}
	return leader, *f.err
}
