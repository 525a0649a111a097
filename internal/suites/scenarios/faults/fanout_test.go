package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func playFanOut(t *testing.T, test func(t *testing.T, s *scene, subscriptions func() int)) {
	t.Helper()
	play(t, 1, func(t *testing.T, s *scene) {
		s.options = []kinlease.Option{fanOut, kinlease.WithClientRecordMaxAge(time.Minute), kinlease.WithShardCheckFrequency(5 * time.Second)}
		granted := s.Calls(func(r fake.Result) bool { return r.Operation == "SubscribeToShard" && r.Applied && r.Code == "" })
		test(t, s, func() int { return len(granted()) })
	})
}

func TestCase32ASubscriptionThatBreaksMidShardIsRenewed(t *testing.T) {
	each(t, map[string]fake.Fault{
		"silent":              silence,
		"silent in mid-event": {Break: fake.HalfBodySilence},
		"ended cleanly":       {Break: fake.EmptyBody},
		"reset":               reset,
		"exception":           refusal("InternalFailureException"),
	}, func(t *testing.T, fault fake.Fault) {
		playFanOut(t, func(t *testing.T, s *scene, subscriptions func() int) {
			_, stop := s.busy(1, 1)
			s.Until(time.Second, "the fault strikes", s.breakOnce(fault, calling(fake.SubscriptionEvent)))
			time.Sleep(time.Second)
			stop()
			s.exactlyOnce(20 * time.Second)
			assert.Equal(t, 2, subscriptions())
			assert.Empty(t, s.events("Released"))
		})
	})
}

func TestCase32BackPressureIsNotSilence(t *testing.T) {
	playFanOut(t, func(t *testing.T, s *scene, subscriptions func() int) {
		blocked, open := s.gate(anyRecord)
		s.client("a").Go(blocked)
		stop := s.Produce(1, time.Second)
		time.Sleep(time.Minute)
		open()
		stop()
		s.exactlyOnce(time.Second)
		assert.Equal(t, 1, subscriptions())
		assert.Empty(t, s.troubles(""))
	})
}

func TestCase32ABreakAfterTheLastEventStillEndsTheShard(t *testing.T) {
	each(t, outages, func(t *testing.T, fault fake.Fault) {
		playFanOut(t, func(t *testing.T, s *scene, subscriptions func() int) {
			s.Put(10)
			s.split(shard0)
			s.Put(10)
			s.Break(fault, func(c fake.Call) bool { return c.Ending })
			s.start("a")
			s.exactlyOnce(12 * time.Second)
			assert.ErrorIs(t, s.events("Released")[0].Err, kinlease.ErrShardEnded)
			assert.Equal(t, 3, subscriptions())
		})
	})
}

func TestCase32ASubscriptionInUseAfterAHandoverIsRoutine(t *testing.T) {
	playFanOut(t, func(t *testing.T, s *scene, subscriptions func() int) {
		refused := s.Calls(func(r fake.Result) bool {
			return r.Operation == "SubscribeToShard" && r.Code == "ResourceInUseException"
		})
		fleet, stop := s.busy(1, 1)
		require.NoError(t, fleet[0].Stop())
		s.start("b")
		s.flowing(5*time.Second+2*rig.Check, 1)
		stop()
		s.exactlyOnce(time.Second)
		assert.NotEmpty(t, refused())
		assert.Equal(t, 2, subscriptions())
		assert.Empty(t, s.troubles(""))
	})
}

func TestAClientThatAloneCannotSubscribeIsGivenNothingUntilItCan(t *testing.T) {
	each(t, map[string]fake.Fault{"silence": silence, "denied": refusal("AccessDeniedException")}, func(t *testing.T, fault fake.Fault) {
		play(t, 2, func(t *testing.T, s *scene) {
			s.options = []kinlease.Option{fanOut}
			fleet, stop := s.busy(2, 2)
			time.Sleep(takeover) // a denial just after the start would end Run
			heal := s.Break(fault, func(c fake.Call) bool { return c.Caller == fleet[1].Name && reading(c) })
			s.Until(40*time.Second, "the other has both shards", func() bool { return fleet[0].Holds() == 2 })
			settled := time.Now()
			time.Sleep(20 * time.Second)
			assert.Empty(t, s.Moves(settled))
			heal()
			s.Settle(2)
			stop()
			s.exactlyOnce(7 * time.Second)
		})
	})
}
