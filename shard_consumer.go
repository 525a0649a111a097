package kinlease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
)

// cancelGrace is how long a handler gets to notice that its context was cancelled.
const cancelGrace = 100 * time.Millisecond

// outcome is why a shard's goroutine ended.
type outcome int

const (
	handedOver  outcome = iota // the plan, or the end of the membership, asked for it
	interrupted                // it may be claimed again after a rest
	declined                   // as interrupted, but another client had better try
)

// shardConsumer takes one shard through one lease: claim, scan and deliver,
// drain, release. Scanning, delivering and checkpointing each have a goroutine,
// so that fetches overlap handler calls and neither a stuck handler nor a slow
// write holds up the rest.
type shardConsumer struct {
	*membership
	stream *stream
	start  time.Time // the application's start position
	key    model.LeaseKey

	// draining ends when the shard is to be given up.
	draining context.Context
	drain    context.CancelFunc

	// Set by the claim. leased is the parent of the contexts that the application gets.
	epoch    int64
	leased   context.Context
	endLease context.CancelCauseFunc
	ledger   *ledger.Ledger[*Record]

	claimed, ended     atomic.Bool
	refused, gone      atomic.Bool // the application, or Kinesis, would have no more of it
	pageWaits          atomic.Bool // for the handler to be ready
	fetchedBytes, load atomic.Int64

	mu        sync.Mutex
	lag       time.Duration
	lastFetch time.Time

	// For reading once ended is set.
	outcome    outcome
	advanced   bool
	stuckCalls []<-chan struct{}
}

func newShardConsumer(m *membership, s *stream, start time.Time, key model.LeaseKey) *shardConsumer {
	shard := &shardConsumer{membership: m, stream: s, start: start, key: key}
	shard.draining, shard.drain = context.WithCancel(m.working)
	return shard
}

func (s *shardConsumer) consume(watchers *atomic.Int64) {
	defer s.drain()
	watchers.Add(1)
	lease, ok := s.acquire(watchers)
	watchers.Add(-1)
	if !ok {
		return
	}
	s.epoch = lease.Epoch
	s.leased, s.endLease = context.WithCancelCause(s.alive)
	s.ledger = ledger.New[*Record](
		ledger.Config{Context: s.leased, Drain: s.draining, Manual: s.manual, Timeout: s.ackTimeout, TimeoutErr: ErrAckTimeout},
		ledger.Progress{Checkpoint: lease.Checkpoint, ReadUntil: lease.ReadUntil})
	s.claimed.Store(true)
	s.consumer.setHeld(s, true)
	s.log.InfoContext(s.base, "kinlease: acquired a shard", s.describe().logKeys()...)

	reason := s.hold(lease)

	s.consumer.setHeld(s, false)
	shard := s.describe()
	keys := shard.logKeys()
	if reason != nil {
		keys = append(keys, "reason", reason)
	}
	s.log.InfoContext(s.base, "kinlease: released a shard", keys...)
	s.tell(s.hooks.released, Event{Shard: shard, Err: reason})
}

