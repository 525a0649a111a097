package sqlsink

import (
	"context"
	"time"
)

// watchEvery keeps an idle client below one query in 10 s, and leaves most of 30 s for mending a restore.
const watchEvery = 12 * time.Second

// watch is for quiet shards, which have no transaction to find out that the database was restored.
func (s *Sink) watch(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(watchEvery):
		}
		s.look(ctx)
	}
}

// look leaves what fails to the next look. A database that is out of reach holds up no quiet shard.
func (s *Sink) look(ctx context.Context) {
	held := s.claims.all() // first, so that a commit during the query can only put a row ahead
	if len(held) == 0 {
		return
	}
	rows, err := s.table.all(ctx)
	if err != nil {
		_ = s.table.ensure(ctx) // the backup may be from before the table
		rows, err = s.table.all(ctx)
	}
	if err != nil {
		return
	}
	for key, before := range held {
		now, _ := s.claims.find(key)
		sameClaim := now.row.claim == before.row.claim
		if sameClaim && !rows[key.shardKey].follows(before.row) {
			s.consumer.GiveBack(before.shard, errMoved)
		}
	}
	s.prune(ctx, rows)
}
