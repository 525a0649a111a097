package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// The rows here have the attributes, types and lineage of tables that a real kinsumer
// wrote. Their sequence numbers are the in-process stream's.

const (
	kinsumerNanos = 1_798_230_188_000_000_000
	kinsumerDate  = "Fri, 25 Dec 2026 20:23:08 +0000"
)

// kinsumerRow takes a sequence number, "" for a shard that was released unread, or nil for one that was only claimed.
func kinsumerRow(shardNumber int, sequence any) row {
	return row{
		"Shard": shard(shardNumber), "SequenceNumber": sequence, "Finished": nil, "FinishedRFC": nil,
		"LastUpdate": kinsumerNanos, "LastUpdateRFC": kinsumerDate,
	}
}

func (r row) finished() row { r["Finished"], r["FinishedRFC"] = kinsumerNanos, kinsumerDate; return r }
func (r row) owned() row    { r["OwnerID"], r["OwnerName"] = "crashed-id", "crashed"; return r }

func TestImportOfWhatKinsumerLeavesBehind(t *testing.T) {
	for name, test := range map[string]struct {
		shards     int
		rows       func(*world) []row
		crashed    bool
		needsStart bool
		want       []string
	}{
		"a clean stop after a split": {shards: 2, want: []string{"b2", "c2", "d2"}, rows: func(w *world) []row {
			a1 := w.put(0, "a1")["a1"]
			w.split(0)
			return []row{
				kinsumerRow(0, a1).finished(), kinsumerRow(1, w.put(1, "b1", "b2")["b1"]),
				kinsumerRow(2, w.put(2, "c1", "c2")["c1"]), kinsumerRow(3, w.put(3, "d1", "d2")["d1"]),
			}
		}},
		"a split whose children it had not noticed": {shards: 3, want: []string{"b2", "d1", "e1"}, rows: func(w *world) []row {
			a1 := w.put(0, "a1")["a1"]
			w.split(0)
			w.put(3, "d1")
			w.put(4, "e1")
			return []row{kinsumerRow(0, a1).finished(), kinsumerRow(1, w.put(1, "b1", "b2")["b1"]), kinsumerRow(2, w.put(2, "c1")["c1"])}
		}},
		"a shard that it never read": {shards: 2, needsStart: true, want: []string{"a2", "b1"}, rows: func(w *world) []row {
			w.put(1, "b1")
			return []row{kinsumerRow(0, w.put(0, "a1", "a2")["a1"]), kinsumerRow(1, "")}
		}},
		"SIGKILL after a split": {shards: 2, crashed: true, want: []string{"a2", "c1", "d1"}, rows: func(w *world) []row {
			b1 := w.put(1, "b1")["b1"]
			w.split(1)
			w.put(2, "c1")
			w.put(3, "d1")
			return []row{
				kinsumerRow(0, w.put(0, "a1", "a2")["a1"]).owned(), kinsumerRow(1, b1).finished(), kinsumerRow(2, nil).owned(), kinsumerRow(3, nil).owned(),
			}
		}},
		"a stop inside a closed parent": {shards: 1, want: []string{"a2 b2", "a2 c1"}, rows: func(w *world) []row {
			a1 := w.put(0, "a1", "a2")["a1"]
			w.split(0)
			w.put(2, "c1")
			return []row{kinsumerRow(0, a1), kinsumerRow(1, w.put(1, "b1", "b2")["b1"]), kinsumerRow(2, "")}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, test.shards, func(t *testing.T, w *world) {
				w.oldTable("old_checkpoints", "Shard", test.rows(w)...)
				w.oldTable("old_clients", "ID")
				if test.crashed {
					w.oldRows("old_clients", row{"ID": "crashed-id", "Name": "crashed", "LastUpdate": kinsumerNanos, "LastUpdateRFC": kinsumerDate})
				}
				args := importFrom("Kinsumer")
				if test.needsStart {
					w.refused("no position for "+shard(1), args...)
					args = append(args, "--start", "TRIM_HORIZON")
				}
				began := time.Now()
				plan := w.ok(args...)
				assert.Equal(t, test.crashed, time.Since(began) >= 2*time.Minute, "it watches only if a client's row is left")
				if test.crashed {
					assert.Contains(t, unwrapped(plan), "ahead of the work done")
				}
				assertDelivered(t, w.consume(), test.want...)
			})
		})
	}
}