// hold reads the shard until it has been released, and returns the Released event's Err.
func (s *shardConsumer) hold(lease model.Lease) error {
	delivery, saver := newDelivery(s), newCheckpointer(s, lease)
	committing, stopCommitting := context.WithCancel(s.leased)
	defer stopCommitting()
	committed := spawn(func() { saver.commitPeriodically(committing) })
	scanned := spawn(func() { s.scan(lease, delivery) })
	delivered := spawn(delivery.deliver)

	judged, drainBy, reason := s.supervise(delivery, delivered)
	// What the delivery came to counts only if it ended while the lease was whole.
	var end deliveryEnd
	if reason == nil {
		end = delivery.end
		if f := s.ledger.Unjudged(); f.Err != nil && !errors.Is(f.Err, ErrLeaseLost) && !errors.Is(f.Err, context.Canceled) {
			s.report("a record failed during a drain and is left to the next owner", s.describe(), s.about(f.Item, f.Err))
		}
	} else if errors.Is(reason, ErrDrainTimeout) {
		s.ledger.Close()
		s.drainTimedOut(fmt.Errorf("after %s; raise WithDrainTimeout, or answer records sooner", s.drainTimeout))
	}
	s.drain()
	s.endLease(cmp.Or(reason, ErrLeaseLost))
	s.awaitCalls(delivered, judged)
	<-committed

	finished := end == shardEnded && !s.ledger.Progress().Outstanding
	err := saver.release(finished, drainBy)
	s.advanced = s.ledger.Close().Records > 0
	<-scanned
	if finished || end == stopReached || s.gone.Load() {
		s.leasesChanged()
	}
	if end == notAcquired {
		s.outcome = declined
	} else if end != drained || s.refused.Load() || s.gone.Load() {
		s.outcome = interrupted
	}

	switch {
	case err == nil && finished:
		return ErrShardEnded
	case reason != nil:
		return reason
	case errors.Is(err, model.ErrFenced), s.lapsed.Load() != nil, s.refused.Load():
		return ErrLeaseLost
	case err != nil:
		s.drainTimedOut(fmt.Errorf("its last checkpoint could not be stored: %w", err))
		return ErrDrainTimeout
	}
	return nil
}

// supervise returns when every record that will be acknowledged has been, or
// with the reason why that cannot be waited for.
func (s *shardConsumer) supervise(d *delivery, delivered <-chan struct{}) (judged <-chan struct{}, drainBy time.Time, reason error) {
	ackTimer := time.NewTimer(s.ackTimeout)
	defer ackTimer.Stop()
	var drainTimer <-chan time.Time
	draining, judge := s.draining.Done(), judge{shardConsumer: s, tolerance: s.tolerance}
	for {
		select {
		case <-s.leased.Done():
			return judged, drainBy, ErrLeaseLost
		case <-drainTimer:
			return judged, drainBy, ErrDrainTimeout
		case <-draining:
			draining, drainTimer, drainBy = nil, time.After(s.drainTimeout), time.Now().Add(s.drainTimeout)
		case <-delivered:
			delivered = nil
		case <-judged:
			judged = nil
		case <-ackTimer.C:
			ackTimer.Reset(s.ledger.Expire(s.now()))
		case <-s.ledger.Changed():
		}
		if _, failed := s.ledger.NextFailure(); failed && judged == nil {
			judged = spawn(judge.decideAll)
		}
		if delivered == nil && judged == nil && s.leased.Err() == nil && (d.end == notFlushed || s.ledger.Settled()) {
			if drainBy.IsZero() {
				drainBy = time.Now().Add(s.drainTimeout)
			}
			return nil, drainBy, nil
		}
	}
}

// awaitCalls gives the application's calls a moment to return. The shard is not
// claimed again while any that does not is still running.
func (s *shardConsumer) awaitCalls(calls ...<-chan struct{}) {
	grace, cancel := context.WithTimeout(context.Background(), cancelGrace)
	defer cancel()
	for _, ended := range calls {
		if ended == nil {
			continue
		}
		select {
		case <-ended:
		case <-grace.Done():
			s.stuckCalls = append(s.stuckCalls, ended)
		}
	}
}

func (s *shardConsumer) drainTimedOut(detail error) {
	err := fmt.Errorf("%w on %s of stream %q, whose next owner will repeat records: %w", ErrDrainTimeout, s.key.ShardID, s.stream.Name, detail)
	if s.leaving.Err() != nil {
		s.fail(err)
	} else {
		s.report("a drain timed out", s.describe(), err)
	}
}

