package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

func TestAKillRepeatsNothingThoughTheLeaseTableIsBehind(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		victim := b.start("A", kinlease.WithCommitFrequency(time.Hour))
		b.depositAndSettle()
		victim.kill()
		b.deposit()
		b.start("B")
		b.expectExact()
	})
}

func TestAKillInsideAnAggregateResumesInsideIt(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		b.deposit()
		victim := b.start("A")
		frozen, wake := victim.freezeAtNextWrite(t.Context())
		<-frozen
		frozen, wakeAgain := victim.freezeAtNextWrite(t.Context())
		require.NoError(t, wake())
		<-frozen
		victim.kill()
		require.Error(t, wakeAgain())
		var stored string
		require.NoError(t, b.db.QueryRow("SELECT checkpoint FROM positions").Scan(&stored))
		require.Regexp(t, `^\d+/1$`, stored, "the second of an aggregate's three")

		b.start("B")
		b.expectExact()
	})
}

func TestAFrozenOwnerIsRefusedWhenItWakes(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		sleeper := b.start("A")
		b.depositAndSettle()
		frozen, wake := sleeper.freezeAtNextWrite(t.Context())
		b.deposit()
		<-frozen
		successor := b.start("B")
		b.settle()
		require.ErrorIs(t, wake(), errFenced)
		b.expectExact()

		require.NoError(t, successor.stop())
		b.deposit()
		b.expectExact()
		require.NoError(t, sleeper.stop())
		assert.Empty(t, sleeper.held)
	})
}

func TestAFrozenOwnerIsRefusedBeforeItsSuccessorHasWritten(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		sleeper := b.start("A")
		b.depositAndSettle()
		frozen, wakeSleeper := sleeper.freezeAtNextWrite(t.Context())
		b.deposit()
		<-frozen
		frozen, wakeSuccessor := b.start("B").freezeAtNextWrite(t.Context())
		<-frozen
		require.ErrorIs(t, wakeSleeper(), errFenced)
		require.NoError(t, wakeSuccessor())
		b.expectExact()
	})
}

func TestASplitAndAMergeWithAKillBetween(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		victim := b.start("A", kinlease.WithCommitFrequency(time.Hour))
		b.start("B")
		b.deposit()
		halves := b.split()
		b.depositAndSettle()
		require.NotEmpty(t, victim.consumer.Status().Shards)
		victim.kill()
		b.deposit()
		_, err := b.server.Merge(stream, halves[0], halves[1])
		require.NoError(t, err)
		b.deposit()
		b.expectExact()
		for _, e := range b.seen(&b.errors) {
			assert.Contains(t, []kinlease.Reason{kinlease.ReasonAWS, kinlease.ReasonLost}, e.Reason, "only the killed client has trouble: %v", e.Err)
		}
	})
}

func TestAFailedTransactionLeavesNothingAndIsTriedAgain(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		b.start("A")
		b.depositAndSettle()
		_, err := b.db.Exec("ALTER TABLE balances RENAME TO elsewhere")
		require.NoError(t, err)
		b.deposit()
		time.Sleep(5 * time.Second)
		require.NotEmpty(t, b.seen(&b.errors))
		_, err = b.db.Exec("ALTER TABLE elsewhere RENAME TO balances")
		require.NoError(t, err)
		b.expectExact()
	})
}

func TestABadRecordParksItsShardUntilThePositionIsMovedPastIt(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		b.deposit()
		before := sum(b.owed)
		_, bad, err := b.server.Put(stream, "account-0", []byte("ten"))
		require.NoError(t, err)
		b.deposit()
		c := b.start("A")
		time.Sleep(10 * time.Second)
		assert.Equal(t, before, sum(b.balances()), "all before it, and nothing after")
		require.Len(t, c.consumer.Status().Trouble, 1)
		for _, e := range append(b.seen(&b.errors), c.consumer.Status().Trouble...) {
			assert.Equal(t, kinlease.ReasonParked, e.Reason)
			assert.ErrorContains(t, e.Err, "not a deposit")
			assert.ErrorContains(t, e.Err, "store "+bad+" as the shard's position")
		}

		_, err = b.db.Exec("UPDATE positions SET checkpoint = $1", bad)
		require.NoError(t, err)
		b.expectExact()
		assert.Empty(t, c.consumer.Status().Trouble)
	})
}

func TestABadRecordIsNotBlamedWhileThoseBeforeItAreUnapplied(t *testing.T) {
	db := open(t, "")
	p, err := newProjector(app, stream, store{db.DB})
	require.NoError(t, err)
	_, err = p.resume(t.Context(), kinlease.Event{})
	require.NoError(t, err)
	good, bad := &kinlease.Record{Data: []byte("1"), SequenceNumber: "1"}, &kinlease.Record{SequenceNumber: "2"}
	goodReceipt, badReceipt := testutil.Track(good), testutil.Track(bad)

	goodReceipt.Lose()
	require.Error(t, p.apply(good.Context(), []*kinlease.Record{good, bad}))
	assert.NoError(t, badReceipt.Err(), "an operator who moved the position past it would lose the good one")
	balances, err := db.balances(t.Context())
	require.NoError(t, err)
	assert.Empty(t, balances)
}

func TestWhatIsNotADeposit(t *testing.T) {
	for _, c := range []struct{ key, data, problem string }{
		{"a", "", "decimal integer"},
		{"a", "1.5", "decimal integer"},
		{"a", "2147483648", "32 bits"},
		{"a\x00", "1", "NUL"},
		{"\xff", "1", "UTF-8"},
	} {
		_, err := parseDeposit(&kinlease.Record{PartitionKey: c.key, Data: []byte(c.data)})
		assert.ErrorContains(t, err, c.problem, "%q %q", c.key, c.data)
	}
}
