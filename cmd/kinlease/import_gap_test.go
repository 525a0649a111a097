package main

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

// leads returns what a plan says of each shard on which the two applications disagree.
func leads(plan string) map[string]string {
	found := map[string]string{}
	for _, row := range regexp.MustCompile(`(?m)^(shardId-\d+) .*  (ahead: gap|ahead|behind)$`).FindAllStringSubmatch(plan, -1) {
		found[row[1]] = row[2]
	}
	return found
}

// startTooEarly runs the new application from the tip while the old one is still needed.
// It is then ahead with a gap on shard 0, ahead on 1, behind on 2 and level on 3.
func (w *world) startTooEarly() {
	a1, b1 := w.put(0, "a1", "a2")["a1"], w.put(1, "b1")["b1"]
	start := w.startingNow()
	w.put(0, "a3")
	w.put(1, "b2")
	w.put(2, "c1")
	d1 := w.put(3, "d1")["d1"]
	require.Len(w.T, w.consume(start), 4)
	w.oldTable("old", "leaseKey", kclLease(0, a1, 0), kclLease(1, b1, 0), kclLease(2, w.put(2, "c2", "c3")["c2"], 0), kclLease(3, d1, 0))
}

func TestImportRefusesToLeaveAGapUnmentioned(t *testing.T) {
	for flag, want := range map[string][]string{"--overwrite": {"a2 a3", "b2", "c3"}, "--accept-gap": {"c2 c3"}} {
		inWorld(t, 4, func(t *testing.T, w *world) {
			w.startTooEarly()
			before := w.DB.Dump()
			plan := w.ok(importFrom("kcl", "--yes=false")...)
			assertFits(t, plan)
			assert.Equal(t, map[string]string{shard(0): "ahead: gap", shard(1): "ahead", shard(2): "behind"}, leads(plan))

			res := w.run(importFrom("kcl")...)
			assert.Equal(t, exitFailure, res.code)
			assert.Equal(t, plan, res.stdout)
			assert.Contains(t, res.stderr, shard(0)+", with a gap")
			assert.Equal(t, before, w.DB.Dump())

			assert.Equal(t, leads(plan), leads(w.ok(importFrom("kcl", flag)...)))
			assertDelivered(t, w.consume(), want...)
		})
	}
}

func TestImportCanBeRunAgainOnceTheGapIsMended(t *testing.T) {
	inWorld(t, 4, func(t *testing.T, w *world) {
		w.startTooEarly()
		w.ok(importFrom("kcl", "--overwrite")...)
		assert.Contains(t, w.ok(importFrom("kcl", "--overwrite")...), "nothing to change")
		w.consume()
		assert.Contains(t, w.ok(importFrom("kcl")...), "nothing to change")
	})
}

func TestAnInterruptedOverwriteHidesNoGap(t *testing.T) {
	for writes, completed := 0, false; !completed; writes++ {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.oldTable("old", "leaseKey", kclLease(0, w.put(0, "a1", "a2")["a1"], 0))
			start := w.startingNow()
			w.put(0, "a3")
			w.consume(start)
			completed = w.killedAfter(writes, importFrom("kcl", "--overwrite", "--wait", "1s")...)
			if w.run(importFrom("kcl", "--wait", "1s")...).code != 0 {
				w.ok(importFrom("kcl", "--overwrite", "--wait", "1s")...)
			}
			assert.Equal(t, []string{"a2", "a3"}, w.consume(), "after %d writes", writes)
		})
	}
}

func TestImportFindsAGapBehindAReshardOrAnUnknownStart(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.oldTable("old", "leaseKey", kclLease(0, w.put(0, "a1", "a2")["a1"], 0), kclLease(1, "LATEST", 0))
		w.put(1, "b1")
		w.split(0)
		w.put(2, "c1")
		time.Sleep(time.Hour)
		start := kinlease.WithStartPosition(kinlease.AtTime(w.Now()))
		w.put(1, "b2")
		w.put(2, "c2")
		w.consume(start)
		assert.Contains(t, unwrapped(w.ok(importFrom("kcl", "--yes=false")...)), "whether kinlease began "+shard(1)+" too late")
		assert.Equal(t, map[string]string{shard(1): "ahead: gap", shard(2): "ahead: gap"}, leads(w.run(importFrom("kcl", "--start", "oldest")...).stdout))
		w.refused("no position for "+shard(1), importFrom("kcl", "--overwrite")...)
		w.ok(importFrom("kcl", "--overwrite", "--start", "oldest")...)
		assertDelivered(t, w.consume(), "a2 c1 c2", "b1 b2")
	})
}
