package kinlease

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/model"
)

func TestWhyALeaseEnded(t *testing.T) {
	unanswered := errors.New("unanswered")
	for name, c := range map[string]struct {
		facts leaseFacts
		want  ending
	}{
		"handed over":            {leaseFacts{end: delivery.Drained}, ending{}},
		"finished":               {leaseFacts{end: delivery.ShardEnded, finished: true}, ending{ErrShardEnded, claimLater, true}},
		"ended with a hand-back": {leaseFacts{end: delivery.ShardEnded, handedBack: true}, ending{ErrLeaseLost, claimLater, false}},
		"finished but fenced": {
			leaseFacts{end: delivery.ShardEnded, finished: true, releaseErr: model.ErrFenced}, ending{ErrLeaseLost, claimLater, true},
		},
		"stop position":      {leaseFacts{end: delivery.StopReached}, ending{nil, claimLater, true}},
		"expired":            {leaseFacts{shardGone: true}, ending{nil, claimLater, true}},
		"lost":               {leaseFacts{end: delivery.LeaseLost}, ending{ErrLeaseLost, claimAtOnce, false}},
		"lapsed in a drain":  {leaseFacts{lapsed: true, releaseErr: unanswered}, ending{ErrLeaseLost, claimAtOnce, false}},
		"drain timed out":    {leaseFacts{end: delivery.DrainTimedOut, lapsed: true}, ending{ErrDrainTimeout, claimAtOnce, false}},
		"release unanswered": {leaseFacts{releaseErr: unanswered}, ending{ErrDrainTimeout, claimAtOnce, false}},
		"Acquired failed":    {leaseFacts{end: delivery.AcquiredFailed}, ending{nil, leaveToOthers, false}},
		"Draining failed":    {leaseFacts{end: delivery.DrainingFailed}, ending{nil, claimLater, false}},
	} {
		assert.Equal(t, c.want, whyEnded(c.facts), name)
	}
}
