package plan

import (
	"maps"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// streamsSettle is how long the clients of a fleet get to make the same change to their streams.
const streamsSettle = 15 * time.Second

// streamChanges follows the streams that running clients add and remove. They do not all do so
// at once, and evening out the totals meanwhile would move other streams' shards and then move them back.
type streamChanges struct {
	byClient  map[string][]string
	changedAt map[string]time.Time // by stream name; empty once all have settled
}

func (c streamChanges) next(clients []model.Client, now time.Time) streamChanges {
	next := streamChanges{byClient: make(map[string][]string, len(clients)), changedAt: map[string]time.Time{}}
	maps.Copy(next.changedAt, c.changedAt)
	maps.DeleteFunc(next.changedAt, func(_ string, at time.Time) bool { return now.Sub(at) >= streamsSettle })
	sameClients := len(clients) == len(c.byClient)
	for _, client := range clients {
		before, known := c.byClient[client.ID]
		next.byClient[client.ID], sameClients = client.Streams, sameClients && known
		if slices.Equal(before, client.Streams) {
			continue
		}
		for _, stream := range slices.Concat(before, client.Streams) {
			if slices.Contains(before, stream) != slices.Contains(client.Streams, stream) {
				next.changedAt[model.StreamName(stream)] = now
			}
		}
	}
	if !sameClients { // a join must not wait for its share
		clear(next.changedAt)
	}
	return next
}

// pinned marks the shards that are to stay where they are planned until the changes have settled.
func (c streamChanges) pinned(in Input, fit func(client, shard int) Fit) []bool {
	pinned := make([]bool, len(in.Shards))
	if len(c.changedAt) == 0 {
		return pinned
	}
	index := make(map[string]int, len(in.Clients))
	for i, client := range in.Clients {
		index[client.ID] = i
	}
	for i, shard := range in.Shards {
		holder, active := index[shard.Planned]
		pinned[i] = active && c.changedAt[shard.Stream].IsZero() && fit(holder, i) >= KeepOnly
	}
	return pinned
}
