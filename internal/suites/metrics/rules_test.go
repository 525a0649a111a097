package metrics

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

const rulesFile = "../../../deploy/alerts.yml"

type rule struct {
	Alert, Expr string
	Annotations map[string]string
}

func readRules(t *testing.T) (rules []rule) {
	text, err := os.ReadFile(rulesFile)
	require.NoError(t, err)
	var file struct{ Groups []struct{ Rules []rule } }
	require.NoError(t, yaml.Unmarshal(text, &file))
	for _, group := range file.Groups {
		rules = append(rules, group.Rules...)
	}
	require.NotEmpty(t, rules)
	return rules
}

// Each label's value must be there while all is well, or increase and rate would miss its first incident.
func TestEverySeriesThatTheRulesSelectIsExported(t *testing.T) {
	selector := regexp.MustCompile(`\bkinlease_(\w+)(?:\{(\w+)=~?"([\w|]+)"\})?(\{?)`)
	run(t, 1, func(t *testing.T, p process) {
		p.Put(1)
		p.start("healthy", nil)
		p.startParked("parked")
		time.Sleep(10 * time.Second)
		for _, rule := range readRules(t) {
			for _, match := range selector.FindAllStringSubmatch(rule.Expr, -1) {
				name, label, values, unparsed := match[1], match[2], match[3], match[4]
				label = strings.TrimPrefix(label, "exported_") // Prometheus adds the prefix
				require.Empty(t, unparsed, "this test understands only one matcher in a selector: %s", rule.Expr)
				assert.NotEmpty(t, p.scrape(name, `consumer=`), match[0])
				for value := range strings.FieldsFuncSeq(values, func(r rune) bool { return r == '|' }) {
					labels := []string{`consumer="healthy"`, label + `="` + value + `"`}
					slices.Sort(labels)
					assert.NotEmpty(t, p.scrape(name, strings.Join(labels, ",")), match[0])
				}
			}
		}
	})
}

func TestEveryAlertIsDocumentedAndTested(t *testing.T) {
	runbook, err := os.ReadFile("../../../docs/runbook.md")
	require.NoError(t, err)
	tests, err := os.ReadFile("../../../deploy/alerts_test.yml")
	require.NoError(t, err)
	for _, rule := range readRules(t) {
		if rule.Alert == "" {
			continue
		}
		assert.Equal(t, "docs/runbook.md#"+strings.ToLower(rule.Alert), rule.Annotations["runbook_url"])
		assert.Contains(t, string(runbook), "\n### "+rule.Alert+"\n")
		assert.Regexp(t, `alertname: `+rule.Alert+`\s+exp_alerts:`, string(tests), "no test sees %s fire", rule.Alert)
	}
}
