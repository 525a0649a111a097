package plan

import "time"

// Observer times how long each client's beat has stood still. Its clock runs
// only while the observer can read, so after an outage nobody is evicted before
// they have had time to store their checkpoints.
type Observer struct {
	// MaxGap is the most that the time between two readings counts for.
	MaxGap time.Duration

	clock    time.Duration // when the latest reading was received
	latency  time.Duration // how long that reading took
	received time.Time     // zero after a failed reading
	beats    map[string]sighting
}

type sighting struct {
	beat  int64
	since time.Duration
}

// Read notes a successful reading. Call Silence for each client in it.
func (o *Observer) Read(sent, received time.Time) {
	if !o.received.IsZero() {
		o.clock += min(received.Sub(o.received), o.MaxGap)
	}
	o.latency = received.Sub(sent)
	o.received = received
}

// Failed notes that a reading failed.
func (o *Observer) Failed() { o.received = time.Time{} }

// Silence returns how long a client has certainly had this beat: from when it
// was first received until the latest reading was sent.
func (o *Observer) Silence(id string, beat int64) time.Duration {
	seen, ok := o.beats[id]
	if !ok || seen.beat != beat {
		if o.beats == nil {
			o.beats = map[string]sighting{}
		}
		seen = sighting{beat: beat, since: o.clock}
		o.beats[id] = seen
	}
	return max(0, o.clock-o.latency-seen.since)
}

// Keep forgets every client for which present is false.
func (o *Observer) Keep(present func(id string) bool) {
	for id := range o.beats {
		if !present(id) {
			delete(o.beats, id)
		}
	}
}
