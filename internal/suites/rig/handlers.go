package rig

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kinlease/kinlease"
)

// ErrBoom is the error of a handler or hook that a test makes fail.
var ErrBoom = errors.New("boom")

// Taking returns a handler that succeeds after d.
func Taking(d time.Duration) kinlease.Handler {
	return func(context.Context, *kinlease.Record) error { time.Sleep(d); return nil }
}

// Failing returns a handler that fails the given records with ErrBoom.
func Failing(ids ...int) kinlease.Handler {
	return func(_ context.Context, record *kinlease.Record) error {
		if slices.Contains(ids, ID(record)) {
			return ErrBoom
		}
		return nil
	}
}

// AckingIf returns a handler that acknowledges the chosen records, and leaves the rest unanswered.
func AckingIf(chosen func(*kinlease.Record) bool) kinlease.Handler {
	return func(_ context.Context, record *kinlease.Record) error {
		if chosen(record) {
			record.Ack()
		}
		return nil
	}
}

// AckingAfter returns a handler that returns at once, and acknowledges d later.
func AckingAfter(d time.Duration) kinlease.Handler {
	return func(_ context.Context, record *kinlease.Record) error {
		// Unlike a sleeping goroutine, a timer may outlive the test.
		time.AfterFunc(d, record.Ack)
		return nil
	}
}

// UntilCancelled returns a handler that waits for its context to end, and adds the cause to causes.
func UntilCancelled(causes *List[error]) kinlease.Handler {
	return func(ctx context.Context, _ *kinlease.Record) error {
		<-ctx.Done()
		causes.Add(context.Cause(ctx))
		return ctx.Err()
	}
}

// Blocking returns a handler that ignores its context, and blocks on the chosen
// records until unblock is called or the test ends.
func (r *Rig) Blocking(chosen func(*kinlease.Record) bool) (h kinlease.Handler, unblock func()) {
	unblocked := make(chan struct{})
	return func(_ context.Context, record *kinlease.Record) error {
		if chosen(record) {
			select {
			case <-unblocked:
			case <-r.ctx.Done():
			}
		}
		return nil
	}, func() { close(unblocked) }
}

// AnyRecord chooses every record.
func AnyRecord(*kinlease.Record) bool { return true }

// OnShard chooses the records of one shard.
func OnShard(shard string) func(*kinlease.Record) bool {
	return func(record *kinlease.Record) bool { return record.ShardID == shard }
}

// DeadLetters collects the records that reach a failure handler.
type DeadLetters struct {
	IDs  List[int]
	Errs List[error]
}

// Option installs a failure handler that adds each record to d and skips it.
func (d *DeadLetters) Option() kinlease.Option {
	return kinlease.WithFailureHandler(func(_ context.Context, record *kinlease.Record, err error) error {
		d.IDs.Add(ID(record))
		d.Errs.Add(err)
		return nil
	})
}
