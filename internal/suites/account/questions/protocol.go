package questions

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
)

// unnamedStreamLimit is what Go's client allows on a connection whose server names no limit.
const unnamedStreamLimit = 1000

// httpVersion asks with three operations, since they may go to different hosts.
func (in *inquiry) httpVersion(ctx context.Context) error {
	s, err := in.createStreamWithConsumer(ctx)
	if err != nil {
		return err
	}
	iterator, err := s.iterator(ctx, latest)
	if err != nil {
		return err
	}
	probe := &protocolProbe{configured: s.Options().HTTPClient}
	defer probe.close()
	through := func(o *kinesis.Options) { o.HTTPClient = probe }

	_, err = s.ListShards(ctx, &kinesis.ListShardsInput{StreamARN: s.arn}, through)
	if err != nil {
		return err
	}
	in.found("ListShards %s", probe.seen)

	_, err = s.GetRecords(ctx, &kinesis.GetRecordsInput{StreamARN: s.arn, ShardIterator: iterator}, through)
	if err != nil {
		return err
	}
	in.found("GetRecords %s", probe.seen)

	request := &kinesis.SubscribeToShardInput{
		ConsumerARN: s.consumer, ShardId: new(firstShard), StartingPosition: &latest,
	}
	subscribed, err := s.SubscribeToShard(ctx, request, through)
	if err != nil {
		return err
	}
	in.found("SubscribeToShard %s", probe.seen)
	_ = subscribed.GetStream().Close() // only the connection was of interest
	return nil
}

// protocolProbe makes each call on a connection of its own, and notes what was agreed on the latest.
type protocolProbe struct {
	configured  aws.HTTPClient
	connections []*http.ClientConn
	seen        string
}

func (p *protocolProbe) Do(request *http.Request) (*http.Response, error) {
	buildable, ok := p.configured.(*awshttp.BuildableClient)
	if !ok { // its connections are out of reach
		response, err := p.configured.Do(request)
		if err == nil {
			p.seen = fmt.Sprintf("at %s: %s", request.URL.Host, response.Proto)
		}
		return response, err
	}
	url := request.URL
	port := cmp.Or(url.Port(), map[string]string{"http": "80", "https": "443"}[url.Scheme])
	address := net.JoinHostPort(url.Hostname(), port)
	transport := buildable.GetTransport()
	transport.MaxConnsPerHost = 0 // with a limit, Go 1.26 panics when an HTTP/1 ClientConn closes
	conn, err := transport.NewClientConn(request.Context(), url.Scheme, address)
	if err != nil {
		return nil, err
	}
	p.connections = append(p.connections, conn)
	// The server's settings precede its first reply, and until then the limit is only Go's guess.
	response, err := conn.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	p.seen = fmt.Sprintf("at %s: %s", url.Host, response.Proto)
	if response.ProtoMajor == 2 {
		p.seen += ", " + describeLimit(streamLimit(conn))
	}
	return response, nil
}

// streamLimit reads again if the probe's own call has ended between the two readings.
func streamLimit(conn *http.ClientConn) int {
	for {
		inFlight := conn.InFlight()
		available := conn.Available()
		if conn.InFlight() == inFlight {
			return inFlight + available
		}
	}
}

func describeLimit(streams int) string {
	if streams == unnamedStreamLimit {
		return fmt.Sprintf("with no limit on streams, or one of %d", streams)
	}
	return fmt.Sprintf("with at most %d streams on a connection", streams)
}

func (p *protocolProbe) close() {
	for _, conn := range p.connections {
		_ = conn.Close() // nothing more is wanted of it
	}
}
