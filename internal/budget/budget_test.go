package budget

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// ask reserves in the background. The channel yields nil if ctx ends first.
func ask(ctx context.Context, b *Budget, size int64) chan *Hold {
	granted := make(chan *Hold, 1)
	go func() {
		hold, _ := b.Account().Reserve(ctx, size)
		granted <- hold
	}()
	synctest.Wait()
	return granted
}

func pressed(b *Budget) bool {
	select {
	case <-b.Pressure():
		return true
	default:
		return false
	}
}

func TestBytesGoToWhoeverAskedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100)
		first := <-ask(t.Context(), b, 90)
		require.False(t, pressed(b))
		large, small := ask(t.Context(), b, 40), ask(t.Context(), b, 5)
		require.Empty(t, large)
		require.Empty(t, small, "it would fit, but must not overtake")
		require.True(t, pressed(b))

		first.Release()
		first.Release()
		require.EqualValues(t, 40, (<-large).Size())
		require.EqualValues(t, 5, (<-small).Size())
		require.EqualValues(t, 45, b.Used())
		require.False(t, pressed(b))
	})
}

func TestOneLargeHoldMayStandOutsideTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100)
		<-ask(t.Context(), b, 50)
		first, second := <-ask(t.Context(), b, 1000), ask(t.Context(), b, 2000)
		require.Empty(t, second)
		require.EqualValues(t, 1050, b.Used())

		first.Release()
		<-second
		require.EqualValues(t, 2050, b.Used())
	})
}

func TestAWaiterThatGivesUpLetsTheNextThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100)
		<-ask(t.Context(), b, 90)
		ctx, cancel := context.WithCancel(t.Context())
		large, small := ask(ctx, b, 40), ask(t.Context(), b, 5)
		cancel()
		require.Nil(t, <-large)
		require.NotNil(t, <-small)
		require.EqualValues(t, 95, b.Used())
		require.False(t, pressed(b))
	})
}

func TestResizeNeverWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100)
		large, small := <-ask(t.Context(), b, 80), <-ask(t.Context(), b, 10)
		require.False(t, small.Resize(30))
		require.EqualValues(t, 10, small.Size())
		require.True(t, small.Resize(20))

		waiter := ask(t.Context(), b, 30)
		require.True(t, large.Resize(50))
		<-waiter
		require.EqualValues(t, 100, b.Used())
	})
}

func TestShardsThatAreBehindShareHalfTheLimit(t *testing.T) {
	b := New(800)
	b.AddBehind(4)
	share, _ := b.Share()
	require.EqualValues(t, 800/2/4/2, share, "each has two replies at a time")
	b.AddBehind(1000)
	share, _ = b.Share()
	require.EqualValues(t, 1, share)
}
