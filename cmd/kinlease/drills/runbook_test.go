//go:build unix && !race

package drills

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join(string(root), path))
	require.NoError(t, err)
	return string(text)
}

// matches returns the pattern's first group, wherever it is in a file of the project.
func matches(t *testing.T, path, pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(read(t, path), -1) {
		found = append(found, match[1])
	}
	require.NotEmpty(t, found, "%s in %s", pattern, path)
	return found
}

// play runs the first script under a heading of the runbook.
func (d *drill) play(code int, heading string) string {
	d.t.Helper()
	return d.expect(code, matches(d.t, "docs/runbook.md", "(?s)# "+heading+"\n.*?```sh\n(.*?)```")[0])
}

func TestRunbookHasEveryAlertReasonAndCode(t *testing.T) {
	runbook := read(t, "docs/runbook.md")
	for _, alert := range matches(t, "deploy/alerts.yml", `- alert: (\w+)`) {
		assert.Contains(t, runbook, "\n### "+alert+"\n")
	}
	for _, word := range slices.Concat(
		matches(t, "internal/health/reason.go", `Reason = "(\w+)"`),
		matches(t, "internal/operate/trouble.go", `Code = "(\w+)"`),
	) {
		assert.Regexp(t, "(?m)^\\|[^|]*`"+word+"`", runbook)
	}
}

func TestRunbookCommandsInTheTextRun(t *testing.T) {
	d := newDrill(t)
	d.variables = append(d.variables, "RECORD="+d.put("a1")[0])
	d.consume()
	for _, command := range slices.Compact(slices.Sorted(slices.Values(matches(t, "docs/runbook.md", "`(kinlease [^`]+)`")))) {
		code := 0
		if strings.Contains(command, "--check") {
			code = 3 // no client is running
		}
		assert.NotEmpty(t, d.expect(code, command))
	}
}

func TestARecordStopsTheFleet(t *testing.T) {
	d := newDrill(t)
	d.put("a1", "bad", "a2")
	require.ErrorIs(t, d.start(app, kinlease.WithClientName("web-1")).wait(), rig.ErrBoom)
	shown := d.play(3, "Runbook")
	assert.Contains(t, shown, `"web-1"`, "the client whose log has the error, though it has gone")
	assert.NotContains(t, shown, "boom")

	var status struct {
		Streams []struct {
			Shards []struct{ Failure struct{ Record string } }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(d.expect(0, "kinlease status --app $APP --json")), &status))
	d.variables = append(d.variables, "RECORD="+status.Streams[0].Shards[0].Failure.Record)
	assert.Contains(t, d.play(0, "A record stops a shard"), `"data":"bad"`)
	assert.NotContains(t, d.play(3, "Runbook"), "boom")
	assert.Equal(t, "a2", d.consume())
}

var skipCommand = regexp.MustCompile(`kinlease skip .*? --yes`)

func TestTheCommandInAnErrorRunsAsItIs(t *testing.T) {
	d := newDrill(t)
	name, tables := `it's "$HOME"; a name`, kinlease.WithTables("our-clients", "our-leases")
	d.put("bad", "a1")
	err := d.start(name, tables).wait()
	require.Error(t, err)
	assert.Contains(t, d.expect(0, skipCommand.FindString(err.Error())), "now past")
	d.start(name, tables)
	d.until("the next record is handled", func() bool { return slices.Contains(d.handled.All(), "a1") })
}

func TestAShardIsParked(t *testing.T) {
	d := newDrill(t)
	d.put("bad", "a1")
	d.start(app, kinlease.WithParking(), kinlease.WithClientRecordMaxAge(5*time.Second)) // status waits for a beat
	var status string
	d.until("status shows the parked shard", func() bool {
		status, _, _ = d.sh("kinlease status --app $APP")
		return strings.Contains(status, "parked") && skipCommand.MatchString(status)
	})
	d.expect(0, skipCommand.FindString(status))
	d.until("the next record is handled", func() bool { return slices.Contains(d.handled.All(), "a1") })
	d.until("the trouble has passed", func() bool { _, _, code := d.sh("kinlease status --app $APP --check"); return code == 0 })
}

func TestReplayUndoMoveAndRetire(t *testing.T) {
	d := newDrill(t)
	d.variables = append(d.variables, "RECORD="+d.put("a1", "a2", "a3")[1])
	require.Equal(t, "a1 a2 a3", d.consume())
	d.put("a4")
	d.play(0, "Replay records")
	assert.Equal(t, "a2 a3 a4", d.consume())
	d.play(0, "Undo a reset")
	assert.Equal(t, "a4", d.consume())

	d.put("a5")
	d.play(0, "Move to new tables")
	assert.Equal(t, "a5", d.consume(kinlease.WithTables("new-clients", "new-leases")))
	assert.Contains(t, d.expect(0, "kinlease export --app $APP | kinlease reset --app $APP --to-file -"), "nothing to change")

	d.play(0, "Retire an application")
	assert.Equal(t, "a1 a2 a3 a4 a5", d.consume())
}

func TestPauseReplayAndResumeARunningClient(t *testing.T) {
	d := newDrill(t)
	d.variables = append(d.variables, "RECORD="+d.put("a1", "a2")[1])
	c := d.start(app)
	d.until("both records are handled", func() bool { return len(d.handled.All()) == 2 })
	d.play(0, "Stop reading for a while")
	assert.Empty(t, c.Status().Shards)
	d.put("a3")
	assert.Contains(t, d.play(0, "Replay records"), "An operator has paused")
	assert.Len(t, d.handled.All(), 2)
	d.play(0, "End a pause")
	d.until("the last record is handled", func() bool { return slices.Contains(d.handled.All(), "a3") })
	assert.Equal(t, []string{"a1", "a2", "a2", "a3"}, d.handled.All())
}

func TestAClientDoesNotStart(t *testing.T) {
	d := newDrill(t)
	d.expect(0, "kinlease create-tables --app $APP")
	assert.NotContains(t, d.play(0, "A client does not start"), "FAIL")
	d.Inject(func(c fake.Call) fake.Fault {
		if c.Operation == "PutItem" {
			return fake.Fault{Error: fake.Error{Code: "AccessDeniedException"}}
		}
		return fake.Fault{}
	})
	assert.Regexp(t, `(?m)^FAIL +dynamodb:PutItem on table "billing-clients"`, d.play(1, "A client does not start"))
}
