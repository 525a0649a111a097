package guard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type endless struct{}

func (endless) Error() string   { return "endless" }
func (e endless) Unwrap() error { return e }

type badMatcher struct{ error }

func (badMatcher) Is(error) bool { panic("no") }

type incomparable struct{ error }

type list []string

func (list) Error() string { return "list" }

func TestAnOddErrorBecomesOneThatIsSafeToUse(t *testing.T) {
	for name, odd := range map[string]error{
		"a nil pointer":         (*fs.PathError)(nil),
		"a wrapped nil pointer": fmt.Errorf("save: %w", (*fs.PathError)(nil)),
		"a joined nil pointer":  errors.Join(io.EOF, (*fs.PathError)(nil)),
		"one that wraps itself": endless{},
		"one whose Is panics":   badMatcher{io.EOF},
		"one that panics on ==": incomparable{list{}},
	} {
		for how, call := range map[string]func() error{"returned": func() error { return odd }, "thrown": func() error { panic(odd) }} {
			err := Call(call)
			assert.ErrorContains(t, err, "an error of type", "%s, %s", name, how)
			assert.NotErrorIs(t, err, io.ErrClosedPipe, "%s, %s", name, how)
		}
	}
	assert.Same(t, io.EOF, Vet(io.EOF))
}

func TestACallThatEndsItsGoroutineHasAnError(t *testing.T) {
	assert.ErrorIs(t, Isolate(func() error { runtime.Goexit(); return nil }), ErrGoexit)
}

func TestOnlyAnOverdueCallIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kept context.Context
		running, err := Within(context.Background(), time.Second, func(ctx context.Context) { kept = ctx })
		time.Sleep(time.Minute)
		assert.Nil(t, running)
		assert.NoError(t, errors.Join(err, kept.Err()))

		running, err = Within(context.Background(), time.Second, func(ctx context.Context) { <-ctx.Done() })
		assert.Nil(t, running)
		assert.ErrorIs(t, err, ErrOverdue)

		running, err = Within(context.Background(), time.Second, func(context.Context) { time.Sleep(time.Hour) })
		assert.ErrorIs(t, err, ErrOverdue)
		assert.False(t, running.Ended())
		<-running
	})
}
