package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
)

func TestEveryVerbHasHelpWithAnExample(t *testing.T) {
	for _, verb := range []string{"status", "tail", "reset", "import", "create-tables", "iam-policy"} {
		res := offline(verb, "--help")
		assert.Zero(t, res.code)
		_, examples, _ := strings.Cut(res.stdout, "Examples:")
		assert.Contains(t, examples, "  kinlease "+verb+" --")
		assertFits(t, res.stdout)
	}
	assertFits(t, offline("--help").stdout)
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	const policy = "iam-policy --app app --stream " + ordersARN
	for line, want := range map[string]string{
		"stats":                          "status",
		"status":                         "--app is required",
		"status --app a/b":               "is not a table name",
		"status --app app":               "no AWS region",
		"status --app app --interval 0s": "at least 1s",
		"status --\x1b":                  `unknown flag: --\x1b`,
		"tail":                           "exactly one --stream",
		"tail --stream a --stream b":     "exactly one --stream",
		"tail --stream a:b":              "neither a stream name",
		"tail --stream a --endpoint-url localhost":            "http://",
		"reset --app app --stream a":                          "--to is required",
		"reset --to 2h ago":                                   `write "2h ago", with the quotes`,
		"reset --to 2026-03-01 14:00":                         "needs quotes",
		"import --app app":                                    "--from must be",
		"import --app app --from harlow":                      "--old-table",
		"import --app app --from kcl --wait 0s":               "at least 1s",
		"import --app app --from kcl --old-group g":           "is for --from harlow",
		"create-tables --app app --print pulumi":              "terraform or cloudformation",
		"iam-policy --app app --stream orders":                "as an ARN",
		policy + " --for root":                                "--for must be among",
		policy + " --for import":                              "--from must be",
		policy + " --from kcl":                                "are for --for import",
		policy + " --fan-out *":                               "neither a consumer name",
		policy + " --fan-out " + ordersARN + "2/consumer/c:1": "only its own stream",
		policy + " --kms-key alias/key":                       "not an alias",
		policy + " --table-account *":                         "12 digits",
		policy + " --leases-table *":                          "is not a table name",
	} {
		res := offline(strings.Fields(line)...)
		assert.Equal(t, exitUsage, res.code, line)
		assert.Contains(t, res.stderr, want, line)
		assert.Empty(t, res.stdout, line)
	}
}

func TestCreateTables(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		for range 2 {
			assert.Equal(t, "Tables fleet and app-leases are ready.\n", w.ok("create-tables", "--clients-table", "fleet"))
		}
		w.put(0, "a1")
		assertDelivered(t, w.consume(kinlease.WithTables("fleet", "app-leases"), kinlease.WithoutTableCreation()), "a1")

		w.oldTable("foreign", "leaseKey")
		w.refused("key schema", "create-tables", "--clients-table", "fleet", "--leases-table", "foreign")
	})
}

func TestPrintedTables(t *testing.T) {
	for format, lines := range map[string][]string{
		"terraform":      {`name         = "fleet"`, `name         = "app-leases"`, `hash_key     = "app"`, `range_key    = "id"`},
		"cloudformation": {`TableName: "fleet"`, `TableName: "app-leases"`, `AttributeName: app, KeyType: HASH`, `AttributeName: id, KeyType: RANGE`},
	} {
		args := []string{"create-tables", "--app", "app", "--print", format, "--clients-table", "arn:aws:dynamodb:us-east-1:111122223333:table/fleet"}
		for _, line := range lines {
			assert.Contains(t, offline(args...).stdout, line)
		}
		assert.Equal(t, 1, strings.Count(offline(append(args, "--leases-table", "fleet")...).stdout, `"fleet"`), "one table may serve as both")
	}
}
