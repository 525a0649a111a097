package source

import (
	"net/http"
	"time"

	"github.com/kinlease/kinlease/internal/retry"
)

// Config says how shards are read.
type Config struct {
	Interval    time.Duration // between scans
	MaxInterval time.Duration // between scans of a shard that stays empty; 0 for Interval
	// IntervalChosen means that the application asked for Interval, so it holds even where each scan is billed.
	IntervalChosen bool
	Grid           retry.Grid // shared by all of a client's shards
	Rescan         bool       // do not wait while further behind than Interval
	MaxRecords     int        // in one scan
	FanOut         string     // a consumer's name or ARN; "" for polling
	// SubscribeVia, if set, returns the HTTP client for subscriptions to so many shards.
	SubscribeVia func(shards int) HTTPClient
	// LongRepliesVia, if set, is the HTTP client for shards whose replies are too long to suit HTTP/2.
	LongRepliesVia HTTPClient
}

// HTTPClient is the SDK's interface of that name.
type HTTPClient = interface {
	Do(*http.Request) (*http.Response, error)
}
