package reply

import (
	"bytes"
	"io"
	"sync"
)

const (
	// windowSize trades system calls against cache misses and memory per open reply.
	windowSize = 32 << 10
	// wideWindowSize is for long replies of small records. Each read is a system call, and over HTTP/2 it costs a write too.
	wideWindowSize = 512 << 10
)

var usualWindows, wideWindows = newPool(windowSize), newPool(wideWindowSize)

func newPool(size int) *sync.Pool {
	return &sync.Pool{New: func() any { return new(make([]byte, size)) }}
}

// window is a sliding view of a body. It outgrows its pooled buffer only for a
// record that does not fit, and only until the end of that reply.
type window struct {
	body   io.Reader
	pool   *sync.Pool
	pooled *[]byte
	buf    []byte
	unread []byte // The part of buf that is read but not yet consumed.
	err    error  // What ended the body, io.EOF included.
}

func openWindow(body io.Reader, pool *sync.Pool) window {
	pooled := pool.Get().(*[]byte) //nolint:forcetypeassert // The pool holds nothing else.
	w := window{body: body, pool: pool, pooled: pooled, buf: *pooled}
	w.fill()
	return w
}

func (w *window) close() { w.pool.Put(w.pooled) }

func (w *window) ended() bool { return w.err != nil }

// fill reads until the window is full or the body ends. Stopping sooner would
// mean scanning a large record again after every short read.
func (w *window) fill() {
	if len(w.unread) == len(w.buf) {
		w.buf = make([]byte, 2*len(w.buf))
	}
	size := copy(w.buf, w.unread)
	for size < len(w.buf) && w.err == nil {
		var n int
		n, w.err = w.body.Read(w.buf[size:])
		size += n
	}
	w.unread = w.buf[:size]
}

// remainder returns a reader of prefix and then all that was not consumed. It
// stays valid after close.
func (w *window) remainder(prefix []byte) io.Reader {
	if w.ended() && w.err != io.EOF { //nolint:errorlint // An error that wraps io.EOF is a failure.
		return failedReader{w.err}
	}
	held := bytes.NewReader(append(prefix, w.unread...))
	if w.ended() {
		return held
	}
	return io.MultiReader(held, w.body)
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }
