package position_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/position"
)

func TestRecordsNearAnEdgeAreJudgedAsBeyondIt(t *testing.T) {
	now := time.Date(2030, 1, 10, 0, 0, 0, 0, time.UTC)
	const day, week = 24 * time.Hour, 7 * 24 * time.Hour
	for name, edge := range map[string]struct {
		retention      position.Retention
		age            time.Duration
		within, beyond position.Risk
	}{
		"the retention":         {position.Retention{Period: day}, day, position.Safe, position.Expired},
		"an earlier one":        {position.Retention{Period: week, ExpiredBefore: now.Add(-2 * day)}, 2 * day, position.Unlikely, position.Unproved},
		"the least there is":    {position.Retention{Period: week}, day, position.Safe, position.Unlikely},
		"a test's, of a minute": {position.Retention{Period: time.Minute}, time.Minute, position.Safe, position.Expired},
	} {
		t.Run(name, func(t *testing.T) {
			at := now.Add(-edge.age)
			assert.Equal(t, edge.beyond, edge.retention.Risk(at.Add(5*time.Second), now), "Kinesis's clock may be ahead of the one that is known")
			assert.Equal(t, edge.within, edge.retention.Risk(at.Add(11*time.Second), now))
		})
	}
}
