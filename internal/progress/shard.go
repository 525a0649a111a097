package progress

import (
	"errors"
	"fmt"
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
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source"
)

// slack is how long the reply after one that made progress may take.
const slack = 5 * time.Second

// Shard is what any goroutine may know of a shard that has a goroutine, for one lease.
type Shard struct {
	Key    model.LeaseKey
	Stream model.Stream
	// Inherited is the plan's. See [model.StreamPlan].
	Inherited map[string]time.Time
	Entry     *catalog.Entry
	Budget    *budget.Account

	planAsked atomic.Bool

	mu            sync.Mutex
	epoch         int64    // 0 until the lease is claimed
	delivery      Delivery // set with epoch
	ended, ending bool
	meter         plan.LoadMeter
	lag           time.Duration // of the last page
	lastFetch     time.Time
	offering      bool // a page waits for the handler
	closed        bool
	awaited       time.Time
	stored        model.Lease
	origin        *Origin // nil until it is known
	backlog       backlog
	failure       model.Failure
	failedNow     bool // during this lease
	parked        *Parked

	caughtUp, checkpoints int64 // how often
	excusedUntil          time.Time
	cause                 Cause
	blockedSince          time.Time // of the claim or the release
}

// Delivery is the part of a lease that runs the application's code.
type Delivery interface {
	Progress() ledger.Progress
	Condition() delivery.Condition
}

// Cause is the latest thing that kept a shard from advancing.
type Cause struct {
	Err error
	// Reason is empty for a wait that is trouble only once it is a stall.
	Reason health.Reason
	// Done means that the shard has no more to deliver, so a stall is its stream's.
	Done bool
	// StillFor is the length of a wait that was excused, and has turned out to be in vain.
	StillFor time.Duration
}

// String is for errors.
func (s *Shard) String() string { return shardName(s.Key.ShardID, s.Stream.Name) }

func shardName(shardID, stream string) string {
	if shardID == "" {
		return fmt.Sprintf("stream %q", stream)
	}
	return fmt.Sprintf("%s of stream %q", shardID, stream)
}

func (s *Shard) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func read[T any](s *Shard, value func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return value()
}

// Begin notes the claim.
func (s *Shard) Begin(lease model.Lease, d Delivery) {
	s.update(func() {
		s.epoch, s.stored, s.delivery, s.meter = lease.Epoch, lease, d, plan.NewLoadMeter(lease.Load, time.Now())
		s.excusedUntil, s.cause, s.failure = time.Time{}, Cause{}, lease.Failure
	})
}

// End notes that the lease is over, or will not be claimed. The shard is not claimed again while last runs.
func (s *Shard) End(last func()) {
	s.update(func() { s.ended, s.ending = true, true })
	last()
	s.update(func() { s.ending = false })
}

// Held reports whether the lease is claimed and not yet over.
func (s *Shard) Held() bool { return read(s, func() bool { return s.epoch > 0 && !s.ended }) }

// Claimed stays true after End.
func (s *Shard) Claimed() bool { return read(s, func() bool { return s.epoch > 0 }) }

// Progress is for a shard that is claimed.
func (s *Shard) Progress() ledger.Progress { return s.delivery.Progress() }

// Follow takes in what the plan says of the shard.
func (s *Shard) Follow(planned model.StreamPlan) {
	s.update(func() { s.closed, s.awaited = planned.Closed[s.Key.ShardID], planned.Awaited })
}

// Hints returns what the plan and the catalog have to tell the reader.
func (s *Shard) Hints() source.Hints {
	retention := position.RetentionOf(s.Entry.Stream())
	return read(s, func() source.Hints { return source.Hints{Retention: retention, Closed: s.closed} })
}

// Awaited returns a stop position that another client waits for; zero for none.
func (s *Shard) Awaited() time.Time { return read(s, func() time.Time { return s.awaited }) }

// Fetched notes a page.
func (s *Shard) Fetched(page *source.Page) {
	s.update(func() {
		s.lag, s.lastFetch, s.cause = page.Lag, time.Now(), Cause{Err: page.NoProgress}
		s.meter.Add(page.Bytes)
		s.noteRecords(page)
		if page.NoProgress == nil {
			s.excusedUntil = model.Later(page.NextDue, s.lastFetch).Add(slack)
		}
		if page.CaughtUp {
			s.caughtUp++
		}
	})
}

// SetOffering says whether a page is waiting for the handler.
func (s *Shard) SetOffering(offering bool) { s.update(func() { s.offering = offering }) }

// Saved notes a write to the lease.
func (s *Shard) Saved(p model.Lease) {
	s.update(func() {
		if p.Checkpoint != s.stored.Checkpoint {
			s.checkpoints++
		}
		s.stored = p
	})
}

