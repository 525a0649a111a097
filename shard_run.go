package kinlease

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
)

// shardRun is the phase of one shard's goroutine. Other goroutines ask it for copies of what they need.
type shardRun struct {
	shardOrders
	// planned is the latest plan of the stream, which the coordinator stores.
	planned atomic.Pointer[model.StreamPlan]
	// asksForPlan has the leader read the leases again. The coordinator resets it.
	asksForPlan atomic.Bool
	// paused says that the shard is drained for an operator's pause. The coordinator sets it before the drain.
	paused atomic.Bool
	// wasNeglected is as of the claim, and is for the shard's own goroutine.
	wasNeglected bool

	mu    sync.Mutex
	phase phase
}

// shardOrders is what a shard's goroutine is started with. It does not change.
type shardOrders struct {
	key       model.LeaseKey
	stream    model.Stream
	inherited map[string]time.Time // see model.StreamPlan
	entry     *catalog.Entry
	account   *budget.Account
	// tolerance is the count of failures of a lease that has just parked, or nil.
	tolerance *ledger.Tolerance
	// waitedInVain means that the last wait for the lease ended without a release.
	waitedInVain bool
}

type phase struct {
	lease *heldLease // nil until the claim
	ended bool       // the application has been told, or there will be no claim
	// excusedUntil is the end of a wait for another owner's drain.
	excusedUntil time.Time
	// othersSteps counts the checkpoints that another owner was seen to store meanwhile.
	othersSteps int64
	// blockedSince is set while the claim or the release keeps failing.
	blockedSince time.Time
	// waitsFor is code of the application's that delivery does not know of.
	waitsFor     error
	waitingSince time.Time
}

// heldLease is the three parts that work on a lease side by side. Each owns its state.
type heldLease struct {
	epoch        int64
	scanner      *scanner
	delivery     *delivery.Delivery[*Record]
	checkpointer *checkpointer
}

func (s *shardRun) current() phase {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.phase
}

func (s *shardRun) change(edit func(*phase)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.phase)
}

func (p phase) claimed() bool { return p.lease != nil }

func (p phase) held() bool { return p.lease != nil && !p.ended }

func (p phase) blockedFor() time.Duration {
	if p.blockedSince.IsZero() {
		return 0
	}
	return time.Since(p.blockedSince)
}

func (s *shardRun) excuseUntil(t time.Time) {
	s.change(func(p *phase) { p.excusedUntil = t })
}

// attempted notes the outcome of an attempt to claim or release the lease.
func (s *shardRun) attempted(err error) {
	s.change(func(p *phase) {
		if err == nil || awscall.KindOf(err) == awscall.Throttled { // another client would be throttled too
			p.blockedSince = time.Time{}
		} else if p.blockedSince.IsZero() {
			p.blockedSince = time.Now()
		}
	})
}

// waitFor runs wait, and has the watch give the cause if that takes too long.
func (s *shardRun) waitFor(cause string, wait func()) {
	s.change(func(p *phase) {
		p.waitsFor = errors.New(cause)
		p.waitingSince = time.Now()
	})
	defer s.change(func(p *phase) { p.waitsFor = nil })
	wait()
}

// subject names the shard, and says nothing of a lease.
func (s *shardRun) subject() health.Subject {
	return health.Subject{Stream: s.stream.Name, StreamID: s.key.StreamID, ShardID: s.key.ShardID}
}

// String is for errors.
func (s *shardRun) String() string { return s.subject().Name() }

// problem returns a problem of the shard.
func (s *shardRun) problem(topic health.Topic, err error) health.Problem {
	return s.Describe().Has(topic, err)
}

// Describe returns the shard as hooks and Status show it.
func (s *shardRun) Describe() health.Subject {
	subject := s.subject()
	subject.Retention = s.entry.Stream().Retention
	lease := s.current().lease
	if lease != nil {
		fetches := lease.scanner.current()
		subject.LeaseEpoch = lease.epoch
		subject.LastFetch = fetches.lastAt
		subject.Lag = fetches.lagBehind(lease.delivery.Progress(), s.entry.Source.Clock())
	}
	return subject
}

var errNoMemory = errors.New("other shards' records hold all of WithMaxBufferedBytes, " +
	"and their handlers have not returned")

// Look is for the watch.
func (s *shardRun) Look() health.Look {
	phase := s.current()
	look := health.Look{Idle: true, Excused: time.Now().Before(phase.excusedUntil)}
	if phase.claimed() {
		look = phase.lease.look(s.account)
		look.Held = !phase.ended && phase.blockedSince.IsZero()
	}
	if phase.ended || !phase.blockedSince.IsZero() { // delivery is over, or has not begun
		look = health.Look{Steps: look.Steps, Calls: look.Calls, PastFailure: look.PastFailure}
	}
	look.Steps += phase.othersSteps
	if phase.waitsFor != nil {
		look.WaitsFor = phase.waitsFor
		look.BusyFor = time.Since(phase.waitingSince)
		look.Retrying = false
	}
	return look
}

func (l *heldLease) look(account *budget.Account) health.Look {
	look := l.delivery.Look()
	fetches := l.scanner.current()
	look.Steps += l.checkpointer.checkpoints()
	look.CaughtUp = fetches.caughtUp
	look.PastFailure = l.checkpointer.isPastFailure()
	look.Excused = look.Excused || look.Idle && time.Now().Before(fetches.nextDueBy)
	if look.WaitsFor == nil && !look.Excused && account.Waiting() {
		look.WaitsFor = errNoMemory
		look.NeedsMemory = true
	}
	look.TakesTurns = account.TakesTurns()
	return look
}

// consumed returns how far the shard is consumed. It is zero while that is unknown.
func (s *shardRun) consumed() model.Watermark {
	lease := s.current().lease
	if lease == nil {
		return model.Watermark{}
	}
	mark := lease.checkpointer.consumed()
	if s.entry.Traits.NoLag {
		mark.Estimate = lease.scanner.current().estimate(lease.delivery.Progress(), s.entry.Source.Clock())
	}
	return mark
}
