package recycle

import (
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newPool leaves collections to the test.
func newPool(t *testing.T, limit int64, users int) *Pool {
	before := debug.SetGCPercent(-1)
	t.Cleanup(func() { debug.SetGCPercent(before) })
	p := New(limit)
	p.AddUsers(users)
	return p
}

// inHand is the chunk that a finalizer may still hold when the next collection begins.
const inHand = 1

// collect runs a collection, and waits until no more than so many chunks are lent.
func collect(t *testing.T, p *Pool, lent int) {
	t.Helper()
	runtime.GC()
	require.Eventually(t, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.lent) <= lent
	}, time.Minute, time.Millisecond)
}

// take marks n chunks, and returns their last bytes and how many bore a mark already.
func take(p *Pool, n int, mark byte) (tails [][]byte, reused int) {
	for range n {
		tail := p.Get()[ChunkSize-1:]
		if tail[0] != 0 {
			reused++
		}
		tail[0], tails = mark, append(tails, tail)
	}
	return tails, reused
}

func TestOnlyWhatNothingPointsIntoIsReused(t *testing.T) {
	p := newPool(t, 1<<30, 1)
	tails, _ := take(p, 10, 1)
	kept := [][]byte{tails[2], tails[7]}
	clear(tails)

	for mark := range byte(3) {
		collect(t, p, len(kept)+inHand)
		tails, reused := take(p, 8, 2+mark)
		assert.GreaterOrEqual(t, reused, 8-inHand)
		clear(tails)
	}
	assert.Equal(t, [][]byte{{1}, {1}}, kept)
}

func TestPoolIsBoundedByItsLimitAndItsUsers(t *testing.T) {
	for _, c := range []struct{ limit, users, want int }{{5, 100, 5}, {100, 2, 2 * chunksPerUser}, {100, 0, 0}, {0, 1, 0}} {
		p := newPool(t, int64(c.limit)*ChunkSize, c.users)
		tails, _ := take(p, 50, 1)
		clear(tails)
		collect(t, p, 0)
		_, reused := take(p, 50, 2)
		assert.Equal(t, c.want, reused, "%+v", c)
	}
}

func TestUnusedChunksGoWithTheNextCollection(t *testing.T) {
	p := newPool(t, 1<<30, 1)
	tails, _ := take(p, 10, 1)
	clear(tails)
	collect(t, p, 0)
	runtime.GC()

	_, reused := take(p, 10, 2)
	assert.LessOrEqual(t, reused, inHand)
}

func TestNothingOutlivesTheLastUser(t *testing.T) {
	p := newPool(t, 1<<30, 1)
	runtime.GC() // so that earlier tests' garbage cannot make up the difference
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	tails, _ := take(p, chunksPerUser, 1)
	full := heap()
	clear(tails)

	p.AddUsers(-1)
	runtime.GC()
	assert.Less(t, heap(), full-(chunksPerUser-1)*ChunkSize)
}
