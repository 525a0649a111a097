package position_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// These cases take too many steps for a short run of random histories to be sure of them.
func TestWhenASinkKeepsTheQuietStretchOfAShardWithoutRecords(t *testing.T) {
	start := time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	now := start.Add(3 * day)
	raised := model.Stream{Created: start.Add(-day), Retention: day}.BegunAt(start, start)
	raised = position.WithRetention(raised, 7*day, now)
	quiet := model.Place{ConsumedUntil: now, ReadUntil: now}

	for name, c := range map[string]struct {
		progress  model.Progress
		ancestry  position.SinkAncestry
		owedSince time.Time
	}{
		"the retention is raised after the start has expired": {
			model.Progress{Place: quiet, Forebears: []model.Forebear{{ShardID: "parent"}}},
			position.SinkAncestry{HasPosition: true},
			now,
		},
		"the sink loses the shard's first record, and the ancestors are forgotten": {
			model.Progress{Place: quiet, Detour: &model.Detour{Place: model.Place{Checkpoint: model.Checkpoint{Sequence: "1"}}}},
			position.SinkAncestry{},
			start,
		},
	} {
		lease := model.Lease{Sink: true, Progress: c.progress}
		account := position.OfSink(raised, lease, position.SinkAnswer{}, c.ancestry, now)
		assert.Equal(t, c.owedSince, account.OwedSince(), name)
	}
}

func TestAMergesChildIsConsumedOnlyAsFarAsBothParents(t *testing.T) {
	read := time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	shards := map[string]model.Shard{"child": {ID: "child", Parents: []string{"low", "high"}}}
	leases := map[string]model.Lease{}
	consumedUntil := func(shardID string, until time.Time) time.Time {
		leases[shardID] = model.Lease{Progress: model.Progress{Place: model.Place{ConsumedUntil: until}}}
		return position.NewFamily(shards, func(id string) model.Lease { return leases[id] }).ConsumedUntil("child")
	}
	assert.Zero(t, consumedUntil("low", read), "the other parent has expired unread, and that is not reported yet")
	assert.Equal(t, read, consumedUntil("high", read.Add(time.Minute)))
	assert.Equal(t, read.Add(time.Hour), consumedUntil("child", read.Add(time.Hour)))
}
