package simulation

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/rig"
)

var (
	seeds      = flag.Uint64("seeds", map[bool]uint64{false: 100, true: 25}[rig.RaceDetector()], "how many seeds to simulate")
	stallSeeds = flag.Uint64("stall-seeds", map[bool]uint64{false: defaultStallSeeds, true: 4}[rig.RaceDetector()], "the same for TestStalls")
	tableSeeds = flag.Uint64("table-seeds", map[bool]uint64{false: 40, true: 8}[rig.RaceDetector()],
		"the same for TestTables")
	firstSeed   = flag.Uint64("first", 1, "the first seed")
	maxFailures = flag.Int64("failures", 5, "stop after this many seeds have failed")
	verdicts    = flag.String("verdicts", "", "count only these verdicts, separated by |")
	having      = flag.String("having", "", "skip the seeds that lack this key of traits")
	shardEvents = flag.Int("timeline", 25, "how many of a shard's events a failure shows")
	showHistory = flag.Bool("history", false, "a failure shows every event of its run")
)

// traits pick out the few seeds in which something rare can happen.
var traits = map[string]func(scenario) bool{
	"retentions":   func(s scenario) bool { return len(s.retentions) > 0 },
	"lost rows":    func(s scenario) bool { return s.damage == toTables },
	"recreation":   func(s scenario) bool { return s.damage == byRecreation },
	"late records": func(s scenario) bool { return s.aws.Kinesis.LateBy > 0 },
	"stop":         func(s scenario) bool { return s.stopAfter > 0 },
	"operators":    func(s scenario) bool { return len(s.errands) > 0 },
	"sink":         func(s scenario) bool { return s.hasSink && s.climate >= hostile },
}

func TestSimulation(t *testing.T) { simulateSeeds(t, *seeds, newScenario) }

func TestTables(t *testing.T) { simulateSeeds(t, *tableSeeds, newTableScenario) }

func TestStalls(t *testing.T) {
	ran, totals := simulateSeeds(t, *stallSeeds, newStallScenario)
	if ran >= defaultStallSeeds {
		require.GreaterOrEqual(t, 2*totals[withAStall], ran, "most seeds should have a stall")
	}
}

const (
	defaultStallSeeds = 20
	withAStall        = "seeds with a report of a stall"
)

func simulateSeeds(t *testing.T, seeds uint64, draw func(seed uint64) scenario) (ran int, totals map[string]int) {
	if *having != "" {
		require.Contains(t, traits, *having)
	}
	// The SDK makes much garbage, and little of a run stays alive.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	var (
		taken    atomic.Uint64
		failures atomic.Int64
		workers  sync.WaitGroup
		mu       sync.Mutex
	)
	totals = map[string]int{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= seeds && failures.Load() < *maxFailures; n = taken.Add(1) {
				s := draw(*firstSeed + n - 1)
				if *having != "" && !traits[*having](s) {
					continue
				}
				w := newWorld(s)
				if simulate(t, w); len(w.checker.violations) > 0 {
					failures.Add(1)
					t.Error(w.report())
				}
				mu.Lock()
				ran++
				totals[withAStall] += min(1, w.counts["reports of a stall"])
				totals["seeds: "+w.climate.String()]++
				if len(w.checker.violations) > 0 {
					totals["failed: "+w.checker.violations[0].verdict]++
				}
				for what, count := range w.counts {
					totals[what] += count
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	var summary strings.Builder
	for _, what := range slices.Sorted(maps.Keys(totals)) {
		fmt.Fprintf(&summary, "\n%9d %s", totals[what], what)
	}
	t.Logf("%d seeds ran, from %d, and %d failed:%s", ran, *firstSeed, failures.Load(), &summary)
	return ran, totals
}

func simulate(t *testing.T, w *world) {
	defer func() {
		// This is how synctest tells of goroutines that outlive the test.
		if problem := recover(); problem != nil {
			w.checker.blame("goroutine left", "", "%v", problem)
		}
		w.checker.violations = slices.DeleteFunc(w.checker.violations, func(v violation) bool {
			return *verdicts != "" && !slices.Contains(strings.Split(*verdicts, "|"), v.verdict)
		})
	}()
	synctest.Test(t, w.play)
}

func (w *world) report() string {
	v := w.checker.violations[0]
	var b strings.Builder
	fmt.Fprintf(&b, "seed %d (%s): %s: %s %s\n", w.seed, w.climate, v.verdict, v.shard, v.detail)
	test := "TestSimulation -seeds"
	if w.aimsAtStalls {
		test = "TestStalls -stall-seeds"
	}
	if w.hasTables {
		test = "TestTables -table-seeds"
	}
	fmt.Fprintf(&b, "rerun: go test ./internal/suites/simulation -run %s 1 -first %d -count 20\n", test, w.seed)
	fmt.Fprintln(&b, &w.scenario)
	for _, c := range w.clients {
		fmt.Fprintln(&b, c.profile)
	}
	if *showHistory {
		return b.String() + w.history.String()
	}
	return b.String() + w.timeline(v, *shardEvents)
}
