package model

import "time"

// Listing is all that the leader has seen of a stream's shards. Its maps never change.
type Listing struct {
	Stream Stream
	Traits Traits
	Shards map[string]Shard // nil until the stream has been listed
	// Missing are shards that Kinesis, when asked, said do not exist, and Present those that do.
	Missing, Present map[string]bool
	// BeforeStart are shards that closed before the stream's start position.
	BeforeStart map[string]bool
	// DoubtedFrom, if set, says that shards with records from this time on may not be listed yet.
	DoubtedFrom time.Time
	// Closed means that the stream has been turned off, and its last shards are listed.
	// Ended adds that all were found finished, and that no stream had followed it by At.
	Closed, Ended bool
	// Version rises with each change that a plan could depend on.
	Version int
	At      time.Time // by Kinesis's clock
}

// DoubtsOldShards reports whether even a shard that has long been open may not be listed yet.
func (l Listing) DoubtsOldShards() bool {
	return !l.DoubtedFrom.IsZero() && !l.DoubtedFrom.After(l.Stream.Created)
}

// Ends is what the planner finds of the last shards of a stream without hash keys.
type Ends struct {
	// Childless has the finished shards that should have a child, and have none that is listed.
	Childless []string
	// Drained is the ID of the stream, if it has been turned off and all its shards are finished.
	Drained string
}
