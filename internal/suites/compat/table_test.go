//go:build unix

package compat

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/testutil"
)

// leadBesideATable has the release lead a client that names a table. The table has the Kinesis stream's name.
func leadBesideATable(f *fleet, released, current version) {
	const tableStream = "dynamodb:" + stream
	table := rig.CreateTable(f.t, f.server.Config(), stream, types.StreamViewTypeKeysOnly)
	var reads atomic.Int64
	f.server.Inject(func(call testutil.Call) testutil.Fault {
		if call.Stream == tableStream && call.Operation == "GetRecords" {
			reads.Add(1)
		}
		return testutil.Fault{}
	})
	first := f.start(current, tableStream)
	f.until("the table is read", func() bool { return reads.Load() > 0 })
	f.stop(first)
	before := rowsOfTables(f, table)
	require.Len(f.t, before, 2, "a stream and a lease")

	leader := f.join(released)
	f.awaitLeader(leader)
	follower := f.start(current, tableStream)
	_, err := fmt.Fprintf(follower.stdin, "+%s\n", stream)
	require.NoError(f.t, err)
	f.awaitWork("a client of the table joined")
	assert.Equal(f.t, before, rowsOfTables(f, table))

	reads.Store(0)
	f.leave(leader)
	f.until("the table is read again", func() bool { return reads.Load() > 0 })
	f.finish()
}

// rowsOfTables returns the application's rows that are about a table's stream.
func rowsOfTables(f *fleet, db *rig.SDKTable) (rows []rig.Attributes) {
	for _, name := range []string{application + "-clients", application + "-leases"} {
		out, err := db.Scan(f.t.Context(), &dynamodb.ScanInput{TableName: &name})
		require.NoError(f.t, err)
		for _, row := range out.Items {
			if strings.Contains(row["id"].(*types.AttributeValueMemberS).Value, "dynamodb:") {
				rows = append(rows, row)
			}
		}
	}
	return rows
}
