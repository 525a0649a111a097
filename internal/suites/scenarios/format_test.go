package scenarios

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// currentFormat is the version of the table format that the library writes.
const currentFormat = 1

var writeDumps = flag.Bool("write-dumps", false, "write the dumps that testdata lacks for the present format version")

// state is a stream, and how far a fleet had got with it when its tables were dumped.
// The dumps are kept for good, so a state must never change: add another.
type state struct {
	shards int
	// build writes the stream. Sequence numbers and virtual times are the same each time.
	build func(*rig.Rig)
	// unread is what the fleet had not acknowledged, by shard and in order.
	unread map[int][]int
	// before lists pairs of records that lie in different shards and must keep their order.
	before [][2]int
	// shutDown has a client leave just before the dump.
	shutDown bool
}

func putNumbers(r *rig.Rig, shard, first, end int) {
	for _, id := range rig.Span(first, end) {
		r.PutTo(kinesis.ShardID(shard), strconv.Itoa(id))
	}
}

var states = map[string]state{
	// One shard is read to its tip, one in part, and one has only the stream's start position.
	"running": {
		shards: 3,
		build: func(r *rig.Rig) {
			r.PutTo(kinesis.ShardID(2), "before the start position")
			time.Sleep(time.Minute)
			putNumbers(r, 0, 0, 10)
			putNumbers(r, 1, 10, 20)
			putNumbers(r, 2, 20, 30)
		},
		unread: map[int][]int{1: rig.Span(14, 20), 2: rig.Span(20, 30)},
	},
	// Whichever shards the leaving client has, it is still waiting for acknowledgements:
	// after a plain record, inside an aggregate, after its first record and after its last.
	"half-drained": {
		shards: 4,
		build: func(r *rig.Rig) {
			time.Sleep(time.Minute)
			putNumbers(r, 0, 0, 10)
			for shard := 1; shard < 4; shard++ {
				r.PutBytes(kinesis.ShardID(shard), rig.Aggregate(rig.Span(20*shard, 20*shard+10)))
				putNumbers(r, shard, 20*shard+10, 20*shard+12)
			}
		},
		unread:   map[int][]int{0: rig.Span(5, 10), 1: rig.Span(24, 32), 2: rig.Span(41, 52), 3: rig.Span(70, 72)},
		shutDown: true,
	},
	// Shard 0 split into 2 and 3, which merged into 4. Shards 0 and 2 are finished.
	"resharded": {
		shards: 2,
		build: func(r *rig.Rig) {
			time.Sleep(time.Minute)
			putNumbers(r, 0, 0, 10)
			putNumbers(r, 1, 10, 20)
			low, high := r.Split(rig.Shard0)
			putNumbers(r, 2, 20, 30)
			putNumbers(r, 3, 30, 40)
			r.Merge(low, high)
			putNumbers(r, 4, 40, 50)
		},
		unread: map[int][]int{1: rig.Span(18, 20), 3: rig.Span(33, 40), 4: rig.Span(40, 50)},
		before: [][2]int{{39, 40}},
	},
}

func dumpPath(format int, name string) string {
	return filepath.Join("testdata", fmt.Sprint("format", format), name+".json")
}

func TestFormat1DumpsResumeAtExactlyTheUnreadRecords(t *testing.T) {
	t.Parallel()
	for name, state := range states {
		t.Run(name, func(t *testing.T) {
			dump, err := os.ReadFile(dumpPath(1, name))
			require.NoError(t, err)
			rig.ScenarioPerTransport(t, state.shards, func(t *testing.T, r *rig.Rig) {
				state.build(r)
				time.Sleep(time.Hour)
				require.NoError(t, r.DB.Load(dump))
				r.Start("successor", kinlease.WithoutTableCreation())
				time.Sleep(rig.Takeover + 3*time.Second)

				got := map[string][]int{}
				for _, d := range r.Deliveries() {
					got[d.ShardID] = append(got[d.ShardID], rig.ID(d.Record))
					if d.ShardID != kinesis.ShardID(4) { // the only one never claimed
						require.Greater(t, d.LeaseEpoch, int64(1), "the epochs of %s began anew", d.ShardID)
					}
				}
				want := map[string][]int{}
				for shard, ids := range state.unread {
					want[kinesis.ShardID(shard)] = ids
				}
				assert.Equal(t, want, got)
				for _, pair := range state.before {
					assert.Less(t, slices.Index(r.IDs(), pair[0]), slices.Index(r.IDs(), pair[1]))
				}
				assert.Len(t, r.DeletedRows("fleet#client#"), 2, "the dump's clients are evicted")
				assert.Empty(t, r.ErrorsContaining(""))
			})
		})
	}
}

