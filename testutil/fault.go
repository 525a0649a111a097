package testutil

import (
	"time"

	"github.com/kinlease/kinlease/internal/fake"
)

// Service names the service that a Call is for.
type Service string

// The services.
const (
	Kinesis         Service = "Kinesis"
	DynamoDB        Service = "DynamoDB"
	DynamoDBStreams Service = "DynamoDBStreams"
)

// Call describes a request to the Server. Each retry by the SDK is a Call of
// its own.
type Call struct {
	Service Service
	// Operation is AWS's name for it, such as "GetRecords" or "UpdateItem". Each
	// event of a fan-out subscription is a "SubscribeToShardEvent".
	Operation string
	// Caller is the name given to [Server.Client], or else the request's access key ID.
	Caller string
	// Table, Stream and Shard name what the call is about, where they apply.
	// A call to DynamoDB Streams has the Table, and "dynamodb:TABLE" as its Stream.
	Table, Stream, Shard string
}

// Fault is what goes wrong with a Call. The zero Fault lets it through.
type Fault struct{ fault fake.Fault }

// Fail answers with an AWS error, such as 400 and "AccessDeniedException". The
// call has no effect.
func Fail(status int, code, message string) Fault {
	return Fault{fake.Fault{Error: fake.Error{Status: status, Code: code, Message: message}}}
}

// Delay holds the call up before it takes effect.
func Delay(d time.Duration) Fault { return Fault{fake.Fault{Delay: d}} }

// Silence never answers, so the call lasts until its context ends. It has no effect.
func Silence() Fault { return Fault{fake.Fault{Break: fake.Silence}} }

// LoseReply lets the call take effect and then resets its connection.
func LoseReply() Fault { return Fault{fake.Fault{Break: fake.ReplyReset}} }

// StaleRead answers a DynamoDB read with older data, unless it asks to be consistent.
func StaleRead() Fault { return Fault{fake.Fault{Stale: true}} }

// Inject asks decide about every Call until remove is called. Decide may run on
// several goroutines at once and may use the Server. Several functions can be
// installed together: a Delay from one combines with a failure from another.
func (s *Server) Inject(decide func(Call) Fault) (remove func()) {
	return s.fake.Inject(func(c fake.Call) fake.Fault {
		if client, ok := s.clientOf(c); ok {
			c.Caller = client.name
		}
		return decide(Call{
			Service: Service(c.Service), Operation: c.Operation, Caller: c.Caller,
			Table: c.Table, Stream: c.Stream, Shard: c.Shard,
		}).fault
	})
}
