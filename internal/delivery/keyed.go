package delivery

import (
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/syncx"
)

const (
	maxKeyQueue = 256
	// queuesPerDrain is how many times over a key's queue could be emptied within the drain timeout.
	queuesPerDrain = 8
	// callTimeDecay is the inverse of the share by which a key's call time falls with each faster call.
	callTimeDecay = 16
	// quietFor is how long a shard goes without records before its idle workers end.
	quietFor = 10 * time.Second
)

// keyed makes calls for different partition keys side by side. A key takes one
// worker, and keeps it until its queue is empty. The worker then waits for another key.
type keyed[R any] struct {
	intake       *intake[R]
	caller       *caller[R]
	concurrency  int
	drainTimeout time.Duration
	// Records before failedBefore are handled one at a time. Otherwise a later
	// record could stop the shard again and again, before an earlier one has had its retries.
	failedBefore model.Checkpoint
	lastRecords  time.Time // when a page last had any

	jobEnded   syncx.Signal
	busy       sync.WaitGroup // workers that have a key
	goroutines sync.WaitGroup

	mu      sync.Mutex
	workers int
	idle    []*worker[R]
	byKey   map[string]*worker[R]
}

type job[R any] struct {
	entry[R]
	page *page
}

// worker is a goroutine, and the jobs of the key that it has.
type worker[R any] struct {
	current chan job[R] // has room for one
	// These are the arguments of the call under way.
	record [1]R
	ticket [1]ledger.Ticket[R]

	// keyed.mu guards the rest.
	queue     fifo[job[R]]
	callBegan time.Time
	callTime  time.Duration // of this key, smoothed; 0 until a call has returned
}

// hasRoom keeps the queue short enough for a drain to empty it.
func (w *worker[R]) hasRoom(drainTimeout time.Duration) bool {
	queued := w.queue.len()
	if queued == 0 || w.callTime == 0 {
		return queued == 0
	}
	perCall := max(w.callTime, time.Since(w.callBegan))
	return queued < int(min(drainTimeout/queuesPerDrain/perCall, maxKeyQueue))
}

// timeCall has the time rise at once and fall slowly, since slow calls are what a drain must allow for.
func (w *worker[R]) timeCall() {
	now := time.Now()
	w.callTime = max(1, now.Sub(w.callBegan), w.callTime-w.callTime/callTimeDecay)
	w.callBegan = now
}

func newKeyed[R any](in *intake[R], c *caller[R], concurrency int, drainTimeout time.Duration,
	failedBefore model.Checkpoint,
) *keyed[R] {
	return &keyed[R]{
		intake: in, caller: c, concurrency: concurrency, drainTimeout: drainTimeout, failedBefore: failedBefore,
		jobEnded: syncx.NewSignal(), byKey: map[string]*worker[R]{},
	}
}

func (k *keyed[R]) next() *page { return k.intake.next() }

func (k *keyed[R]) dispatch(p *page) bool {
	if p.Count > 0 {
		k.lastRecords = p.opened
	} else if p.opened.Sub(k.lastRecords) >= quietFor {
		k.dismissIdle()
	}
	return k.intake.each(p, func(e entry[R]) bool {
		p.retain()
		placed := k.place(job[R]{e, p})
		if !placed {
			p.release()
		}
		if !k.failedBefore.IsZero() && e.ticket.Place().Compare(k.failedBefore) < 0 {
			k.busy.Wait()
		} else {
			k.failedBefore = model.Checkpoint{}
		}
		return placed
	})
}

// place waits until a worker has the job, unless a drain comes first.
func (k *keyed[R]) place(j job[R]) bool {
	for k.intake.drainCtx.Err() == nil {
		if k.tryPlace(j) {
			return true
		}
		select {
		case <-k.jobEnded:
		case <-k.intake.drainCtx.Done():
		}
	}
	return false
}

// tryPlace queues a job behind its key, or gives it to a worker that has no key.
func (k *keyed[R]) tryPlace(j job[R]) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	w := k.byKey[j.key]
	if w != nil {
		fits := w.hasRoom(k.drainTimeout)
		if fits {
			w.queue.push(j)
		}
		return fits
	}
	w = k.takeIdle()
	if w == nil {
		return false
	}
	if j.key != "" { // records without a key have no order to keep
		k.byKey[j.key] = w
	}
	w.callBegan = time.Now()
	w.callTime = 0
	k.busy.Add(1)
	w.current <- j
	return true
}

// takeIdle starts a worker if none is idle. It returns nil if all that are allowed are busy.
func (k *keyed[R]) takeIdle() *worker[R] {
	last := len(k.idle) - 1
	if last >= 0 {
		w := k.idle[last]
		k.idle = k.idle[:last]
		return w
	}
	if k.workers == k.concurrency {
		return nil
	}
	k.workers++
	w := &worker[R]{current: make(chan job[R], 1)}
	k.goroutines.Go(func() { k.work(w) })
	return w
}

// work runs until the worker is dismissed. If the handler ends the goroutine, another takes its place.
func (k *keyed[R]) work(w *worker[R]) {
	dismissed := false
	defer func() {
		if !dismissed {
			k.goroutines.Go(func() { k.work(w) })
		}
	}()
	for j := range w.current {
		k.handle(w, j)
	}
	dismissed = true
}

func (k *keyed[R]) handle(w *worker[R], j job[R]) {
	defer k.endJob(w, j)
	w.record[0] = j.record
	w.ticket[0] = j.ticket
	k.caller.call(w.record[:], w.ticket[:], false)
}

// endJob gives a worker its key's next job, or makes it idle.
func (k *keyed[R]) endJob(w *worker[R], ended job[R]) {
	clear(w.record[:])
	clear(w.ticket[:])
	ended.page.release()

	defer k.jobEnded.Notify()
	k.mu.Lock()
	defer k.mu.Unlock()
	if w.queue.len() > 0 {
		w.timeCall()
		w.current <- w.queue.pop()
		return
	}
	delete(k.byKey, ended.key)
	k.idle = append(k.idle, w)
	k.busy.Done()
}

func (k *keyed[R]) dismissIdle() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, w := range k.idle {
		close(w.current)
	}
	k.workers -= len(k.idle)
	k.idle = nil
}

func (k *keyed[R]) finish() {
	k.busy.Wait()
	k.dismissIdle()
	k.goroutines.Wait()
}
