package kinesis

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/kinesis/reply"
)

func TestOnlyAWaitForAnIdleEventProvesItFresh(t *testing.T) {
	subscribed := time.Unix(1_700_000_000, 0)
	idle, behind, full := reply.Reply{}, reply.Reply{MillisBehind: 1}, reply.Reply{Records: make([]reply.Record, 1)}
	const half = provingWait / 2
	type event struct {
		reply.Reply
		waited time.Duration
	}
	// The wait for the nth event begins n minutes after the subscription.
	for name, test := range map[string]struct {
		events []event
		want   time.Duration
	}{
		"waited for":             {[]event{{idle, provingWait}}, time.Minute},
		"in a buffer":            {[]event{{idle, time.Millisecond}}, 0},
		"with records":           {[]event{{full, provingWait}}, 0},
		"with a lag":             {[]event{{behind, provingWait}}, time.Minute},
		"the proof is kept":      {[]event{{idle, provingWait}, {full, provingWait}, {idle, 0}}, time.Minute},
		"short waits add up":     {[]event{{idle, half}, {idle, half}}, time.Minute},
		"but not across records": {[]event{{idle, half}, {full, half}, {idle, half}}, 0},
		"nor across a lag":       {[]event{{behind, half}, {behind, half}, {idle, half}}, 0},
	} {
		f := freshness{proved: subscribed}
		var madeAfter time.Time
		for i, e := range test.events {
			madeAfter = f.madeAfter(e.Reply, subscribed.Add(time.Duration(i+1)*time.Minute), e.waited)
		}
		assert.Equal(t, test.want, madeAfter.Sub(subscribed), name)
	}
}
