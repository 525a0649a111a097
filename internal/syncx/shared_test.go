package syncx

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCallersThatComeTogetherShareOneCall(t *testing.T) {
	for _, result := range []error{nil, assert.AnError} {
		synctest.Test(t, func(t *testing.T) {
			var shared Shared
			calls := 0
			answered := func() bool { return calls > 0 && result == nil }
			var callers sync.WaitGroup
			for range 10 {
				callers.Go(func() {
					err := shared.Do(t.Context(), answered, func() error {
						time.Sleep(time.Second)
						calls++
						return result
					})
					assert.Equal(t, result, err)
				})
			}
			callers.Wait()
			assert.Equal(t, 1, calls)
		})
	}
}

func TestOneCallersCancellationFailsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared Shared
		never := func() bool { return false }
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go func() {
			_ = shared.Do(ctx, never, func() error {
				<-ctx.Done()
				return ctx.Err()
			})
		}()
		synctest.Wait()
		assert.NoError(t, shared.Do(t.Context(), never, func() error { return nil }))
	})
}
