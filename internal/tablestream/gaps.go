package tablestream

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// emptyPageSpan is how much of a shard's time an empty page is taken to cross, beside the time since the
	// page before. It only decides whether a quiet shard's old position is reported as a gap.
	emptyPageSpan = time.Minute
	// maxWitnessPages is how many empty pages may come before the record that would show that nothing is gone.
	maxWitnessPages = 64
)

// gapFinder notices when records may have been trimmed before they were read. Its times are by the service's clock.
type gapFinder struct {
	retention position.Retention // zero for a reader that looks for no gaps
	// owedSince is a time before which nothing seems unread; zero if the checkpoint's age is unknown.
	owedSince time.Time
	lastPage  time.Time
	// witnessPages is how many more pages may be empty while the checkpoint's record is looked for; 0 if it is not.
	witnessPages int
	// reported keeps one loss from being reported again before a record has been read.
	reported bool
	found    *source.GapError
}

func (g *gapFinder) isAtRisk(now time.Time) bool {
	return g.retention.Risk(g.owedSince, now) != position.Safe
}

func (g *gapFinder) wantsWitness() bool { return g.witnessPages > 0 }

// opening judges the stretch that a new iterator will cross.
func (g *gapFinder) opening(last model.Checkpoint, now time.Time) {
	switch {
	case !g.isAtRisk(now), g.wantsWitness():
	case last.IsZero():
		g.report(false, now)
	default:
		g.witnessPages = maxWitnessPages
	}
}

// refused is for a place that the service will not read from. That is no gap if what came before the place
// was due to expire, and nothing after it was. before is the age of the last record, or without one of the stream.
func (g *gapFinder) refused(trimmed bool, before, now time.Time) {
	wasDue := before.IsZero() || g.retention.Risk(before, now) == position.Expired
	switch {
	case g.retention.Period == 0, wasDue && !g.isAtRisk(now):
	case trimmed:
		g.report(true, now)
	default:
		g.witnessPages = maxWitnessPages
	}
}

// passed takes in a reply, and the last record before it.
func (g *gapFinder) passed(r reply, last model.Checkpoint, now time.Time) {
	elapsed := time.Duration(0)
	if !g.lastPage.IsZero() {
		elapsed = max(0, now.Sub(g.lastPage))
	}
	g.lastPage = now
	if g.wantsWitness() {
		g.lookForWitness(r, last, now)
	}
	switch {
	case len(r.records) > 0:
		newest := r.records[len(r.records)-1]
		g.owedSince = model.Later(g.owedSince, newest.Arrival)
		g.reported = g.reported && model.CompareSequences(newest.Sequence, last.Sequence) <= 0
	case !g.wantsWitness() && !g.owedSince.IsZero():
		crossed := model.Earlier(now, g.owedSince.Add(elapsed+emptyPageSpan))
		g.owedSince = model.Later(g.owedSince, crossed)
	}
}

func (g *gapFinder) lookForWitness(r reply, last model.Checkpoint, now time.Time) {
	g.witnessPages--
	switch {
	case len(r.records) > 0 && model.CompareSequences(r.records[0].Sequence, last.Sequence) <= 0:
		g.witnessPages = 0
	case len(r.records) > 0, r.nextIterator == "", g.witnessPages == 0:
		g.report(false, now)
	}
}

func (g *gapFinder) report(trimmed bool, now time.Time) {
	gap := &source.GapError{Since: g.owedSince, Trimmed: trimmed}
	if g.retention.Risk(g.owedSince, now) == position.Expired {
		gap.Retention = g.retention.Period
	}
	if !g.reported || gap.Retention > 0 {
		g.found = gap
	}
	g.reported = true
	g.witnessPages = 0
	g.owedSince = model.Later(g.owedSince, position.OwedFromOldest(g.retention.Horizon(now), now))
}

// scanned returns how far the shard seems to be read, if that may be stored.
func (g *gapFinder) scanned() time.Time {
	if g.wantsWitness() {
		return time.Time{}
	}
	return g.owedSince.Truncate(time.Millisecond)
}

func (g *gapFinder) take() (gap *source.GapError) {
	gap, g.found = g.found, nil
	return gap
}
