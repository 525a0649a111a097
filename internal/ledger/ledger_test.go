package ledger

import (
	"context"
	"errors"
	"flag"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// The same cases every time, unless -rapid.seed asks for others.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

var errFailed, errTimeout = errors.New("failed"), model.ErrAckTimeout

// naive keeps every record's state in a slice, and works everything out from that.
type naive struct {
	*Ledger[int]
	tickets  []Ticket[int]
	states   []state // acknowledged means acknowledged
	failures []int
	notes    []int // the nth says how many records arrived before second n
	draining bool
}

func positionOf(record int) model.Checkpoint {
	return model.Checkpoint{Sequence: strconv.Itoa(record + 1)}
}

func (m *naive) draw(t *rapid.T) int {
	if len(m.states) == 0 {
		t.Skip("no records yet")
	}
	return rapid.IntRange(0, len(m.states)-1).Draw(t, "record")
}

func (m *naive) add(*rapid.T) {
	at := positionOf(len(m.states))
	m.tickets, m.states = append(m.tickets, m.Add(&source.Record{Checkpoint: at}, len(m.states))), append(m.states, waiting)
}

func (m *naive) start(t *rapid.T) {
	i := m.draw(t)
	if m.states[i] != waiting {
		if i = slices.Index(m.states, waiting); i < 0 {
			t.Skip("none is waiting")
		}
	}
	fillsAGap := slices.ContainsFunc(m.states[i:], func(s state) bool { return s != waiting })
	never := slices.Contains(m.states[:i], handedBack) || m.draining && !fillsAGap
	call, n, wait := m.Start(m.tickets[i:i+1], 0, false)
	ok := n == 1
	require.Equal(t, !never && len(m.failures) == 0, ok)
	require.Equal(t, !never && len(m.failures) > 0, wait != nil)
	if ok {
		m.states[i] = started
		m.Finish(call, m.tickets[i:i+1], nil)
	}
}

func (m *naive) ack(t *rapid.T) {
	i := m.draw(t)
	if m.tickets[i].Ack(); m.states[i] == started {
		m.states[i] = acknowledged
	}
}

func (m *naive) fail(t *rapid.T) {
	i := m.draw(t)
	m.tickets[i].Fail(errFailed)
	switch {
	case m.states[i] != started:
	case m.draining || slices.Contains(m.states[:i], handedBack):
		m.states[i] = handedBack
	default:
		m.states[i], m.failures = failed, append(m.failures, i)
	}
}

func (m *naive) decide(t *rapid.T) {
	failure, ok := m.NextFailure()
	if require.Equal(t, len(m.failures) > 0, ok); !ok {
		t.Skip("nothing has failed")
	}
	i, skip := m.failures[0], rapid.Bool().Draw(t, "skip")
	require.Equal(t, i, failure.Item)
	m.Decide(skip)
	if m.failures, m.states[i] = m.failures[1:], acknowledged; !skip {
		m.states[i] = handedBack
		limit := slices.Index(m.states, handedBack)
		m.failures = slices.DeleteFunc(m.failures, func(later int) bool { return later > limit })
	}
}

func (m *naive) note(*rapid.T) {
	at := time.Unix(int64(len(m.notes)), 0)
	m.Note(at, at)
	m.notes = append(m.notes, len(m.states))
}

func (m *naive) check(t *rapid.T) {
	prefix := slices.IndexFunc(m.states, func(s state) bool { return s != acknowledged })
	got := m.Progress()
	require.Equal(t, prefix >= 0, got.Outstanding)
	require.Equal(t, prefix < 0 || m.states[prefix] == waiting || m.states[prefix] == handedBack, m.Settled())
	if prefix < 0 {
		prefix = len(m.states)
	}
	require.Equal(t, positionOf(prefix-1), got.Checkpoint)
	require.EqualValues(t, prefix, got.Records)
	require.Equal(t, got.ReadUntil, got.Scanned)
	if got.Outstanding {
		require.Equal(t, positionOf(prefix), got.Next)
	}
	if !got.ReadUntil.IsZero() {
		require.LessOrEqual(t, m.notes[got.ReadUntil.Unix()], prefix, "a note passed an unacknowledged record")
	}
	if last := len(m.notes) - 1; last >= 0 && m.notes[last] <= prefix {
		require.EqualValues(t, last, got.ReadUntil.Unix())
	}
}

func TestTheCheckpointIsTheAcknowledgedPrefix(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draining, drain := context.WithCancel(t.Context())
		defer drain()
		m := &naive{Ledger: New(Config[int]{Context: t.Context(), Drain: draining, Manual: true, Timeout: time.Minute},
			positionOf(-1))}
		several := func(action func(*rapid.T)) func(*rapid.T) {
			return func(t *rapid.T) {
				for range len(m.states) {
					action(t)
					m.check(t)
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "add": m.add, "start": m.start, "ack": m.ack, "fail": m.fail, "decide": m.decide, "note": m.note,
			"add and start": func(t *rapid.T) { m.add(t); m.start(t) }, "ack several": several(m.ack),
			"drain": func(*rapid.T) {
				if len(m.states) > 5 {
					drain()
					m.draining = true
				}
			},
		})

		last := m.Progress()
		require.Equal(t, last, m.Close())
		for _, ticket := range m.tickets {
			ticket.Ack()
		}
		require.Equal(t, last, m.Progress(), "an acknowledgement counted after Close")
	})
}

