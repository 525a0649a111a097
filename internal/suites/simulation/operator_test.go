package simulation

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/admin"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
)

// This file has the operators, who pause and reset with the library's own code. Every fault
// that strikes all calls strikes theirs, and they may be killed or frozen at any write.

// errand is a pause with its resume, or a reset of a running fleet.
type errand struct {
	at, until time.Duration // until is for a pause
	resets    bool
}

func (s *scenario) drawErrands(d *dice) {
	if !d.percent(40) {
		return
	}
	// Lost rows or streams could undo a reset, and an application with a sink is refused one.
	mayReset := !s.hasSink && (s.damage == "" || s.damage == byRetention)
	for range 1 + d.below(3) {
		at := d.between(0, s.length)
		lasts := d.between(time.Second, s.length*2/3)
		resets := d.percent(50) && mayReset
		s.errands = append(s.errands, errand{at: s.stretch(at), until: s.stretch(at + lasts), resets: resets})
	}
}

// operation is one run of an operator's process.
type operation struct {
	name  string
	ended atomic.Bool
	err   error
}

// operate runs work as a process of its own, and has the schedule call then once that has ended.
func (w *world) operate(mayFail bool, work func(ctx context.Context, caller string) error, then func(error)) {
	w.operations++
	op := &operation{name: fmt.Sprint("operator-", w.operations)}
	ctx, cancel := context.WithTimeout(context.Background(), w.operatorsPatience())
	heal := func() {}
	if mayFail && w.climate >= hostile && w.whims.percent(50) {
		heal = w.afflictOperator(op.name, cancel)
	}
	go func() {
		defer op.ended.Store(true)
		op.err = work(ctx, op.name)
	}()
	var poll func()
	poll = func() {
		if !op.ended.Load() {
			w.after(w.tick, poll)
			return
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			w.add(event{kind: stuck, text: op.name, err: op.err})
		}
		cancel()
		heal()
		w.add(event{kind: noted, text: op.name + " ended", err: op.err})
		then(op.err)
	}
	w.after(w.tick, poll)
}

// operatorsPatience outlasts every fault, and the longest drain after it.
func (w *world) operatorsPatience() time.Duration { return w.length + 10*time.Minute }

// afflictOperator kills or freezes an operator at one of its first writes.
func (w *world) afflictOperator(name string, cancel func()) (heal func()) {
	at := int64(1 + w.whims.below(7))
	kills := w.whims.percent(60)
	lands := w.whims.percent(50)
	frozenFor := w.whims.between(time.Second, 40*time.Second)
	var writes, thawsAt atomic.Int64
	return w.server.Inject(func(call fake.Call) fake.Fault {
		if call.Caller != name {
			return fake.Fault{}
		}
		struck := isWrite(call) && writes.Add(1) == at
		switch {
		case struck && kills:
			w.add(event{kind: noted, text: name + " is killed"})
			defer cancel()
			defer w.dead.Store(name, true)
			if lands {
				return fake.Fault{Late: latestWrite / 2, Break: fake.Reset}
			}
			return fake.Fault{Break: fake.Reset}
		case struck:
			w.add(event{kind: noted, text: name + " is frozen", lasts: frozenFor})
			thawsAt.Store(int64(w.now() + frozenFor))
		}
		wait := time.Duration(thawsAt.Load()) - w.now()
		if wait <= 0 {
			return fake.Fault{}
		}
		return fake.Fault{Frozen: true, Delay: wait}
	})
}

func (w *world) admin(caller string) *admin.Client {
	client, err := admin.New(w.server.Config(caller), app)
	require.NoError(w.t, err)
	return client
}

// hasRead reports whether the tables have a stream's row, without which an operator is refused.
func (w *world) hasRead(stream string) bool {
	return w.clientsRow("stream#"+stream) != nil
}

func (w *world) clientsRow(id string) dynamo.Item {
	for _, row := range w.server.DB.Snapshot(clientsTable).Items() {
		if row.String("id") == id {
			return row
		}
	}
	return nil
}

func (w *world) runErrand(e errand) {
	if e.resets {
		w.resetLive()
		return
	}
	stream := pick(w.whims, w.streams...)
	var shards []string
	called := event{kind: pausing, stream: stream}
	if w.whims.percent(60) {
		shards = []string{pick(w.whims, w.listing(stream)...).ID}
		called.shard = w.nameOf(stream, shards[0])
	}
	w.counts["steps: an operator pauses"]++
	pause := func(ctx context.Context, caller string) error {
		called.text = caller
		w.add(called)
		err := w.admin(caller).Pause(ctx, stream, shards...)
		if err == nil {
			called.kind = pauseHolds
			w.add(called)
		}
		return err
	}
	w.operate(true, pause, func(error) {
		w.after(max(0, e.until-w.now()), func() { w.resume(stream, shards...) })
	})
}

// resume tries once. It may be refused, or fail, and endPauses then makes up for that.
func (w *world) resume(stream string, shards ...string) {
	w.operate(false, func(ctx context.Context, caller string) error {
		w.add(event{kind: resuming, stream: stream, text: caller})
		defer w.add(event{kind: resumeEnded, stream: stream, text: caller})
		return w.admin(caller).Resume(ctx, stream, shards...)
	}, func(error) {})
}

// endPauses resumes every stream that is still paused once all else is over, as after a restore.
// It reports whether there was one.
func (w *world) endPauses() (found bool) {
	if len(w.errands) == 0 {
		return false
	}
	time.Sleep(latestWrite)
	for stream := range readPauses(w.clientsRow(pausesRow)) {
		found = true
		w.resume(stream)
	}
	return found
}
