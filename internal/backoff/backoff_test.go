package backoff

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/syncx"
)

var shard = model.LeaseKey{StreamID: "orders@1", ShardID: "0"}

func at(seconds int) time.Time { return time.Unix(1_700_000_000+int64(seconds), 0) }

func TestAParkedShardWaitsTwiceAsLongEachTime(t *testing.T) {
	table := New(time.Minute)
	for _, seconds := range []int{1, 2, 4, 8, 16, 30, 30} {
		assert.Equal(t, Wait{Reason: Parked, Until: at(seconds)}, table.Add(shard, Parked, nil, at(0)))
	}
	table.Reset(shard)
	assert.Equal(t, at(1), table.Add(shard, Parked, nil, at(0)).Until)
}

func TestOnlyWhatAnotherClientMayDoBetterIsDeclined(t *testing.T) {
	for reason, declined := range map[Reason]bool{Parked: false, Failed: false, Declined: true, Unreleased: true} {
		table := New(time.Second)
		var wait Wait
		for range 20 {
			wait = table.Add(shard, reason, nil, at(0))
		}
		assert.WithinRange(t, wait.Until, at(15), at(30), "reason %d", reason)
		assert.Equal(t, declined, wait.DeclinedUntil.After(at(299)), "reason %d", reason)
	}
}

func TestAStuckCallHoldsAShardUntilItReturns(t *testing.T) {
	table := New(time.Second)
	call := make(chan struct{})
	table.Add(shard, None, []syncx.Done{call}, at(0))
	table.Tidy(at(1000))
	assert.True(t, table.Waits()[shard].Holds(at(1000)))
	close(call)
	table.Tidy(at(1000))
	assert.Empty(t, table.Waits())
}

func TestAJobIsDeclinedForLongerEachTimeUntilItIsDone(t *testing.T) {
	table := New(time.Second)
	for _, c := range []struct {
		second                       int
		failing, succeeded, declines bool
	}{
		{0, false, false, false}, {1, true, false, true}, {2, false, false, false},
		{3, true, false, true}, {4, false, false, true}, {33, false, false, true}, {65, false, false, false},
		{66, true, false, true}, {67, false, false, true}, {126, false, false, true}, {127, false, true, false},
		{128, true, false, true}, {129, false, false, false},
	} {
		table.NoteJob(Claiming, c.failing, c.succeeded, at(c.second))
		assert.Equal(t, c.declines, table.Declines(Claiming, at(c.second)), "%v", c)
	}
}
