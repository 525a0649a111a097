// Package backoff is a client's memory of its failures, so that it is not given again and again what it
// cannot do. Every entry means "not before this time, for this reason, and perhaps offer it to another
// client". The package reads no clock.
package backoff

import (
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

const (
	// LongestDelay is the most that a client waits before it claims a shard again, unless its check period is longer.
	LongestDelay = 30 * time.Second
	// longestDecline is the most that it asks for another client to be given the work.
	longestDecline = 10 * time.Minute
	// shortestDecline lets a leader that checks less often than this client see that it has declined.
	shortestDecline = 4 * time.Second
	// forgetAfter is how long a shard's entry outlasts its waits.
	forgetAfter = 2 * LongestDelay
)

// Reason says why a client holds back.
type Reason int

// The reasons.
const (
	None       Reason = iota
	Parked            // a record has failed
	Failed            // another claim at once would end the same way
	Declined          // another client may do better
	Unreleased        // the lease is with a client that does not release it
	unable            // the client has failed at a job, and may or may not have recovered
)

// span is a wait that doubles with each failure in a row.
type span struct {
	first, longest time.Duration
	exact          bool // without jitter
}

func (s span) after(failures int) time.Duration {
	wait := s.first
	for range min(failures-1, 32) {
		wait = min(2*wait, s.longest)
	}
	if s.exact {
		return wait
	}
	return wait - retry.Jitter(wait/2)
}

// policy says how long the client does not try again, and how long it declines the work.
type policy struct{ delay, decline span }

func policies(checkEvery time.Duration) map[Reason]policy {
	delay := span{first: 2 * checkEvery, longest: max(LongestDelay, checkEvery)}
	decline := span{first: max(2*checkEvery, shortestDecline), longest: max(longestDecline, checkEvery)}
	delay.first = min(delay.first, delay.longest)
	decline.first = min(decline.first, decline.longest)
	return map[Reason]policy{
		Parked:     {delay: span{first: time.Second, longest: LongestDelay, exact: true}},
		Failed:     {delay: delay},
		Declined:   {delay: delay, decline: decline},
		Unreleased: {delay: delay, decline: decline},
		unable:     {decline: span{first: time.Minute, longest: longestDecline}},
	}
}

// Wait keeps a client from claiming a shard. The zero value does not.
type Wait struct {
	Reason Reason
	Until  time.Time
	// Until DeclinedUntil, the leader is asked to give the shard to another client.
	DeclinedUntil time.Time
	// Stuck means that a call from an earlier lease is still running. That declines the shard too.
	Stuck bool
}

// Holds reports whether the shard may not be claimed yet.
func (w Wait) Holds(now time.Time) bool { return w.Stuck || now.Before(w.Until) }

// Table outlasts a membership, and is for one goroutine at a time.
type Table struct {
	policies map[Reason]policy
	shards   map[model.LeaseKey]*entry
	jobs     map[Job]*entry
}

type entry struct {
	Wait
	failures int          // in a row
	calls    []syncx.Done // of the application's code, which outlived a lease
	failing  bool         // at a job, when last asked
}

// New returns a Table whose delays start from two check periods.
func New(checkEvery time.Duration) *Table {
	return &Table{policies: policies(checkEvery), shards: map[model.LeaseKey]*entry{}, jobs: map[Job]*entry{}}
}

func (t *Table) extend(e *entry, reason Reason, now time.Time) {
	policy := t.policies[reason]
	e.Reason = reason
	e.failures++
	e.Until = now.Add(policy.delay.after(e.failures))
	if policy.decline.first > 0 {
		e.DeclinedUntil = model.Later(e.Until, now.Add(policy.decline.after(e.failures)))
	}
}

// Add takes in a lease, or an attempt at one, that did not end well. stuck has the calls that outlived the lease.
func (t *Table) Add(key model.LeaseKey, reason Reason, stuck []syncx.Done, now time.Time) Wait {
	e := t.shards[key]
	if e == nil {
		e = &entry{}
		t.shards[key] = e
	}
	e.calls = stuck
	e.Stuck = len(stuck) > 0
	t.extend(e, reason, now)
	return e.Wait
}

// Reset forgets a shard's failures.
func (t *Table) Reset(key model.LeaseKey) { delete(t.shards, key) }

// Tidy notes the calls that have returned, and forgets old failures.
func (t *Table) Tidy(now time.Time) {
	for key, e := range t.shards {
		e.calls = slices.DeleteFunc(e.calls, syncx.Done.Ended)
		e.Stuck = len(e.calls) > 0
		if !e.Stuck && now.Sub(model.Later(e.Until, e.DeclinedUntil)) > forgetAfter {
			delete(t.shards, key)
		}
	}
}

// Waits returns a copy of every shard's Wait.
func (t *Table) Waits() map[model.LeaseKey]Wait {
	waits := make(map[model.LeaseKey]Wait, len(t.shards))
	for key, e := range t.shards {
		waits[key] = e.Wait
	}
	return waits
}

// Job is reading the stream of a name or, if it is Claiming, claiming leases.
type Job string

// Claiming is no stream's name.
const Claiming Job = ""

// NoteJob takes whether the client is failing at a job, and whether it has done the job since.
func (t *Table) NoteJob(job Job, failing, succeeded bool, now time.Time) {
	e := t.jobs[job]
	switch {
	case failing && e == nil:
		t.jobs[job] = &entry{failing: true}
	case failing:
		e.failing = true
	case succeeded:
		delete(t.jobs, job)
	case e != nil && e.failing:
		t.seemsRecovered(e, now)
	}
}

// seemsRecovered is for failures that have stopped, perhaps only because the client no longer has
// the job. It is believed the first time. From the second time on, the client declines for longer.
func (t *Table) seemsRecovered(e *entry, now time.Time) {
	e.failing = false
	if e.Reason == None {
		e.Reason = unable
		return
	}
	t.extend(e, unable, now)
}

// Declines reports whether the client asks not to be given a job.
func (t *Table) Declines(job Job, now time.Time) bool {
	e := t.jobs[job]
	return e != nil && (e.failing || now.Before(e.DeclinedUntil))
}

// ForgetJob is for a stream that is no longer read.
func (t *Table) ForgetJob(job Job) { delete(t.jobs, job) }
