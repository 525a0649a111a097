package kinlease

import "time"

// fleetConfig is the timing of membership and leadership. Everything follows from the max
// age and the check period. The multipliers were tuned against the fake, not against AWS.
type fleetConfig struct{ maxAge, checkEvery time.Duration }

// beatEvery lets three heartbeats in a row be lost.
func (c fleetConfig) beatEvery() time.Duration { return c.maxAge / 4 }

// beatAgainAfter is when an unanswered heartbeat is joined by another.
func (c fleetConfig) beatAgainAfter() time.Duration { return c.beatEvery() / 3 }

// beatTimeout bounds a heartbeat, and a registration.
func (c fleetConfig) beatTimeout() time.Duration { return c.maxAge / 2 }

// callTimeout bounds one attempt at any other DynamoDB call.
func (c fleetConfig) callTimeout() time.Duration {
	return min(max(c.maxAge/3, time.Second), 3*time.Second)
}

// watchEvery is the period at which a move under way is followed.
func (c fleetConfig) watchEvery() time.Duration {
	return min(max(c.checkEvery/5, 10*time.Millisecond), 200*time.Millisecond)
}

// shortestGap is between two urgent heartbeats, or two passes that wait for an eviction.
func (c fleetConfig) shortestGap() time.Duration { return c.watchEvery() / 4 }

// eagerFor is how long a client that has joined or changed its streams expects a new plan.
func (c fleetConfig) eagerFor() time.Duration { return min(2*c.checkEvery, 2*time.Second) }

// longestReadingGap is the most that the time between two readings of the fleet counts as a client's silence.
func (c fleetConfig) longestReadingGap() time.Duration {
	return c.checkEvery + max(c.checkEvery, c.beatEvery())
}

// stuckAfter is how long the coordinator may take over a pass, even if its every call times out.
func (c fleetConfig) stuckAfter() time.Duration {
	const callsInAPass = 8
	return c.maxAge + 2*c.checkEvery + callsInAPass*c.callTimeout()
}

// checksInAMove is how many check periods pass while a move is planned, seen, acknowledged and made.
const checksInAMove = 4

// takeover is how long a crashed client's shards go unread.
func (c fleetConfig) takeover() time.Duration { return c.maxAge + checksInAMove*c.checkEvery }

// resignAfter is how long a leader may fail at its job.
func (c fleetConfig) resignAfter() time.Duration { return c.maxAge + c.checkEvery }

// resignAgainAfter limits how often the leader changes when no client can do the job.
func (c fleetConfig) resignAgainAfter() time.Duration { return 6 * c.resignAfter() }

// troubledElectionDelay is how long a client that has trouble with Kinesis lets the others stand first.
func (c fleetConfig) troubledElectionDelay() time.Duration { return 3 * c.checkEvery }

// probeEvery is the period at which a client tries a job that it has given up.
func (c fleetConfig) probeEvery() time.Duration { return max(c.maxAge/2, time.Second) }

// stallAfter is how long a shard must stand still to be stalled.
func (c fleetConfig) stallAfter() time.Duration { return c.maxAge + 30*time.Second }

// lookEvery is the period of the watch.
func (c fleetConfig) lookEvery() time.Duration { return max(c.stallAfter()/60, time.Second) }
