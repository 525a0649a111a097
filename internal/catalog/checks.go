package catalog

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// Kinesis is asked about this many shards at once, and in one refresh.
	parallelChecks, maxChecks = 16, 256
)

// checkShards asks Kinesis about the shards that the listing leaves in doubt, and completes it.
func (l *Lister) checkShards(ctx context.Context, last model.Listing, next *model.Listing) {
	next.Missing = map[string]bool{}
	next.Present = map[string]bool{}
	doubted := l.doubtedShards(last, *next)
	unsureSince := map[string]time.Time{}
	var ask []string
	for id := range doubted {
		if last.Missing[id] {
			next.Missing[id] = true
		} else if len(ask) < maxChecks {
			ask = append(ask, id)
		}
	}
	answers := l.ask(ctx, ask)
	for id := range doubted {
		_, listed := next.Shards[id]
		unsureSince[id] = cmp.Or(l.unsureSince[id], time.Now())
		settled := time.Since(unsureSince[id]) >= source.SettleAfter
		answer := answers[id]
		// What Kinesis answers for an expired shard is not documented.
		switch {
		case answer == source.Absent, answer == source.Refused && settled:
			next.Missing[id] = true
		case answer == source.Present && !listed && settled && last.Shards[id].ID == "":
			next.Shards[id] = model.Shard{ID: id} // reading it will show its end
			fallthrough
		case answer == source.Present:
			next.Present[id] = true
		}
		shard, wasListed := last.Shards[id]
		if wasListed && !listed && !next.Missing[id] { // listed until it is proved missing
			next.Shards[id] = shard
		}
	}
	for id := range last.Present {
		_, listed := next.Shards[id]
		if (listed || doubted[id]) && !next.Missing[id] {
			next.Present[id] = true
		}
	}
	for id := range last.Missing { // an old listing may go on showing it
		_, listed := next.Shards[id]
		if listed && last.Shards[id].ID != "" {
			next.Missing[id] = true
		}
	}
	l.unsureSince = unsureSince
}

// doubtedShards returns those that are known of but not listed, and those that the planner asked about.
func (l *Lister) doubtedShards(last, next model.Listing) map[string]bool {
	doubted := map[string]bool{}
	unlessListed := func(shardIDs ...string) {
		for _, id := range shardIDs {
			_, listed := next.Shards[id]
			if !listed {
				doubted[id] = true
			}
		}
	}
	for _, shard := range next.Shards {
		unlessListed(shard.Parents...)
	}
	for id, shard := range last.Shards {
		unlessListed(id)
		unlessListed(shard.Parents...)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range l.doubted {
		doubted[id] = true
	}
	return doubted
}

// ask stops at the first failure.
func (l *Lister) ask(ctx context.Context, shardIDs []string) map[string]source.Existence {
	found := map[string]source.Existence{}
	var err error
	for batch := range slices.Chunk(shardIDs, parallelChecks) {
		answers := make([]source.Existence, len(batch))
		errs := make([]error, len(batch))
		var checks sync.WaitGroup
		for i, id := range batch {
			checks.Go(func() { answers[i], errs[i] = l.entry.Source.Exists(ctx, id) })
		}
		checks.Wait()
		for i, id := range batch {
			found[id] = answers[i]
		}
		err = cmp.Or(errs...)
		if err != nil {
			break
		}
	}
	if len(shardIDs) == 0 {
		l.problems.Clear(l.subject(), health.ShardChecks)
	} else if ctx.Err() == nil {
		l.problems.Observe(l.subject(), health.ShardChecks, err)
	}
	return found
}