func TestToleranceAgreesWithCountingEveryWindow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		window := rapid.IntRange(2, 10).Draw(t, "window")
		tolerance := Tolerance{Failed: rapid.IntRange(0, window-1).Draw(t, "failed"), Window: window}
		failures := rapid.SliceOfDistinct(rapid.Int64Range(0, 40), rapid.ID).Draw(t, "failures")
		for i, ordinal := range failures {
			tolerable := true
			for from := range int64(41) {
				outside := func(o int64) bool { return o < from || o >= from+int64(window) }
				tolerable = tolerable && len(slices.DeleteFunc(slices.Clone(failures[:i+1]), outside)) <= tolerance.Failed
			}
			if require.Equal(t, tolerable, tolerance.Admit(ordinal, slices.Min(failures[i:]))); !tolerable {
				return
			}
		}
	})
}

func TestOnlyAnOverdueCallTimesOut(t *testing.T) {
	l := New(Config[int]{Context: t.Context(), Drain: t.Context(), Timeout: time.Minute}, model.Checkpoint{})
	start := func(record int, now time.Duration) (Call, []Ticket[int]) {
		at := positionOf(record)
		tickets := []Ticket[int]{l.Add(&source.Record{Checkpoint: at}, record)}
		call, n, _ := l.Start(tickets, now, false)
		require.Equal(t, 1, n)
		return call, tickets
	}
	early, _ := start(0, 0)
	late, tickets := start(1, 10*time.Second)

	require.Equal(t, time.Second, l.Expire(59*time.Second))
	require.Equal(t, 10*time.Second, l.Expire(time.Minute))
	require.ErrorIs(t, context.Cause(early.Context()), errTimeout)
	require.NoError(t, late.Context().Err())
	failure, _ := l.NextFailure()
	require.ErrorIs(t, failure.Err, errTimeout)

	l.Finish(late, tickets, nil)
	require.Zero(t, l.Progress().Records)
	l.Decide(true)
	require.Equal(t, positionOf(1), l.Progress().Checkpoint)
}

// The failure stays, so a caller that decides until none is left must be told to stop.
func TestAFrozenLedgerDecidesNoFailure(t *testing.T) {
	l := New(Config[int]{Context: t.Context(), Drain: t.Context()}, model.Checkpoint{})
	tickets := []Ticket[int]{l.Add(&source.Record{Checkpoint: positionOf(0)}, 0)}
	call, _, _ := l.Start(tickets, 0, false)
	l.Finish(call, tickets, errFailed)
	l.Freeze()

	require.False(t, l.Decide(true))
	_, failed := l.NextFailure()
	require.True(t, failed)
}
