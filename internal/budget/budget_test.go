package budget

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// ask reserves in the background, for a shard that holds nothing. The channel yields nil if ctx ends first.
func ask(ctx context.Context, b *Budget, size int64) chan *Hold {
	return askWith(ctx, b.Account().Reserve, size)
}

func askWith(ctx context.Context, reserve func(context.Context, int64) (*Hold, error), size int64) chan *Hold {
	granted := make(chan *Hold, 1)
	go func() {
		hold, _ := reserve(ctx, size)
		granted <- hold
	}()
	synctest.Wait()
	return granted
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func pressed(b *Budget) bool {
	_, others := b.Account().Pressure()
	return closed(others)
}

func TestBytesGoToWhoeverAskedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100)
		first := <-ask(t.Context(), b, 60)
		<-ask(t.Context(), b, 5)
		require.False(t, pressed(b))
		large := ask(t.Context(), b, 40)
		smaller := ask(t.Context(), b, 20)
		require.Empty(t, large)
		require.Empty(t, smaller, "it would fit, but must not overtake")
		require.True(t, pressed(b))

		first.Release()
		first.Release()
		require.EqualValues(t, 40, (<-large).Size())
		require.EqualValues(t, 20, (<-smaller).Size())
		require.EqualValues(t, 65, b.Used())
		require.False(t, pressed(b))
	})
}

func TestAShardsPartIsGrantedWhoeverHoldsOrWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(8000)
		for range 20 {
			if granted := ask(t.Context(), b, 1000); len(granted) == 1 {
				(<-granted).Settle(1000)
			}
		}
		require.EqualValues(t, 7000, b.Used(), "the last eighth is kept")
		for range 20 {
			require.Len(t, ask(t.Context(), b, 20), 1)
		}
	})
}

func TestAShortBudgetGrantsLessAndLetsNoShardFetchFarAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(8000)
		<-ask(t.Context(), b, 4000)
		shard := b.Account()
		hold, err := shard.ReserveUpTo(t.Context(), 10, 3000)
		require.NoError(t, err)
		require.EqualValues(t, 1000, hold.Size())
		require.False(t, shard.Empty().Grow(1000))

		ahead := askWith(t.Context(), shard.Reserve, 1000)
		require.Empty(t, ahead)
		own, others := shard.Pressure()
		require.True(t, closed(own))
		require.False(t, closed(others))
		hold.Release()
		require.NotNil(t, <-ahead)
	})
}

func TestSpareBytesBeyondHalfAreForShardsThatGiveThemBack(t *testing.T) {
	for name, last := range map[string]struct {
		size     int64
		kept     time.Duration
		isPrompt bool
	}{"prompt": {100, 100 * time.Millisecond, true}, "slow": {100, time.Second, false}, "empty": {1, 0, false}} {
		synctest.Test(t, func(t *testing.T) {
			b := New(8000)
			b.AddBehind(20)
			(<-ask(t.Context(), b, 4000)).Settle(4000)
			shard := b.Account()
			hold := <-askWith(t.Context(), shard.Reserve, last.size)
			time.Sleep(last.kept)
			hold.Release()
			require.Equal(t, last.isPrompt, len(askWith(t.Context(), shard.ReserveSpare, 1000)) == 1, name)
		})
	}
}

func TestSpareBytesWaitWhileManyLargeRepliesAreBeingRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(8000)
		b.AddBehind(200)
		beingRead := <-ask(t.Context(), b, 2001)
		spare := askWith(t.Context(), b.Account().ReserveSpare, 1000)
		require.Len(t, spare, 1, "one reply is not many")
		(<-spare).Release()

		for range fewReplies {
			<-ask(t.Context(), b, 100)
		}
		spare = askWith(t.Context(), b.Account().ReserveSpare, 1000)
		require.Empty(t, spare, "though half of the budget has room for it")
		require.Len(t, ask(t.Context(), b, 500), 1, "what a shard cannot do without")

		beingRead.Settle(2001)
		synctest.Wait()
		require.Len(t, spare, 1)
	})
}

// startReading returns the holds of so many replies, which are still being read.
func startReading(t *testing.T, b *Budget, count int, size int64) (holds []*Hold) {
	t.Helper()
	for range count {
		granted := ask(t.Context(), b, size)
		require.Len(t, granted, 1)
		holds = append(holds, <-granted)
	}
	return holds
}

func TestLargeRepliesThatAreBeingReadKeepToHalfOfTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(8000)
		b.AddBehind(200)
		beingRead := startReading(t, b, 8, 500)
		next := ask(t.Context(), b, 500)
		require.Empty(t, next)

		small := startReading(t, b, 1, 10)[0]
		require.True(t, small.Resize(20), "it is within its part")
		require.False(t, small.Resize(500))

		for _, hold := range beingRead[:4] {
			hold.Settle(500)
		}
		synctest.Wait()
		require.Len(t, next, 1, "the handlers may keep those bytes for long")
	})
}

func TestSmallRepliesThatAreBeingReadHoldUpNoLargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(8000)
		b.AddBehind(200)
		startReading(t, b, 200, 20)
		require.Len(t, ask(t.Context(), b, 500), 1)
	})
}

func TestAReplyThatIsFarTooLargeIsCutOnlyIfTheBudgetIsShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(8000)
		b.AddBehind(20)
		hold := <-ask(t.Context(), b, 100)
		require.True(t, hold.Resize(3000))
		other := <-ask(t.Context(), b, 2000)
		require.Zero(t, hold.Settle(100), "the other reply is still being read")
		require.Zero(t, other.Settle(2000))
		require.EqualValues(t, 100, hold.Settle(100))
		require.Zero(t, hold.Settle(1500))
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
		b.AddBehind(3)
		<-ask(t.Context(), b, 60)
		ctx, cancel := context.WithCancel(t.Context())
		large := ask(ctx, b, 40)
		smaller := ask(t.Context(), b, 20)
		require.Empty(t, smaller)
		cancel()
		require.Nil(t, <-large)
		require.NotNil(t, <-smaller)
		require.EqualValues(t, 80, b.Used())
		require.False(t, pressed(b))
	})
}

func TestResizeNeverWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100)
		large := <-ask(t.Context(), b, 68)
		small := <-ask(t.Context(), b, 10)
		require.False(t, small.Resize(30))
		require.EqualValues(t, 10, small.Size())
		require.True(t, small.Resize(20))

		waiter := ask(t.Context(), b, 30)
		require.Empty(t, waiter)
		require.True(t, large.Resize(38))
		<-waiter
		require.EqualValues(t, 88, b.Used())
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
