package health

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

const stallAfter = 40 * time.Second

var (
	first  = Subject{Stream: "orders", StreamID: "orders@1", ShardID: "0"}
	second = Subject{Stream: "orders", StreamID: "orders@1", ShardID: "1"}
)

// recorded is a set of Problems, and what it has passed on.
type recorded struct {
	*Problems
	told  []Problem
	fatal error
}

func inBubble(t *testing.T, test func(*testing.T, *recorded)) {
	synctest.Test(t, func(t *testing.T) {
		r := &recorded{}
		r.Problems = New(Config{
			Tell: func(p Problem) { r.told = append(r.told, p) }, StallAfter: stallAfter,
			Outages: Outages{
				Limit: time.Hour, StartWindow: 14 * time.Second, Streams: []string{"orders"},
				Stopping: context.Background(), Fail: func(err error) { r.fatal = err },
			},
		})
		test(t, r)
	})
}

func (r *recorded) listed() (topics []Topic) {
	for _, problem := range r.Trouble() {
		topics = append(topics, problem.Topic)
	}
	return topics
}

func parkingOn(subject Subject, sequence string) Problem {
	problem := subject.Has(Parking, assert.AnError)
	problem.Record = &Record{Record: source.Record{Checkpoint: model.Checkpoint{Sequence: sequence}}}
	return problem
}

func TestAFailedCallIsListedOnceItIsSeenToLastAndUntilItSucceeds(t *testing.T) {
	inBubble(t, func(t *testing.T, r *recorded) {
		r.Observe(first, LeaseWrites, assert.AnError)
		time.Sleep(NoticeAfter)
		assert.Empty(t, r.listed(), "one failure")
		r.Observe(first, LeaseWrites, assert.AnError)
		r.Observe(second, LeaseWrites, nil)
		r.Observe(first, Reading, nil)
		assert.Equal(t, []Topic{LeaseWrites}, r.listed())
		assert.Len(t, r.told, 2)
		r.Observe(first, LeaseWrites, nil)
		assert.Empty(t, r.listed())
	})
}

func TestEventsAreToldAndNeverListed(t *testing.T) {
	inBubble(t, func(t *testing.T, r *recorded) {
		r.Emit(first.Has(Gap, model.ErrPossibleGap))
		time.Sleep(time.Minute)
		require.Len(t, r.told, 1)
		assert.Equal(t, PossibleGap, r.told[0].Reason())
		assert.Empty(t, r.listed())
	})
}

func TestAStallIsToldEveryTwoMinutesAndListedFirst(t *testing.T) {
	inBubble(t, func(t *testing.T, r *recorded) {
		for range 150 {
			r.Set(second.Has(Stall, model.ErrStalled))
			time.Sleep(time.Second)
		}
		assert.Len(t, r.told, 2)
		r.Set(first.Has(HookBlock, assert.AnError))
		r.Set(parkingOn(first, "1"))
		assert.Equal(t, []Topic{Stall, Parking, HookBlock}, r.listed())
	})
}

func TestAShardThatStaysParkedOnOneRecordMatchesErrStalled(t *testing.T) {
	inBubble(t, func(t *testing.T, r *recorded) {
		r.Set(parkingOn(first, "1"))
		time.Sleep(stallAfter)
		r.Set(parkingOn(first, "1"))
		assert.ErrorIs(t, r.Trouble()[0].Err, model.ErrStalled)
		r.Set(parkingOn(first, "2"))
		assert.NotErrorIs(t, r.Trouble()[0].Err, model.ErrStalled)
	})
}

func TestTheSummaryQuotesTheApplicationOnlyIfAsked(t *testing.T) {
	inBubble(t, func(t *testing.T, r *recorded) {
		cause := guard.Quote("the handler keeps failing", errors.New("secret"))
		r.Set(first.Has(Stall, stallError(first, nil, cause, stallAfter)))
		assert.Contains(t, r.Summary(true).Stalls["orders/0"], "secret")
		assert.NotContains(t, r.Summary(false).Stalls["orders/0"], "secret")
		assert.Contains(t, r.Summary(false).Stalls["orders/0"], "keeps failing: an error of type *errors.errorString")
	})
}

func TestWhichFailuresEndTheRun(t *testing.T) {
	denied := func() error { return &awscall.Error{Kind: awscall.Denied, Began: time.Now(), Err: assert.AnError} }
	for name, c := range map[string]struct {
		calls func(*recorded)
		ends  bool
	}{
		"a permission that was never there": {func(r *recorded) { r.Observe(first, Reading, denied()) }, true},
		"one that was withdrawn": {func(r *recorded) {
			r.Observe(second, Reading, nil)
			r.Observe(first, Reading, denied())
		}, false},
		"one for a stream that was added": {func(r *recorded) { r.Observe(Subject{Stream: "other"}, Reading, denied()) }, false},
		"one that is first needed long after joining": {func(r *recorded) {
			r.Observe(Subject{}, Joining, nil)
			time.Sleep(time.Minute)
			r.Observe(first, Reading, denied())
		}, false},
		"an outage, whatever other calls do": {func(r *recorded) {
			for range 121 {
				r.Observe(Subject{}, Heartbeats, assert.AnError)
				r.Observe(first, Reading, nil)
				time.Sleep(30 * time.Second)
			}
		}, true},
	} {
		inBubble(t, func(t *testing.T, r *recorded) {
			c.calls(r)
			assert.Equal(t, c.ends, r.fatal != nil, name)
		})
	}
}
