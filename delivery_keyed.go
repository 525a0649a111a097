package kinlease

import (
	"sync"
	"sync/atomic"
	"time"
)

const maxKeyQueue = 256

// keyed makes calls for different partition keys side by side. Each busy key has
// one slot, which passes down the records that queue up behind its first.
type keyed struct {
	*delivery
	slots   chan struct{} // one for each call under way
	popped  bell
	workers sync.WaitGroup

	mu       sync.Mutex
	queues   map[string][]job // a key is present while it is busy
	callTime time.Duration    // smoothed; 0 until a call has returned
}

type job struct {
	record *Record
	page   *sharedPage
}

// sharedPage is done when the last of its users is.
type sharedPage struct {
	*timedPage
	users atomic.Int64
}

func (p *sharedPage) leave() {
	if p.users.Add(-1) == 0 {
		p.Done()
	}
}

func newKeyed(d *delivery) *keyed {
	return &keyed{delivery: d, slots: make(chan struct{}, d.keyConcurrency), popped: newBell(), queues: map[string][]job{}}
}

func (k *keyed) dispatch(page *timedPage) bool {
	shared := &sharedPage{timedPage: page}
	shared.users.Add(1)
	defer shared.leave()
	return k.each(page, func(r *Record) bool {
		shared.users.Add(1)
		placed := k.place(job{r, shared})
		if !placed {
			shared.leave()
		}
		return placed
	})
}

// place queues a job behind its key or gives it a goroutine, unless a drain comes first.
func (k *keyed) place(j job) bool {
	key := j.record.PartitionKey
	for k.draining.Err() == nil {
		k.mu.Lock()
		queue, busy := k.queues[key]
		fits := busy && len(queue) < k.queueLimit()
		if fits {
			k.queues[key] = append(queue, j)
		}
		k.mu.Unlock()
		if fits {
			return true
		}
		slots, popped := k.slots, bell(nil)
		if busy {
			slots, popped = nil, k.popped
		}
		select {
		case slots <- struct{}{}:
			if key != "" { // records without a key have no order to keep
				k.mu.Lock()
				k.queues[key] = nil
				k.mu.Unlock()
			}
			k.workers.Go(func() { k.work(key, j) })
			return true
		case <-popped:
		case <-k.draining.Done():
		}
	}
	return false
}

// queueLimit keeps a key's queue short enough for a drain to work it off.
func (k *keyed) queueLimit() int {
	if k.callTime == 0 {
		return 1
	}
	return int(min(max(k.drainTimeout/8/k.callTime, 1), maxKeyQueue))
}

// work handles one job. What follows is deferred so that a handler which ends
// the goroutine strands neither its key nor its slot.
func (k *keyed) work(key string, j job) {
	began := k.now()
	defer func() {
		j.page.leave()
		if next, ok := k.pop(key, k.now()-began); ok {
			k.workers.Go(func() { k.work(key, next) })
		} else {
			<-k.slots
		}
	}()
	k.call([]*Record{j.record}, []ticket{j.record.ticket}, false)
}

func (k *keyed) pop(key string, took time.Duration) (next job, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.popped.ring()
	k.callTime = max(1, took, k.callTime-k.callTime/16) // slow calls are what a drain must allow for
	queue := k.queues[key]
	if len(queue) == 0 {
		delete(k.queues, key)
		return job{}, false
	}
	next, queue[0] = queue[0], job{}
	k.queues[key] = queue[1:]
	return next, true
}

func (k *keyed) finish() { k.workers.Wait() }
