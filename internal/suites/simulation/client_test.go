package simulation

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

var errFlaky = errors.New("the handler failed on purpose")

// client is a Consumer and the application around it.
type client struct {
	*profile
	*kinlease.Consumer
	world  *world
	cancel context.CancelFunc

	ended      atomic.Bool
	thawsAt    atomic.Int64
	failedOnce sync.Map // of record ids

	// For the schedule's goroutine.
	leaving, isPaused bool
}

func (w *world) start(p *profile) {
	c := &client{profile: p, world: w}
	options := append(p.options(), kinlease.WithAWSConfig(w.server.Config(p.name)), kinlease.WithHooks(kinlease.Hooks{
		Released: func(_ context.Context, e kinlease.Event) {
			c.note(event{kind: released, shard: nameOf(e.Stream, e.ShardID), epoch: e.LeaseEpoch, err: e.Err})
		},
	}))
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

	var ctx context.Context
	ctx, c.cancel = context.WithCancel(context.Background())
	go func() {
		defer c.ended.Store(true)
		var err error
		if p.batched {
			err = c.RunBatch(ctx, c.handle)
		} else {
			err = c.Run(ctx, func(ctx context.Context, r *kinlease.Record) error { return c.handle(ctx, []*kinlease.Record{r}) })
		}
		c.note(event{kind: exited, err: err})
	}()
}

// note records an event, unless the process is dead.
func (c *client) note(e event) {
	if _, dead := c.world.dead.Load(c.name); !dead {
		e.client = c.profile
		c.world.add(e)
	}
}

func (c *client) frozenFor() time.Duration { return time.Duration(c.thawsAt.Load()) - c.world.now() }

// work takes a while, and does not end while the process is frozen.
func (c *client) work(upTo time.Duration) {
	for wait := c.world.chance.between(0, upTo); wait > 0; wait = c.frozenFor() {
		time.Sleep(wait)
	}
}

// handle ignores its context, as the worst of handlers do. Acknowledgements are
// recorded before they are made, so a checkpoint is never wrongly seen ahead.
func (c *client) handle(_ context.Context, records []*kinlease.Record) error {
	w, first := c.world, records[0]
	w.busy.Add(1)
	defer w.busy.Add(-1)
	about := func(k kind, records ...*kinlease.Record) event {
		e := event{kind: k, shard: nameOf(first.Stream, first.ShardID), epoch: first.LeaseEpoch}
		for _, r := range records {
			e.ids = append(e.ids, idOf(r))
		}
		return e
	}
	c.note(about(called, records...))
	c.inspect()
	c.work(c.callTime)
	if c.flaky && w.chance.percent(5) {
		if _, before := c.failedOnce.LoadOrStore(idOf(first), true); !before {
			c.note(about(failed, records...))
			return errFlaky
		}
	}
	c.note(about(returned, records...))
	if !c.manual {
		c.note(about(acked, records...))
		return nil
	}
	for _, r := range records {
		w.busy.Add(1)
		go func() {
			defer w.busy.Add(-1)
			c.work(c.ackTime)
			c.note(about(acked, r))
			r.Ack()
		}()
	}
	return nil
}

func (c *client) inspect() {
	buffered := c.Status().BufferedBytes
	c.world.calls.Lock()
	largest := c.world.largestReply[c.name]
	c.world.calls.Unlock()
	c.note(event{kind: inspected, buffered: buffered, largestReply: largest})
}

// idOf returns -1 for data that the producer did not write.
func idOf(r *kinlease.Record) int {
	id, err := strconv.Atoi(string(bytes.TrimRight(r.Data, " ")))
	if err != nil {
		return -1
	}
	return id
}
