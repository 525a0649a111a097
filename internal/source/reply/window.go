package reply

import (
	"bytes"
	"io"
	"sync"

	"github.com/kinlease/kinlease/internal/awscall"
)

// A window starts small, since many replies may be open at once. For a long reply
// it widens: each read costs a system call and an acknowledgement.
const (
	windowSize     = 64 << 10
	wideWindowSize = 256 << 10
	longReplySize  = 512 << 10
)

var (
	windows     = sync.Pool{New: func() any { return new(make([]byte, windowSize)) }}
	wideWindows = sync.Pool{New: func() any { return new(make([]byte, wideWindowSize)) }}
)

// window is a sliding view of a body. It outgrows its pooled buffers only for a
// record that does not fit, and only until the end of that reply.
type window struct {
	body   io.Reader
	pool   *sync.Pool
	pooled *[]byte
	buf    []byte
	unread []byte // The part of buf that is read but not yet consumed.
	total  int    // Bytes read.
	err    error  // What ended the body, io.EOF included.
}

func openWindow(body io.Reader) window {
	w := window{body: body}
	w.borrow(&windows)
	w.fill()
	return w
}

func (w *window) borrow(pool *sync.Pool) {
	w.pool, w.pooled = pool, pool.Get().(*[]byte) //nolint:forcetypeassert // The pools hold nothing else.
	w.buf = *w.pooled
}

func (w *window) close() { w.pool.Put(w.pooled) }

func (w *window) ended() bool { return w.err != nil }

// whole reports whether the body has been read to its proper end.
func (w *window) whole() bool { return w.err == io.EOF } //nolint:errorlint // An error that wraps io.EOF is a failure.

// fill reads until the window is full or the body ends. Stopping sooner would
// mean scanning a large record again after every short read.
func (w *window) fill() {
	full := len(w.unread) == len(w.buf)
	if len(w.buf) == windowSize && (full || w.total >= longReplySize) {
		defer windows.Put(w.pooled) // once what is unread has been copied
		w.borrow(&wideWindows)
	} else if full {
		w.buf = make([]byte, 2*len(w.buf))
	}
	size := copy(w.buf, w.unread)
	for size < len(w.buf) && w.err == nil {
		var n int
		n, w.err = w.body.Read(w.buf[size:])
		size, w.total = size+n, w.total+n
	}
	w.unread = w.buf[:size]
}

// remainder returns a reader of prefix and then all that was not consumed. It
// stays valid after close.
func (w *window) remainder(prefix []byte) io.Reader {
	if w.ended() && !w.whole() {
		return awscall.Reread(nil, w.err)
	}
	held := bytes.NewReader(append(prefix, w.unread...))
	if w.ended() {
		return held
	}
	return io.MultiReader(held, w.body)
}
