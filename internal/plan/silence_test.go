package plan

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// reading is sent and received at times in milliseconds.
type reading struct {
	sent, received, beat, silence int64
	afterFailure                  bool
}

func TestSilence(t *testing.T) {
	for name, readings := range map[string][]reading{
		"runs from the first receipt to the latest send": {
			{sent: 0, received: 300}, {sent: 1000, received: 1400, silence: 700}, {sent: 2000, received: 2000, silence: 1700},
		},
		"starts again with each beat": {
			{}, {sent: 1000, received: 1000, beat: 1}, {sent: 1500, received: 1500, beat: 1, silence: 500},
		},
		"leaves out the time around a failed reading": {
			{}, {sent: 1000, received: 1000, silence: 1000},
			{sent: 2500, received: 2500, silence: 1000, afterFailure: true}, {sent: 3000, received: 3000, silence: 1500},
		},
		"counts the observer's own freeze as one gap": {{}, {sent: 60_000, received: 60_000, silence: 2000}},
		"gains nothing from a reply that was held up": {{}, {sent: 100, received: 60_000}},
	} {
		t.Run(name, func(t *testing.T) {
			o := Observer{MaxGap: 2 * time.Second}
			for i, r := range readings {
				if r.afterFailure {
					o.Failed()
				}
				o.Read(time.UnixMilli(r.sent), time.UnixMilli(r.received))
				require.Equal(t, r.silence, o.Silence("a", r.beat).Milliseconds(), "reading %d", i)
			}
		})
	}
}

func TestKeepForgetsOnlyAbsentClients(t *testing.T) {
	o := Observer{MaxGap: time.Minute}
	o.Read(time.Unix(0, 0), time.Unix(0, 0))
	o.Silence("present", 1)
	o.Silence("absent", 1)
	o.Keep(func(id string) bool { return id == "present" })
	o.Read(time.Unix(5, 0), time.Unix(5, 0))
	require.Equal(t, 5*time.Second, o.Silence("present", 1))
	require.Zero(t, o.Silence("absent", 1))
}
