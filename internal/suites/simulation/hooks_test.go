package simulation

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/kinlease/kinlease"
)

// trap makes the next call of one hook misbehave, in whichever client.
type trap struct {
	hook  string
	how   misbehaviour
	until time.Duration
}

type misbehaviour int

const (
	hangs misbehaviour = iota
	waitsForItsContext
	endsItsGoroutine
)

func (c *client) hooks() kinlease.Hooks {
	return kinlease.Hooks{
		Acquired: func(ctx context.Context, e kinlease.Event) error {
			c.spring(ctx, "Acquired", e)
			if c.afflictedFor(acquiredDeclines, e.ShardID) > 0 {
				return errDeclined
			}
			return nil
		},
		Draining:     func(ctx context.Context, e kinlease.Event) error { c.spring(ctx, "Draining", e); return nil },
		Fetched:      func(ctx context.Context, e kinlease.Event) { c.spring(ctx, "Fetched", e) },
		Checkpointed: func(ctx context.Context, e kinlease.Event) { c.spring(ctx, "Checkpointed", e) },
		Released: func(ctx context.Context, e kinlease.Event) {
			c.note(c.describe(released, e))
			c.spring(ctx, "Released", e)
			c.dawdle(e)
		},
		Error: func(ctx context.Context, e kinlease.Event) {
			c.note(c.describe(reported, e))
			c.spring(ctx, "Error", e)
			c.dawdle(e)
		},
	}
}

func (c *client) describe(k kind, e kinlease.Event) event {
	out := event{kind: k, client: c.profile, stream: e.Stream, epoch: e.LeaseEpoch, reason: e.Reason, err: e.Err}
	if e.ShardID != "" {
		out.shard = c.world.nameOf(cmp.Or(e.StreamID, e.Stream), e.ShardID)
	}
	if e.Record != nil {
		out.ids = []int{idOf(e.Record)}
	}
	return out
}

// spring misbehaves if a trap is set for this hook.
func (c *client) spring(ctx context.Context, hook string, e kinlease.Event) {
	w := c.world
	t := w.trap.Load()
	if t == nil || t.hook != hook || w.now() >= t.until || !w.trap.CompareAndSwap(t, nil) {
		return
	}
	w.busy.Add(1)
	defer w.busy.Add(-1)
	where := hook + " of " + string(c.describe(noted, e).shard)
	if t.how == endsItsGoroutine {
		c.note(event{kind: hookEnded, text: where})
		runtime.Goexit()
	}
	if t.how == hangs {
		ctx = context.WithoutCancel(ctx)
	}
	c.note(event{kind: hookHung, text: where, lasts: t.until - w.now()})
	select {
	case <-ctx.Done():
	case <-time.After(t.until - w.now()):
	}
}
