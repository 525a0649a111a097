package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

func TestARestoreWhileTheClientsAreStopped(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		first := b.start("A")
		b.depositAndSettle()
		restore := b.backUp()
		b.depositAndSettle()
		require.NoError(t, first.stop())
		restore()
		require.NotEqual(t, b.owed, b.balances())
		b.start("B")
		b.expectExact()
	})
}

func TestARestoreFromBeyondTheRetentionIsReported(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		first := b.start("A")
		b.depositAndSettle()
		restore := b.backUp()
		b.depositAndSettle()
		require.NoError(t, first.stop())
		time.Sleep(25 * time.Hour)
		restore()
		b.owed = b.balances()

		b.start("B")
		b.deposit()
		b.expectExact()
		reports := b.seen(&b.errors)
		require.NotEmpty(t, reports)
		assert.ErrorIs(t, reports[0].Err, kinlease.ErrPossibleGap)
	})
}

// backups each leave one client running.
var backups = map[string]func(*bank) (restore func()){
	"of the empty database": func(b *bank) func() {
		restore := b.backUp()
		b.start("A")
		return restore
	},
	"of an earlier epoch": func(b *bank) func() {
		first := b.start("A")
		b.depositAndSettle()
		restore := b.backUp()
		require.NoError(b.t, first.stop())
		b.start("B")
		return restore
	},
	"of the same epoch": func(b *bank) func() {
		b.start("A")
		b.depositAndSettle()
		return b.backUp()
	},
}

// afterEachRestore runs a test just after a restore has taken records from under a running client.
func afterEachRestore(t *testing.T, test func(*testing.T, *bank)) {
	for name, backUp := range backups {
		t.Run(name, func(t *testing.T) {
			inEachSetting(t, func(t *testing.T, b *bank) {
				restore := backUp(b)
				b.depositAndSettle()
				restore()
				require.NotEqual(t, b.owed, b.balances())
				test(t, b)
			})
		})
	}
}

func (b *bank) releaseReasons() (reasons []kinlease.Reason) {
	for _, e := range b.seen(&b.releases) {
		reasons = append(reasons, e.Reason)
	}
	return reasons
}

func TestTheNextWriteAfterARestoreHandsTheShardBack(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, b *bank) {
		b.deposit()
		b.expectExact()
		assert.Contains(t, b.releaseReasons(), kinlease.ReasonLost)
	})
}

func TestAQuietShardGetsItsRecordsBackAfterARestore(t *testing.T) {
	afterEachRestore(t, func(_ *testing.T, b *bank) { b.expectExact() })
}

func TestAShardThatEndsJustAfterARestoreIsReadAgainFirst(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, b *bank) {
		b.split()
		b.deposit()
		b.expectExact()
		assert.Contains(t, b.releaseReasons(), kinlease.ReasonDeclined)
	})
}

func TestAFleetOfQuietShardsGetsItsRecordsBackAfterARestore(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		b.split()
		fleet := []*client{b.start("A"), b.start("B")}
		b.depositAndSettle()
		restore := b.backUp()
		b.deposit()
		b.expectExact()
		for _, c := range fleet {
			require.Len(t, c.consumer.Status().Shards, 1)
		}
		restore()
		b.expectExact()
	})
}

func TestWithoutARestoreNoShardIsGivenBack(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		b.start("A")
		for range 3 {
			b.deposit()
			time.Sleep(restoreCheckEvery)
		}
		b.expectExact()
		assert.Empty(t, b.seen(&b.releases))
	})
}

// backUpThenSplit leaves a client running, which has applied records of the parent after the backup, and of both children.
func (b *bank) backUpThenSplit() (running *client, restore func()) {
	running = b.start("A")
	b.depositAndSettle()
	restore = b.backUp()
	b.deposit()
	b.split()
	b.depositAndSettle()
	return running, restore
}

func TestARestoreToBeforeASplitMendsItselfWhileTheClientRuns(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		_, restore := b.backUpThenSplit()
		restore()
		require.NotEqual(t, b.owed, b.balances())
		b.deposit()
		time.Sleep(time.Minute)
		assert.Equal(t, b.owed, b.balances())
	})
}

func TestARestoreToBeforeASplitMendsItselfAtTheNextStart(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		c, restore := b.backUpThenSplit()
		require.NoError(t, c.stop())
		restore()
		require.NotEqual(t, b.owed, b.balances())
		b.start("B")
		b.depositAndSettle()
		assert.Equal(t, b.owed, b.balances())
	})
}