// scan fetches pages, one ahead of the handler.
func (s *shardConsumer) scan(lease model.Lease, d *delivery) {
	ctx := s.draining
	select {
	case <-d.accepted:
	case <-ctx.Done():
		return
	}
	reader := s.newReader(lease)
	defer reader.Close()
	var perRecord atomic.Int64
	for {
		page, err := reader.Next(ctx, source.Hints{PerRecord: time.Duration(perRecord.Load()), Retention: s.stream.identity().Retention})
		if err != nil && ctx.Err() != nil {
			return
		}
		if errors.Is(err, source.ErrGone) || err != nil && !s.readFailed(ctx, err) {
			s.gone.Store(true)
			close(d.pages)
			return
		} else if err != nil {
			continue
		}
		s.fetched(page)
		last := page.Ended || page.Stopped
		s.pageWaits.Store(true)
		select {
		case d.pages <- &timedPage{Page: page, perRecord: &perRecord}:
			s.pageWaits.Store(false)
		case <-ctx.Done():
			s.pageWaits.Store(false)
			page.Done()
			return
		}
		if last {
			return
		}
	}
}

// readFailed acts on an error from Next. It reports false if the stream was recreated.
func (s *shardConsumer) readFailed(ctx context.Context, err error) bool {
	if errors.Is(err, source.ErrPaused) { // a pause is no outage
		s.stream.reading.forget()
		s.health.reading.forget()
		_ = s.consumer.pause.Wait(ctx)
		return true
	}
	if gap, ok := errors.AsType[*source.GapError](err); ok {
		s.report("records may have expired unread", s.describe(), fmt.Errorf(
			"%w: %s of stream %q was last read up to %s, beyond its retention of %s; it goes on from its oldest record",
			ErrPossibleGap, s.key.ShardID, s.stream.Name, gap.Since.UTC().Format(time.RFC3339), s.stream.identity().Retention))
		return true
	}
	recheck, ok := errors.AsType[*source.RecheckError](err)
	if !ok || recheck.Rejected {
		s.observeRead(s.stream, s.describe(), err)
	}
	for since, backoff := time.Now(), retry.UntilAnswered(); ok; {
		if err = s.stream.describe(ctx, since); err == nil {
			return s.stream.identity().ID() == s.key.StreamID
		} else if !recheck.Rejected || ctx.Err() != nil {
			break
		}
		s.observeRead(s.stream, s.describe(), err)
		ok = retry.Sleep(ctx, backoff.Next()) == nil
	}
	return true
}

func (s *shardConsumer) newReader(lease model.Lease) source.Reader {
	spec := source.ReadSpec{
		ShardID: s.key.ShardID, Checkpoint: lease.Checkpoint, ReadUntil: lease.ReadUntil,
		Start: s.start, Stop: s.stopAt, Unpack: s.unpack, Budget: s.consumer.budget, Pause: &s.consumer.pause,
	}
	if lease.HasStart {
		spec.Start = lease.Start
	}
	if !s.batched { // a batch's cost says little about a record's
		spec.Handlers = s.keyConcurrency
	}
	return s.stream.Open(spec)
}

func (s *shardConsumer) fetched(page *source.Page) {
	s.observeRead(s.stream, Shard{}, nil)
	s.fetchedBytes.Add(int64(page.Bytes))
	s.mu.Lock()
	s.lag, s.lastFetch = page.Lag, time.Now()
	s.mu.Unlock()
	if len(s.hooks.fetched) > 0 {
		s.tell(s.hooks.fetched, Event{Shard: s.describe(), Records: page.Count, Bytes: page.Bytes})
	}
}

func (s *shardConsumer) describe() Shard {
	shard := Shard{Stream: s.stream.Name, StreamID: s.key.StreamID, ShardID: s.key.ShardID}
	if !s.claimed.Load() {
		return shard
	}
	s.mu.Lock()
	shard.LeaseEpoch, shard.Lag, shard.LastFetch = s.epoch, s.lag, s.lastFetch
	s.mu.Unlock()
	if progress := s.ledger.Progress(); !progress.OldestArrival.IsZero() {
		shard.Lag = max(shard.Lag, s.stream.Clock().Now().Sub(progress.OldestArrival))
	} else if progress.Outstanding || s.pageWaits.Load() { // a call may hang on a record that has its answer
		shard.Lag += time.Since(shard.LastFetch)
	}
	return shard
}
