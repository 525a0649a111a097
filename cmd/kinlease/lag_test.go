package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// lag returns a shard's in seconds, and requires it to be known.
func (w *world) lag(shardNumber int) float64 {
	w.T.Helper()
	status := w.status()
	lag := status.Streams[0].Shards[shardNumber].Lag
	require.NotNil(w.T, lag, status.Trouble)
	return *lag
}

// sparse has one reply cross only a minute without records.
func sparse(o *fake.Options) { o.Kinesis.EmptySpan = time.Minute }

func TestLagIsTheAgeOfARecordThatWaits(t *testing.T) {
	const waited = 5 * time.Minute
	rig.Each(t, map[string]func(*world) (shardNumber int){
		"after a quiet stretch": func(w *world) int {
			w.consume()
			time.Sleep(20 * time.Minute)
			return 0
		},
		"on a paused client": func(w *world) int {
			client := w.Start("one", kinlease.WithScanInterval(5*time.Second))
			time.Sleep(20 * time.Minute)
			client.Pause()
			time.Sleep(time.Second)
			return 0
		},
		"in a handler": func(w *world) int {
			w.consume()
			blocked, _ := w.Blocking(rig.AnyRecord)
			w.New("one").Go(blocked)
			time.Sleep(time.Minute)
			return 0
		},
		"in a child that waits for its parent": func(w *world) int {
			w.consume()
			w.split(0)
			return 1
		},
	}, func(t *testing.T, arrange func(*world) int) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.put(0, "a1")
			shardNumber := arrange(w)
			w.put(shardNumber, "waits")
			time.Sleep(waited)
			assert.InDelta(t, waited.Seconds(), w.lag(shardNumber), 10)
			assert.Contains(t, codes(w.status()), "lagging")
		}, sparse)
	})
}

func TestLagIsZeroWhileNoRecordWaits(t *testing.T) {
	rig.Each(t, map[string]func(*world){
		"before the start": func(w *world) { w.Start("one", w.startingNow()) },
		"before a future start": func(w *world) {
			w.Start("one", kinlease.WithStartPosition(kinlease.AtTime(w.Now().Add(time.Hour))))
		},
		"not yet checkpointed":    func(w *world) { w.Start("one", kinlease.WithCommitFrequency(time.Hour)) },
		"in an aggregate, whole":  func(w *world) { w.Start("one", kinlease.WithoutDeaggregation()) },
		"in an aggregate":         func(w *world) { w.Start("one") },
		"passed over as it fails": func(w *world) { w.New("one", new(rig.DeadLetters).Option()).Go(failBad) },
	}, func(t *testing.T, start func(*world)) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.put(0, "a1", "a2+bad")
			start(w)
			time.Sleep(5 * time.Minute)
			assert.Zero(t, w.lag(0))
			assert.Zero(t, w.run("status", "--check").code)
		}, sparse)
	})
}

func TestLagPassesOverOnlyWhatTheOwnerHasConsumed(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		blocked, _ := w.Blocking(func(r *kinlease.Record) bool { return string(r.Data) == "waits" })
		w.New("one", kinlease.WithCommitFrequency(time.Hour)).Go(blocked)
		w.put(0, "a1")
		time.Sleep(3 * time.Minute)
		w.put(0, "waits")
		time.Sleep(2 * time.Minute)
		assert.InDelta(t, 120, w.lag(0), 10)
	})
}

func TestStatusCheckFailsOnALagThatItCouldNotMeasure(t *testing.T) {
	fetches := func(c fake.Call) bool { return c.Caller == operator && c.Operation == "GetRecords" }
	rig.Each(t, map[string]func(*world){
		"throttled":     func(w *world) { w.Break(rig.Refusal("ProvisionedThroughputExceededException"), fetches) },
		"unanswered":    func(w *world) { w.Break(rig.Silence, fetches) },
		"server errors": func(w *world) { w.Break(rig.ServerError, fetches) },
		"denied":        func(w *world) { w.Break(rig.Denied, fetches) },
		"empty bodies":  func(w *world) { w.Break(fake.Fault{Break: fake.EmptyBody}, fetches) },
	}, func(t *testing.T, spoil func(*world)) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.Start("one")
			w.put(0, "a1")
			require.Zero(t, w.run("status", "--check").code)
			spoil(w)
			res := w.run("status", "--check", "--json")
			assert.NotZero(t, res.code)
			found := decode[operate.Status](t, res.stdout).Streams[0].Shards[0]
			assert.Nil(t, found.Lag)
			assert.True(t, found.Trouble)
			assert.Zero(t, w.run("status", "--check", "--no-lag").code)
		})
	})
}

func TestStatusCheckFailsOnAQuietStretchThatIsTooLongToCross(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "a1")
		client := w.Start("one", kinlease.WithScanInterval(5*time.Second))
		time.Sleep(time.Minute)
		client.Pause()
		time.Sleep(20 * time.Minute)
		w.put(0, "waits")
		res := w.run("status", "--check", "--json", "--wait", "2s")
		assert.Equal(t, exitTrouble, res.code)
		assert.Equal(t, []string{"lag_unknown"}, codes(decode[operate.Status](t, res.stdout)))
	}, sparse)
}
