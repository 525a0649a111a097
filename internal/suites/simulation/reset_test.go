package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// operator is the caller that resets. No fault strikes its calls.
const operator = "operator"

// drawResets adds resets, unless rows or streams are lost, which could undo one.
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
		w.after(latestWrite, func() {
			w.reset()
			w.after(0, w.bringBack) // after whatever fell due meanwhile
		})
	}
	whenDown()
}

// resetOrder is the flags of `kinlease reset`. With a sink it stands for --table-only.
type resetOrder struct {
	stream, shard string    // the shard is empty for all
	to            time.Time // zero for the oldest record
	latest        bool
	now           time.Time
}

func (w *world) drawOrder() resetOrder {
	now := w.server.Now().Truncate(ms)
	order := resetOrder{stream: pick(w.plot, w.streams...), now: now}
	ago := w.plot.between(0, w.length) + pick(w.plot, 0, min(w.absence, w.now()).Truncate(ms))
	switch w.plot.below(4) {
	case 0:
	case 1:
		order.to, order.latest = now, true
	default:
		order.to = now.Add(-ago)
	}
	if w.plot.percent(30) {
		order.shard = pick(w.plot, w.listing(order.stream)...).ID
	}
	return order
}

// reset makes the writes of `kinlease reset`, whose own code only the command can import.
func (w *world) reset() {
	ctx, order := context.Background(), w.drawOrder()
	db := dynamodb.NewFromConfig(w.server.Config(operator))
	store := dynamo.New(dynamo.Config{
		App: app, ClientsTable: clientsTable, LeaseTable: leasesTable, Clients: db, Leases: db, Timeout: time.Minute,
	})
	stream, present, err := store.Stream(ctx, order.stream)
	if err != nil || !present { // the command refuses an application that has never read the stream
		return
	}
	w.counts["steps: reset"]++
	w.add(event{kind: noted, text: fmt.Sprintf("reset of %s %s to %s", order.stream, order.shard, stamp(order.to))})
	if order.now.Sub(order.to) > w.retention {
		order.to = time.Time{}
	}
	w.emptyPlan(ctx, store)
	stream.Retention = w.retention
	stream, err = store.EnsureStream(ctx, stream, order.now, func() {})
	require.NoError(w.t, err)
	for {
		err = order.moveLeases(ctx, store, stream, w.listing(order.stream))
		if !errors.Is(err, model.ErrFenced) { // after a late claim, the command says to run it again
			break
		}
	}
	require.NoError(w.t, err)
	if order.shard == "" {
		require.NoError(w.t, store.NoteReset(ctx, stream, order.to))
	}
}

// emptyPlan evicts the clients that have crashed, and writes an empty plan as the leader.
func (w *world) emptyPlan(ctx context.Context, store *dynamo.Store) {
	seat, clients, err := store.Fleet(ctx)
	require.NoError(w.t, err)
	for _, client := range clients {
		require.NoError(w.t, store.Leave(ctx, client.ID))
	}
	last, err := store.Plan(ctx)
	require.NoError(w.t, err)
	seat, err = store.Elect(ctx, operator, seat, last.Term)
	require.NoError(w.t, err)
	empty := model.Plan{Version: max(last.Version, seat.PlanVersion) + 1, Term: seat.Term}
	require.NoError(w.t, store.WritePlan(ctx, empty, last.Version))
	require.NoError(w.t, store.Announce(ctx, seat, model.Leader{PlanVersion: empty.Version}))
}

// moveLeases takes the shards by ID, which puts parents first.
func (o resetOrder) moveLeases(ctx context.Context, store *dynamo.Store, stream model.Stream, shards []kinesis.Shard) error {
	leases, err := store.Leases(ctx)
	if err != nil {
		return err
	}
	hasSink := position.HasSink(slices.Collect(maps.Values(leases)))
	inLine := map[string]bool{} // the shards that are moved, and their descendants
	for _, shard := range shards {
		key := model.LeaseKey{StreamID: stream.ID(), ShardID: shard.ID}
		lease := leases[key]
		chosen := o.shard == "" || o.shard == shard.ID
		descends := slices.ContainsFunc(shard.Parents, func(parent string) bool { return inLine[parent] })
		moves := !o.keepsFinished(lease) && (chosen || descends && !o.skipsAhead(lease, stream))
		inLine[shard.ID] = moves || descends
		if !moves {
			continue
		}
		next := model.Lease{LeaseKey: key, Epoch: lease.Epoch + 1, Start: o.to, HasStart: true, Sink: hasSink}
		if o.to.IsZero() {
			next.Scanned = position.OwedFromOldest(position.RetentionOf(stream).Horizon(o.now), o.now)
		}
		err = store.Reposition(ctx, lease.Epoch, next, true)
		if err != nil {
			return err
		}
	}
	return nil
}

func (o resetOrder) keepsFinished(lease model.Lease) bool {
	last := position.Current(lease).Checkpoint.Arrival
	return lease.Finished && (o.latest || !last.IsZero() && last.Add(position.LateMargin).Before(o.to))
}

func (o resetOrder) skipsAhead(lease model.Lease, stream model.Stream) bool {
	account := position.Of(stream, lease, time.Time{})
	at := account.Checkpoint.Arrival
	if account.Checkpoint.IsZero() {
		at = account.Start
	}
	return o.latest || !lease.Finished && at.Before(o.to)
}

// notePlaced takes a row that a reset has written. What arrived from its start on is owed anew, and nothing earlier is.
// A sink goes on being owed what it lacks, and no more.
func (c *checker) notePlaced(s *shardState, row leaseRow) {
	s.lease, s.stored = row, c.covered(s, row)
	s.watch.settled, s.watch.reported = 0, false
	c.wasReset = true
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
