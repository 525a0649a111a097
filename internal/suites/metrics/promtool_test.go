package metrics

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// scrapes are pages of /metrics a minute apart, each as values by series.
type scrapes []map[string]string

// scrapeFor scrapes now, and then every minute.
func (p process) scrapeFor(d time.Duration) (taken scrapes) {
	for range d / time.Minute {
		values := map[string]string{}
		for line := range strings.Lines(p.page()) {
			if !strings.HasPrefix(line, "#") {
				space := strings.LastIndexByte(line, ' ')
				values[line[:space]] = strings.TrimSpace(line[space:])
			}
		}
		taken = append(taken, values)
		time.Sleep(time.Minute)
	}
	return taken
}

type object = map[string]any

// inputSeries returns the scrapes in promtool's notation.
func (s scrapes) inputSeries() (input []object) {
	names := map[string]bool{}
	for _, values := range s {
		for name := range values {
			names[name] = true
		}
	}
	for name := range names {
		var samples []string
		for _, values := range s {
			value, present := values[name]
			if !present {
				value = "stale"
			}
			samples = append(samples, value)
		}
		input = append(input, object{"series": name, "values": strings.Join(samples, " ")})
	}
	return input
}

// requireFiring has promtool check that, at the last scrape, exactly these alerts fire for the consumer, and none for another.
func (s scrapes) requireFiring(t *testing.T, consumer string, alerts ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip(err)
	}
	readRules(t) // so that the test cache knows of the file
	rules, err := filepath.Abs(rulesFile)
	require.NoError(t, err)
	var expected []object
	for _, alert := range alerts {
		expected = append(expected, object{"labels": fmt.Sprintf("{alertname=%q, consumer=%q}", alert, consumer), "value": 1})
	}
	test, err := yaml.Marshal(object{
		"rule_files": []string{rules},
		"tests": []object{{
			"interval":     "1m",
			"input_series": s.inputSeries(),
			"promql_expr_test": []object{{
				"expr":        `count by (alertname, consumer) (ALERTS{alertstate="firing"})`,
				"eval_time":   fmt.Sprintf("%dm", len(s)-1),
				"exp_samples": expected,
			}},
		}},
	})
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "test.yml")
	require.NoError(t, os.WriteFile(file, test, 0o600))
	output, err := exec.Command("promtool", "test", "rules", file).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
