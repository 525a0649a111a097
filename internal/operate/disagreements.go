package operate

import (
	"context"
	"fmt"
	"strings"

	"github.com/kinlease/kinlease/internal/model"
)

// Lead says where kinlease stands against the old application.
type Lead string

const (
	level  Lead = ""
	behind Lead = "behind"
	ahead  Lead = "ahead"      // and it has read everything in between
	gap    Lead = "ahead: gap" // it began after a record that the old application had not read
)

// Disagreement is a shard for which kinlease has another position than the old application.
type Disagreement struct {
	Ours, Theirs model.Lease
	Lead         Lead
}

// passed reports whether a lease's reader would not be given a record.
func passed(lease model.Lease, record model.Checkpoint) bool {
	switch {
	case record.IsZero():
		return false
	case lease.Finished:
		return true
	case Standing(lease).Checkpoint.IsZero():
		return beganAfter(lease, record)
	}
	return Standing(lease).Checkpoint.Covers(record)
}

func beganAfter(lease model.Lease, record model.Checkpoint) bool {
	return !record.Arrival.IsZero() && record.Arrival.Before(Standing(lease).Start)
}

// compare asks Kinesis what each side would read next, since a time and a checkpoint cannot be compared otherwise.
func (p *Plan) compare(ctx context.Context, d *Disagreement) error {
	ours, theirs := Standing(d.Ours).Checkpoint, d.Theirs.Checkpoint
	if !ours.IsZero() && !ours.Behind(theirs) && !theirs.Behind(ours) && !d.Ours.Finished {
		return nil
	}
	unread, err := p.nextOf(ctx, d.Theirs)
	if err != nil {
		return err
	}
	if passed(d.Ours, unread) {
		if d.Lead = ahead; beganAfter(d.Ours, unread) {
			d.Lead = gap
		}
		return nil
	}
	next, err := p.nextOf(ctx, d.Ours)
	if passed(d.Theirs, next) {
		d.Lead = behind
	}
	return err
}

// nextOf returns the record that a lease's reader would be given first, or zero if there is none.
func (p *Plan) nextOf(ctx context.Context, lease model.Lease) (model.Checkpoint, error) {
	if lease.Finished {
		return model.Checkpoint{}, nil
	}
	found, err := p.stream.next(ctx, p.lookout(lease))
	return found.record, err
}

// settleDisagreements decides the steps of the shards that have a position in kinlease.
func (p *Plan) settleDisagreements(ctx context.Context, in *Import) error {
	contested, all := map[*Step]*Disagreement{}, []*Disagreement(nil)
	for i := range p.Steps {
		if step := &p.Steps[i]; placed(step.Before) && step.Action != Keep {
			contested[step] = &Disagreement{Ours: step.Before, Theirs: step.After}
			all = append(all, contested[step])
		}
	}
	if err := inParallel(ctx, all, p.compare); err != nil {
		return err
	}
	for step, d := range contested {
		switch {
		case !in.Overwrite, d.Lead == level && step.Before.Owner == "": // an owner that is frozen could still write
			*step = p.step(step.Before.ShardID)
		case d.Lead == ahead, d.Lead == gap:
			step.Action = rewind
		case d.Lead == behind && step.Action != finish:
			step.Action = skip
		}
	}
	// An overwrite moves the stream's start first, after which nothing shows where kinlease began.
	startUnknown := strings.HasSuffix(p.rows.change.Command, overwriteFlag)
	leads := map[Lead][]string{}
	for _, d := range all {
		if d.Lead == ahead && startUnknown {
			d.Lead = gap
		}
		if d.Lead != level {
			p.Disagreements, leads[d.Lead] = append(p.Disagreements, *d), append(leads[d.Lead], d.Ours.ShardID)
		}
	}
	p.noteLeads(in, leads)
	return nil
}

func (p *Plan) noteLeads(in *Import, leads map[Lead][]string) {
	if in.Overwrite {
		if len(leads[ahead])+len(leads[gap]) > 0 {
			p.note("Where kinlease is ahead, it repeats what it has read since the old position.")
		}
		return
	}
	if ids := leads[gap]; len(ids) > 0 {
		p.note("There is a gap in %s: kinlease began after the old position, so the records in between are never delivered. "+
			"--overwrite takes the old positions, and --accept-gap gives those records up.", some(ids))
		p.Objection = fmt.Errorf("kinlease is ahead of the old application in %s, with a gap of records that neither has read, "+
			"so nothing was imported: add --overwrite to take the old positions, or --accept-gap to lose those records", some(ids))
	}
	if in.AcceptGaps {
		p.Objection = nil
	}
	if len(leads[ahead])+len(leads[behind]) > 0 {
		p.note("Shards that have a position in kinlease keep it, unless you add --overwrite. " +
			"One that is behind repeats what the old application has read.")
	}
}
