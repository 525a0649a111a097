package simulation

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var (
	errFlaky  = errors.New("the handler failed on purpose")
	errPoison = errors.New("the record can never be handled")
	errParks  = errors.New("the record cannot be handled yet")
)

// client is a Consumer and the application around it.
type client struct {
	*profile
	*kinlease.Consumer
	world   *world
	running context.Context // given to Run
	cancel  context.CancelFunc

	failed     atomic.Bool // Run has returned an error
	ended      atomic.Bool
	changing   atomic.Bool // its streams
	thawsAt    atomic.Int64
	failedOnce sync.Map // of record ids

	// For the schedule's goroutine.
	leaving, isPaused        bool
	readsAll, changedStreams bool
	watermarks               map[string]time.Time // as last seen, by stream
}

func (w *world) start(p *profile) {
	c := &client{profile: p, world: w, readsAll: len(p.streams) == len(w.streams), watermarks: map[string]time.Time{}}
	options := slices.Concat(p.options(), w.connect(p.name), []kinlease.Option{kinlease.WithHooks(c.hooks())})
	if p.deadLetters {
		options = append(options, kinlease.WithFailureHandler(func(context.Context, *kinlease.Record, error) error {
			c.work(p.callTime)
			return nil
		}))
	}
	if p.hasSink {
		options = append(options, kinlease.WithSinkCheckpoints(c.locate))
	}
	if !w.stopAt.IsZero() {
		options = append(options, kinlease.WithStopPosition(kinlease.AtTime(w.stopAt)))
	}
	var err error
	c.Consumer, err = kinlease.New(app, p.streams[0], options...)
	require.NoError(w.t, err)
	w.clients = append(w.clients, c)
	for feature, used := range p.features() {
		if used {
			w.counts["clients with "+feature]++
		}
	}

	c.running, c.cancel = context.WithCancel(context.Background())
	c.note(event{kind: started})
	go func() {
		defer c.ended.Store(true)
		var err error
		switch {
		case p.pulls:
			err = c.pull()
		case p.batched:
			err = c.RunBatch(c.running, c.handle)
		default:
			err = c.Run(c.running, func(ctx context.Context, r *kinlease.Record) error { return c.handle(ctx, []*kinlease.Record{r}) })
		}
		c.note(event{kind: exited, err: err})
		c.failed.Store(err != nil)
	}()
}

// pull is Run, by way of a Reader.
func (c *client) pull() error {
	reader, err := c.Start(c.running)
	if errors.Is(err, context.Canceled) && c.world.stopAt.IsZero() { // with a stop position, nil would claim to have reached it
		return nil
	} else if err != nil {
		return err
	}
	closeReader := func() error { return reader.Close(context.Background()) }
	defer context.AfterFunc(c.running, func() { _ = closeReader() })() // the last call has the same result
	for {
		var records []*kinlease.Record
		if c.batched {
			records, err = reader.NextBatch(c.running)
		} else {
			records = make([]*kinlease.Record, 1)
			records[0], err = reader.Next(c.running)
		}
		if err != nil {
			return closeReader()
		}
		if err := c.handle(records[0].Context(), records); err != nil {
			for _, r := range records {
				r.Fail(err)
			}
		}
	}
}

func (c *client) stop() {
	c.leaving = true
	c.note(event{kind: stopping})
	c.cancel()
}

// note records an event, unless the process is dead.
func (c *client) note(e event) {
	if !c.world.isDead(c.name) {
		e.client = c.profile
		c.world.add(e)
	}
}

func (c *client) frozenFor() time.Duration { return time.Duration(c.thawsAt.Load()) - c.world.now() }

// work takes a while, and does not end while the process is frozen.
func (c *client) work(upTo time.Duration) {
	if c.slow && c.world.isCalm.Load() {
		upTo = 100 * ms
	}
	for wait := c.world.chance.between(0, upTo); wait > 0; wait = c.frozenFor() {
		time.Sleep(wait)
	}
}

// handle ignores its context, as the worst of handlers do. Answers are recorded
// before they are made, so a checkpoint is never wrongly seen ahead.
func (c *client) handle(_ context.Context, records []*kinlease.Record) error {
	w := c.world
	w.busy.Add(1)
	defer w.busy.Add(-1)
	c.noteAbout(called, nil, records...)
	c.inspect(records)
	c.work(c.callTime)
	time.Sleep(c.afflictedFor(handlersHang, records[0].ShardID))
	err := c.failure(records)
	if err == nil && c.hasSink {
		err = c.store(records)
	}
	if err != nil {
		c.noteAbout(failed, err, records...)
		return err
	}
	c.noteAbout(returned, nil, records...)
	if !c.manual {
		c.noteAbout(acked, nil, records...)
		return nil
	}
	for _, r := range records {
		w.busy.Add(1)
		go func() {
			defer w.busy.Add(-1)
			if c.hoards {
				select {
				case <-kinlease.Draining(r.Context()):
				case <-time.After(25 * time.Second):
				}
			}
			c.work(c.ackTime)
			c.answer(r)
		}()
	}
	return nil
}

// failure returns the error of a handler call, if it is to have one.
func (c *client) failure(records []*kinlease.Record) error {
	w := c.world
	switch {
	case w.now() < time.Duration(w.refusesUntil.Load()):
		return kinlease.ErrLeaseLost
	case w.now() < time.Duration(w.failsUntil.Load()) && slices.ContainsFunc(records, func(r *kinlease.Record) bool { return idOf(r)%7 == 3 }):
		return errParks
	case !c.manual && slices.ContainsFunc(records, c.isPoison):
		if c.ackTimeout > 0 && w.chance.percent(50) {
			time.Sleep(c.ackTimeout + 50*ms)
		}
		return errPoison
	case c.obedient && c.running.Err() != nil:
		return c.running.Err()
	case c.flaky && w.chance.percent(5):
		if _, before := c.failedOnce.LoadOrStore(idOf(records[0]), true); !before {
			return errFlaky
		}
	}
	return nil
}

// answer is for manual checkpointing.
func (c *client) answer(r *kinlease.Record) {
	switch {
	case !c.isPoison(r):
		c.noteAbout(acked, nil, r)
		r.Ack()
	case c.ackTimeout == 0 || c.world.chance.percent(50): // else it is left to time out
		c.noteAbout(rejected, errPoison, r)
		r.Fail(errPoison)
	}
}

func (c *client) isPoison(r *kinlease.Record) bool { return c.world.poisoned && idOf(r)%41 == 17 }

func (c *client) noteAbout(k kind, err error, records ...*kinlease.Record) {
	first := records[0]
	e := event{kind: k, shard: c.world.nameOf(first.StreamID, first.ShardID), epoch: first.LeaseEpoch, err: err}
	for _, r := range records {
		e.ids = append(e.ids, idOf(r))
	}
	c.note(e)
}

func (c *client) inspect(records []*kinlease.Record) {
	var inHand int64
	for _, r := range records {
		if !c.pulls { // a pulled record has left the budget
			inHand += int64(len(r.Data))
		}
	}
	buffered := c.Status().BufferedBytes
	c.world.calls.Lock()
	largest := c.world.largestReply[c.name]
	c.world.calls.Unlock()
	c.note(event{kind: inspected, buffered: buffered, inHand: inHand, largestReply: largest})
}

// idOf returns -1 for data that the producer did not write.
func idOf(r *kinlease.Record) int {
	id, err := strconv.Atoi(string(bytes.TrimRight(rig.Payload(r), " ")))
	if err != nil {
		return -1
	}
	return id
}
