package delivery

import (
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/syncx"
)

const maxKeyQueue = 256

// keyed makes calls for different partition keys side by side. A key takes one
// slot, and keeps it until its queue is empty.
type keyed[R any] struct {
	intake       *intake[R]
	caller       *caller[R]
	drainTimeout time.Duration
	// Records before failedBefore are handled one at a time. Otherwise a later
	// record could stop the shard again and again, before an earlier one has had its retries.
	failedBefore model.Checkpoint
	slots        chan struct{}
	dequeued     syncx.Signal
	workers      sync.WaitGroup

	mu     sync.Mutex
	queues map[string]*keyQueue[R] // a key is present while it has a slot
}

type keyQueue[R any] struct {
	jobs      []job[R]
	callBegan time.Time
	callTime  time.Duration // of this key, smoothed; 0 until a call has returned
}

// hasRoom keeps the queue short enough for a drain to empty it.
func (q *keyQueue[R]) hasRoom(drainTimeout time.Duration) bool {
	if len(q.jobs) == 0 || q.callTime == 0 {
		return len(q.jobs) == 0
	}
	return len(q.jobs) < int(min(drainTimeout/8/max(q.callTime, time.Since(q.callBegan)), maxKeyQueue))
}

type job[R any] struct {
	entry[R]
	page *page
}

func newKeyed[R any](in *intake[R], c *caller[R], concurrency int, drainTimeout time.Duration,
	failedBefore model.Checkpoint,
) *keyed[R] {
	return &keyed[R]{
		intake: in, caller: c, drainTimeout: drainTimeout, failedBefore: failedBefore,
		slots: make(chan struct{}, concurrency), dequeued: syncx.NewSignal(), queues: map[string]*keyQueue[R]{},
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
		if !k.failedBefore.IsZero() && e.ticket.Place().Compare(k.failedBefore) < 0 {
			k.workers.Wait()
		} else {
			k.failedBefore = model.Checkpoint{}
		}
		return placed
	})
}

// place queues a job behind its key or gives it a goroutine, unless a drain comes first.
func (k *keyed[R]) place(j job[R]) bool {
	for k.intake.wanted.Err() == nil {
		k.mu.Lock()
		queue, busy := k.queues[j.key]
		fits := busy && queue.hasRoom(k.drainTimeout)
		if fits {
			queue.jobs = append(queue.jobs, j)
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
				k.queues[j.key] = &keyQueue[R]{callBegan: time.Now()}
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

// work handles one job. What follows is deferred, so that the key's queue goes on
// even if the handler ends the goroutine.
func (k *keyed[R]) work(j job[R]) {
	defer func() {
		j.page.release()
		if next, ok := k.dequeue(j.key); ok {
			k.workers.Go(func() { k.work(next) })
		} else {
			<-k.slots
		}
	}()
	k.caller.call([]R{j.record}, []ledger.Ticket[R]{j.ticket}, false)
}

func (k *keyed[R]) dequeue(key string) (next job[R], ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.dequeued.Notify()
	queue := k.queues[key]
	if queue == nil || len(queue.jobs) == 0 {
		delete(k.queues, key)
		return next, false
	}
	// Slow calls are what a drain must allow for, so the time rises at once and falls slowly.
	now := time.Now()
	queue.callTime, queue.callBegan = max(1, now.Sub(queue.callBegan), queue.callTime-queue.callTime/16), now
	next, queue.jobs[0] = queue.jobs[0], job[R]{}
	queue.jobs = queue.jobs[1:]
	return next, true
}

func (k *keyed[R]) finish() { k.workers.Wait() }
