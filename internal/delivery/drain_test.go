package delivery_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/outcome"
)

func TestADrainWaitsForTheCallUnderWayAndBeginsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Handler: taking(time.Second)})
		s.offer("ab")
		s.offer("c")
		s.drain()
		assert.Empty(t, s.endings.all())
		end, took := s.wait()
		assert.Equal(t, outcome.HandedOver, end)
		assert.Equal(t, time.Second, took)
		assert.Equal(t, []outcome.End{outcome.HandedOver}, s.endings.all())
		assert.Equal(t, []int{1}, s.handled())
		assert.Equal(t, 1, s.checkpoint())
		assert.Zero(t, s.held())
	})
}

func TestADrainThatTimesOutCancelsTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var causes journal[error]
		s := start(t, config{Handler: func(ctx context.Context, _ []*record) error {
			<-ctx.Done()
			causes.add(context.Cause(ctx))
			return nil
		}})
		s.offer("a")
		s.drain()
		end, took := s.wait()
		assert.Equal(t, outcome.DrainTimedOut, end)
		assert.Equal(t, drainTimeout, took)
		assert.Equal(t, []error{model.ErrDrainTimeout}, causes.all())
		assert.Zero(t, s.checkpoint(), "an answer after the timeout does not count")
	})
}

func TestADrainLeavesARecordThatIsBeingRetriedToTheNextOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retries := delivery.Retries{Count: 5, Backoff: time.Second}
		s := start(t, config{Retries: retries, Failures: skipAll, Handler: failing})
		s.offer("a")
		s.drain()
		end, took := s.wait()
		assert.Equal(t, outcome.HandedOver, end)
		assert.Zero(t, took)
		assert.Equal(t, []health.Topic{health.Retry, health.LeftOver}, s.reports.all())
		assert.Zero(t, s.checkpoint())
	})
}

func TestALostLeaseEndsTheDeliveryAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{Handler: taking(time.Hour)})
		s.offer("a")
		s.lose()
		end, took := s.wait()
		assert.Equal(t, outcome.Lost, end)
		assert.Zero(t, took)
		assert.Empty(t, s.endings.all())
	})
}
