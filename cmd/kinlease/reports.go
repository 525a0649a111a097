package main

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate"
)

// This file has what reset and skip print with --json.

type resetReport struct {
	App     string       `json:"app"`
	Stream  string       `json:"stream"`
	Applied bool         `json:"applied"`
	Changes int          `json:"changes"` // the shards whose action is not "keep"
	Shards  []stepReport `json:"shards"`
	Notes   []string     `json:"notes"`
}

type stepReport struct {
	ID     string         `json:"id"`
	Action operate.Action `json:"action"`
	From   placeReport    `json:"from"`
	To     placeReport    `json:"to"`
}

// placeReport has Finished, or Start, or the last record consumed.
type placeReport struct {
	Finished bool      `json:"finished,omitempty"`
	Start    string    `json:"start,omitempty"`
	Sequence string    `json:"sequence_number,omitempty"`
	Sub      int       `json:"sub_sequence_number,omitempty"`
	Arrival  time.Time `json:"arrival,omitzero"`
}

func newResetReport(ch change, plan *operate.Plan, applied bool) resetReport {
	report := resetReport{
		App: ch.app.Name, Stream: ch.stream.Name, Applied: applied, Changes: plan.Moves(),
		Shards: []stepReport{}, Notes: append([]string{}, plan.Notes...),
	}
	for _, step := range plan.Steps {
		report.Shards = append(report.Shards, stepReport{
			ID: step.Before.ShardID, Action: step.Action,
			From: newPlaceReport(step.Before), To: newPlaceReport(step.After),
		})
	}
	return report
}

func newPlaceReport(lease model.Lease) placeReport {
	standing := operate.Standing(lease)
	at := standing.Checkpoint
	switch {
	case lease.Finished:
		return placeReport{Finished: true}
	case !at.IsZero():
		return placeReport{Sequence: at.Sequence, Sub: at.Sub, Arrival: at.Arrival.UTC()}
	case standing.Start.IsZero():
		return placeReport{Start: "oldest"}
	}
	return placeReport{Start: standing.Start.UTC().Format(time.RFC3339Nano)}
}

type skipReport struct {
	App     string `json:"app"`
	Stream  string `json:"stream"`
	Shard   string `json:"shard"`
	Record  string `json:"record"`
	Applied bool   `json:"applied"`
	Passed  bool   `json:"already_passed"`
	Expired bool   `json:"expired"`
	// Holder names a client that has the lease.
	Holder string   `json:"holder,omitempty"`
	Notes  []string `json:"notes"`
}

func newSkipReport(ch change, plan *operate.SkipPlan) skipReport {
	return skipReport{
		App: ch.app.Name, Stream: ch.stream.Name, Shard: plan.ShardID, Record: plan.Record.String(),
		Passed: plan.Passed, Expired: plan.Expired, Notes: append([]string{}, plan.Notes...),
	}
}
