package kinlease

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
)

// A takeover makes two plans within one check, so most followers never see the first announced.
func TestWhoDelaysReadingSeveralPlans(t *testing.T) {
	const clients = 800
	var crowd []string // more than the leader row can name
	for i := range 150 {
		crowd = append(crowd, fmt.Sprint("client-", i))
	}
	for name, c := range map[string]struct {
		owners []string // of one shard, in each version after the follower's
		delays bool
	}{
		"none concerns it":             {[]string{"", "b"}, true},
		"the last concerns it":         {[]string{"", "follower"}, false},
		"an earlier one concerns it":   {[]string{"follower", "b", "c"}, false},
		"the row no longer covers one": {append([]string{"follower"}, crowd...), false},
	} {
		synctest.Test(t, func(t *testing.T) {
			known := model.Plan{Version: 7, Streams: map[string]model.StreamPlan{"orders": {Shards: map[string]string{"0": "a"}}}}
			follower := leader{member: &membership{id: "follower"}, config: fleetConfig{checkEvery: time.Second}, row: model.Leader{PlanVersion: 7}}
			before := known
			for _, owner := range c.owners {
				next := model.Plan{Version: before.Version + 1, Streams: map[string]model.StreamPlan{"orders": {Shards: map[string]string{"0": owner}}}}
				follower.row, before = plan.Announcement(follower.row, before, next, clients), next
			}
			follower.schedulePlanRead(known)
			assert.Equal(t, c.delays, follower.delaysPlanRead(), name)
			time.Sleep(time.Minute)
			follower.schedulePlanRead(known)
			assert.False(t, follower.delaysPlanRead(), name)
		})
	}
}

func TestOnlyClientsThatReadSetTheLeadersStallLimit(t *testing.T) {
	l := &leader{config: fleetConfig{maxAge: 2 * time.Second}}
	reader := model.Client{MaxAge: 5 * time.Second, ClientState: model.ClientState{Streams: []string{"orders"}}}
	reset := model.Client{MaxAge: 10 * time.Second}
	assert.Equal(t, 35*time.Second, l.limits([]model.Client{reader, reset}).Stall)
}
