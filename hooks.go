package kinlease

import (
	"context"
	"fmt"
	"runtime/debug"
)

// Event is what a hook is told. Its Shard is empty, or names only the stream,
// when the event concerns no one shard.
type Event struct {
	Shard
	// Records and Bytes say how much was fetched, counting a KPL aggregate as one
	// record. For Checkpointed, Records is how many the checkpoint advanced by.
	Records, Bytes int
	Err            error
}

// Hooks are told what a Consumer does. Any field may be nil. Hooks of different
// shards run side by side, and any of them may call the Consumer's methods.
//
// Acquired and Draining take turns with the shard's handler calls and may block;
// their context ends with the lease. The others run beside handler calls and
// must return quickly.
type Hooks struct {
	// Acquired runs before a shard's first record. An error gives the shard back.
	Acquired func(context.Context, Event) error
	// Draining runs after a shard's last handler call, at the shard's end too, but
	// not if the lease was lost: flush and acknowledge here. An error ends the
	// drain at once, and leaves what is unacknowledged to the next owner.
	Draining func(context.Context, Event) error
	// Released is the last event of each lease. Its Err is nil, [ErrShardEnded],
	// [ErrLeaseLost] or [ErrDrainTimeout].
	Released func(context.Context, Event)
	// Fetched runs for each reply from Kinesis, even an empty one, and
	// Checkpointed for each stored checkpoint.
	Fetched, Checkpointed func(context.Context, Event)
	// Error is told of trouble that does not stop Run: whatever is being retried,
	// skipped records, shards that nobody has room for, and [ErrPossibleGap].
	Error func(context.Context, Event)
}

// hookSet is every Hooks given, by event.
type hookSet struct {
	acquired, draining                      []func(context.Context, Event) error
	released, fetched, checkpointed, errors []func(context.Context, Event)
}

func (s *hookSet) add(h Hooks) {
	s.acquired, s.draining = appendHook(s.acquired, h.Acquired), appendHook(s.draining, h.Draining)
	s.released, s.errors = appendHook(s.released, h.Released), appendHook(s.errors, h.Error)
	s.fetched, s.checkpointed = appendHook(s.fetched, h.Fetched), appendHook(s.checkpointed, h.Checkpointed)
}

func appendHook[F func(context.Context, Event) | func(context.Context, Event) error](hooks []F, hook F) []F {
	if hook == nil {
		return hooks
	}
	return append(hooks, hook)
}

// ask runs hooks until one fails.
func ask(ctx context.Context, hooks []func(context.Context, Event) error, e Event) error {
	for _, hook := range hooks {
		if err := protect(func() error { return hook(ctx, e) }); err != nil {
			return err
		}
	}
	return nil
}

// tell runs hooks that have no say.
func (r *run) tell(hooks []func(context.Context, Event), e Event) {
	for _, hook := range hooks {
		if err := protect(func() error { hook(r.base, e); return nil }); err != nil {
			r.logTrouble("a hook panicked", e.Shard, err)
		}
	}
}

// protect turns a panic in the application's code into an error.
func protect(call func() error) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case error:
			err = fmt.Errorf("panic: %w\n%s", value, debug.Stack())
		default:
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return call()
}
