package main

import (
	"io"
	"log"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const show = `A reads                    deposited   820, balances   820, dead letters 0
A is killed, B takes over  deposited  3240, balances  3240, dead letters 0
a bad record is skipped    deposited  7260, balances  7260, dead letters 1
a backup                   deposited 12880, balances 12880, dead letters 1
the shard splits           deposited 20100, balances 20100, dead letters 1
the backup is restored     deposited 28920, balances 28920, dead letters 1
`

// Time is virtual, and stands still during a query.
func testTheShow(t *testing.T, postgresURL string) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(t.Context(), postgresURL, log.New(&out, "", 0)))
		assert.Equal(t, show, out.String())
	})
}

func TestTheShowOnSQLite(t *testing.T) { testTheShow(t, "") }

func TestTheShowOnPostgreSQL(t *testing.T) {
	postgresURL := os.Getenv("KINLEASE_POSTGRES_URL")
	if postgresURL == "" {
		t.Skip("PostgreSQL is left out: use .ci/with-postgres")
	}
	testTheShow(t, postgresURL)
}

func TestABadURLIsExplainedWithoutItsPassword(t *testing.T) {
	err := run(t.Context(), "postgres://bank:secret@127.0.0.1:port/bank", log.New(io.Discard, "", 0))
	require.ErrorContains(t, err, "give a URL such as")
	assert.NotContains(t, err.Error(), "secret")
}
