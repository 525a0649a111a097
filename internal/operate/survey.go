package operate

import (
	"context"
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// This file says from when records are owed to the positions that a reset or an import writes.

// These bound the search for the records that follow them. What is left is crossed by the first client.
// With the pause that follows it, the reset of a running fleet stays under 15 s.
const surveyLimit, liveSurveyLimit = 15 * time.Second, 8 * time.Second

func beginsAtOldest(lease model.Lease) bool {
	return !lease.Finished && lease.Checkpoint.IsZero() && lease.Start.IsZero()
}

// oweFromNow has each shard that is moved to its oldest record owed what the stream holds now. What
// has expired by now is then no gap, and what expires before a client reads it is one.
func (p *Plan) oweFromNow() {
	now := p.stream.Clock().Now().Truncate(time.Millisecond)
	horizon := position.RetentionOf(p.rows.current).Horizon(now)
	owedFrom := position.OwedFromOldest(horizon, now)
	expiring := false
	for i := range p.Steps {
		step := &p.Steps[i]
		if step.Action == Keep || !beginsAtOldest(step.After) {
			continue
		}
		step.After.Scanned = owedFrom
		expiring = p.stream.identity.Created.Before(owedFrom)
		if expiring && !p.hasSink { // a sink is still owed what has expired, which a quiet stretch would hide
			p.surveyed = append(p.surveyed, step)
		}
	}
	if expiring {
		p.note("The oldest records are about to expire. If any may have before they are read, clients report a possible gap.")
	}
}

// survey stores with a position the quiet stretch that follows it. No client then has
// to cross that stretch, or takes its expiry for a gap. It is only an aid, so it never fails.
func (a *App) survey(ctx context.Context, p *Plan, running bool) {
	limit := surveyLimit
	if running {
		limit = liveSurveyLimit
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	done, told := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(told)
		select {
		case <-done:
		case <-time.After(explainAfter):
			a.Progress(fmt.Sprintf("Looking for the next record of quiet shards, for up to %s.", limit))
		}
	}()
	_ = inParallelUpTo(ctx, parallelLookouts, p.surveyed, func(ctx context.Context, step *Step) error {
		from := p.lookout(step.After)
		found, _ := p.stream.next(ctx, from)
		if !found.gap { // or the first client would not report it
			step.After.Place = from.After(found.quiet).Place
		}
		return nil
	})
	close(done)
	<-told
}

// keepSurvey takes over what was found for an earlier plan, so that no shard is kept paused for a survey.
func (p *Plan) keepSurvey(earlier *Plan) {
	found := map[string]model.Lease{}
	for _, step := range earlier.surveyed {
		found[step.After.ShardID] = step.After
	}
	for _, step := range p.surveyed {
		surveyed, known := found[step.After.ShardID]
		further := position.Seen(surveyed.Place).After(position.Seen(step.After.Place))
		if known && further && dynamo.SamePlace(surveyed, step.After) {
			step.After.Place = surveyed.Place
		}
	}
}

// lookout takes a lease of a Step.
func (p *Plan) lookout(lease model.Lease) lookout {
	return lookout{shardID: lease.ShardID, Account: Standing(lease), retention: position.RetentionOf(p.rows.current)}
}
