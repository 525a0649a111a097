package main

import (
	"os/exec"
	"path/filepath"
	"regexp"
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

const remedy = "kinlease reset --app bank --stream deposits --shard " + firstShard

func TestARestoreToBeforeASplitIsAStallThatNamesItsRemedy(t *testing.T) {
	inEachSetting(t, func(t *testing.T, b *bank) {
		c, restore := b.backUpThenSplit()
		restore()
		restored := b.balances()
		b.deposit()
		time.Sleep(time.Minute)

		assert.Equal(t, restored, b.balances(), "no child may go ahead of its parent")
		trouble := c.consumer.Status().Trouble
		require.Len(t, trouble, 2)
		for _, e := range trouble {
			assert.ErrorIs(t, e.Err, kinlease.ErrStalled)
			assert.ErrorContains(t, e.Err, remedy)
		}
	})
}

// This test runs in real time, since the command is another process.
func TestThePrintedRemedyMakesItExactAgain(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	output, err := exec.Command("go", "build", "-C", "../..", "-o", filepath.Join(bin, "kinlease"), "./cmd/kinlease").CombinedOutput()
	require.NoError(t, err, "%s", output)

	onEachDatabase(t, func(t *testing.T, postgresURL string) {
		b := newBank(t, postgresURL, kinlease.WithShardCheckFrequency(100*time.Millisecond))
		c, restore := b.backUpThenSplit()
		require.NoError(t, c.stop())
		restore()

		c = b.start("B")
		var command string
		require.Eventually(t, func() bool {
			for _, e := range b.seen(&b.errors) {
				if match := regexp.MustCompile("run `(" + remedy + ".*)`").FindStringSubmatch(e.Err.Error()); match != nil {
					command = match[1]
				}
			}
			return command != ""
		}, time.Minute, 20*time.Millisecond)
		require.NoError(t, c.stop())
		require.NotEqual(t, b.owed, b.balances())

		endpoint, err := b.server.Listen()
		require.NoError(t, err)
		shell := exec.CommandContext(t.Context(), "sh", "-c", command)
		shell.Env = []string{
			"PATH=" + bin, "HOME=" + bin, "AWS_ENDPOINT_URL=" + endpoint, "AWS_REGION=us-east-1",
			"AWS_ACCESS_KEY_ID=operator", "AWS_SECRET_ACCESS_KEY=unused", "AWS_EC2_METADATA_DISABLED=true",
		}
		output, err := shell.CombinedOutput()
		require.NoError(t, err, "%s", output)

		c = b.start("C")
		b.depositAndSettle()
		require.NoError(t, c.stop())
		assert.Equal(t, b.owed, b.balances())
	})
}
