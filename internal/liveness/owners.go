package liveness

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/syncx"
)

// Owners looks up the clients that hold the leases which this one waits for. One read
// serves every shard that has the same owner. It is safe for concurrent use.
type Owners struct {
	read   func(ctx context.Context, id string) (model.Client, bool, error)
	maxAge time.Duration

	mu      sync.Mutex
	lookUps map[string]*lookUp
}

type lookUp struct {
	done    chan struct{}
	ended   time.Time
	client  model.Client
	present bool
	err     error
}

// NewOwners returns Owners that use an answer for up to maxAge.
func NewOwners(read func(context.Context, string) (model.Client, bool, error), maxAge time.Duration) *Owners {
	return &Owners{read: read, maxAge: maxAge, lookUps: map[string]*lookUp{}}
}

// Find must be given an id that was read from a lease. That client had registered by
// then, so if its row is absent afterwards it can never be back.
func (o *Owners) Find(ctx context.Context, id string) (owner model.Client, present bool, err error) {
	o.mu.Lock()
	maps.DeleteFunc(o.lookUps, func(_ string, l *lookUp) bool {
		return syncx.Done(l.done).Ended() && (l.err != nil || time.Since(l.ended) >= o.maxAge)
	})
	l, shared := o.lookUps[id]
	if !shared {
		l = &lookUp{done: make(chan struct{})}
		o.lookUps[id] = l
	}
	o.mu.Unlock()
	if !shared {
		l.client, l.present, l.err = o.read(ctx, id)
		l.ended = time.Now()
		close(l.done)
	}
	select {
	case <-l.done:
	case <-ctx.Done():
		return owner, false, ctx.Err()
	}
	if shared && errors.Is(l.err, context.Canceled) { // the shard that asked is no longer wanted
		return o.Find(ctx, id)
	}
	return l.client, l.present, l.err
}
