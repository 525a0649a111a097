//go:build !linux

package awscall

import "net"

func gather(conn net.Conn) net.Conn { return conn }
