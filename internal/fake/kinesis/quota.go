package kinesis

import (
	"slices"
	"time"
)

const (
	readsPerSecond     = 5
	iteratorsPerSecond = 5
	describesPerSecond = 20
	registersPerSecond = 5
	bytesPerSecond     = 2 << 20
)

// window holds the times of the calls admitted in the last second.
type window []time.Time

// admit counts a call, unless w has seen limit calls in the last second.
func (s *Service) admit(w *window, limit int) bool {
	if s.opts.NoQuotas {
		return true
	}
	now := time.Now()
	*w = slices.DeleteFunc(*w, func(t time.Time) bool { return now.Sub(t) >= time.Second })
	if len(*w) >= limit {
		return false
	}
	*w = append(*w, now)
	return true
}

// paidOff returns when a reader that is sent so many bytes now may have more.
func (s *Service) paidOff(bytes int) time.Time {
	if s.opts.NoQuotas {
		return time.Time{}
	}
	return time.Now().Add(time.Duration(bytes) * time.Second / bytesPerSecond)
}
