package delivery_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/outcome"
)

func TestRecordsAreHandledOneAtATimeAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Handler: taking(time.Second)})
		s.offer("ab")
		s.offerLast("c")
		assert.Equal(t, []int{1}, s.handled())
		assert.Zero(t, s.checkpoint())
		end, took := s.wait()
		assert.Equal(t, outcome.ShardEnded, end)
		assert.Equal(t, 3*time.Second, took)
		assert.Equal(t, [][]int{{1}, {2}, {3}}, s.calls.all())
		assert.Equal(t, 3, s.checkpoint())
	})
}

func TestAPageIsHeldUntilItsLastCallHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Handler: taking(time.Second)})
		s.offer("ab")
		time.Sleep(time.Second)
		assert.Equal(t, 2, s.held())
		time.Sleep(time.Second)
		assert.Zero(t, s.held())
		assert.InDelta(t, time.Second, s.delivery.PerRecord(), float64(time.Millisecond))
	})
}

func TestNoCallBeginsOnceAnotherClientMayOwnTheShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Handler: taking(time.Second)})
		s.offer("ab")
		s.distrusted.Store(true)
		time.Sleep(time.Minute)
		assert.Equal(t, []int{1}, s.handled())
	})
}

func TestNoCallBeginsDuringAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{})
		s.pause.Close()
		s.offer("a")
		assert.Empty(t, s.handled())
		s.pause.Open()
		assert.Equal(t, []int{1}, s.handled())
	})
}

func TestAnUnansweredRecordHoldsBackTheCheckpointAndLaterCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var given journal[*record]
		s := start(t, config{Manual: true, MaxUnacked: 2, Handler: func(_ context.Context, records []*record) error {
			given.add(records[0])
			return nil
		}})
		s.offer("abcde")
		given.all()[1].ack()
		assert.Equal(t, []int{1, 2}, s.handled())
		assert.Zero(t, s.checkpoint())
		given.all()[0].ack()
		assert.Equal(t, []int{1, 2, 3, 4}, s.handled())
		assert.Equal(t, 2, s.checkpoint())
	})
}
