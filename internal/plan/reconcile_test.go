package plan

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/backoff"
	"github.com/kinlease/kinlease/internal/model"
)

func heldByA() Held {
	return Held{
		ClientID: "a", Streams: map[string]string{"orders": orders.ID()},
		Running: map[model.LeaseKey]Running{}, Delayed: map[model.LeaseKey]backoff.Wait{},
	}
}

func TestWhatAClientDoesWithAShard(t *testing.T) {
	reading := func(h *Held) { h.Running[key("0")] = Running{Stream: "orders", Claimed: true} }
	moving := func(h *Held) { h.Running[key("0")] = Running{Stream: "orders", Claimed: true, Move: Move{"b", 3}} }
	delayed := func(d backoff.Wait) func(*Held) { return func(h *Held) { h.Delayed[key("0")] = d } }
	for name, c := range map[string]struct {
		holder       string
		held         func(*Held)
		start, drain bool
		move         Move
	}{
		"gained":               {holder: "a", held: func(*Held) {}, start: true},
		"kept":                 {holder: "a", held: reading},
		"another's":            {holder: "b", held: func(*Held) {}},
		"gained during a stop": {holder: "a", held: func(h *Held) { h.Stopping = true }},
		"of an older stream":   {holder: "a", held: func(h *Held) { h.Streams["orders"] = "newer" }},
		"delayed":              {holder: "a", held: delayed(backoff.Wait{Until: now.Add(1)})},
		"no longer delayed":    {holder: "a", held: delayed(backoff.Wait{Until: now}), start: true},
		"a call is stuck":      {holder: "a", held: delayed(backoff.Wait{Stuck: true})},
		"given to nobody":      {holder: "", held: reading, drain: true},
		"recreated":            {holder: "a", held: func(h *Held) { reading(h); h.Streams["orders"] = "newer" }, drain: true},
		"given away":           {holder: "b", held: reading, move: Move{"b", 7}},
		"still given away":     {holder: "b", held: moving, move: Move{"b", 3}},
		"given to a third":     {holder: "c", held: moving, move: Move{"c", 7}},
		"given back":           {holder: "a", held: moving},
		"given away unclaimed": {holder: "b", held: func(h *Held) { h.Running[key("0")] = Running{Stream: "orders"} }, drain: true},
	} {
		held := heldByA()
		c.held(&held)
		actions := Reconcile(planOf(map[string]string{"0": c.holder}), held, now)
		assert.Equal(t, c.start, len(actions.Start) == 1, name)
		assert.Equal(t, c.drain, len(actions.Drain) == 1, name)
		assert.Equal(t, c.move, actions.Moves[key("0")], name)
	}
}

func TestWhenASuccessorIsReady(t *testing.T) {
	move := Move{"b", 7}
	assert.False(t, move.Ready(model.Client{ClientState: model.ClientState{PlanSeen: 6}}))
	assert.True(t, move.Ready(model.Client{ClientState: model.ClientState{PlanSeen: 7}}))
	assert.False(t, move.Ready(model.Client{ClientState: model.ClientState{PlanSeen: 7, Leaving: true}}))
}

func TestOnlyMoreDeclinedShardsThanARowHoldsDeclineTheirStream(t *testing.T) {
	held := heldByA()
	for i := range 500 {
		held.Delayed[key(fmt.Sprintf("shardId-%012d", i))] = backoff.Wait{DeclinedUntil: now.Add(1)}
	}
	held.Delayed[key("over")] = backoff.Wait{DeclinedUntil: now}
	held.Delayed[key("only delayed")] = backoff.Wait{Until: now.Add(1)}
	actions := Reconcile(model.Plan{}, held, now)
	assert.Len(t, actions.Declined, 500)
	assert.IsIncreasing(t, actions.Declined)
	assert.Empty(t, actions.CannotRead)

	for i := range 200 {
		held.Delayed[key(fmt.Sprintf("shardId-1%011d", i))] = backoff.Wait{Stuck: true}
	}
	actions = Reconcile(model.Plan{}, held, now)
	assert.Empty(t, actions.Declined)
	assert.Equal(t, []string{"orders"}, actions.CannotRead)
}

func TestALoadIsSmoothedOnceItIsKnown(t *testing.T) {
	meter, at := NewLoadMeter(0, now), now
	for i, c := range []struct{ rate, want int }{{100, 100}, {400, 400}, {800, 500}, {0, 375}, {0, 281}, {0, 0}} {
		meter.Add(c.rate * int(loadWindow/time.Second))
		at = at.Add(loadWindow)
		meter.Measure(at)
		assert.EqualValues(t, c.want, meter.Load(), "window %d", i)
	}
}
