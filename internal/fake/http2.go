package fake

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
)

// HTTP2Config is like [Server.Config], but through real TLS and HTTP/2, with so many calls at once on a connection.
// The connections are in memory and have Kinesis's latency, so they work under testing/synctest. Faults that break a
// connection reset only the call's stream.
func (s *Server) HTTP2Config(caller string, streams int) aws.Config {
	network := &memoryNetwork{server: s, dialled: make(chan net.Conn)}
	network.life, network.end = context.WithCancel(s.life)
	front := &httptest.Server{Listener: network, EnableHTTP2: true, Config: &http.Server{
		Handler:           s,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: streams},
		ErrorLog:          log.New(io.Discard, "", 0),
		ReadHeaderTimeout: time.Minute,
	}}
	front.StartTLS()
	trust := front.Client().Transport.(*http.Transport).TLSClientConfig
	return config(front.URL, caller, awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.Proxy = nil
		t.DialContext = network.dial
		t.TLSClientConfig = trust.Clone()
	}))
}

// memoryNetwork is a net.Listener whose connections end with the Server.
type memoryNetwork struct {
	server  *Server
	dialled chan net.Conn
	life    context.Context
	end     context.CancelFunc
}

// Addr is never dialled. It is the address in httptest's certificate.
func (n *memoryNetwork) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

func (n *memoryNetwork) Close() error {
	n.end()
	return nil
}

func (n *memoryNetwork) Accept() (net.Conn, error) {
	select {
	case conn := <-n.dialled:
		return conn, nil
	case <-n.life.Done():
		return nil, net.ErrClosed
	}
}

func (n *memoryNetwork) dial(context.Context, string, string) (net.Conn, error) {
	if !n.server.enter() {
		return nil, errReset
	}
	client, clientSide := net.Pipe()
	server, serverSide := net.Pipe()
	go func() {
		defer n.server.background.Done()
		ctx, hangUp := context.WithCancel(n.life)
		var both sync.WaitGroup
		both.Go(func() { n.carry(clientSide, serverSide, hangUp) })
		both.Go(func() { n.carry(serverSide, clientSide, hangUp) })
		<-ctx.Done()
		_ = clientSide.Close() // a pipe's Close cannot fail
		_ = serverSide.Close()
		both.Wait()
	}()
	select {
	case n.dialled <- server:
		return client, nil
	case <-n.life.Done():
		return nil, errReset
	}
}

// carry takes bytes one way, each after half a round trip. Like a socket's buffer, it lets the sender go on meanwhile.
func (n *memoryNetwork) carry(from, to net.Conn, hangUp func()) {
	defer hangUp()
	type segment struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan segment, 4096)
	go func() {
		defer close(inFlight)
		for {
			buffer := make([]byte, 2048)
			size, err := from.Read(buffer)
			if err != nil {
				return
			}
			inFlight <- segment{buffer[:size], time.Now().Add(n.server.latency[Kinesis] / 2)}
		}
	}()
	for next := range inFlight {
		time.Sleep(time.Until(next.due))
		_, _ = to.Write(next.data) // once the receiver is gone, the rest is lost
	}
}
