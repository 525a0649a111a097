package main

import (
	"io"
	"log"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheShow(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, postgresURL string) {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			require.NoError(t, run(t.Context(), postgresURL, log.New(&out, "", 0)))
			assert.Equal(t, `A reads                    deposited   820, balances   820
A is killed, B takes over  deposited  3240, balances  3240
B freezes, C takes over    deposited  7260, balances  7260
B wakes and is refused     deposited  7260, balances  7260
the shard splits           deposited 12880, balances 12880
a backup, then more        deposited 20100, balances 20100
a restore, then more       deposited 28920, balances 28920
`, out.String())
		})
	})
}

func TestABadURLIsExplainedWithoutItsPassword(t *testing.T) {
	err := run(t.Context(), "postgres://bank:secret@127.0.0.1:port/bank", log.New(io.Discard, "", 0))
	require.ErrorContains(t, err, "give a URL such as")
	assert.NotContains(t, err.Error(), "secret")
}
