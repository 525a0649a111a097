package fake

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"
)

// Fault says what goes wrong with a Call. The zero value is nothing, and the
// fields combine.
//
// On a SubscriptionEvent the delays hold the event back, Drip spreads it, Error is sent in its
// place and ends the subscription, and Break applies to the rest of the stream.
// The other fields have no effect there.
type Fault struct {
	// Delay passes before the call is applied. If the client gives up meanwhile,
	// it never is.
	Delay time.Duration
	// ReplyDelay passes after the call is applied.
	ReplyDelay time.Duration
	// Frozen imitates a paused process: the call's delays run their course and its
	// reply is handed over even if its context has ended. On loopback the client
	// still sees its own deadline.
	Frozen bool
	// Error, if it has a Code, is the answer, and the call is not applied.
	Error Error
	// AfterLookup withdraws Error from a Kinesis call whose stream, consumer or shard
	// does not exist, as when existence is checked before permission.
	AfterLookup bool
	// Break spoils the connection or the reply.
	Break Break
	// Late applies the call this long after its client has given up. The client
	// meets silence, or a reset if Break is Reset.
	Late time.Duration
	// Repeat applies the call a second time, this long after the first.
	Repeat time.Duration
	// Drip spreads the reply's body evenly over this time, in up to 100 pieces.
	Drip time.Duration
	// Stale answers a DynamoDB read that is not consistent with older data.
	Stale bool
}

// Error is an AWS error reply.
type Error struct {
	Code string `json:"__type"`
	// Status is the HTTP status. Default 400.
	Status  int    `json:"-"`
	Message string `json:"message"`
}

// Break is a way for a connection or a reply to fail.
type Break int

// After Reset and Silence the call has not been applied. After the others it has.
const (
	// Reset resets the connection.
	Reset Break = iota + 1
	// Silence never answers.
	Silence
	// ReplyReset loses the reply to a connection reset.
	ReplyReset
	// ReplySilence loses the reply to silence.
	ReplySilence
	// EmptyBody answers 200 without a body. It ends a subscription early but cleanly.
	EmptyBody
	// HalfBodyEOF sends the headers and half the body, and closes the connection.
	HalfBodyEOF
	// HalfBodySilence sends the headers and half the body, and falls silent.
	HalfBodySilence
)

var errReset error = &net.OpError{Op: "read", Net: "tcp", Err: os.NewSyscallError("read", syscall.ECONNRESET)}

// Inject asks decide about every Call until remove is called, which does not
// mend calls already under way. Decide runs without any lock, perhaps
// concurrently, and may use the Server. If several functions give a Fault, each
// field comes from the earliest installed that sets it.
func (s *Server) Inject(decide func(Call) Fault) (remove func()) { return s.faults.add(decide) }

func (s *Server) faultFor(call Call) (f Fault) {
	for _, decide := range s.faults.current() {
		next := (*decide)(call)
		f = Fault{
			Delay:       cmp.Or(f.Delay, next.Delay),
			ReplyDelay:  cmp.Or(f.ReplyDelay, next.ReplyDelay),
			Frozen:      f.Frozen || next.Frozen,
			Error:       cmp.Or(f.Error, next.Error),
			AfterLookup: f.AfterLookup || next.AfterLookup,
			Break:       cmp.Or(f.Break, next.Break),
			Late:        cmp.Or(f.Late, next.Late),
			Repeat:      cmp.Or(f.Repeat, next.Repeat),
			Drip:        cmp.Or(f.Drip, next.Drip),
			Stale:       f.Stale || next.Stale,
		}
	}
	return f
}

// patience returns the context that may cut the call's delays short.
func (f Fault) patience(ctx context.Context) context.Context {
	if f.Frozen {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

func (e Error) status() int { return cmp.Or(e.Status, http.StatusBadRequest) }
