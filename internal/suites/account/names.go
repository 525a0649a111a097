package account

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
)

// Run has every name that one run may use. They follow from its id, so that
// what a killed run has left can be removed without any record of it.
type Run struct {
	// ID begins every name.
	ID string
	// The suites and the questions run in two processes, so they have separate names.
	SuiteStreams, SuiteTables, SuiteApps, QuestionStreams, QuestionTables *Names
}

const runPrefix = "kinlease-test-"

var runID = regexp.MustCompile(`^` + runPrefix + `[a-z2-7]{12}$`)

// NewRun returns a Run with a random id.
func NewRun() Run { return runOf(runPrefix + strings.ToLower(rand.Text()[:12])) }

// ParseRun returns the Run with this id.
func ParseRun(id string) (Run, error) {
	if !runID.MatchString(id) {
		return Run{}, fmt.Errorf("%q is not the id of a run: give the one that it printed, which is %s and 12 more characters", id, runPrefix)
	}
	return runOf(id), nil
}

func runOf(id string) Run {
	names := func(kind string, limit int) *Names { return &Names{prefix: id + "-" + kind, limit: limit} }
	return Run{
		ID:           id,
		SuiteStreams: names("stream", 16), SuiteTables: names("table", 20), SuiteApps: names("app", 8),
		QuestionStreams: names("question-stream", 10), QuestionTables: names("question-table", 7),
	}
}

// Streams returns the name of every stream that the run may create.
func (r Run) Streams() []string { return slices.Concat(r.SuiteStreams.all(), r.QuestionStreams.all()) }

// Tables returns the name of every table that the run may create.
func (r Run) Tables() []string {
	tables := slices.Concat(r.SuiteTables.all(), r.QuestionTables.all())
	for _, app := range r.SuiteApps.all() {
		tables = append(tables, app+"-clients", app+"-leases")
	}
	return tables
}

// Names gives out a limited number of names. It is safe for concurrent use.
type Names struct {
	prefix string
	limit  int
	used   atomic.Int64
}

// Next returns a name that it has not returned before.
func (n *Names) Next() (string, error) {
	all, used := n.all(), int(n.used.Add(1))
	if used > len(all) {
		return "", fmt.Errorf("all %d names like %s are used: raise that limit in package account", n.limit, all[0])
	}
	return all[used-1], nil
}

func (n *Names) all() (names []string) {
	for i := range n.limit {
		names = append(names, fmt.Sprintf("%s-%d", n.prefix, i+1))
	}
	return names
}
