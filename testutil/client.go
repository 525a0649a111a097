package testutil

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/kinlease/kinlease/internal/fake"
)

// Client is one process's way to the Server, which a test can take from it.
type Client struct {
	server *Server
	name   string
	cuts   atomic.Int64
}

// Client returns a way to the Server whose Calls have name as their Caller.
func (s *Server) Client(name string) *Client {
	c := &Client{server: s, name: name}
	s.fake.Inject(func(call fake.Call) fake.Fault {
		if call.Caller == name && c.cuts.Load() > 0 {
			return fake.Fault{Break: fake.Reset}
		}
		return fake.Fault{}
	})
	return c
}

// Config is [Server.Config] for this client.
func (c *Client) Config() aws.Config { return c.server.fake.Config(c.name) }

// CutOff makes every call of the client fail without effect, until reconnect is called. Its
// Consumer goes on delivering what it has, and loses its leases after the max age.
func (c *Client) CutOff() (reconnect func()) {
	c.cuts.Add(1)
	return sync.OnceFunc(func() { c.cuts.Add(-1) })
}

// Crash cuts the client off for good, and then calls stop, which should cancel the context
// given to Run. No checkpoint is stored and no shard released, so the others must take
// over. A handler call that is under way goes on, and Run may take the max age to return an error.
func (c *Client) Crash(stop context.CancelFunc) {
	c.CutOff()
	stop()
}
