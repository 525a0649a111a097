package faults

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
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var writeDumps = flag.Bool("write-dumps", false, "write the dumps that testdata lacks for the present format version")

// state is a stream, and how far a fleet had got with it when its tables were dumped.
// The dumps are kept for good, so a state must never change: add another.
type state struct {
	shards int
	// build writes the stream. Sequence numbers and virtual times are the same each time.
	build func(*scene)
	// unread is what the fleet had not acknowledged, by shard and in order.
	unread map[int][]int
	// before lists pairs of records that lie in different shards and must keep their order.
	before [][2]int
	// shutDown has a client leave just before the dump.
	shutDown bool
}

func (s *scene) putNumbers(shard, first, end int) {
	for _, id := range span(first, end) {
		s.putTo(kinesis.ShardID(shard), strconv.Itoa(id))
	}
}

var states = map[string]state{
	// One shard is read to its tip, one in part, and one has only the stream's start position.
	"running": {
		shards: 3,
		build: func(s *scene) {
			s.putTo(kinesis.ShardID(2), "before the start position")
			time.Sleep(time.Minute)
			s.putNumbers(0, 0, 10)
			s.putNumbers(1, 10, 20)
			s.putNumbers(2, 20, 30)
		},
		unread: map[int][]int{1: span(14, 20), 2: span(20, 30)},
	},
	// Whichever shards the leaving client has, it is still waiting for acknowledgements:
	// after a plain record, inside an aggregate, after its first record and after its last.
	"half-drained": {
		shards: 4,
		build: func(s *scene) {
			time.Sleep(time.Minute)
			s.putNumbers(0, 0, 10)
			for shard := 1; shard < 4; shard++ {
				s.putRecord(kinesis.ShardID(shard), aggregate(20*shard, 20*shard+10))
				s.putNumbers(shard, 20*shard+10, 20*shard+12)
			}
		},
		unread:   map[int][]int{0: span(5, 10), 1: span(24, 32), 2: span(41, 52), 3: span(70, 72)},
		shutDown: true,
	},
	// Shard 0 split into 2 and 3, which merged into 4. Shards 0 and 2 are finished.
	"resharded": {
		shards: 2,
		build: func(s *scene) {
			time.Sleep(time.Minute)
			s.putNumbers(0, 0, 10)
			s.putNumbers(1, 10, 20)
			low, high := s.split(shard0)
			s.putNumbers(2, 20, 30)
			s.putNumbers(3, 30, 40)
			s.merge(low, high)
			s.putNumbers(4, 40, 50)
		},
		unread: map[int][]int{1: span(18, 20), 3: span(33, 40), 4: span(40, 50)},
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
			playBoth(t, state.shards, func(t *testing.T, s *scene) {
				state.build(s)
				time.Sleep(time.Hour)
				require.NoError(t, s.DB.Load(dump))
				s.start("successor", kinlease.WithoutTableCreation())
				time.Sleep(takeover + 3*time.Second)

				got := map[string][]int{}
				for _, d := range s.Deliveries() {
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
					assert.Less(t, slices.Index(s.IDs(), pair[0]), slices.Index(s.IDs(), pair[1]))
				}
				assert.Len(t, s.deletions("fleet#client#"), 2, "the dump's clients are evicted")
				assert.Empty(t, s.troubles(""))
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
			path := dumpPath(dynamo.Format, name)
			if _, err := os.Stat(path); err == nil {
				t.Skipf("%s is kept for good, and will not be overwritten", path)
			}
			play(t, state.shards, func(t *testing.T, s *scene) {
				start := kinlease.AtTime(time.Now().Add(30 * time.Second))
				state.build(s)
				fleet := make([]*rig.Client, 2)
				for i := range fleet {
					fleet[i] = s.client(fmt.Sprint("client-", i), manual, kinlease.WithStartPosition(start))
				}
				for _, c := range fleet {
					c.Go(ackIf(func(r *kinlease.Record) bool {
						for _, unread := range state.unread {
							if slices.Contains(unread, rig.ID(r)) {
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
					require.Error(t, s.owner(shard1).Shutdown(ctx), "the drain should be under way")
				}
				require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
				require.NoError(t, os.WriteFile(path, s.DB.Dump(), 0o644))
			})
		})
	}
}

// upgradeRow makes a row look as if a later release had written it.
func (s *scene) upgradeRow(table, id string) {
	s.T.Helper()
	reply := s.DB.Handle("UpdateItem", fmt.Appendf(nil, `{"TableName": %q, "Key": {"app": {"S": %q}, "id": {"S": %q}},
		"UpdateExpression": "SET #format = :newer, #streams = :reshaped",
		"ExpressionAttributeNames": {"#format": "format", "#streams": "streams"},
		"ExpressionAttributeValues": {":newer": {"N": "%d"}, ":reshaped": {"BOOL": true}}}`,
		table, rig.App, id, dynamo.Format+1), false)
	require.Equal(s.T, http.StatusOK, reply.Status, "%s", reply.Body)
}

var newerFormat = fmt.Sprint("format version ", dynamo.Format+1)

func TestARowOfANewerFormatIsRefusedByName(t *testing.T) {
	each(t, map[string]string{"lease": "lease", "leader": "leader", "plan": "plan", "stream": "stream"}, func(t *testing.T, kind string) {
		play(t, 1, func(t *testing.T, s *scene) {
			require.NoError(t, s.fleet(1, 1, nil)[0].Stop())
			table, id := clientsTable, s.rowsOf(kind)[0].String("id")
			if kind == "lease" {
				table = leasesTable
			}
			s.upgradeRow(table, id)
			upgraded := s.rowsOf(kind)
			s.Put(1)
			err := s.start("b").Wait(2 * time.Second)
			for _, part := range []string{table, id, newerFormat, "upgrade kinlease"} {
				assert.ErrorContains(t, err, part)
			}
			assert.Empty(t, s.Deliveries())
			assert.Equal(t, upgraded, s.rowsOf(kind), "the row was touched")
		})
	})
}

func TestAClientOfANewerFormatIsRespectedAndCanBeEvicted(t *testing.T) {
	each(t, roles, func(t *testing.T, role int) {
		play(t, 2, func(t *testing.T, s *scene) {
			fleet, stop := s.busy(2, 2, kinlease.WithScanInterval(time.Second))
			newer, older := fleet[role], fleet[1-role]
			var id string
			for _, row := range s.rowsOf("client") {
				if row.String("name") == newer.Name {
					id = row.String("id")
				}
			}
			s.upgradeRow(clientsTable, id)
			time.Sleep(takeover)
			assert.Empty(t, s.deletions("fleet#"), "evicted while it was beating")
			assert.Contains(t, s.troubles(newerFormat)[0], id)
			newer.Kill()
			s.Until(takeover, "it is evicted", func() bool { return slices.Contains(s.deletions("fleet#"), id) })
			s.Settle(2)
			stop()
			s.AwaitAll(2 * time.Second)
			assert.True(t, older.Running())
		})
	})
}
