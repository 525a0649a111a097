package catalog

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhereAStartPositionFalls(t *testing.T) {
	// The host's clock is a minute ahead of Kinesis's, which is known to the second.
	earliest := time.Unix(1_700_000_000, 0)
	latest, host := earliest.Add(time.Second), earliest.Add(time.Minute)
	for name, c := range map[string]struct {
		position Position
		want     time.Time
	}{
		"oldest":          {Position{}, time.Time{}},
		"latest":          {Position{Kind: Latest}, earliest},
		"the past":        {Position{AtTime, earliest.Add(-time.Hour)}, earliest.Add(-time.Hour)},
		"the host's now":  {Position{AtTime, host}, earliest},
		"the true future": {Position{AtTime, host.Add(time.Second)}, host.Add(time.Second)},
	} {
		assert.Equal(t, c.want, startTime(c.position, host, earliest, latest), name)
	}
}
