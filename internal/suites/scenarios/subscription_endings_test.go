package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var unmarkedLastEvent = answering(kinesis.Answers{UnmarkedLastEvent: true})

func isSubscriptionEnding(c fake.Call) bool { return c.Ending }

// isAfterAnEvent matches the place of a subscription's second event.
func isAfterAnEvent(c fake.Call) bool {
	return c.Operation == fake.SubscriptionEvent && c.EventsSent > 0
}

func TestOnePollFindsTheEndThatSubscriptionsDoNotMark(t *testing.T) {
	endings := map[string]fake.Fault{"ended cleanly": {}, "reset": rig.Reset}
	rig.Each(t, endings, func(t *testing.T, ending fake.Fault) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			polls := r.CallsMatching(rig.Calling("GetRecords"))
			r.Break(ending, isSubscriptionEnding)
			r.Put(10)
			r.Start("a", rig.FanOut)
			r.AwaitAll(10 * time.Second)

			r.Split(rig.Shard0)
			r.Put(10)

			r.AwaitExactlyOnce(15 * time.Second)
			assert.Len(t, polls(), 1)
		}, unmarkedLastEvent)
	})
}

func TestThePollForAnUnmarkedEndGoesOnUntilItHasProof(t *testing.T) {
	rig.Each(t, map[string]kinesis.Answers{
		"an empty stretch comes first":  {UnmarkedLastEvent: true, EmptySpan: 10 * time.Second},
		"replies name no children, too": {UnmarkedLastEvent: true, NoChildren: true},
	}, func(t *testing.T, answers kinesis.Answers) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(10)
			r.Start("a", rig.FanOut)
			time.Sleep(time.Minute)

			r.Split(rig.Shard0)
			r.Put(10)

			r.AwaitExactlyOnce(time.Minute)
		}, answering(answers))
	})
}

func TestThePollForAnUnmarkedEndGoesOnWhenItGetsNoIterator(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.PutTo(rig.Shard0, "before the start")
		r.Split(rig.Shard0)
		time.Sleep(20 * time.Second)
		r.Start("a", rig.FanOut, fromLatest)
		r.Put(5)

		r.AwaitExactlyOnce(25 * time.Second)
	}, answering(kinesis.Answers{UnmarkedLastEvent: true, NoIteratorPastEnd: true}))
}

func TestADeniedPollForAnUnmarkedEndIsReportedAndRepeated(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		grant := r.Break(rig.Denied, rig.Calling("GetRecords"))
		r.Put(10)
		r.Split(rig.Shard0)
		r.Put(10)
		c := r.Start("a", rig.FanOut)

		r.Until(time.Minute, "the missing permission is reported", func() bool {
			return len(r.ErrorsContaining("kinesis:GetRecords")) > 0
		})
		r.Until(3*time.Minute, "the shard is in trouble", func() bool { return len(c.Status().Trouble) > 0 })

		grant()
		r.AwaitExactlyOnce(15 * time.Second)
	}, unmarkedLastEvent)
}

func TestAnOpenShardWhoseSubscriptionsKeepBreakingNeedsNoPermissionToPoll(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		polls := r.CallsMatching(rig.Calling("GetRecords"))
		r.Break(rig.Denied, rig.Calling("GetRecords"))
		r.Break(rig.Reset, isAfterAnEvent)
		r.Start("a", rig.FanOut)
		time.Sleep(time.Minute)

		r.Put(10)

		r.AwaitExactlyOnce(15 * time.Second)
		assert.NotEmpty(t, polls())
		assert.Empty(t, r.ErrorsContaining("GetRecords"))
	})
}

func TestAPollThatFindsTheShardOpenGivesWayToASubscription(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		polls := r.CallsMatching(rig.Calling("GetRecords"))
		heal := r.Break(rig.Reset, isAfterAnEvent)
		r.Put(10)
		r.Start("a", rig.FanOut)
		r.Until(time.Minute, "the shard is polled", func() bool { return len(polls()) > 0 })

		heal()
		time.Sleep(10 * time.Second)
		r.Put(10)

		r.AwaitExactlyOnce(time.Second)
		assert.Len(t, polls(), 1)
	})
}

func TestTheRenewalsOfAnIdleSubscriptionLeadToNoPoll(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		subscriptions := r.CallsMatching(rig.Calling("SubscribeToShard"))
		polls := r.CallsMatching(rig.Calling("GetRecords"))
		r.Start("a", append(rig.SlowScans(), rig.FanOut)...)

		time.Sleep(16 * time.Minute)

		assert.Len(t, subscriptions(), 4)
		assert.Empty(t, polls())
	})
}

func TestAContinuationThatKeepsFailingIsDropped(t *testing.T) {
	recordsBefore := map[string]int{"on a shard without records": 0, "after a record": 5}
	rig.Each(t, recordsBefore, func(t *testing.T, records int) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			atContinuation := func(c fake.Call) bool {
				return c.Operation == "SubscribeToShard" && rig.Mentions(c, "AT_SEQUENCE_NUMBER")
			}
			failures := r.CallsMatching(atContinuation)
			r.Break(rig.ServerError, atContinuation)
			r.Put(records)
			r.Start("a", append(rig.SlowScans(), rig.FanOut)...)
			time.Sleep(5*time.Minute + 2*time.Second)

			r.Put(10)

			r.AwaitExactlyOnce(10 * time.Second)
			assert.Len(t, failures(), 3)
		})
	})
}
