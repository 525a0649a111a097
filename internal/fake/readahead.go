package fake

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"sync"
)

// readAhead stands for the sockets' buffers: it reads a subscription up to a
// number of bytes ahead of the client.
type readAhead struct {
	source *eventStream
	limit  int

	mu      sync.Mutex
	changed sync.Cond
	unread  bytes.Buffer
	err     error // follows unread
}

func (s *Server) newReadAhead(source *eventStream, limit int) io.ReadCloser {
	if limit == 0 || !s.enter() {
		return source
	}
	r := &readAhead{source: source, limit: limit}
	r.changed.L = &r.mu
	wake := context.AfterFunc(source.ctx, func() { r.add(nil, nil) })
	go func() {
		defer s.background.Done()
		defer wake()
		piece := make([]byte, min(limit, 32<<10))
		for err := error(nil); err == nil; {
			var n int
			n, err = source.Read(piece[:min(len(piece), r.awaitRoom())])
			r.add(piece[:n], err)
		}
	}()
	return r
}

// awaitRoom returns how many bytes fit. It may be none once the stream is closed.
func (r *readAhead) awaitRoom() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.unread.Len() == r.limit && r.source.ctx.Err() == nil {
		r.changed.Wait()
	}
	return r.limit - r.unread.Len()
}

func (r *readAhead) add(piece []byte, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unread.Write(piece)
	r.err = cmp.Or(r.err, err)
	r.changed.Broadcast()
}

func (r *readAhead) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.unread.Len() == 0 && r.err == nil {
		r.changed.Wait()
	}
	if err := r.source.server.gone(r.source.ctx); err != nil {
		return 0, err
	}
	if r.unread.Len() == 0 {
		return 0, r.err
	}
	r.changed.Broadcast()
	return r.unread.Read(p)
}

func (r *readAhead) Close() error { return r.source.Close() }
