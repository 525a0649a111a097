// Package recycle reuses the memory of records that the application has let go.
//
// Only the garbage collector knows when that is, since a handler may keep any
// record's data. So a chunk comes back through a finalizer, once nothing points
// into it. A reused chunk needs no clearing and no fresh pages, and does not bring
// the next collection nearer: with a small heap, those take a quarter of the CPU.
package recycle

import (
	"runtime"
	"sync"
	"weak"
)

// ChunkSize leaves room for a chunk's id within a whole number of pages.
const ChunkSize = 128<<10 - 8

// chunksPerUser is a second of a shard's quota.
const chunksPerUser = 16

type chunk struct {
	bytes [ChunkSize]byte
	id    uint64
}

// Pool follows a bounded number of chunks, and none once it has no users. It is
// safe for concurrent use.
type Pool struct {
	limit     int
	finalizer func(*chunk)

	mu    sync.Mutex
	users int
	lent  map[uint64]weak.Pointer[chunk]
	// Free chunks are left to the next collection. Held, they would count as live, and double the heap.
	free   []weak.Pointer[chunk]
	lastID uint64
}

// New returns a Pool that never follows more than limit bytes.
func New(limit int64) *Pool {
	p := &Pool{limit: int(limit / ChunkSize), lent: map[uint64]weak.Pointer[chunk]{}}
	p.finalizer = p.takeBack
	return p
}

// AddUsers counts shards in, or out, of those that call Get.
func (p *Pool) AddUsers(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.users += n; p.users > 0 {
		return
	}
	for _, pointer := range p.lent {
		if c := pointer.Value(); c != nil {
			runtime.SetFinalizer(c, nil) // or it would outlive one more collection
		}
	}
	clear(p.lent)
	p.free = nil
}

// Get returns ChunkSize bytes that nothing else refers to. They are not cleared.
func (p *Pool) Get() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.lent) >= min(p.limit, p.users*chunksPerUser) {
		return make([]byte, ChunkSize)
	}
	var c *chunk
	for ; c == nil && len(p.free) > 0; p.free = p.free[:len(p.free)-1] {
		c = p.free[len(p.free)-1].Value()
	}
	if c == nil {
		p.lastID++
		c = &chunk{id: p.lastID}
	}
	p.lent[c.id] = weak.Make(c)
	runtime.SetFinalizer(c, p.finalizer)
	return c.bytes[:]
}

func (p *Pool) takeBack(c *chunk) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, followed := p.lent[c.id]; followed {
		delete(p.lent, c.id)
		p.free = append(p.free, weak.Make(c))
	}
}
