package fake

import (
	"time"

	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/fake/streams"
)

// Service names one of the services.
type Service string

// The services.
const (
	Kinesis         Service = "Kinesis"
	DynamoDB        Service = "DynamoDB"
	DynamoDBStreams Service = "DynamoDBStreams"
)

// SubscriptionEvent is the Operation of the Call that stands for each event of
// a live subscription, and for its end.
const SubscriptionEvent = "SubscribeToShardEvent"

// Call describes one HTTP request. Each retry by the SDK is a Call of its own.
type Call struct {
	Service Service
	// Operation is AWS's name for it, such as "GetRecords", or SubscriptionEvent.
	Operation string
	// Caller is the name given to Config: the request's access key ID.
	Caller string
	// Table, Stream and Shard are set where they apply. Stream is a name even if
	// the request has an ARN, a token or an iterator.
	Table, Stream, Shard string
	// Body is the request's JSON. It must not be changed.
	Body []byte

	// EventsSent counts the events before this SubscriptionEvent.
	EventsSent int
	// Ending marks the SubscriptionEvent that stands for the subscription's end.
	Ending bool

	request        *kinesis.Request
	streamsRequest *streams.Request
}

// Result is what became of a Call at the Server, whether or not its client
// learns of it.
type Result struct {
	Call
	// Time is time.Now when the call was applied or turned away.
	Time time.Time
	// Fault is what was injected.
	Fault Fault
	// Applied is false if the call never reached its service.
	Applied bool
	// Code names the AWS error, injected or real. It is empty if there was none.
	Code string
	// Records and Bytes count the records returned, and their data and keys or, of a table, their JSON.
	Records, Bytes int
	// Lag is the MillisBehindLatest that came with them.
	Lag time.Duration
	// Behind means that a record or the end follows a reply of DynamoDB Streams, which does not say so.
	Behind bool
	// ReadUnits and WriteUnits are the DynamoDB capacity used.
	ReadUnits, WriteUnits float64
}

// Throttled reports whether the call was refused for exceeding a quota.
func (r Result) Throttled() bool {
	switch r.Code {
	case "ProvisionedThroughputExceededException", "LimitExceededException", "ThrottlingException", "RequestLimitExceeded":
		return true
	}
	return false
}

// Observe calls observe with every Result until remove is called; the Server
// itself keeps no log. A call that lands late or twice has a further Result
// then. Observe runs without any lock, perhaps concurrently, and before the
// client has its reply.
func (s *Server) Observe(observe func(Result)) (remove func()) { return s.observers.add(observe) }

func (s *Server) report(r Result) {
	r.Time = time.Now()
	for _, observe := range s.observers.current() {
		(*observe)(r)
	}
}