// Stored returns what the lease holds.
func (s *Shard) Stored() model.Lease { return read(s, func() model.Lease { return s.stored }) }

// Failed notes one of the library's own errors.
func (s *Shard) Failed(err error) { s.SetCause(Cause{Err: err, Reason: health.ReasonOf(err)}) }

// SetCause says what the shard is waiting for.
func (s *Shard) SetCause(cause Cause) { s.update(func() { s.cause = cause }) }

// ExcuseUntil is for a wait that is as it should be, such as for another owner's drain.
func (s *Shard) ExcuseUntil(t time.Time) { s.update(func() { s.excusedUntil = t }) }

// Attempted notes the outcome of an attempt to claim or release the lease.
func (s *Shard) Attempted(err error) {
	s.update(func() {
		if err != nil {
			s.cause = Cause{Err: err, Reason: health.ReasonOf(err)}
		}
		if err == nil || awscall.KindOf(err) == awscall.Throttled { // another client would be throttled too
			s.blockedSince = time.Time{}
		} else if s.blockedSince.IsZero() {
			s.blockedSince = time.Now()
		}
	})
}

// BlockedFor returns how long the claim or the release has been failing.
func (s *Shard) BlockedFor() time.Duration {
	if since := read(s, func() time.Time { return s.blockedSince }); !since.IsZero() {
		return time.Since(since)
	}
	return 0
}

// MeasureLoad updates Load, if that is due.
func (s *Shard) MeasureLoad() { s.update(func() { s.meter.Measure(time.Now()) }) }

// Load is in bytes a second.
func (s *Shard) Load() int64 { return read(s, s.meter.Load) }

// LastFetch is zero until Kinesis has answered.
func (s *Shard) LastFetch() time.Time { return read(s, func() time.Time { return s.lastFetch }) }

// Describe returns the shard as hooks and Status show it.
func (s *Shard) Describe() health.Subject {
	retention := s.Entry.Stream().Retention
	s.mu.Lock()
	defer s.mu.Unlock()
	shard := health.Subject{
		Stream: s.Stream.Name, StreamID: s.Key.StreamID, ShardID: s.Key.ShardID,
		LeaseEpoch: s.epoch, Lag: s.lag, LastFetch: s.lastFetch, Retention: retention,
	}
	if s.epoch == 0 {
		return shard
	}
	if oldest := s.oldestWaiting(); !oldest.IsZero() {
		shard.Lag = max(shard.Lag, s.Entry.Source.Clock().Now().Sub(oldest))
	} else if s.delivery.Progress().Outstanding || s.offering { // a call may hang on a record that has its answer
		shard.Lag += time.Since(shard.LastFetch)
	}
	return shard
}

// look is a Shard at one moment.
type look struct {
	// The counts are since the claim.
	acknowledged, calls, caughtUp, checkpoints int64
	held, idle, excused, parked                bool
	queued                                     bool // to be pulled, behind other shards
	needsMemory, takesTurns                    bool
	cause                                      Cause
	record                                     *source.Record
}

var (
	errNoMemory     = errors.New("other shards' records hold all of WithMaxBufferedBytes, and their handlers have not returned")
	errReleasedHook = errors.New("the Released hook has not returned")
)

func (s *Shard) look(now time.Time) look {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := delivery.Condition{Idle: true}
	if s.epoch > 0 {
		c = s.delivery.Condition()
	}
	l := look{acknowledged: c.Acknowledged, calls: c.Calls, caughtUp: s.caughtUp, checkpoints: s.checkpoints, idle: c.Idle, cause: s.cause}
	l.held, l.parked = s.epoch > 0 && !s.ended && s.blockedSince.IsZero(), s.stillParked(now) != nil
	switch {
	case s.ending:
		l.cause.Err = errReleasedHook
	case s.ended || !s.blockedSince.IsZero():
	case c.Cause != nil:
		if l.cause, l.record, l.queued = (Cause{Err: c.Cause}), c.Record, c.Queued; c.Retrying {
			l.cause.Reason = health.Retried
		}
	case c.Excused, c.Idle && now.Before(s.excusedUntil):
		l.excused = true
	case s.Budget.Waiting():
		l.needsMemory = true
		l.cause = Cause{Err: errNoMemory}
	}
	l.takesTurns = s.Budget.TakesTurns()
	return l
}

// advancedSince reports whether the shard has advanced, or been found caught up.
func (l look) advancedSince(before look) bool {
	return l.acknowledged > before.acknowledged || l.checkpoints > before.checkpoints || l.idle && l.caughtUp > before.caughtUp
}
