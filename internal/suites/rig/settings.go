package rig

import (
	"time"

	"github.com/kinlease/kinlease"
)

// The settings under which the project's figures are stated.
const (
	Check  = 500 * time.Millisecond
	MaxAge = 3 * time.Second
	Commit = time.Second
	Scan   = 250 * time.Millisecond
)

// Bounds that follow from those settings.
const (
	// Takeover is the longest that a crashed client's shards may go unowned.
	Takeover = MaxAge + 4*Check
	// CommitWait is long enough for what is acknowledged to be stored.
	CommitWait = Commit + 100*time.Millisecond
)

// Options that many tests use.
var (
	Manual = kinlease.WithManualCheckpointing()
	FanOut = kinlease.WithEnhancedFanOut("reader")
)

// Figures are the settings under which the project's figures are stated.
func Figures() []kinlease.Option {
	return []kinlease.Option{
		kinlease.WithShardCheckFrequency(Check), kinlease.WithClientRecordMaxAge(MaxAge),
		kinlease.WithCommitFrequency(Commit), kinlease.WithScanInterval(Scan),
	}
}

// SlowScans makes minutes of virtual time cheap, and still commits promptly.
func SlowScans() []kinlease.Option {
	return []kinlease.Option{
		kinlease.WithScanInterval(10 * time.Second), kinlease.WithShardCheckFrequency(10 * time.Second),
		kinlease.WithClientRecordMaxAge(time.Minute),
	}
}

// SlowTimers scans, checks, commits and heartbeats once a period, which makes hours of virtual time cheap.
func SlowTimers(period time.Duration) []kinlease.Option {
	return []kinlease.Option{
		kinlease.WithClientRecordMaxAge(4 * period), kinlease.WithShardCheckFrequency(period),
		kinlease.WithScanInterval(period), kinlease.WithCommitFrequency(period),
	}
}
