package simulation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/remedy"
)

// drawResets adds resets of a stopped fleet, unless rows or streams are lost, which could undo one.
func (s *scenario) drawResets(d *dice) {
	chance := map[damage]int{"": 15, byRetention: 40}[s.damage]
	if !d.percent(chance) {
		return
	}
	for range 1 + d.below(2) {
		at := s.stretch(d.between(0, s.length))
		if s.absence > 0 && d.percent(60) {
			at = s.length/2 + pick(d, 0, s.absence/3, s.absence-time.Minute)
		}
		s.resets = append(s.resets, at)
	}
}

// takeDownAndReset stops the fleet, resets a stream once the fleet is silent, and starts another.
func (w *world) takeDownAndReset() {
	w.takeDown()
	var whenDown func()
	whenDown = func() {
		if !w.allEnded() {
			w.after(w.tick, whenDown)
			return
		}
		w.after(latestWrite, func() { w.reset(w.drawOrder(w.plot), w.bringBack) })
	}
	whenDown()
}

// resetLive resets a stream under whatever clients there are.
func (w *world) resetLive() {
	w.reset(w.drawOrder(w.whims), func() {
		if !w.stopAt.IsZero() && w.away == 0 { // the backfill may have ended
			w.startWithRoom()
		}
	})
}

// resetOrder is the flags of `kinlease reset`. With a sink it stands for --table-only.
type resetOrder struct {
	stream, shard string // the shard is empty for all
	to            operate.When
}

func (w *world) drawOrder(d *dice) resetOrder {
	order := resetOrder{stream: pick(d, w.streams...)}
	ago := d.between(0, w.length) + pick(d, 0, min(w.absence, w.now()).Truncate(ms))
	switch d.below(4) {
	case 0:
		order.to = operate.Oldest()
	case 1:
		order.to = operate.Latest()
		if w.aws.DateSkew > 0 { // Latest goes by the Date, and so would also pass the records of the next seconds
			order.to = operate.At(w.server.Now().Truncate(ms))
		}
	default:
		order.to = operate.At(w.server.Now().Truncate(ms).Add(-ago))
	}
	if d.percent(30) {
		order.shard = pick(d, w.listing(order.stream)...).ID
	}
	return order
}

// reset runs an order until it has succeeded, at times by two operators at once. Different orders take turns,
// since one that replaced another half way would leave records to be repeated that neither asked for.
func (w *world) reset(order resetOrder, then func()) {
	if w.resetting {
		w.after(w.tick, func() { w.reset(order, then) })
		return
	}
	if !w.hasRead(order.stream) {
		then()
		return
	}
	w.resetting = true
	w.counts["steps: reset"]++
	w.counts["steps: reset of a running fleet"] += min(1, len(w.staying()))
	w.add(event{kind: noted, text: fmt.Sprintf("reset of %s %s to %s", order.stream, order.shard, &order.to)})
	giveUpAt := w.now() + 3*w.operatorsPatience()
	running, tries := 0, 0
	var try func()
	ended := func(err error) {
		running--
		switch {
		case running > 0:
			return
		case err == nil && !w.isUnfinished(order.stream):
			w.add(event{kind: resetEnded, stream: order.stream})
		case w.now() < giveUpAt:
			try()
			return
		default:
			w.add(event{kind: stuck, text: "the reset", err: err})
		}
		w.resetting = false
		then()
	}
	try = func() {
		running++
		tries++
		apply := func(ctx context.Context, caller string) error { return w.apply(ctx, caller, order) }
		w.operate(tries <= 3, apply, ended)
	}
	try()
	if w.whims.percent(20) {
		try()
	}
}

// isUnfinished reports whether the table has a reset's pause.
func (w *world) isUnfinished(stream string) bool {
	pauses := w.clientsRow(pausesRow).Map("streams").Map(stream).Maps("pauses")
	return slices.ContainsFunc(pauses, func(pause dynamo.Item) bool { return pause.Has("command") })
}

// apply is `kinlease reset --yes`.
func (w *world) apply(ctx context.Context, caller string, order resetOrder) error {
	clients, err := awscall.Connect(ctx, awscall.Given{Config: new(w.server.Config(caller))}, "")
	if err != nil {
		return err
	}
	defer clients.Close()
	target := operate.NewApp(remedy.App{Name: app}, clients)
	ref, err := model.ParseStreamRef(order.stream)
	if err != nil {
		return err
	}
	stream := operate.NewStream(clients, ref)
	reset := operate.Reset{To: order.to, Shards: strings.Fields(order.shard), TableOnly: w.hasSink}
	plan, err := target.PlanReset(ctx, stream, &reset)
	isChosen := func(shard kinesis.Shard) bool { return order.shard == "" || shard.ID == order.shard }
	if err != nil && !slices.ContainsFunc(w.listing(order.stream), isChosen) { // the shard has expired
		plan, err = target.PlanAbandon(ctx, stream)
	}
	if err == nil && !plan.Empty() {
		_, err = target.Apply(ctx, plan)
	}
	return err
}

// notePlaced takes a row that a reset has written. What arrived from its start on is owed anew, and nothing earlier is.
// A sink goes on being owed what it lacks, and no more.
func (c *checker) notePlaced(s *shardState, row leaseRow) {
	s.lease, s.stored = row, c.covered(s, row)
	s.watch.settled, s.watch.reported = 0, false
	s.watch.waitingSince = c.now
	s.placedIn = row.epoch
	c.wasReset = true
	inFleet := slices.Collect(maps.Values(c.members))
	for name, state := range c.clients {
		state.missedReset = state.missedReset || !slices.Contains(inFleet, name)
	}
	if c.hasSink {
		return
	}
	for _, r := range s.records {
		*r = fate{record: r.record, at: r.at, index: r.index, previous: r.previous}
		r.waived = r.index < s.stored || row.start.IsZero() && c.goneAt(r) <= c.now+firstReadGrace
	}
	c.waiveExpiredAncestors(s)
}

func (c *checker) waiveExpiredAncestors(s *shardState) {
	for _, name := range s.parents {
		parent := c.shards[name]
		for _, r := range parent.records {
			r.waived = r.waived || c.isShardGone(parent)
		}
		c.waiveExpiredAncestors(parent)
	}
}
