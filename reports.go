package kinlease

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

const (
	// behindAfter is how long a report may wait before later ones of its topic replace it.
	behindAfter = time.Second
	// reportOverhead is about what a report takes beside its record's data.
	reportOverhead = 1 << 10
	// Reports that must be kept may take one part in keptShare of the budget before their shards wait.
	keptShare = 8
)

// reports queues problems for the log and the Error hooks. Each hook has a queue for each shard and topic, so a
// slow hook holds up no other hook, and one that hangs silences nothing else. It is safe for concurrent use.
type reports struct {
	budget    *budget.Budget
	isBlocked func(hookKey) bool
	keptBytes atomic.Int64

	mu     sync.Mutex
	queues map[health.Key]map[hookKey]*reportQueue // only those with work
	closed bool
}

type reportQueue struct {
	waiting []*report
	worker  syncx.Done // nil while the hook is blocked
}

type report struct {
	problem  health.Problem
	tell     func(health.Problem)
	postedAt time.Time
	done     chan struct{}
	uncharge func() // nil unless the report counts against the budget
}

func newReports(budget *budget.Budget, isBlocked func(hookKey) bool) *reports {
	return &reports{budget: budget, isBlocked: isBlocked, queues: map[health.Key]map[hookKey]*reportQueue{}}
}

// post never waits. It returns what ends once the problem has been told, or nil if that will not be soon.
func (r *reports) post(key hookKey, problem health.Problem, tell func(health.Problem)) syncx.Done {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed && key.name != theLog {
		return nil
	}
	if r.queues[key.subject] == nil {
		r.queues[key.subject] = map[hookKey]*reportQueue{}
	}
	next := &report{problem: problem, tell: tell, postedAt: time.Now(), done: make(chan struct{})}
	queue, busy := r.queues[key.subject][key]
	if !busy {
		queue = &reportQueue{}
		r.queues[key.subject][key] = queue
	}
	blocked := r.isBlocked(key)
	// A record is in the budget only for as long as the goroutine that found the problem waits.
	outlastsFinder := blocked || len(queue.waiting) > 0 || !problem.Topic.Awaited()
	switch {
	case outlastsFinder && problem.Topic.Kept():
		next.uncharge = r.charge(problem)
	case outlastsFinder && (busy || blocked):
		next.problem = problem.Trimmed()
	}
	queue.waiting = append(queue.waiting, next)
	queue.thin()
	if blocked {
		return nil
	}
	r.start(key, queue)
	return next.done
}

func (r *reports) charge(problem health.Problem) (uncharge func()) {
	size := int64(reportOverhead)
	if problem.Record != nil {
		size += int64(len(problem.Record.Data))
	}
	release := r.budget.Overdraw(size)
	r.keptBytes.Add(size)
	return func() {
		release()
		r.keptBytes.Add(-size)
	}
}

// thin keeps only the latest report if the hook has fallen behind, unless each report must be kept.
func (q *reportQueue) thin() {
	oldest := q.waiting[0]
	if oldest.problem.Topic.Kept() || time.Since(oldest.postedAt) < behindAfter {
		return
	}
	last := len(q.waiting) - 1
	for _, replaced := range q.waiting[:last] {
		replaced.end()
	}
	q.waiting = []*report{q.waiting[last]}
}

func (r *report) end() {
	if r.uncharge != nil {
		r.uncharge()
	}
	close(r.done)
}

// start needs the lock.
func (r *reports) start(key hookKey, queue *reportQueue) {
	if queue.worker != nil {
		return
	}
	queue.worker = syncx.Go(func() {
		for next := r.take(key, queue); next != nil; next = r.take(key, queue) {
			next.tell(next.problem)
			next.end()
		}
	})
}

// take returns nil if the worker is to end.
func (r *reports) take(key hookKey, queue *reportQueue) *report {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(queue.waiting) == 0 {
		delete(r.queues[key.subject], key)
		if len(r.queues[key.subject]) == 0 {
			delete(r.queues, key.subject)
		}
		return nil
	}
	if r.isBlocked(key) {
		queue.worker = nil
		return nil
	}
	queue.thin()
	next := queue.waiting[0]
	queue.waiting[0] = nil
	queue.waiting = queue.waiting[1:]
	return next
}

// resume goes on with the queues of hooks that are no longer blocked.
func (r *reports) resume() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, queues := range r.queues {
		for key, queue := range queues {
			if !r.isBlocked(key) {
				r.start(key, queue)
			}
		}
	}
}

// await waits until a shard's reports have been told, for at most the limit.
func (r *reports) await(shard health.Key, limit time.Duration) {
	var workers []syncx.Done
	r.mu.Lock()
	for _, queue := range r.queues[shard] {
		workers = append(workers, queue.worker)
	}
	r.mu.Unlock()
	awaitAll(workers, limit)
}

// holdsUp reports whether a shard must wait for the Error hook, since it could add to reports that fill their share.
func (r *reports) holdsUp(shard health.Key) bool {
	if r.keptBytes.Load() <= r.budget.Limit()/keptShare {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, queue := range r.queues[shard] {
		if key.topic.Kept() && len(queue.waiting) > 0 {
			return true
		}
	}
	return false
}

// awaitRoom waits while holdsUp.
func (r *reports) awaitRoom(ctx context.Context, shard health.Key) {
	backoff := retry.Backoff{Min: time.Millisecond, Max: behindAfter}
	for ctx.Err() == nil && r.holdsUp(shard) {
		_ = retry.Sleep(ctx, backoff.Next())
	}
}

// close waits until every report has been told or its hook is blocked, or until ctx ends. It drops the rest.
func (r *reports) close(ctx context.Context) {
	for ctx.Err() == nil {
		worker := r.anyWorker()
		if worker == nil {
			break
		}
		_ = worker.Wait(ctx)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for _, queues := range r.queues {
		for _, queue := range queues {
			for _, dropped := range queue.waiting {
				dropped.end()
			}
			queue.waiting = nil
		}
	}
}

func (r *reports) anyWorker() syncx.Done {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, queues := range r.queues {
		for _, queue := range queues {
			if queue.worker != nil {
				return queue.worker
			}
		}
	}
	return nil
}
