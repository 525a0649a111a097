package delivery

import (
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/syncx"
)

const maxKeyQueue = 256

// keyed makes calls for different partition keys side by side. A key takes one
// slot, and keeps it until its queue is empty.
type keyed[R any] struct {
	intake       *intake[R]
	caller       *caller[R]
	drainTimeout time.Duration
	slots        chan struct{}
	dequeued     syncx.Signal
	workers      sync.WaitGroup

	mu       sync.Mutex
	queues   map[string][]job[R] // a key is present while it has a slot
	callTime time.Duration       // smoothed; 0 until a call has returned
}

type job[R any] struct {
	entry[R]
	page *page
}

func newKeyed[R any](in *intake[R], c *caller[R], concurrency int, drainTimeout time.Duration) *keyed[R] {
	return &keyed[R]{
		intake: in, caller: c, drainTimeout: drainTimeout,
		slots: make(chan struct{}, concurrency), dequeued: syncx.NewSignal(), queues: map[string][]job[R]{},
	}
}

func (k *keyed[R]) next() *page { return k.intake.next() }

func (k *keyed[R]) dispatch(p *page) bool {
	return k.intake.each(p, func(e entry[R]) bool {
		p.retain()
		placed := k.place(job[R]{e, p})
		if !placed {
			p.release()
		}
		return placed
	})
}

// place queues a job behind its key or gives it a goroutine, unless a drain comes first.
func (k *keyed[R]) place(j job[R]) bool {
	for k.intake.wanted.Err() == nil {
		k.mu.Lock()
		queue, busy := k.queues[j.key]
		fits := busy && len(queue) < k.queueLimit()
		if fits {
			k.queues[j.key] = append(queue, j)
		}
		k.mu.Unlock()
		if fits {
			return true
		}
		slots, dequeued := k.slots, syncx.Signal(nil)
		if busy {
			slots, dequeued = nil, k.dequeued
		}
		select {
		case slots <- struct{}{}:
			if j.key != "" { // records without a key have no order to keep
				k.mu.Lock()
				k.queues[j.key] = nil
				k.mu.Unlock()
			}
			k.workers.Go(func() { k.work(j) })
			return true
		case <-dequeued:
		case <-k.intake.wanted.Done():
		}
	}
	return false
}

// queueLimit keeps a key's queue short enough for a drain to empty it.
func (k *keyed[R]) queueLimit() int {
	if k.callTime == 0 {
		return 1
	}
	return int(min(max(k.drainTimeout/8/k.callTime, 1), maxKeyQueue))
}

// work handles one job. What follows is deferred, so that the key's queue goes on
// even if the handler ends the goroutine.
func (k *keyed[R]) work(j job[R]) {
	began := time.Now()
	defer func() {
		j.page.release()
		if next, ok := k.dequeue(j.key, time.Since(began)); ok {
			k.workers.Go(func() { k.work(next) })
		} else {
			<-k.slots
		}
	}()
	k.caller.call([]R{j.record}, []ledger.Ticket[R]{j.ticket}, false)
}

func (k *keyed[R]) dequeue(key string, took time.Duration) (next job[R], ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.dequeued.Notify()
	k.callTime = max(1, took, k.callTime-k.callTime/16) // slow calls are what a drain must allow for
	queue := k.queues[key]
	if len(queue) == 0 {
		delete(k.queues, key)
		return next, false
	}
	next, queue[0] = queue[0], job[R]{}
	k.queues[key] = queue[1:]
	return next, true
}

func (k *keyed[R]) finish() { k.workers.Wait() }
