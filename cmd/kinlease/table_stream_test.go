package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// onTable has verbs run on a table's stream, whose records each follow three empty pages.
func onTable(t *testing.T, test func(*testing.T, *world)) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.UseTable(1)
		test(t, w)
	}, func(o *fake.Options) { o.Streams.EmptyPages = 3 })
}

// readTable runs a client for a while, and returns the numbers that it was given.
func (w *world) readTable(name string) []int {
	c := w.Start(name)
	time.Sleep(20 * time.Second)
	require.NoError(w.T, c.Stop())
	return w.DeliveredTo(name)
}

func TestTailPrintsATablesChangesInOrder(t *testing.T) {
	onTable(t, func(t *testing.T, w *world) {
		w.Put(2)
		w.RollAll()
		w.Put(1)
		assert.Regexp(t, `^.*"key-0".*\n.*"key-1".*\n.*"key-2".*\n$`, w.ok("tail", "--from", "oldest", "--no-follow"))

		time.Sleep(5 * time.Second)
		time.AfterFunc(2*time.Second, func() {
			w.RollAll()
			w.Put(1)
			assert.NoError(t, w.TurnStreamOff(rig.Table))
		})
		res := w.run("tail")
		assert.Regexp(t, `^.*"key-3".*\n$`, res.stdout)
		assert.Contains(t, res.stderr, "has been turned off")
	})
}

func TestStatusOfATable(t *testing.T) {
	onTable(t, func(t *testing.T, w *world) {
		w.Put(1)
		c := w.Start("a")
		time.Sleep(5 * time.Minute)
		idle := decode[operate.Status](t, w.ok("status", "--json"))
		assert.Empty(t, idle.Trouble)
		assert.Equal(t, new(0.0), idle.Streams[0].Shards[0].Lag)

		require.NoError(t, c.Stop())
		w.Put(1)
		w.TurnOffAndOn()
		time.Sleep(10 * time.Minute)
		behind := decode[operate.Status](t, w.runOnAll("status", "--json").stdout)
		assert.Equal(t, idle.Streams[0].ARN, behind.Streams[0].ARN, "the old stream is read first")
		assert.InDelta(t, 600, *behind.Streams[0].Shards[0].Lag, 5)

		w.NewOf(rig.App, idle.Streams[0].ARN, "b").Go(nil)
		time.Sleep(time.Minute)
		assert.Contains(t, w.run("status").stdout, "has been turned off")
	})
}

func TestATableIsResetExportedRestoredAndForgotten(t *testing.T) {
	onTable(t, func(t *testing.T, w *world) {
		w.Put(2)
		w.RollAll()
		time.Sleep(time.Minute + 500*time.Millisecond)
		second := time.Now()
		w.Put(2)
		require.Equal(t, rig.Span(0, 4), w.readTable("a"))
		file := filepath.Join(t.TempDir(), "positions.json")
		require.NoError(t, os.WriteFile(file, []byte(w.ok("export")), 0o600))

		w.ok("reset", "--to", second.Format(time.RFC3339Nano), "--yes")
		assert.Equal(t, []int{2, 3}, w.readTable("b"))
		last := w.Deliveries()[3]
		w.ok("reset", "--to", "at:"+last.SequenceNumber, "--shard", last.ShardID, "--yes")
		assert.Equal(t, []int{3}, w.readTable("c"))

		w.ok("forget", "--yes")
		assert.Empty(t, w.Rows("lease"))
		assert.Empty(t, w.Rows("stream"))
		w.Put(1)
		res := w.runOnAll("reset", "--to-file", file, "--yes")
		require.Zero(t, res.code, res.stderr)
		assert.Equal(t, []int{4}, w.readTable("d"))

		w.Put(1)
		time.Sleep(time.Second)
		w.ok("reset", "--to", "latest", "--yes")
		w.Put(1)
		assert.Equal(t, []int{6}, w.readTable("e"))
		assert.Empty(t, w.Events("Error"))
	})
}

func TestTheCommandThatAFailedChangeSpellsOutSkipsIt(t *testing.T) {
	onTable(t, func(t *testing.T, w *world) {
		w.Put(3)
		err := w.New("a").Go(rig.Failing(1)).Wait(time.Minute)
		_, command, _ := strings.Cut(err.Error(), "kinlease skip ")
		command, _, _ = strings.Cut(command, " --yes")
		res := execute(t.Context(), w.Config(operator), strings.Fields("skip --yes "+command)...)
		require.Zero(t, res.code, res.stderr)
		assert.Equal(t, []int{2}, w.readTable("b"))
	})
}

func TestCheckNamesEachPermissionThatATableLacks(t *testing.T) {
	onTable(t, func(t *testing.T, w *world) {
		assert.NotContains(t, w.ok("check"), "FAIL")
		for _, operation := range []string{"DescribeTable", "DescribeStream", "GetShardIterator", "GetRecords"} {
			heal := w.Break(rig.Denied, func(c fake.Call) bool {
				return c.Table == rig.Table && c.Operation == operation
			})
			res := w.run("check")
			assert.Regexp(t, "FAIL .*grant the IAM permission dynamodb:"+operation, res.stdout)
			assert.Equal(t, 1, strings.Count(res.stdout, "FAIL"), res.stdout)
			heal()
		}
		w.refused("has no enhanced fan-out", "check", "--fan-out", "reader")
		w.refused("Kinesis streams only", "import", "--from", "kcl", "--old-app", "old", "--yes")
	})
}

func TestThePolicyForATableIsExact(t *testing.T) {
	onTable(t, func(t *testing.T, w *world) {
		calls := w.CallsMatching(func(c fake.Call) bool { return c.Table == rig.Table })
		w.Start("a")
		time.Sleep(5 * time.Second)
		w.TurnOffAndOn()
		time.Sleep(time.Minute)

		res := offline("iam-policy", "--app", rig.App, "--stream", rig.TableARN, "--for", "tail")
		require.Zero(t, res.code, res.stderr)
		assertExact(t, decode[policy](t, res.stdout), calls())
		both := printPolicy(t, "--stream", rig.TableARN)
		assert.Subset(t, both.Statement, decode[policy](t, res.stdout).Statement)
		assert.Subset(t, both.Statement, printPolicy(t).Statement)
	})
}
