package model

import "time"

// Listing is all that the leader has seen of a stream's shards. Its maps never change.
type Listing struct {
	Stream Stream
	Shards map[string]Shard // nil until the stream has been listed
	// Missing are shards that Kinesis, when asked, said do not exist, and Present those that do.
	Missing, Present map[string]bool
	// BeforeStart are shards that closed before the stream's start position.
	BeforeStart map[string]bool
	// Version rises with each change that a plan could depend on.
	Version int
	At      time.Time // by Kinesis's clock
}
