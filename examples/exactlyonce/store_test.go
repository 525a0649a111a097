package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

var shard = shardKey{"stream", "shard"}

func after(sequence string) kinlease.Checkpoint {
	return (&kinlease.Record{SequenceNumber: sequence}).Checkpoint()
}

// withClaimedShard runs a test on a shard that was claimed in epoch 5, and has added 1 to account "a" up to record 10.
func withClaimedShard(t *testing.T, test func(*testing.T, store, *database)) {
	onEachDatabase(t, func(t *testing.T, postgresURL string) {
		db := open(t, postgresURL)
		s := store{db.DB}
		checkpoint, err := s.claim(t.Context(), shard, 5)
		require.NoError(t, err)
		require.Zero(t, checkpoint)
		require.NoError(t, s.advance(t.Context(), shard, position{epoch: 5}, after("10"), map[string]int64{"a": 1}))
		test(t, s, db)
	})
}

func TestALateClaimIsRefused(t *testing.T) {
	withClaimedShard(t, func(t *testing.T, s store, _ *database) {
		_, err := s.claim(t.Context(), shard, 4)
		require.ErrorContains(t, err, "has a newer owner")
		checkpoint, err := s.claim(t.Context(), shard, time.Now().UnixMilli())
		require.NoError(t, err)
		assert.Equal(t, after("10"), checkpoint)
	})
}

func TestACommitCannotBeRepeated(t *testing.T) {
	withClaimedShard(t, func(t *testing.T, s store, db *database) {
		require.ErrorIs(t, s.advance(t.Context(), shard, position{epoch: 5}, after("10"), map[string]int64{"a": 1}), kinlease.ErrLeaseLost)
		balances, err := db.balances(t.Context())
		require.NoError(t, err)
		assert.Equal(t, map[string]int64{"a": 1}, balances)
	})
}

func TestAPositionThatAnOperatorWroteNeedNotBeCanonical(t *testing.T) {
	withClaimedShard(t, func(t *testing.T, s store, db *database) {
		_, err := db.Exec("UPDATE positions SET checkpoint = '11/0 '")
		require.NoError(t, err)
		checkpoint, err := s.claim(t.Context(), shard, 6)
		require.NoError(t, err)
		assert.NoError(t, s.advance(t.Context(), shard, position{6, checkpoint}, after("12"), nil))
	})
}

func TestARecreatedStreamStartsAgain(t *testing.T) {
	withClaimedShard(t, func(t *testing.T, s store, _ *database) {
		checkpoint, err := s.claim(t.Context(), shardKey{"recreated", shard.shardID}, 1)
		require.NoError(t, err)
		assert.Zero(t, checkpoint)
	})
}

func TestAQuestionAboutAParentFencesNobody(t *testing.T) {
	withClaimedShard(t, func(t *testing.T, s store, _ *database) {
		p, err := newProjector(app, stream, s)
		require.NoError(t, err)
		checkpoint, err := p.resume(t.Context(), kinlease.Event{
			Shard: kinlease.Shard{StreamID: shard.streamID, ShardID: shard.shardID}, Reason: kinlease.ReasonShardEnded,
		})
		require.NoError(t, err)
		assert.Equal(t, after("10"), checkpoint)
		at, err := s.position(t.Context(), shard)
		require.NoError(t, err)
		assert.Equal(t, position{5, after("10")}, at)
	})
}

func TestAnAccountIsOnlyText(t *testing.T) {
	withClaimedShard(t, func(t *testing.T, s store, db *database) {
		const account = `'); DELETE FROM balances; -- $1 é`
		require.NoError(t, s.advance(t.Context(), shard, position{5, after("10")}, after("11"), map[string]int64{account: 2}))
		balances, err := db.balances(t.Context())
		require.NoError(t, err)
		assert.Equal(t, map[string]int64{"a": 1, account: 2}, balances)
	})
}

func TestAFreezeInsideATransactionHoldsUpTheSuccessorOnlyBriefly(t *testing.T) {
	t.Parallel()
	if postgresURL == "" {
		t.Skip(withoutPostgres)
	}
	db := open(t, postgresURL)
	s := store{db.DB}
	_, err := s.claim(t.Context(), shard, 1)
	require.NoError(t, err)
	frozen, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = frozen.Exec("UPDATE positions SET checkpoint = '10'")
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), maxTransactionPause+time.Minute)
	defer cancel()
	checkpoint, err := s.claim(ctx, shard, 2)
	require.NoError(t, err)
	assert.Zero(t, checkpoint)
	assert.Error(t, frozen.Commit())
}
