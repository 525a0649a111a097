package main

import (
	"context"
	"fmt"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/screen"
)

const whenHelp = `WHEN is oldest, latest, a time with its zone (2026-03-01T14:00:00Z), a date
(2026-03-01, meaning midnight UTC), Unix seconds (@1772373600) or an age
("2h ago"), by Kinesis's clock.`

const recordHelp = `With one --shard it may be at:SEQUENCE or after:SEQUENCE. /INDEX after the
number names a record inside a KPL aggregate; without it, that is the first.`

const sinkHelp = `An application with a sink (WithSinkCheckpoints) resumes where the sink says, so
it is refused. --table-only changes the table all the same.`

// change is what reset and import share: show a plan, and apply it if told to.
type change struct {
	app   *operate.App
	title string
	yes   bool
	plan  func() (*operate.Plan, error)
	// ready, if set, is a further condition for applying the plan.
	ready func() error
}

func (c *cli) carryOut(ctx context.Context, ch change) error {
	plan, err := ch.plan()
	if err != nil {
		return err
	}
	var silent []model.Client
	if ch.yes && !plan.Empty() && plan.Objection == nil {
		if silent, err = ch.app.AwaitSilence(ctx); err == nil && ch.ready != nil {
			err = ch.ready()
		}
		if err == nil {
			plan, err = ch.plan() // positions may have moved during the waits
		}
		if err != nil {
			return err
		}
	}

	var out screen.Screen
	out.Paragraph("", ch.title)
	rows := [][]string{{"SHARD", "NOW AT", "WILL BE AT", "ACTION"}}
	for _, step := range plan.Steps {
		before := place(step.Before)
		if step.Before.Epoch == 0 {
			before = "-"
		}
		rows = append(rows, []string{step.Before.ShardID, before, place(step.After), string(step.Action)})
	}
	out.Table(rows)
	if len(plan.Disagreements) > 0 {
		rows = [][]string{{"SHARD", "KINLEASE AT", "OLD TABLE AT", "KINLEASE IS"}}
		for _, d := range plan.Disagreements {
			rows = append(rows, []string{d.Ours.ShardID, place(d.Ours), place(d.Theirs), string(d.Lead)})
		}
		out.Table(rows)
	}
	out.List("* ", plan.Notes)
	switch {
	case plan.Objection != nil:
		out.List("", []string{"Nothing was changed. As it stands, --yes is refused."})
	case plan.Empty():
		out.List("", []string{"There is nothing to change."})
	case !ch.yes:
		out.List("", []string{"Nothing was changed. To apply this, stop the application and add --yes."})
	}
	if _, err := out.WriteTo(c.stdout); err != nil || !ch.yes {
		return err
	} else if plan.Objection != nil || plan.Empty() {
		return plan.Objection
	}
	if err := ch.app.Apply(ctx, plan, silent); err != nil {
		return err
	}
	_, err = fmt.Fprintf(c.stdout, "\nChanged %s. Clients may start now.\n", screen.Count(plan.Moves(), "shard"))
	return err
}

func place(lease model.Lease) string {
	standing := operate.Standing(lease)
	switch at := standing.Checkpoint; {
	case lease.Finished:
		return "finished"
	case at.IsZero():
		return operate.Stamp(standing.Start)
	case at.Arrival.IsZero():
		return screen.Shorten(at.Sequence, 20)
	default:
		return operate.Stamp(at.Arrival)
	}
}
