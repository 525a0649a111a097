package kinlease

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/progress"
)

func TestWhyALeaseEnded(t *testing.T) {
	unanswered := errors.New("unanswered")
	for name, c := range map[string]struct {
		facts leaseFacts
		want  ending
	}{
		"handed over":            {leaseFacts{end: delivery.Drained}, ending{nil, ReasonHandedOver, progress.ClaimAtOnce, false}},
		"parked":                 {leaseFacts{parked: true}, ending{nil, ReasonParked, progress.ClaimAfterParking, false}},
		"finished":               {leaseFacts{end: delivery.ShardEnded, finished: true}, ending{ErrShardEnded, ReasonShardEnded, progress.ClaimLater, true}},
		"ended with a hand-back": {leaseFacts{end: delivery.ShardEnded, handedBack: true}, ending{ErrLeaseLost, ReasonLost, progress.ClaimLater, false}},
		"finished but fenced": {
			leaseFacts{end: delivery.ShardEnded, finished: true, releaseErr: model.ErrFenced}, ending{ErrLeaseLost, ReasonLost, progress.ClaimLater, true},
		},
		"stop position":      {leaseFacts{end: delivery.StopReached}, ending{nil, ReasonHandedOver, progress.ClaimLater, true}},
		"expired":            {leaseFacts{shardGone: true}, ending{nil, ReasonHandedOver, progress.ClaimLater, true}},
		"fenced":             {leaseFacts{end: delivery.LeaseLost, releaseErr: model.ErrFenced}, ending{ErrLeaseLost, ReasonLost, progress.ClaimAtOnce, true}},
		"failed in a stop":   {leaseFacts{leftAtStop: true}, ending{nil, ReasonHandedOver, progress.ClaimLater, false}},
		"lost":               {leaseFacts{end: delivery.LeaseLost}, ending{ErrLeaseLost, ReasonLost, progress.ClaimAtOnce, false}},
		"lapsed in a drain":  {leaseFacts{lapsed: true, releaseErr: unanswered}, ending{ErrLeaseLost, ReasonLost, progress.ClaimAtOnce, false}},
		"drain timed out":    {leaseFacts{end: delivery.DrainTimedOut, lapsed: true}, ending{ErrDrainTimeout, ReasonDrainTimeout, progress.ClaimAtOnce, false}},
		"release unanswered": {leaseFacts{releaseErr: unanswered}, ending{ErrDrainTimeout, ReasonDrainTimeout, progress.ClaimAtOnce, false}},
		"Acquired failed":    {leaseFacts{end: delivery.AcquiredFailed}, ending{nil, ReasonDeclined, progress.LeaveToOthers, false}},
		"Draining failed":    {leaseFacts{end: delivery.DrainingFailed}, ending{nil, ReasonDeclined, progress.ClaimLater, false}},
	} {
		assert.Equal(t, c.want, whyEnded(c.facts), name)
	}
}
