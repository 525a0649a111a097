package kinesis

import (
	"time"

	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// gapFinder notices when records may have expired before they were read. Kinesis
// moves such a reader up to the oldest record, and does not say so.
type gapFinder struct {
	// known is a time before which nothing is unread; zero while the shard has never been read.
	known time.Time
	// owed and opened stand in for it until then.
	owed, opened time.Time
	// unverified means that only seeing the checkpoint's own record would show that it has not expired.
	unverified bool

	found   *source.GapError // not yet reported
	foundAt time.Time
}

func newGapFinder(spec source.ReadSpec, now time.Time) gapFinder {
	known := model.Later(spec.Checkpoint.Arrival, spec.ReadUntil)
	return gapFinder{known: known, owed: spec.OwedSince, opened: now, unverified: known.IsZero() && !spec.Checkpoint.IsZero()}
}

// check notes a gap if the position is older than the retention.
func (g *gapFinder) check(retention time.Duration, now time.Time) {
	since := g.known
	switch {
	case !since.IsZero():
	case g.owed.IsZero() || source.Expired(g.owed, retention, g.opened): // the leader judges the time before the claim
		since = g.opened
	default:
		since = g.owed
	}
	if source.Expired(since, retention, now) && now.Sub(g.foundAt) > gapSpacing {
		g.found, g.foundAt, g.unverified = &source.GapError{Since: since, Retention: retention}, now, false
	}
}

// verify looks for the checkpoint's record in the first reply that has any, or that reaches the tip.
func (g *gapFinder) verify(r reply.Reply, checkpoint model.Checkpoint) {
	if !g.unverified || len(r.Records) == 0 && r.MillisBehind > 0 && r.NextIterator != "" {
		return
	}
	g.unverified = false
	if g.foundAt.IsZero() && (len(r.Records) == 0 || model.CompareSequences(r.Records[0].Sequence, checkpoint.Sequence) > 0) {
		g.found = &source.GapError{}
	}
}

// passed notes how far a reply has brought the reader.
func (g *gapFinder) passed(r reply.Reply, madeAfter time.Time) {
	reached := madeAfter.Add(-time.Duration(r.MillisBehind) * time.Millisecond)
	if n := len(r.Records); n > 0 {
		g.known = model.Later(g.known, model.Later(reached, r.Records[n-1].Arrival))
	} else if !g.known.IsZero() || r.MillisBehind == 0 { // a first read may begin a whole retention behind
		g.known = model.Later(g.known, reached)
	}
}

func (g *gapFinder) take() (gap *source.GapError) {
	gap, g.found = g.found, nil
	return gap
}
