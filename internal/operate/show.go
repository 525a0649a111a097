package operate

import (
	"fmt"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate/screen"
)

// This file says what a plan would do, for people.

// Show writes the plan's steps and notes.
func (p *Plan) Show(out *screen.Screen) {
	out.Paragraph("", p.title)
	rows := [][]string{{"SHARD", "NOW AT", "WILL BE AT", "ACTION"}}
	for _, step := range p.Steps {
		before := place(step.Before)
		if step.Before.Epoch == 0 {
			before = "-"
		}
		rows = append(rows, []string{step.Before.ShardID, before, place(step.After), string(step.Action)})
	}
	if len(p.Steps) > 0 {
		out.Table(rows)
	}
	if len(p.Disagreements) > 0 {
		rows = [][]string{{"SHARD", "KINLEASE AT", "OLD TABLE AT", "KINLEASE IS"}}
		for _, d := range p.Disagreements {
			rows = append(rows, []string{d.Ours.ShardID, place(d.Ours), place(d.Theirs), string(d.Lead)})
		}
		out.Table(rows)
	}
	out.List("* ", p.Notes)
	if p.Objection == nil && p.Empty() {
		out.List("", []string{"There is nothing to change."})
	}
}

func place(lease model.Lease) string {
	standing := Standing(lease)
	at := standing.Checkpoint
	switch {
	case lease.Finished:
		return "finished"
	case at.IsZero():
		return Stamp(standing.Start)
	case at.Arrival.IsZero():
		return screen.Shorten(at.Sequence, 20)
	}
	return Stamp(at.Arrival)
}

// Show writes the record and the notes.
func (p *SkipPlan) Show(out *screen.Screen) {
	out.Paragraph("", p.title)
	out.List("* ", p.Notes)
	switch {
	case p.Expired:
		out.List("", []string{"The record has expired, so it no longer stops the shard. There is nothing to change."})
	case p.Passed:
		out.List("", []string{"The shard is already past this record. There is nothing to change."})
	}
}

// DescribeShards names a few of a stream's shards or, with none, the stream.
func DescribeShards(stream string, ids []string) string {
	if len(ids) == 0 {
		return fmt.Sprintf("all of stream %q", stream)
	}
	return fmt.Sprintf("%s of stream %q", some(ids), stream)
}
