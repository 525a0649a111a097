package simulation

import (
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
)

// partialFaults leave a client alive, or keep bringing one back, but of little use.
var partialFaults = []action{
	{"cannot write leases", hostile, disable(func(call fake.Call) bool { return call.Table == leasesTable && isWrite(call) })},
	{"cannot subscribe", hostile, disable(func(call fake.Call) bool {
		return call.Operation == "SubscribeToShard" || call.Operation == fake.SubscriptionEvent
	})},
	{"cannot read", hostile, disable(func(call fake.Call) bool {
		return serviceOf(call) == fake.Kinesis && call.Shard != ""
	})},
	{"handlers hand records back", hostile, func(w *world, _ *client, lasts time.Duration) {
		w.hinder(lasts)
		w.refusesUntil.Store(max(w.refusesUntil.Load(), int64(w.now()+lasts)))
	}},
	{"a hook hangs", hostile, func(w *world, c *client, lasts time.Duration) {
		w.setTrap(c, lasts, pick(w.plot, hangs, waitsForItsContext), "Acquired", "Draining", "Released", "Fetched", "Checkpointed", "Error")
	}},
	{"a hook ends its goroutine", hostile, func(w *world, c *client, lasts time.Duration) {
		w.setTrap(c, min(lasts, 20*time.Second), endsItsGoroutine, "Acquired", "Draining", "Released", "Fetched", "Checkpointed", "Error")
	}},
	{"crash loop", hostile, crashLoop},
}

var damagingActions = map[damage][]action{
	toTables:     {{"a row is deleted", damaging, deleteRow}, {"tables are restored", damaging, restore}},
	byRecreation: {{"a stream is recreated", damaging, recreate}},
}

// hinder excuses leases that end badly for a while, and keeps the schedule going until then.
func (w *world) hinder(lasts time.Duration) {
	w.add(event{kind: hindered, lasts: lasts})
	w.after(lasts, func() {})
}

func failRecords(w *world, _ *client, lasts time.Duration) {
	w.hinder(lasts)
	w.failsUntil.Store(max(w.failsUntil.Load(), int64(w.now()+lasts)))
}

// disable fails some kinds of call, for one client or for all.
func disable(matches func(fake.Call) bool) func(*world, *client, time.Duration) {
	return func(w *world, c *client, lasts time.Duration) {
		everyone := w.plot.percent(40)
		fault := pick(w.plot, fake.Fault{Error: fake.Error{Code: "InternalFailure", Status: 500}}, fake.Fault{Break: fake.Silence})
		if everyone {
			w.add(event{kind: noted, text: "and so for every client"})
		}
		w.hinder(lasts)
		w.inject(lasts, func(call fake.Call) fake.Fault {
			if (everyone || call.Caller == c.name) && matches(call) {
				return fault
			}
			return fake.Fault{}
		})
	}
}

func (w *world) setTrap(c *client, lasts time.Duration, how misbehaviour, hooks ...string) {
	hook := pick(w.plot, hooks...)
	w.hinder(lasts)
	w.trap.Store(&trap{hook: hook, how: how, until: w.now() + lasts})
	if slices.Contains([]string{"Acquired", "Draining", "Released"}, hook) { // these need a lease to begin or end
		pick(w.plot, split, shutDown)(w, c, lasts)
		w.join()
	}
}

// crashLoop crashes a client, and then each of its replacements soon after it has started.
func crashLoop(w *world, c *client, lasts time.Duration) {
	const rounds = 4
	crash(w, c, lasts)
	period := lasts / rounds
	for i := range time.Duration(rounds) {
		life := w.plot.between(0, min(period, 4*c.check))
		w.after((i+1)*period-life, func() {
			if w.away > 0 || len(w.clients) >= mostStarts/2 {
				return
			}
			w.start(w.newProfile(len(w.clients)))
			replacement := w.clients[len(w.clients)-1]
			w.after(life, func() { crash(w, replacement, 0) })
		})
	}
}

// deleteRow gives each kind of row the same chance.
func deleteRow(w *world, _ *client, _ time.Duration) {
	table, prefix := clientsTable, pick(w.plot, "fleet#client#", "fleet#leader", "plan", "stream#", "lease#", "lease#")
	if prefix == "lease#" {
		table = leasesTable
	}
	synctest.Wait() // so that no client's write comes between the event and the deletion
	rows := slices.DeleteFunc(w.server.DB.Snapshot(table).Items(), func(row dynamo.Item) bool { return !strings.HasPrefix(row.String("id"), prefix) })
	choice := w.plot.below(1000)
	if len(rows) == 0 {
		return
	}
	e := event{kind: mislaid, text: rows[choice%len(rows)].String("id")}
	if prefix == "fleet#client#" || prefix == "lease#" {
		e.kind = tampered
	}
	w.add(e)
	w.server.DB.DeleteRow(table, app, e.text)
}

// restore takes a snapshot of one table or both, and puts it back later.
func restore(w *world, _ *client, lasts time.Duration) {
	tables := pick(w.plot, []string{clientsTable}, []string{leasesTable}, []string{clientsTable, leasesTable})
	var snapshots []dynamo.Snapshot
	for _, table := range tables {
		snapshots = append(snapshots, w.server.DB.Snapshot(table))
	}
	w.after(lasts, func() {
		synctest.Wait()
		w.add(event{kind: tampered, text: strings.Join(tables, " and ")})
		w.restoring.Store(true)
		defer w.restoring.Store(false)
		for _, snapshot := range snapshots {
			w.server.DB.Restore(snapshot)
		}
	})
}

func recreate(w *world, _ *client, _ time.Duration) {
	stream, shards := pick(w.plot, w.streams...), 1+w.plot.below(3)
	table, isTable := tableOf(stream)
	if isTable {
		w.turnOffAndOn(table)
		return
	}
	old := w.incarnation(stream)
	synctest.Wait() // so that no call finds the stream missing
	w.add(event{kind: deleted, stream: old})
	w.reshard(stream, func() error {
		if err := w.server.Kinesis.DeleteStream(stream); err != nil {
			return err
		}
		return w.createStream(stream, old+"'", shards)
	})
}

// arrangeAbsence stops the fleet a little before the producer, so that records are
// left unread, and starts another when they are about to expire or have.
func (w *world) arrangeAbsence() {
	half := w.length / 2
	w.after(half-w.plot.between(ms, half/2), w.takeDown)
	for range w.plot.below(3) {
		w.after(half+pick(w.plot, -ms, w.absence/2), func() { pick(w.plot, split, merge)(w, nil, 0) })
	}
	w.after(half+w.absence-ms, w.bringBack)
}

// takeDown stops every client, and lets none start until bringBack.
func (w *world) takeDown() {
	w.away++
	for _, c := range w.staying() {
		if w.climate >= hostile && w.plot.percent(30) {
			crash(w, c, 0)
		} else {
			c.stop()
		}
	}
}

func (w *world) bringBack() {
	w.away--
	for range w.founders {
		w.join()
	}
}
