package health

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
)

var firstKey = model.LeaseKey{StreamID: first.StreamID, ShardID: first.ShardID}

// scripted is a shard, and the client around it, that a test changes from second to second.
type scripted struct {
	look   Look
	paused bool
}

func (s *scripted) Look() Look        { return s.look }
func (s *scripted) Describe() Subject { return first }

func lookOnce(w *Watch, paused bool) {
	time.Sleep(time.Second)
	w.Look(Surroundings{Paused: paused, Joined: true, Streams: []string{"orders"}}, time.Second)
}

func TestWhenAShardIsStalled(t *testing.T) {
	seconds := func(n int) time.Duration { return time.Duration(n) * time.Second }
	for name, c := range map[string]struct {
		each func(second int, s *scripted, r *recorded)
		want int // the second of the report; 0 for never
	}{
		"it stands still": {func(int, *scripted, *recorded) {}, 40},
		"it advances":     {func(_ int, s *scripted, _ *recorded) { s.look.Steps++ }, 0},
		"it is caught up": {func(n int, s *scripted, _ *recorded) { s.look = Look{Idle: true, CaughtUp: int64(n)} }, 0},
		"it is caught up, but for a record in hand": {func(_ int, s *scripted, _ *recorded) { s.look.CaughtUp++ }, 40},
		"it is excused":          {func(_ int, s *scripted, _ *recorded) { s.look.Excused = true }, 0},
		"for half of the time":   {func(n int, s *scripted, _ *recorded) { s.look.Excused = n%2 == 0 }, 79},
		"it is held and paused":  {func(_ int, s *scripted, _ *recorded) { *s = scripted{Look{Held: true}, true} }, 0},
		"unclaimed, in a pause":  {func(_ int, s *scripted, _ *recorded) { s.paused = true }, 40},
		"its queue moves":        {func(n int, s *scripted, _ *recorded) { s.look = Look{Queued: true, Calls: int64(n)} }, 0},
		"its queue stands still": {func(_ int, s *scripted, _ *recorded) { s.look.Queued = true }, 40},
		"it is excused while a call hangs": {func(n int, s *scripted, _ *recorded) {
			s.look = Look{Excused: true, BusyFor: seconds(n)}
		}, 40},
		"it advances while a call hangs": {func(n int, s *scripted, _ *recorded) {
			s.look = Look{Steps: int64(n), BusyFor: seconds(n)}
		}, 40},
		"it advances during a batch": {func(n int, s *scripted, _ *recorded) {
			s.look = Look{Steps: int64(n), BusyFor: seconds(n), InBatch: true}
		}, 0},
		"a retry waits out a pause": {func(n int, s *scripted, _ *recorded) {
			*s = scripted{Look{Held: true, BusyFor: seconds(n), Retrying: true, WaitsFor: assert.AnError}, n <= 60}
		}, 100},
		"it is excused while its reads fail": {func(_ int, s *scripted, r *recorded) {
			s.look.Excused = true
			r.Observe(first, Reading, assert.AnError)
		}, 45},
		"it parks, and is then declined": {func(n int, _ *scripted, r *recorded) {
			if n == 1 {
				r.Set(parkingOn(first, "1"))
			} else {
				r.Set(first.Has(Decline, assert.AnError))
			}
		}, 41},
		"it keeps parking": {func(n int, _ *scripted, r *recorded) {
			if n%60 == 1 {
				r.Set(parkingOn(first, "1"))
			}
		}, 0},
	} {
		inBubble(t, func(t *testing.T, r *recorded) {
			shard := &scripted{}
			w := NewWatch(r.Problems, nil)
			w.Follow(map[model.LeaseKey]Assignment{firstKey: {Stream: "orders", Shard: shard}})
			got := 0
			for second := 1; second < 200 && got == 0; second++ {
				c.each(second, shard, r)
				lookOnce(w, shard.paused)
				if r.Summary(false).Stalled > 0 {
					got = second
				}
			}
			assert.Equal(t, c.want, got, name)
		})
	}
}

func TestAShardKeepsItsClockAndItsCauseFromLeaseToLease(t *testing.T) {
	inBubble(t, func(t *testing.T, r *recorded) {
		w := NewWatch(r.Problems, nil)
		for range 45 {
			w.Follow(map[model.LeaseKey]Assignment{firstKey: {Stream: "orders", Shard: &scripted{}}})
			r.Set(first.Has(Decline, assert.AnError))
			w.Follow(map[model.LeaseKey]Assignment{firstKey: {Stream: "orders"}})
			lookOnce(w, false)
		}
		assert.Equal(t, []Topic{Stall}, r.listed(), "the cause is not listed twice")
		assert.ErrorIs(t, r.Trouble()[0].Err, assert.AnError)

		w.Follow(nil)
		lookOnce(w, false)
		assert.Empty(t, r.listed(), "the shard is another client's")
	})
}

func TestAShardThatComesBackIsNotTimedFromAHookThatBeganWhileItWasAway(t *testing.T) {
	inBubble(t, func(t *testing.T, r *recorded) {
		w := NewWatch(r.Problems, nil)
		shard := &scripted{look: Look{BusyFor: time.Hour}} // the Released hook of the lease before
		w.Follow(map[model.LeaseKey]Assignment{firstKey: {Stream: "orders", Shard: shard}})
		for range 39 {
			lookOnce(w, false)
		}
		assert.Empty(t, r.listed(), "another client has been reading it")
		lookOnce(w, false)
		assert.Equal(t, []Topic{Stall}, r.listed())
	})
}

func TestAShardThatHasAdvancedToItsEndIsItsStreamsStall(t *testing.T) {
	inBubble(t, func(t *testing.T, r *recorded) {
		w := NewWatch(r.Problems, nil)
		shard := &scripted{}
		w.Follow(map[model.LeaseKey]Assignment{firstKey: {Stream: "orders", Shard: shard}})
		lookOnce(w, false)
		shard.look.Steps++
		r.Set(first.Has(Completion, assert.AnError))
		for range 45 {
			lookOnce(w, false)
		}
		assert.Equal(t, Subject{Stream: "orders"}, r.Trouble()[0].Subject)
		assert.ErrorIs(t, r.Trouble()[0].Err, assert.AnError)
	})
}
