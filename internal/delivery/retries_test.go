package delivery_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
)

func TestAFailedCallIsRepeatedAfterItsBackoffAndThenStopsTheShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Retries: delivery.Retries{Count: 2, Backoff: time.Second}, Handler: on(2, failing)})
		s.offer("abc")
		assert.Equal(t, []int{1, 2}, s.handled())
		time.Sleep(time.Second)
		assert.Equal(t, []int{1, 2, 2}, s.handled())
		assert.Empty(t, s.stops.all())
		time.Sleep(time.Minute)
		assert.Equal(t, []int{1, 2, 2, 2}, s.handled())
		assert.Equal(t, []health.Topic{health.Retry, health.Retry}, s.reports.all())
		require.Len(t, s.stops.all(), 1)
		assert.ErrorIs(t, s.stops.all()[0], errBoom)
		assert.Equal(t, 1, s.checkpoint())
	})
}

func TestTheBackoffDoublesUpToItsMaximum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var times journal[time.Time]
		s := start(t, config{
			Retries: delivery.Retries{Count: 6, Backoff: time.Second, MaxBackoff: 8 * time.Second},
			Handler: func(context.Context, []*record) error {
				times.add(time.Now())
				return errBoom
			},
		})
		s.offer("a")
		time.Sleep(time.Minute)
		calls := times.all()
		require.Len(t, calls, 7)
		for i, most := range []float64{1, 2, 4, 8, 8, 8} {
			waited := calls[i+1].Sub(calls[i]).Seconds()
			assert.LessOrEqual(t, waited, most)
			assert.GreaterOrEqual(t, waited, most/2)
		}
	})
}

func TestAPanicIsRetriedLikeAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		s := start(t, config{Retries: delivery.Retries{Count: 1}, Handler: func(context.Context, []*record) error {
			calls++
			if calls == 1 {
				panic("once")
			}
			return nil
		}})
		s.offer("a")
		assert.Equal(t, 1, s.checkpoint())
		assert.Equal(t, []int{1, 1}, s.handled())
	})
}

func TestNoRetryBeginsOnceAnotherClientMayOwnTheShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Retries: delivery.Retries{Count: 5, Backoff: time.Second}, Handler: failing})
		s.offer("a")
		s.distrusted.Store(true)
		time.Sleep(time.Minute)
		assert.Equal(t, []int{1}, s.handled())
	})
}

func TestTheAckTimeoutEndsTheRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{
			Retries:    delivery.Retries{Count: 100, Backoff: 2 * time.Second},
			AckTimeout: 5 * time.Second, Handler: failing,
		})
		s.offer("a")
		time.Sleep(time.Minute)
		assert.Len(t, s.handled(), 3)
		require.Len(t, s.stops.all(), 1)
		assert.ErrorIs(t, s.stops.all()[0], model.ErrAckTimeout)
		assert.ErrorIs(t, s.stops.all()[0], errBoom)
	})
}
