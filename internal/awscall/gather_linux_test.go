package awscall

import (
	"io"
	"math"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// busyConnection returns both ends of a connection whose next read will gather first.
func busyConnection(t *testing.T) (*gathering, net.Conn) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	client, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	server, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _, _ = listener.Close(), client.Close(), server.Close() })
	require.NoError(t, client.SetDeadline(time.Now().Add(time.Minute)))
	g := gather(client).(*gathering)
	g.drained, g.bytes, g.began = true, math.MaxInt32, time.Now()
	return g, server
}

func TestTheEndOfAReplyIsNotHeldBack(t *testing.T) {
	g, server := busyConnection(t)
	echoed := make(chan error, 1)
	go func() {
		_, err := io.Copy(server, server)
		echoed <- err
	}()
	// Most of these are read before they arrive, and so need the socket to wake for one byte.
	for i := range byte(100) {
		got := make([]byte, 2)
		_, err := g.Write([]byte{i})
		require.NoError(t, err)
		n, err := g.Read(got)
		require.NoError(t, err)
		require.Equal(t, []byte{i}, got[:n])
	}
	assert.Equal(t, 100, g.bytes, "the count starts again when it gathers")
	require.NoError(t, g.Close())
	require.NoError(t, <-echoed)
}

func TestABusyConnectionCanBeClosed(t *testing.T) {
	g, _ := busyConnection(t)
	require.NoError(t, g.Close())
	_, err := g.Read(make([]byte, 1))
	assert.ErrorIs(t, err, net.ErrClosed)
}
