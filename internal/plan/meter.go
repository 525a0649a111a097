package plan

import "time"

// A shard's load is its bytes over a window, smoothed; it is 0 after a few empty ones.
const loadWindow, idleWindows = 20 * time.Second, 3

// LoadMeter measures one shard's bytes a second, for balancing by load.
type LoadMeter struct {
	load         int64
	bytes        int64
	windowBegan  time.Time
	emptyWindows int
	smoothing    bool // not from the first window with bytes, in which they may have just begun
}

// NewLoadMeter goes on from the last owner's measurement.
func NewLoadMeter(load int64, now time.Time) LoadMeter {
	return LoadMeter{load: load, windowBegan: now, smoothing: load > 0}
}

// Add counts bytes that were fetched.
func (m *LoadMeter) Add(bytes int) { m.bytes += int64(bytes) }

// Load returns the last measurement.
func (m *LoadMeter) Load() int64 { return m.load }

// Measure updates the load if a window has passed.
func (m *LoadMeter) Measure(now time.Time) {
	elapsed := now.Sub(m.windowBegan)
	if elapsed < loadWindow {
		return
	}
	rate := int64(float64(m.bytes) / elapsed.Seconds())
	m.emptyWindows++
	if rate > 0 {
		m.emptyWindows = 0
	}
	if m.smoothing && m.emptyWindows < idleWindows {
		rate = (3*m.load + rate) / 4
	}
	m.smoothing = m.load > 0 && rate > 0
	m.load = rate
	m.bytes = 0
	m.windowBegan = now
}
