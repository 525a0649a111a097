package kinesis

import (
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/budget"
)

// frames sits between the network and the SDK's event-stream reader, which reads
// ahead. It reserves each message's bytes before the SDK may read them.
type frames struct {
	io.ReadCloser
	ctx    context.Context
	budget *budget.Budget

	prefix     [4]byte // a message starts with its length
	unread     []byte  // of prefix
	left       int64   // of the message, after prefix
	sawInitial bool    // the initial response, which is no event, has been seen
	lastRead   time.Time
	resumedAt  time.Time // when reading last resumed after back-pressure

	mu        sync.Mutex
	queue     []frame
	abandoned bool
}

// frame is what is known of one event before the SDK decodes it.
type frame struct {
	hold *budget.Hold
	// awaited is when we began to wait for it; zero if it may have sat in a buffer.
	awaited time.Time
}

func (f *frames) accept(response *http.Response) error {
	f.ReadCloser, response.Body, f.lastRead = response.Body, f, time.Now()
	return nil
}

func (f *frames) Read(p []byte) (int, error) {
	if len(f.unread) == 0 && f.left <= 0 {
		if err := f.begin(); err != nil {
			return 0, err
		}
	}
	if len(f.unread) > 0 {
		n := copy(p, f.unread)
		f.unread = f.unread[n:]
		return n, nil
	}
	n, err := f.ReadCloser.Read(p[:min(int64(len(p)), f.left)])
	f.left -= int64(n)
	return n, err
}

func (f *frames) begin() error {
	awaited := time.Now()
	if awaited.Sub(f.lastRead) > 100*time.Millisecond {
		f.resumedAt = awaited
	}
	if awaited.Sub(f.resumedAt) < 2*time.Second {
		awaited = time.Time{}
	}
	if _, err := io.ReadFull(f.ReadCloser, f.prefix[:]); err != nil {
		return err
	}
	size := int64(binary.BigEndian.Uint32(f.prefix[:]))
	f.unread, f.left, f.lastRead = f.prefix[:], size-int64(len(f.prefix)), time.Now()
	if !f.sawInitial {
		f.sawInitial = true
		return nil
	}
	hold, err := f.budget.Reserve(f.ctx, size)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.abandoned {
		hold.Release()
		return io.ErrClosedPipe
	}
	f.queue = append(f.queue, frame{hold, awaited})
	return nil
}

// take returns the frame of the event that the SDK has just handed over.
func (f *frames) take() (next frame) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.queue) > 0 {
		next, f.queue = f.queue[0], f.queue[1:]
	}
	return next
}

// abandon gives back the bytes of events that will never be taken.
func (f *frames) abandon() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, frame := range f.queue {
		frame.hold.Release()
	}
	f.queue, f.abandoned = nil, true
}
