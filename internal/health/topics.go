package health

import "time"

// Topic is a kind of problem. Everything that differs between kinds is in this file.
type Topic = *topic

type topic struct {
	headline string // empty if neither the log nor the Error hook is told
	reason   Reason // empty if the error gives the reason
	traits   trait
	// repeatAfter is how long a state that keeps being set is not told again.
	repeatAfter time.Duration
	// rank orders Status.Trouble.
	rank int
}

type trait uint

const (
	// listed states stand in Status.Trouble once they have lasted for NoticeAfter, and urgent ones at once.
	listed trait = 1 << iota
	urgent
	// A call is one to AWS that is repeated until it succeeds. The failures of an essential one can end the run.
	call
	essential
	// A setback is cleared when its shard advances or is excused, or is no longer this client's.
	setback
	// A blocker keeps its shard from being excused.
	blocker
	// An awaited problem is told before the goroutine that found it goes on.
	awaited
	// A kept problem is never left out for a later one, however slow the Error hook is.
	kept
	logOnly
)

func (t *topic) is(traits trait) bool { return t.traits&traits != 0 }

// Awaited reports whether the problem is to be told before its finder goes on.
func (t *topic) Awaited() bool { return t.is(awaited) }

// Kept reports whether each occurrence must be told, since each is of other records.
func (t *topic) Kept() bool { return t.is(kept) }

// LogOnly reports whether the Error hook is not to be told.
func (t *topic) LogOnly() bool { return t.is(logOnly) }

func failedCall(rank int, traits trait) Topic {
	return &topic{headline: "an AWS call failed and will be retried", traits: listed | call | traits, rank: rank}
}

// The states of calls to AWS. Each kind is timed apart, so that one kind's success does not hide another's failure.
var (
	Starting     = failedCall(1, essential)
	Joining      = failedCall(2, essential)
	Heartbeats   = failedCall(3, essential)
	Coordination = failedCall(4, essential)
	LeaseReads   = failedCall(5, essential)
	LeaseWrites  = failedCall(6, essential)
	Listing      = failedCall(7, essential)
	ShardChecks  = failedCall(8, essential)
	Reading      = failedCall(9, essential|blocker)
	Describing   = failedCall(10, 0)
	Adding       = failedCall(11, 0) // the checks of AddStream
)

const repeatStallAfter = 2 * time.Minute

// The states that the watch sets.
var (
	Stall = &topic{
		headline: "reading has stalled", reason: Stalled, traits: urgent, repeatAfter: repeatStallAfter, rank: -2,
	}
	Shortage = &topic{reason: NoRoom, traits: urgent}
	retrying = &topic{reason: Retried, traits: urgent}
)

// The other states of a shard.
var (
	Parking     = &topic{headline: "a shard is parked", reason: Parked, traits: urgent | awaited, rank: -1}
	Decline     = &topic{headline: "a shard was given back", reason: Declined, traits: listed | setback | awaited}
	DrainCut    = &topic{headline: "a drain was cut short", reason: Declined, traits: listed | setback | awaited}
	Undescribed = &topic{headline: "a shard could not be described", traits: listed | setback}
	Unreleased  = &topic{headline: "a lease is not being released", traits: listed | setback}
	// The sink's position could not be worked out, or is not one of the shard.
	Unresumable = &topic{headline: "a shard is not being read", traits: listed | setback}
	Mismatch    = &topic{headline: "a shard is not being read", traits: listed | setback, repeatAfter: repeatStallAfter}
	// Pause is an operator's, which the leader lists.
	Pause = &topic{reason: Paused, traits: urgent, rank: 13}
	// Interruption is how a shard's last lease ended, which the Released hook has been told.
	Interruption = &topic{traits: listed | setback}

	// These are no trouble in themselves, and only explain a stall.
	AncestorFirst = &topic{traits: setback}
	Completion    = &topic{traits: setback} // the shard has no more to deliver, so a stall is its stream's
	EmptyReplies  = &topic{traits: blocker} // that come no closer to the tip or the end
)

// Ended is the state of a stream that has been turned off and read to its end.
var Ended = &topic{headline: "the stream has ended", reason: Other, traits: urgent, repeatAfter: time.Hour}

// The states of the client.
var (
	Unread          = &topic{headline: "shards are going unread", repeatAfter: RepeatAfter}
	HookBlock       = &topic{headline: "a hook is blocking", reason: Other, traits: urgent, rank: 12}
	ErrorHookBlock  = &topic{headline: "a hook is blocking", reason: Other, traits: urgent | logOnly, rank: 12}
	PulledRunFailed = &topic{headline: "the run has failed", reason: Other, traits: urgent | logOnly, rank: -3}
)

// The events that pass records over.
var (
	Gap        = &topic{headline: "records may have expired unread", traits: awaited | kept}
	Recreation = &topic{headline: "the stream was recreated", traits: awaited | kept}
	Skip       = &topic{headline: "a failed record was skipped", reason: Skipped, traits: awaited | kept}
	LateSkip   = &topic{headline: "a record failed after it was acknowledged", reason: Skipped, traits: kept}
)

// The other events.
var (
	Retry     = &topic{headline: "the handler failed and will be retried", reason: Retried, traits: awaited}
	LateError = &topic{headline: "the handler failed after its record was answered", reason: Other, traits: awaited}
	LeftOver  = &topic{
		headline: "a record failed during a drain and is left to the next owner", reason: HandedOver, traits: awaited,
	}
	DrainOverrun   = &topic{headline: "a drain timed out", traits: awaited}
	Lapse          = &topic{headline: "the membership lapsed"}
	NoLineage      = &topic{headline: "a shard could not be described", traits: awaited}
	Disorder       = &topic{headline: "a parent is read after its children", traits: kept}
	Unordered      = &topic{headline: "the stream keeps no order"}
	StrangeClient  = &topic{headline: "a client is given no shards"}
	HookPanic      = &topic{headline: "a hook panicked", reason: Other, traits: awaited}
	ErrorHookPanic = &topic{headline: "a hook panicked", reason: Other, traits: logOnly}
)
