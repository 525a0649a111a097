package fake

import (
	"context"
	"io"
	"time"
)

const dripPieces = 100

// body is a reply on its way to the client: whole, dripping or cut in half.
type body struct {
	server *Server
	ctx    context.Context // also ends at Close
	cancel context.CancelFunc
	fault  Fault
	source io.Reader

	left    int // bytes that the client is still to get
	arrived int // of those, how many it can read without waiting
	piece   int
	pause   time.Duration
}

func (s *Server) newBody(ctx context.Context, fault Fault, out reply) *body {
	b := &body{server: s, fault: fault, source: out.body, left: out.length}
	b.ctx, b.cancel = context.WithCancel(ctx)
	if fault.Break == HalfBodyEOF || fault.Break == HalfBodySilence {
		b.left /= 2
	}
	b.piece = b.left
	if fault.Drip > 0 && b.left > 0 {
		b.piece = (b.left + dripPieces - 1) / dripPieces
		b.pause = fault.Drip / time.Duration((b.left+b.piece-1)/b.piece)
	}
	return b
}

func (b *body) Read(p []byte) (int, error) {
	if b.left == 0 {
		return 0, b.end()
	}
	var pause time.Duration
	if b.arrived == 0 {
		b.arrived, pause = min(b.piece, b.left), b.pause
	}
	if err := b.server.sleep(b.fault.patience(b.ctx), pause); err != nil {
		return 0, err
	}
	n, err := b.source.Read(p[:min(len(p), b.arrived)])
	b.left, b.arrived = b.left-n, b.arrived-n
	return n, err
}

func (b *body) end() error {
	if b.fault.Break == HalfBodyEOF {
		return io.ErrUnexpectedEOF
	}
	if b.fault.Break == HalfBodySilence {
		return b.server.hang(b.ctx)
	}
	return io.EOF
}

func (b *body) Close() error {
	b.cancel()
	return nil
}
