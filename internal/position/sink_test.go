package position_test

import (
	"slices"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// search puts the questions of package sink, for one claim, to a sink that stores every record.
type search struct {
	*history
	inherited position.Inheritance
	forebears []model.Forebear
	waits     bool // for an ancestor
}

func (q *search) resume(s *shard) position.Account {
	lease := q.leases[s.id]
	answer := q.ask(s, lease)
	var ancestry position.SinkAncestry
	if answer.Checkpoint.IsZero() {
		ancestry.HasPosition = q.judgeAll(s.parents, lease.Forebears)
		ancestry.Inheritance = q.inherited
	}
	return position.OfSink(q.row, lease, answer, ancestry, q.now)
}

func (q *search) ask(s *shard, lease model.Lease) position.SinkAnswer {
	answer := s.checkpointAt(s.inSink)
	if q.keeper == byEcho {
		answer = position.Offered(lease)
	}
	if answer.IsZero() && position.ZeroIsAmbiguous(q.row, lease) && q.isListed(s) {
		return position.SinkAnswer{FollowsTable: q.keeper == byEcho}
	}
	return position.SinkAnswer{Checkpoint: model.Checkpoint{Sequence: answer.Sequence}}
}

// judgeAll reports whether the sink has a position in or before any of the shards.
func (q *search) judgeAll(parents []*shard, remembered []model.Forebear) (hasPosition bool) {
	for _, s := range q.shards {
		lease := q.leases[s.id]
		i := slices.IndexFunc(remembered, func(f model.Forebear) bool { return f.ShardID == s.id })
		if i >= 0 && lease.Epoch == 0 {
			lease.Finished = true
			lease.Last = remembered[i].Last
		}
		if i >= 0 || slices.Contains(parents, s) {
			hasPosition = q.judge(s, lease) || hasPosition
		}
	}
	return hasPosition
}

func (q *search) judge(s *shard, lease model.Lease) (hasPosition bool) {
	q.inherited = q.inherited.With(lease)
	answer := q.ask(s, lease)
	hasPosition = !answer.Checkpoint.IsZero()
	switch position.AsAncestor(q.row, lease) {
	case position.Unfinished:
		q.waits = true
		return false
	case position.Empty:
		return q.judgeAll(nil, lease.Forebears)
	case position.Finished:
		last := model.Checkpoint{Sequence: position.Current(lease).Checkpoint.Sequence}
		q.forebears = append(q.forebears, model.Forebear{ShardID: s.id, Last: last})
		if !answer.Checkpoint.Covers(last) {
			q.readAgain(s, lease, answer)
		}
		return hasPosition
	}
	if answer.FollowsTable {
		return false
	}
	if !hasPosition {
		var parents []*shard
		if q.isListed(s) {
			parents = s.parents
		}
		hasPosition = q.judgeAll(parents, lease.Forebears)
	}
	tried := lease.Finished && lease.Reopened && lease.ReopenedAt.Compare(answer.Checkpoint) == 0
	if !tried && (hasPosition || position.PassesOver(q.row, lease)) {
		q.readAgain(s, lease, answer)
	}
	return hasPosition
}

func (q *search) readAgain(s *shard, lease model.Lease, answer position.SinkAnswer) {
	if !q.isListed(s) {
		if !position.Current(lease).Checkpoint.IsZero() {
			q.counts["parents lost to a sink"]++
			q.require(s.inSink < len(s.records), "a gap is reported for %s, of which the sink has all", s.id)
			q.report(s)
		} else if !answer.Checkpoint.IsZero() {
			q.forebears = append(q.forebears, model.Forebear{ShardID: s.id, Last: answer.Checkpoint})
		}
		return
	}
	q.counts["parents reopened"]++
	q.note("%s is reopened", s.id)
	detour := model.Detour{Place: model.Place{Checkpoint: answer.Checkpoint}}
	lease.Sink = true
	lease.Reopened = true
	lease.ReopenedAt = answer.Checkpoint
	if lease.Checkpoint.IsZero() {
		lease.HasStart = true
		lease.Start = detour.Start
	}
	q.reopen(s, lease, detour)
	q.waits = true
}
