package modules

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/release"
)

const root release.Tree = "../../.."

const sdk = "github.com/aws/aws-sdk-go-v2"

// floors are the modules that the root module imports, each at the oldest version that works and is safe.
// Go raises a user's program to at least these.
var floors = map[string]string{
	sdk:                               "v1.51.0", // keeps the SSO token from a redirect to another host
	sdk + "/aws/protocol/eventstream": "v1.7.22", // as kinesis requires
	sdk + "/config":                   "v1.34.0", // refreshes credentials before they expire
	sdk + "/credentials":              "v1.22.0", // as config requires
	sdk + "/service/dynamodb":         "v1.74.1", // rejects a reply with a wrong checksum
	sdk + "/service/dynamodbstreams":  "v1.50.0", // has AT_TIMESTAMP, and is the last that raises no other floor
	sdk + "/service/kinesis":          "v1.56.5", // has RecordDistributionStrategy, and reads a null in a list
	sdk + "/service/sts":              "v1.57.0", // as config requires
	"github.com/aws/smithy-go":        "v1.31.2", // a request body closed after a quick reply is no write error
	"github.com/go-faster/jx":         "v1.1.0",  // decodes as later versions do
	"github.com/segmentio/asm":        "v1.2.0",  // as jx requires
	"github.com/spf13/cobra":          "v1.8.0",  // has every kind of flag group
	"github.com/stretchr/testify":     "v1.10.0", // allows require inside EventuallyWithT
	"go.opentelemetry.io/otel":        "v1.20.0", // as metric requires
	"go.opentelemetry.io/otel/metric": "v1.20.0", // lets a histogram name its buckets
	"golang.org/x/text":               "v0.3.8",  // fixes CVE-2022-32149; the command reads UTF-16 with it
	"google.golang.org/protobuf":      "v1.33.0", // fixes CVE-2024-24786
	"pgregory.net/rapid":              "v1.2.0",  // has T.Context
}

type goMod struct {
	Require []struct {
		Path, Version string
		Indirect      bool
	}
	Replace, Exclude, Tool []json.RawMessage
}

func readGoMod(t *testing.T) (mod goMod) {
	// The test cache sees only the files that the test itself looks at.
	_, err := os.Stat(filepath.Join(string(root), "go.mod"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(root.MustRun(t, "go", "mod", "edit", "-json")), &mod))
	return mod
}

func TestOnlyTheFloorsAreRequired(t *testing.T) {
	direct := map[string]string{}
	for _, module := range readGoMod(t).Require {
		if !module.Indirect {
			direct[module.Path] = module.Version
		}
	}
	assert.Equal(t, floors, direct,
		"Give an example or a test that needs more a go.mod of its own. If the library needs it, add it to floors, with the reason.")
}

func TestIndirectModulesAreNoNewerThanTheFloorsNeed(t *testing.T) {
	needed := map[string]bool{}
	for edge := range strings.Lines(root.MustRun(t, "go", "mod", "graph")) {
		from, to, _ := strings.Cut(strings.TrimSpace(edge), " ")
		if isDependency := strings.Contains(from, "@"); isDependency {
			needed[to] = true
		}
	}
	for _, module := range readGoMod(t).Require {
		if module.Indirect {
			assert.True(t, needed[module.Path+"@"+module.Version],
				"Nothing needs %s %s: delete its line from go.mod, and run `make tidy`.", module.Path, module.Version)
		}
	}
}

// `go run MODULE/examples/demo@VERSION` refuses a module that replaces or excludes another.
func TestTheDemoAndTheCommandCanBeRunWithoutAClone(t *testing.T) {
	mod := readGoMod(t)
	assert.Empty(t, mod.Replace)
	assert.Empty(t, mod.Exclude)
	assert.Equal(t, "main\nmain\n", root.MustRun(t, "go", "list", "-find", "-f", "{{.Name}}", "./examples/demo", "./cmd/kinlease"))
}

func TestNoToolIsRequired(t *testing.T) {
	assert.Empty(t, readGoMod(t).Tool, "A tool's modules are required of users too: let the Makefile install it.")
}
