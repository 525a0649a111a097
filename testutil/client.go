package testutil

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/kinlease/kinlease/internal/fake"
)

// Client is one process's access to the Server, which a test can cut off. It is safe for concurrent use.
type Client struct {
	server          *Server
	name, accessKey string
	cuts            atomic.Int64
}

// Client returns a new Client, whose Calls have name as their Caller. Names need
// not be unique, so a process that has crashed can start again under its own.
func (s *Server) Client(name string) *Client {
	c := &Client{server: s, name: name, accessKey: rand.Text()}
	s.clients.Store(c.accessKey, c)
	return c
}

// Config is [Server.Config] for this client.
func (c *Client) Config() aws.Config { return c.server.fake.Config(c.accessKey) }

// CutOff makes every call of the client fail without effect, until reconnect is called. Its
// Consumer goes on delivering what it has, and loses its leases within the max age.
func (c *Client) CutOff() (reconnect func()) {
	c.cuts.Add(1)
	return sync.OnceFunc(func() { c.cuts.Add(-1) })
}

// Crash cuts the client off for good, and then calls stop, which should cancel the context
// given to Run or close the Reader. No checkpoint is stored and no shard released, so the
// others must take over. Run may take longer than the max age to return.
//
// Unlike in a real crash, a handler call that is under way goes on, and the Draining
// hook runs. If they write to a sink, make that fail too.
func (c *Client) Crash(stop context.CancelFunc) {
	c.CutOff()
	stop()
}

func (s *Server) clientOf(call fake.Call) (*Client, bool) {
	found, _ := s.clients.Load(call.Caller)
	client, ok := found.(*Client)
	return client, ok
}

func (s *Server) resetIfCutOff(call fake.Call) fake.Fault {
	if client, ok := s.clientOf(call); ok && client.cuts.Load() > 0 {
		return fake.Fault{Break: fake.Reset}
	}
	return fake.Fault{}
}
