package main

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// sink keeps a position for each shard. It answers zero for one that it lacks.
type sink struct{ positions sync.Map }

func (s *sink) option() kinlease.Option {
	return kinlease.WithSinkCheckpoints(func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
		stored, _ := s.positions.Load(e.ShardID)
		position, _ := stored.(kinlease.Checkpoint)
		return position, nil
	})
}

func (s *sink) handle(_ context.Context, record *kinlease.Record) error {
	s.positions.Store(record.ShardID, record.Checkpoint())
	return nil
}

// set puts the sink's position of shard 0 at a record.
func (s *sink) set(sequence string, index int) {
	s.positions.Store(shard(0), (&kinlease.Record{SequenceNumber: sequence, SubSequenceNumber: index}).Checkpoint())
}

// fill has a new sink take all that the stream holds.
func (w *world) fill(options ...kinlease.Option) *sink {
	s := new(sink)
	client := w.New("filler", append(options, s.option())...).Go(s.handle)
	time.Sleep(10 * time.Second)
	require.NoError(w.T, client.Stop())
	return s
}

func TestMovingTheTableOfASinkNeedsTableOnly(t *testing.T) {
	rig.Each(t, map[string]func(*world, string) []string{
		"reset":       func(*world, string) []string { return []string{"reset", "--to", "oldest", "--yes"} },
		"only plan":   func(*world, string) []string { return []string{"reset", "--to", "oldest"} },
		"one shard":   func(*world, string) []string { return []string{"reset", "--to", "now", "--shard", "0", "--yes"} },
		"from a file": func(w *world, _ string) []string { return []string{"reset", "--to-file", w.export(), "--yes"} },
		"import": func(w *world, first string) []string {
			w.oldTable("old", "leaseKey", kclLease(0, first, 0))
			return importFrom("kcl", "--overwrite")
		},
	}, func(t *testing.T, command func(*world, string) []string) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			first := w.put(0, "a1", "a2")["a1"]
			s := w.fill()
			args := command(w, first)
			w.refused("store earlier positions in the sink", args...)
			assert.Contains(t, unwrapped(w.ok(append(args, "--table-only")...)), "Only the table is changed")
			w.refused("--table-only", "reset", "--to", "oldest", "--yes")

			w.put(0, "a3")
			assertDelivered(t, w.runFor(10*time.Second, s.option()), "a3")
		})
	})
}

func TestResetGoesByWhetherTheLatestClientHadASink(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "a1")
		w.split(0) // the parent is not claimed again, and keeps its mark
		w.fill()
		w.refused("has a sink", "reset", "--to", "oldest")
		w.runFor(5 * time.Second)
		w.ok("reset", "--to", "oldest", "--yes")
		assertDelivered(t, w.consume(), "a1")
	})
}

func TestLagGoesByASinkThatIsAheadOfTheTable(t *testing.T) {
	type ahead struct {
		last    string
		index   int
		options []kinlease.Option
	}
	rig.Each(t, map[string]ahead{
		"at a plain record":      {last: "a2"},
		"at an aggregate's end":  {last: "a2+a3", index: 1},
		"at an aggregate, whole": {last: "a2+a3", options: []kinlease.Option{kinlease.WithoutDeaggregation()}},
	}, func(t *testing.T, test ahead) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.put(0, "a1")
			s := w.fill(test.options...)
			s.set(w.put(0, test.last)[test.last], test.index)
			time.Sleep(time.Hour)
			client := w.New("one", append(test.options, s.option())...).Go(s.handle)
			time.Sleep(5 * time.Second)
			assert.Zero(t, w.lag(0))
			require.NoError(t, client.Stop())
			assert.Zero(t, w.lag(0), "with no client left")
		})
	})
}

func TestLagGoesByASinkThatIsBehindTheTable(t *testing.T) {
	rig.Each(t, map[string]func(s *sink, first string){
		"restored": func(s *sink, first string) { s.set(first, 0) },
		"emptied":  func(s *sink, _ string) { s.positions.Clear() },
	}, func(t *testing.T, lose func(*sink, string)) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			first := w.put(0, "a1", "a2")["a1"]
			s := w.fill()
			time.Sleep(time.Hour)
			lose(s, first)
			blocked, _ := w.Blocking(rig.AnyRecord)
			client := w.New("one", s.option()).Go(blocked)
			time.Sleep(5 * time.Second)
			assert.InDelta(t, 3600, w.lag(0), 60)
			client.Kill()
			assert.InDelta(t, 3600, w.lag(0), 60, "with no client left")
		})
	})
}
