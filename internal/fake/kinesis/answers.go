package kinesis

import "time"

// Answers chooses what the Service does where AWS does not document its own
// behaviour. The zero value gives the most convenient answer to each question.
type Answers struct {
	// ExpiredShard is the answer to a read of a shard that is no longer listed.
	ExpiredShard ExpiredShardAnswer

	// RefuseTrimmed rejects a sequence number whose record has expired.
	// StarveTrimmed accepts it, and then sends empty replies or events for ever,
	// with a lag equal to the retention. By default reading resumes at the oldest record.
	RefuseTrimmed, StarveTrimmed bool

	// EmptySpan is the most stream time without records that one reply or event
	// crosses, so that a long idle stretch takes many. TRIM_HORIZON starts at the
	// horizon or the shard's opening, and a sequence number at its own time.
	// AT_TIMESTAMP and LATEST jump. By default one reply crosses any stretch.
	EmptySpan time.Duration

	// LateBy is how long after its arrival time a record becomes readable. Until
	// then a reader that has all earlier records gets empty replies with no lag.
	LateBy time.Duration

	// TimestampMargin refuses AT_TIMESTAMP for a time less than this long ago, as
	// if it were in the future.
	TimestampMargin time.Duration

	// TokenFindsNoStream answers a ListShards that has only a NextToken with
	// not-found, as the caller's own account may for another account's stream. A
	// token beside an ARN is always refused; ExclusiveStartShardId always works.
	TokenFindsNoStream bool

	// NoChildren leaves the children out of a closed shard's last reply or event.
	// EarlyChildren names them in its earlier ones, beside the next iterator or
	// the continuation.
	NoChildren, EarlyChildren bool

	// UnmarkedLastEvent makes a closed shard's last event look like any other: it has a
	// continuation and no children. The subscription still ends, and GetRecords is unchanged.
	UnmarkedLastEvent bool

	// NoIteratorPastEnd answers GetShardIterator without an iterator if the shard
	// is closed and the position is LATEST or a time after its closing.
	NoIteratorPastEnd bool

	// ClosedContinuation is the answer to a subscription at a continuation
	// sequence number of a shard that has been split or merged.
	ClosedContinuation ClosedContinuationAnswer

	// IdleEventInterval is the time between the events of an idle subscription.
	// Default 5 s.
	IdleEventInterval time.Duration
	// FirstByteDelay holds back the whole reply to a successful SubscribeToShard.
	FirstByteDelay time.Duration
	// ConsumerCreation is how long a new fan-out consumer stays CREATING. Default
	// half a second, or no time with NoQuotas.
	ConsumerCreation time.Duration

	// TokenBucket makes each quota a bucket that holds a second's worth and fills
	// steadily. By default calls are counted over the last second, and every reply's
	// bytes are paid off before the next.
	TokenBucket bool
	// RefusedCallsCount charges a throttled call to the quota of calls.
	RefusedCallsCount bool

	// DryRun says what a request's DryRun parameter does.
	DryRun DryRunAnswer
}

// ExpiredShardAnswer is a choice for [Answers].
type ExpiredShardAnswer int

const (
	// ExpiredNotFound is ResourceNotFoundException.
	ExpiredNotFound ExpiredShardAnswer = iota
	// ExpiredEndsAtOnce is an iterator or subscription whose first reply is the shard's last.
	ExpiredEndsAtOnce
	// ExpiredInvalid is InvalidArgumentException.
	ExpiredInvalid
)

// ClosedContinuationAnswer is a choice for [Answers].
type ClosedContinuationAnswer int

const (
	// ContinuationResumes sends the remaining records and the last event.
	ContinuationResumes ClosedContinuationAnswer = iota
	// ContinuationInvalid is InvalidArgumentException.
	ContinuationInvalid
	// ContinuationEndsBare ends the subscription without any event, if no record remains.
	ContinuationEndsBare
)

// DryRunAnswer is a choice for [Answers].
type DryRunAnswer int

const (
	// DryRunIgnored runs the call, as a server that predates the parameter does. A put is never run.
	DryRunIgnored DryRunAnswer = iota
	// DryRunPermissionOnly is DryRunOperationException, whatever the call names.
	DryRunPermissionOnly
	// DryRunLooksUp is the same, but not-found for a missing stream, consumer or shard.
	DryRunLooksUp
)
