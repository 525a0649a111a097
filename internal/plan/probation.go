package plan

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// Both are in max ages, and were tuned against the fake.
const (
	// A client is young for youth.
	youth = 3
	// crashLoopSpan is the longest time between two deaths of one crash loop, and how long a probation lasts.
	crashLoopSpan = 6
)

// probation keeps shards from new clients while some client is restarting in a loop. Each of its
// lives looks healthy, so a shard could otherwise pass from one to the next without being read.
type probation struct {
	// joinedAt has when each client was first seen. It is zero for one that is no longer young.
	joinedAt map[string]time.Time
	last     life // of the latest client to fall silent while young
	until    time.Time
	trial    time.Duration // how long a client must have beaten
}

type life struct{ began, ended time.Time }

func (p probation) next(s Snapshot, now time.Time) probation {
	before := p.joinedAt
	p.joinedAt = make(map[string]time.Time, len(s.Clients))
	for _, client := range s.Clients {
		joinedAt, known := before[client.ID]
		if !known && before != nil {
			joinedAt = now
		}
		lastBeat := now.Add(-s.Silence[client.ID])
		lived := lastBeat.Sub(joinedAt)
		switch {
		case joinedAt.IsZero(), lived >= youth*client.MaxAge:
			joinedAt = time.Time{}
		case s.Silence[client.ID] > client.MaxAge/2:
			span := crashLoopSpan * client.MaxAge
			// The leader may see one life's last beat and the next one's first in the same pass.
			followed := joinedAt.After(p.last.began) && joinedAt.After(p.last.ended.Add(-s.CheckEvery))
			if followed && joinedAt.Sub(p.last.ended) < span {
				p.until = now.Add(span)
				p.trial = max(client.MaxAge, 2*lived)
			}
			p.last = life{began: joinedAt, ended: lastBeat}
			joinedAt = time.Time{}
		}
		p.joinedAt[client.ID] = joinedAt
	}
	return p
}

// holds reports whether a client is to be given no shard yet.
func (p probation) holds(client model.Client, silence time.Duration, now time.Time) bool {
	joinedAt := p.joinedAt[client.ID]
	return now.Before(p.until) && !joinedAt.IsZero() && now.Sub(joinedAt)-silence < p.trial
}
