package awscall

import (
	"net"
	"syscall"
	"time"
)

// A connection is busy while busyBytes arrive within busyPeriod, which is 40 MB a
// second. What it delivers is then at most one gatherPeriod late.
const (
	busyBytes    = 128 << 10
	busyPeriod   = 3 * time.Millisecond
	gatherPeriod = 5 * time.Millisecond
	gatherBytes  = 4 << 20
)

// gathering is a connection that, while busy, lets its data gather in the socket.
// We read faster than any network delivers, and would be woken for each burst of
// packets. Sleeping is not enough: the runtime's poller would be woken instead.
type gathering struct {
	net.Conn
	socket syscall.RawConn

	bytes   int // read since began
	began   time.Time
	drained bool
}

func gather(conn net.Conn) net.Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if socket, err := tcp.SyscallConn(); err == nil {
			return &gathering{Conn: conn, socket: socket}
		}
	}
	return conn
}

func (g *gathering) Read(p []byte) (int, error) {
	if g.drained && g.bytes >= busyBytes {
		busy := time.Since(g.began) <= busyPeriod*time.Duration(g.bytes/busyBytes)
		g.bytes, g.began = 0, time.Now()
		if busy && g.wakeAt(gatherBytes) == nil {
			time.Sleep(gatherPeriod)
			if err := g.wakeAt(1); err != nil {
				return 0, err
			}
		}
	}
	n, err := g.Conn.Read(p)
	g.bytes, g.drained = g.bytes+n, n < len(p)
	return n, err
}

// wakeAt sets how many bytes make the socket readable.
func (g *gathering) wakeAt(bytes int) (err error) {
	if closed := g.socket.Control(func(fd uintptr) {
		err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes)
	}); closed != nil {
		return closed
	}
	return err
}
