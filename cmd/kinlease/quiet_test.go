package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const (
	// quiet takes 60 replies to cross, if they are sparse.
	quiet = time.Hour
	// resuming is the most replies that it takes to resume near the end of a quiet stretch.
	resuming = 25
)

// fetchesOf counts the GetRecords calls that were answered while something ran.
func (w *world) fetchesOf(run func()) int {
	calls := w.Calls(func(r fake.Result) bool { return r.Operation == "GetRecords" && !r.Throttled() })
	run()
	return len(calls())
}

// fetchesUntilNextRecord counts the calls that a new client needs for a new record.
func (w *world) fetchesUntilNextRecord(options ...kinlease.Option) int {
	w.put(0, "next")
	return w.fetchesOf(func() {
		delivered := len(w.Deliveries())
		w.Start("successor", options...)
		w.AwaitDeliveries(delivered+1, time.Minute)
	})
}

func TestAStretchThatImportHasCrossedIsNotCrossedAgain(t *testing.T) {
	rig.Each(t, map[string]func(*world) int{
		"by a client": func(w *world) int { return w.fetchesUntilNextRecord() },
		"by status":   func(w *world) int { return w.fetchesOf(func() { assert.Zero(w.T, w.lag(0)) }) },
		"in new tables": func(w *world) int {
			w.ok("reset", "--to-file", w.export(),
				"--clients-table", "new-clients", "--leases-table", "new-leases", "--yes")
			return w.fetchesUntilNextRecord(kinlease.WithTables("new-clients", "new-leases"))
		},
	}, func(t *testing.T, fetches func(*world) int) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.oldTable("old", "leaseKey", kclLease(0, w.put(0, "a1")["a1"], 0))
			time.Sleep(quiet)
			w.ok(importFrom("kcl")...)
			assert.LessOrEqual(t, fetches(w), resuming)
		}, sparse)
	})
}

func TestSkipAndStatusDoNotCrossAStretchThatAClientHasCrossed(t *testing.T) {
	earlier := map[string][]string{"after a checkpoint": {"a1"}, "without one": nil}
	rig.Each(t, earlier, func(t *testing.T, before []string) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.put(0, before...)
			time.Sleep(quiet)
			record := w.put(0, "bad")["bad"]
			require.ErrorIs(t, w.New("one").Go(failBad).Wait(10*time.Minute), rig.ErrBoom)
			assert.LessOrEqual(t, w.fetchesOf(func() { assert.Positive(t, w.lag(0)) }), resuming)
			assert.LessOrEqual(t, w.fetchesOf(func() { w.ok(skipping(0, record)...) }), resuming)
			assert.LessOrEqual(t, w.fetchesUntilNextRecord(), resuming)
		}, sparse)
	})
}

// An idle lease is written only hourly, so the heartbeat is what says how far its owner has come.
func TestStatusDoesNotCrossAStretchThatALiveClientHasCrossed(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "a1")
		w.Start("one", rig.SlowTimers(10*time.Second)...)
		time.Sleep(quiet - 10*time.Minute)
		calls := w.CallsMatching(func(c fake.Call) bool { return c.Caller == operator && c.Operation == "GetRecords" })
		assert.Zero(t, *w.status("--wait", "1m").Streams[0].Shards[0].Lag)
		assert.LessOrEqual(t, len(calls()), resuming)
	}, sparse)
}

func TestStatusWatchCrossesAStretchOnce(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "a1")
		w.consume()
		time.Sleep(quiet)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
		defer cancel()
		fetches := w.fetchesOf(func() { w.runUntil(ctx, "status", "--watch", "--wait", "30s", "--interval", "1m") })
		assert.Greater(t, fetches, 70, "it has measured twice")
		assert.LessOrEqual(t, fetches, 65+resuming)
	}, sparse)
}
