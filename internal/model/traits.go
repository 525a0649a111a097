package model

import "time"

// Traits say how a source falls short of Kinesis, whose Traits are the zero value.
type Traits struct {
	// NoHashKeys means that a listing does not show by itself whether it has every shard.
	NoHashKeys bool
	// NoLag means that replies do not say how far behind they are, so an empty one proves nothing.
	NoLag    bool
	NoFanOut bool
	// ScarceListings means that the fleet can afford only the leader's. The plan describes shards for the others.
	ScarceListings bool
	// RollsOver means that shards are replaced every few hours, so the pause at each end counts.
	RollsOver bool
	// Lingers means that a stream can be read for a while after another has taken its name.
	Lingers bool
	// Precision, if set, is what arrival times are rounded down to.
	Precision time.Duration
}

// RoundDown returns the arrival time that a record made at t would have.
func (traits Traits) RoundDown(t time.Time) time.Time {
	if traits.Precision == 0 {
		return t
	}
	return t.Truncate(traits.Precision)
}

// RoundUp returns the first arrival time that is not before t.
func (traits Traits) RoundUp(t time.Time) time.Time {
	if traits.RoundDown(t).Equal(t) {
		return t
	}
	return traits.RoundDown(t).Add(traits.Precision)
}
