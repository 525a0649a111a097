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
func (s scrapes) inputSeries(relabel func(series string) string) (input []object) {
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
		input = append(input, object{"series": relabel(name), "values": strings.Join(samples, " ")})
	}
	return input
}

// operatorLabels are those that the Prometheus Operator gives the target of a ServiceMonitor.
var operatorLabels = []string{"container", "endpoint", "instance", "job", "namespace", "pod", "service"}

// underOperator labels a series as Prometheus does without honor_labels: the target's labels displace its own.
func underOperator(series string) string {
	name, own, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
	own = "," + own
	var target []string
	for _, label := range operatorLabels {
		own = strings.ReplaceAll(own, ","+label+"=", ",exported_"+label+"=")
		target = append(target, label+`="target"`)
	}
	return name + "{" + strings.Join(target, ",") + own + "}"
}

func unchanged(series string) string { return series }

// requireFiring has promtool check that, at the last scrape, exactly these alerts fire for the consumer, and none for another.
// That must hold with and without the labels of a target.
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
	var tests []object
	for _, relabel := range []func(string) string{unchanged, underOperator} {
		tests = append(tests, object{
			"interval":     "1m",
			"input_series": s.inputSeries(relabel),
			"promql_expr_test": []object{{
				"expr":        `count by (alertname, consumer) (ALERTS{alertstate="firing"})`,
				"eval_time":   fmt.Sprintf("%dm", len(s)-1),
				"exp_samples": expected,
			}},
		})
	}
	test, err := yaml.Marshal(object{"rule_files": []string{rules}, "tests": tests})
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "test.yml")
	require.NoError(t, os.WriteFile(file, test, 0o600))
	output, err := exec.Command("promtool", "test", "rules", file).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
