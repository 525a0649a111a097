package kinesis

import (
	"time"

	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source"
)

// gapSpacing limits the reports of a reader that stays beyond the retention.
const gapSpacing = 10 * time.Minute

// gapFinder notices when records may have expired before they were read. Kinesis moves such a
// reader up to the oldest record, and does not say so. Package position judges; this gathers the evidence.
type gapFinder struct {
	// owedSince is a time before which nothing is unread; zero if the checkpoint's age is unknown.
	owedSince time.Time
	// settled is the retention's ExpiredBefore that has been judged already.
	settled time.Time
	// atWitness means that the next record to come is the oldest that could be a witness.
	atWitness bool

	// doubt is open while the reader crosses an empty stretch. It becomes the question once a
	// reply would move the position, and the reader must answer that before it passes the reply on.
	doubt, question *doubt

	found   *source.GapError // not yet reported
	foundAt time.Time
}

// doubt is a stretch of the shard that may have been trimmed before the reader came to it.
type doubt struct {
	risk    position.Risk
	since   time.Time
	after   model.Checkpoint
	witness position.Witness
}

// isWitness reports whether a record comes before the stretch, which therefore has not been trimmed.
func (d *doubt) isWitness(r reply.Record) bool {
	if !d.after.IsZero() {
		return model.CompareSequences(r.Sequence, d.after.Sequence) <= 0
	}
	return !r.Arrival.IsZero() && !r.Arrival.After(d.since)
}

// check judges the stretch that the reader is about to cross, which follows the checkpoint.
func (g *gapFinder) check(retention position.Retention, checkpoint model.Checkpoint, now time.Time) {
	if retention.ExpiredBefore.Equal(g.settled) {
		retention.ExpiredBefore = time.Time{}
	}
	risk := retention.Risk(g.owedSince, now)
	if risk == position.Expired && g.hasJustReported(now) { // looking for a witness would only spend the quota
		g.doubt = nil
		return
	}
	g.raise(risk, checkpoint)
	if risk == position.Unproved {
		g.settled = model.Later(g.settled, retention.ExpiredBefore)
	}
}

func (g *gapFinder) raise(risk position.Risk, checkpoint model.Checkpoint) {
	switch {
	case risk == position.Safe:
	case g.doubt == nil:
		g.doubt = &doubt{risk: risk, since: g.owedSince, after: checkpoint}
	default:
		g.doubt.risk = max(g.doubt.risk, risk)
	}
}

// refused is for a checkpoint that Kinesis will not read from. Unless the shard was
// quiet after the checkpoint's record, what followed that record may be gone with it.
func (g *gapFinder) refused(checkpoint model.Checkpoint) {
	if !g.owedSince.After(checkpoint.Arrival) {
		g.raise(position.Unproved, checkpoint)
	}
}

// look takes a reply's first record as a witness, if it is one.
func (g *gapFinder) look(r reply.Reply) {
	if g.doubt != nil && len(r.Records) > 0 && g.doubt.isWitness(r.Records[0]) {
		g.doubt = nil
	}
}

// passed notes how far a reply has brought the reader. It returns
// the time up to which an empty stretch has been crossed, if that may be stored.
func (g *gapFinder) passed(r reply.Reply, ended bool, retention position.Retention, madeAfter time.Time) (scanned time.Time) {
	crossing := len(r.Records) == 0 && r.MillisBehind > 0 && !ended
	if crossing && g.doubt != nil && g.doubt.risk == position.Expired { // a likely loss does not wait for the stretch
		g.question, g.doubt = g.doubt, nil
	}
	if !crossing {
		g.ask(r)
	}
	reached := madeAfter.Add(-time.Duration(r.MillisBehind)*time.Millisecond - retention.Margin())
	if n := len(r.Records); n > 0 {
		g.owedSince = model.Later(reached, r.Records[n-1].Arrival)
		return time.Time{}
	}
	g.owedSince = model.Later(g.owedSince, reached)
	if !crossing || g.doubt != nil {
		return time.Time{}
	}
	return reached.Truncate(time.Millisecond)
}

// ask turns the doubt into the question, unless a reply shows that it is not worth asking.
func (g *gapFinder) ask(r reply.Reply) {
	d, atWitness := g.doubt, g.atWitness
	g.doubt, g.atWitness = nil, false
	if d == nil {
		return
	}
	contiguous := len(r.Records) > 0 && r.Records[0].Arrival.Sub(d.since) <= position.LateMargin
	if d.risk == position.Unlikely && (contiguous || d.after.IsZero()) {
		return
	}
	if atWitness {
		d.witness = position.WitnessGone
	}
	g.question = d
}

// answer settles the question.
func (g *gapFinder) answer(witness position.Witness, retention position.Retention, now time.Time) {
	d := g.question
	g.question = nil
	if !retention.PossibleGap(d.risk, witness, d.after, now) || g.hasJustReported(now) {
		return
	}
	g.found = &source.GapError{Since: d.since}
	g.foundAt = now
	if retention.Risk(d.since, now) == position.Expired {
		g.found.Retention = retention.Period
	}
}

func (g *gapFinder) hasJustReported(now time.Time) bool { return now.Sub(g.foundAt) <= gapSpacing }

func (g *gapFinder) take() (gap *source.GapError) {
	gap, g.found = g.found, nil
	return gap
}
