// Package guard runs the application's code, so that nothing it does can crash the
// process or end one of the library's goroutines.
package guard

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/kinlease/kinlease/internal/syncx"
)

// Grace is how long a call gets to notice that its context was cancelled.
const Grace = 100 * time.Millisecond

var (
	// ErrGoexit stands for the result of a call that ended in runtime.Goexit.
	ErrGoexit = errors.New("it ended its goroutine without returning")
	// ErrOverdue is the result of a call that Within stopped waiting for.
	ErrOverdue = errors.New("it did not return in time")
)

// Call turns a panic into an error. Its error is always safe to print and unwrap.
func Call(call func() error) (err error) {
	defer func() {
		value := recover()
		if value == nil {
			return
		}
		cause, isError := value.(error)
		if isError {
			err = fmt.Errorf("panic: %w\n%s", Vet(cause), debug.Stack())
		} else {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
		err = &panicError{error: err, valueType: fmt.Sprintf("%T", value)}
	}()
	return Vet(call())
}

// Isolate is Call in a goroutine of its own, which the call may end.
func Isolate(call func() error) error {
	err := ErrGoexit
	<-syncx.Go(func() { err = Call(call) })
	return err
}

// Within is Isolate with a time limit. It cancels the call's context only at that limit, or if
// the parent ends during the call, and then returns the call's goroutine if that is still running.
func Within(parent context.Context, limit time.Duration, call func(context.Context)) (running syncx.Done, err error) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent)) // the parent must not keep every call's
	defer context.AfterFunc(parent, func() { cancel(ErrOverdue) })()
	result := ErrGoexit
	done := syncx.Go(func() { result = Call(func() error { call(ctx); return nil }) })
	giveUp := time.AfterFunc(limit, func() { cancel(ErrOverdue) })
	select {
	case <-done:
		if giveUp.Stop() {
			return nil, result
		}
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil, ErrOverdue
	case <-time.After(Grace):
		return done, ErrOverdue
	}
}

// maxWrapped is more errors than any honest one wraps.
const maxWrapped = 100_000

// Vet returns err, unless its methods panic, as a nil pointer's do, or it wraps itself.
func Vet(err error) (safe error) {
	if err == nil {
		return nil
	}
	defer func() {
		value := recover()
		if value != nil {
			safe = fmt.Errorf(
				"an error of type %T, which panics when it is used (is it a nil pointer?): %v", err, value)
		}
	}()
	for pending, n := []error{err}, 0; len(pending) > 0; pending, n = pending[1:], n+1 {
		if n == maxWrapped {
			return fmt.Errorf("an error of type %T, which wraps itself", err)
		}
		switch wrapper := pending[0].(type) { //nolint:errorlint // This is the unwrapping.
		case interface{ Unwrap() error }:
			pending = append(pending, wrapper.Unwrap())
		case interface{ Unwrap() []error }:
			pending = append(pending, wrapper.Unwrap()...)
		}
	}
	_, _ = errors.AsType[interface {
		error
		matchesNothing()
	}](err)
	_, _, _ = err.Error(), errors.Is(err, ErrGoexit), errors.Is(err, err)
	return err
}
