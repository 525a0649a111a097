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
		"handed over":            {leaseFacts{end: delivery.Drained}, ending{nil, ReasonHandedOver, claimAtOnce, false}},
		"finished":               {leaseFacts{end: delivery.ShardEnded, finished: true}, ending{ErrShardEnded, ReasonShardEnded, claimLater, true}},
		"ended with a hand-back": {leaseFacts{end: delivery.ShardEnded, handedBack: true}, ending{ErrLeaseLost, ReasonLost, claimLater, false}},
		"finished but fenced": {
			leaseFacts{end: delivery.ShardEnded, finished: true, releaseErr: model.ErrFenced}, ending{ErrLeaseLost, ReasonLost, claimLater, true},
		},
		"stop position":      {leaseFacts{end: delivery.StopReached}, ending{nil, ReasonHandedOver, claimLater, true}},
		"expired":            {leaseFacts{shardGone: true}, ending{nil, ReasonHandedOver, claimLater, true}},
		"fenced":             {leaseFacts{end: delivery.LeaseLost, releaseErr: model.ErrFenced}, ending{ErrLeaseLost, ReasonLost, claimAtOnce, true}},
		"failed in a stop":   {leaseFacts{leftAtStop: true}, ending{nil, ReasonHandedOver, claimLater, false}},
		"lost":               {leaseFacts{end: delivery.LeaseLost}, ending{ErrLeaseLost, ReasonLost, claimAtOnce, false}},
		"lapsed in a drain":  {leaseFacts{lapsed: true, releaseErr: unanswered}, ending{ErrLeaseLost, ReasonLost, claimAtOnce, false}},
		"drain timed out":    {leaseFacts{end: delivery.DrainTimedOut, lapsed: true}, ending{ErrDrainTimeout, ReasonDrainTimeout, claimAtOnce, false}},
		"release unanswered": {leaseFacts{releaseErr: unanswered}, ending{ErrDrainTimeout, ReasonDrainTimeout, claimAtOnce, false}},
		"Acquired failed":    {leaseFacts{end: delivery.AcquiredFailed}, ending{nil, ReasonDeclined, leaveToOthers, false}},
		"Draining failed":    {leaseFacts{end: delivery.DrainingFailed}, ending{nil, ReasonDeclined, claimLater, false}},
	} {
		assert.Equal(t, c.want, whyEnded(c.facts), name)
	}
}
