//go:build integration && unix

package localstack

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

// result is what a run of the command leaves.
type result struct {
	stdout, stderr string
	code           int
}

// try runs the built command on the application and its stream.
func (a *app) try(verb string, flags ...string) result {
	a.t.Helper()
	args := append([]string{verb, "--app", a.name, "--stream", a.stream}, flags...)
	cmd := program(a.t, "kinlease", args...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	require.NoError(a.t, cmd.Start())
	deadline := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
	defer deadline.Stop()
	_ = cmd.Wait() // ProcessState has the result
	a.t.Logf("kinlease %s %s: %s\n%s%s", verb, strings.Join(flags, " "), cmd.ProcessState, &stdout, &stderr)
	return result{stdout: stdout.String(), stderr: stderr.String(), code: cmd.ProcessState.ExitCode()}
}

// command is try for a run that must succeed. It returns the standard output.
func (a *app) command(verb string, flags ...string) string {
	a.t.Helper()
	r := a.try(verb, flags...)
	require.Zero(a.t, r.code, "the exit code of %s", verb)
	return r.stdout
}

// It runs alone. LocalStack looks for a consumer through every stream, which beside
// the other tests can take longer than the command waits for an answer.
func TestCreateTablesMakesWhatCheckAndAClientNeed(t *testing.T) {
	for transport, fanOut := range fanOutByTransport {
		t.Run(transport, func(t *testing.T) {
			a := newAppAlone(t, 1)
			a.fanOut = fanOut
			flags := []string{"--no-table-creation", "--fan-out", a.fanOut}
			before := a.try("check", flags...)
			assert.Equal(t, 1, before.code)
			assert.Regexp(t, `(?m)^FAIL .*`+a.name+`-leases`, before.stdout)

			a.command("create-tables")
			a.put(lowKey, "1")

			assert.Equal(t, []string{"1"}, a.readThrough("1", kinlease.WithoutTableCreation()))
			assert.Regexp(t, `(?m)^ok +dynamodb:UpdateItem .*`+a.name+`-leases`, a.command("check", flags...))
		})
	}
}

// status is the part of `status --json` that the tests look at.
type status struct {
	Clients []struct {
		ID, Name, State string
		Leader          bool
	}
	Streams []struct {
		Shards []struct {
			ID, State, Owner string
			Sequence         string `json:"sequence_number"`
			Failure          struct{ Record string }
		}
	}
	Trouble []string
}

func (a *app) status(flags ...string) (s status) {
	a.t.Helper()
	output := a.command("status", append(flags, "--json")...)
	require.NoError(a.t, json.Unmarshal([]byte(output), &s))
	require.Len(a.t, s.Streams, 1)
	return s
}

func TestStatusShowsARunningClientAndItsShards(t *testing.T) {
	a := newApp(t, 1)
	a.put(lowKey, "parent")
	a.split(shard0, 2)
	sequence := a.put(lowKey, "child")[0]
	a.readThrough("child")
	a.put(highKey, "other child")
	// The command waits for a heartbeat, which comes four times in each max age.
	c := a.start(kinlease.WithClientName("worker"), kinlease.WithClientRecordMaxAge(40*time.Second))
	c.await("other child")
	a.until("both children are held", func() bool { return len(c.Status().Shards) == 2 })

	s := a.status("--wait", patience.String(), "--max-lag", "1h")

	assert.Empty(t, s.Trouble)
	require.Len(t, s.Clients, 1)
	worker := s.Clients[0]
	assert.Equal(t, "worker", worker.Name)
	assert.Equal(t, "live", worker.State)
	assert.True(t, worker.Leader)
	shards := s.Streams[0].Shards
	require.Len(t, shards, 3)
	assert.Equal(t, "finished", shards[0].State)
	for _, child := range shards[1:] {
		assert.Equal(t, "reading", child.State)
		assert.Equal(t, worker.ID, child.Owner)
	}
	assert.Equal(t, sequence, shards[1].Sequence)
	c.stop()
}

func TestTailPrintsAParentBeforeItsChildAndUnpacksAggregates(t *testing.T) {
	a := newApp(t, 1)
	a.put(highKey, "1", aggregate("2", "3"))
	a.split(shard0, 2)
	a.put(highKey, "4")

	output := a.command("tail", "--from", "oldest", "--no-follow", "--json")

	var printed []string
	for line := range strings.Lines(output) {
		var record struct{ Shard, Data string }
		require.NoError(t, json.Unmarshal([]byte(line), &record))
		printed = append(printed, record.Shard+" "+record.Data)
	}
	assert.Equal(t, []string{shard0 + " 1", shard0 + " 2", shard0 + " 3", shard2 + " 4"}, printed)
}

func TestSkipPassesOverTheRecordThatStatusNames(t *testing.T) {
	a := newApp(t, 1)
	sequences := a.put(lowKey, "1", "bad", "3")
	stopped := a.startWith(failOn("bad", errBadRecord))
	require.ErrorIs(t, stopped.wait(), errBadRecord)
	record := a.status().Streams[0].Shards[0].Failure.Record
	assert.Contains(t, record, sequences[1])

	a.command("skip", "--shard", shard0, "--record", record, "--yes")

	assert.Equal(t, []string{"3"}, a.readThrough("3"))
}

func TestResetRewindsToATimeAcrossASplit(t *testing.T) {
	a := newApp(t, 1)
	a.put(lowKey, "1")
	to := boundary()
	a.put(lowKey, "2")
	a.split(shard0, 2)
	a.put(lowKey, "3")
	require.Equal(t, []string{"1", "2", "3"}, a.readThrough("3"))

	a.command("reset", "--to", to.Format(time.RFC3339), "--yes")

	assert.Equal(t, []string{"2", "3"}, a.readThrough("3"))
}

func TestResetRewindsARunningClientAcrossASplit(t *testing.T) {
	eachTransport(t, 1, func(t *testing.T, a *app) {
		a.put(lowKey, "1")
		to := boundary()
		a.put(lowKey, "2")
		a.split(shard0, 2)
		a.put(lowKey, "3")
		c := a.start()
		c.await("3")

		a.command("reset", "--to", to.Format(time.RFC3339), "--yes")

		a.put(lowKey, "4")
		c.await("4")
		c.stop()
		assert.Equal(t, []string{"1", "2", "3", "2", "3", "4"}, c.data())
	})
}

func TestPauseHoldsUpOneShardUntilResume(t *testing.T) {
	a := newApp(t, 2)
	a.put(lowKey, "1")
	c := a.start()
	c.await("1")

	a.command("pause", "--shard", "0")

	a.put(lowKey, "paused")
	a.put(highKey, "2")
	c.await("2")
	assert.Equal(t, "paused", a.status("--no-lag", "--wait", "1s").Streams[0].Shards[0].State)
	assert.Equal(t, []string{"1", "2"}, c.data())
	a.command("resume")
	c.await("paused")
	c.stop()
	assert.Equal(t, []string{"1", "2", "paused"}, c.data())
}

func TestAnExportBringsBackItsPositions(t *testing.T) {
	a := newApp(t, 1)
	a.put(lowKey, "1")
	a.readThrough("1")
	file := filepath.Join(t.TempDir(), "positions.json")
	require.NoError(t, os.WriteFile(file, []byte(a.command("export")), 0o600))
	a.put(lowKey, "2")
	require.Equal(t, []string{"2"}, a.readThrough("2"))

	a.command("reset", "--to-file", file, "--yes")

	a.put(lowKey, "3")
	assert.Equal(t, []string{"2", "3"}, a.readThrough("3"))
}

func TestForgetMakesTheNextStartAFirstOne(t *testing.T) {
	a := newApp(t, 1)
	a.put(lowKey, "1")
	a.readThrough("1")

	a.command("forget", "--yes")

	a.put(lowKey, "2")
	assert.Equal(t, []string{"1", "2"}, a.readThrough("2"))
}
