package fake

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream"

	"github.com/kinlease/kinlease/internal/fake/kinesis"
)

// eventStream is the body of a SubscribeToShard reply. It makes each event when
// the client reads, so it needs no goroutine and buffers only one.
type eventStream struct {
	server       *Server
	ctx          context.Context // also ends when the stream or the Server is closed
	cancel       context.CancelFunc
	detach       func() bool
	subscription *kinesis.Subscription
	call         Call
	encoder      *eventstream.Encoder

	unread bytes.Buffer
	drip   io.Reader // reads unread slowly; nil unless the event has a Drip
	err    error     // follows unread
}

// errSilent marks a stream that stays open but will send no more.
var errSilent = errors.New("silent")

func (s *Server) newEventStream(ctx context.Context, call Call, fault Fault, sub *kinesis.Subscription) *eventStream {
	call.Operation = SubscriptionEvent
	e := &eventStream{server: s, subscription: sub, call: call, encoder: eventstream.NewEncoder()}
	e.ctx, e.cancel = context.WithCancel(ctx)
	e.detach = context.AfterFunc(s.life, e.cancel)
	e.err = e.write("event", "initial-response", []byte("{}"))
	e.spoil(fault.Break)
	return e
}

func (e *eventStream) Read(p []byte) (int, error) {
	if err := e.server.gone(e.ctx); err != nil {
		return 0, err
	}
	if e.unread.Len() == 0 && e.err == nil {
		e.advance()
	}
	switch {
	case e.unread.Len() > 0 && e.drip != nil:
		return e.drip.Read(p)
	case e.unread.Len() > 0:
		return e.unread.Read(p)
	case errors.Is(e.err, errSilent):
		return 0, e.server.hang(e.ctx)
	}
	return 0, e.err
}

func (e *eventStream) Close() error {
	e.detach()
	e.cancel()
	return nil
}

// advance waits for the next event, or the end, and sends it on its way.
func (e *eventStream) advance() {
	s := e.server
	event, err := e.subscription.Next(e.ctx)
	if e.err = s.gone(e.ctx); e.err != nil {
		return
	}
	e.call.Ending = err != nil
	fault := s.faultFor(e.call)
	refusal := fault.Error
	if failure, ok := errors.AsType[*kinesis.Error](err); ok && refusal.Code == "" {
		refusal = Error{Code: failure.Code, Message: failure.Message}
	}
	s.report(Result{Call: e.call, Fault: fault, Applied: true, Code: refusal.Code, Records: event.Records, Bytes: event.Bytes, Lag: event.Lag})
	e.call.EventsSent++
	if e.err = s.sleep(fault.patience(e.ctx), s.latency[Kinesis]/2+fault.Delay+fault.ReplyDelay); e.err != nil {
		return
	}
	switch {
	case refusal.Code != "":
		if e.err = e.write("exception", refusal.Code, refusal.encode()); e.err == nil {
			e.err = io.EOF
		}
	case err != nil:
		e.err = err
	default:
		payload := make([]byte, event.Length)
		if _, e.err = io.ReadFull(event.Body, payload); e.err == nil {
			e.err = e.write("event", SubscriptionEvent, payload)
		}
	}
	e.spoil(fault.Break)
	e.drip = nil
	if fault.Drip > 0 {
		e.drip = s.newBody(e.ctx, Fault{Drip: fault.Drip}, reply{body: &e.unread, length: e.unread.Len()})
	}
}

func (e *eventStream) write(kind, name string, payload []byte) error {
	return e.encoder.Encode(&e.unread, eventstream.Message{Payload: payload, Headers: eventstream.Headers{
		{Name: ":message-type", Value: eventstream.StringValue(kind)},
		{Name: ":" + kind + "-type", Value: eventstream.StringValue(name)},
		{Name: ":content-type", Value: eventstream.StringValue("application/json")},
	}})
}

// spoil breaks the stream at the frame just written.
func (e *eventStream) spoil(how Break) {
	keep := 0
	switch how {
	case Reset, ReplyReset:
		e.err = errReset
	case Silence, ReplySilence:
		e.err = errSilent
	case EmptyBody:
		e.err = io.EOF
	case HalfBodyEOF:
		keep, e.err = e.unread.Len()/2, io.ErrUnexpectedEOF
	case HalfBodySilence:
		keep, e.err = e.unread.Len()/2, errSilent
	default:
		return
	}
	e.unread.Truncate(keep)
}