func TestWriteDumps(t *testing.T) {
	if !*writeDumps {
		t.Skip("run with -write-dumps to add the dumps of a new state or format version")
	}
	for name, state := range states {
		t.Run(name, func(t *testing.T) {
			path := dumpPath(currentFormat, name)
			if _, err := os.Stat(path); err == nil {
				t.Skipf("%s is kept for good, and will not be overwritten", path)
			}
			rig.Scenario(t, state.shards, func(t *testing.T, r *rig.Rig) {
				start := kinlease.AtTime(time.Now().Add(30 * time.Second))
				state.build(r)
				fleet := make([]*rig.Client, 2)
				for i := range fleet {
					fleet[i] = r.New(fmt.Sprint("client-", i), rig.Manual, kinlease.WithStartPosition(start))
				}
				for _, c := range fleet {
					c.Go(rig.AckingIf(func(record *kinlease.Record) bool {
						for _, unread := range state.unread {
							if slices.Contains(unread, rig.ID(record)) {
								return false
							}
						}
						return true
					}))
				}
				time.Sleep(5 * time.Second)
				if state.shutDown {
					ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
					defer cancel()
					require.Error(t, r.Owner(rig.Shard1).Shutdown(ctx), "the drain should be under way")
				}
				require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
				require.NoError(t, os.WriteFile(path, r.DB.Dump(), 0o644))
			})
		})
	}
}

// upgradeRow makes a row look as if a later release had written it.
func upgradeRow(r *rig.Rig, table, id string) {
	r.T.Helper()
	reply := r.DB.Handle("UpdateItem", fmt.Appendf(nil, `{"TableName": %q, "Key": {"app": {"S": %q}, "id": {"S": %q}},
		"UpdateExpression": "SET #format = :newer, #streams = :reshaped",
		"ExpressionAttributeNames": {"#format": "format", "#streams": "streams"},
		"ExpressionAttributeValues": {":newer": {"N": "%d"}, ":reshaped": {"BOOL": true}}}`,
		table, rig.App, id, currentFormat+1), false)
	require.Equal(r.T, http.StatusOK, reply.Status, "%s", reply.Body)
}

var newerFormat = fmt.Sprint("format version ", currentFormat+1)

func TestARowOfANewerFormatIsRefusedByName(t *testing.T) {
	rig.Each(t, map[string]string{"lease": "lease", "leader": "leader", "plan": "plan", "stream": "stream"}, func(t *testing.T, kind string) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			require.NoError(t, r.StartFleet(1, 1, nil)[0].Stop())
			table, id := rig.ClientsTable, r.Rows(kind)[0].String("id")
			if kind == "lease" {
				table = rig.LeasesTable
			}
			upgradeRow(r, table, id)
			upgraded := r.Rows(kind)
			r.Put(1)
			err := r.Start("b").Wait(2 * time.Second)
			for _, part := range []string{table, id, newerFormat, "upgrade kinlease"} {
				assert.ErrorContains(t, err, part)
			}
			assert.Empty(t, r.Deliveries())
			assert.Equal(t, upgraded, r.Rows(kind), "the row was touched")
		})
	})
}

func TestAClientOfANewerFormatIsRespectedAndCanBeEvicted(t *testing.T) {
	rig.Each(t, rig.Roles, func(t *testing.T, role int) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			fleet, stop := r.StartBusyFleet(2, 2, kinlease.WithScanInterval(time.Second))
			newer, older := fleet[role], fleet[1-role]
			var id string
			for _, row := range r.Rows("client") {
				if row.String("name") == newer.Name {
					id = row.String("id")
				}
			}
			upgradeRow(r, rig.ClientsTable, id)
			time.Sleep(rig.Takeover)
			assert.Empty(t, r.DeletedRows("fleet#"), "evicted while it sent heartbeats")
			assert.Contains(t, r.ErrorsContaining(newerFormat)[0], id)
			newer.Kill()
			r.Until(rig.Takeover, "it is evicted", func() bool { return slices.Contains(r.DeletedRows("fleet#"), id) })
			r.Settle(2)
			stop()
			r.AwaitAll(2 * time.Second)
			assert.True(t, older.Running())
		})
	})
}
