package kinlease

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/source"
)

// Status is a snapshot of one Consumer.
type Status struct {
	// Joined says that the Consumer is a live member of its fleet, whether or not
	// it holds shards. Use it as the readiness probe.
	Joined, Leader, Stopping bool
	// Shards are those held, sorted by stream and id.
	Shards []Shard
	// BufferedBytes is the part of [WithMaxBufferedBytes] in use.
	BufferedBytes int64
}

// Shard describes a shard that a Consumer holds.
type Shard struct {
	Stream, StreamID, ShardID string
	LeaseEpoch                int64
	// Lag is the age of the oldest unacknowledged record, so it grows while a
	// handler is stuck. With none, it is how far the last reply was from the tip.
	Lag time.Duration
	// LastFetch is when Kinesis last answered; zero until it has.
	LastFetch time.Time
}

// Status does no I/O, and may be called at any time from any goroutine.
func (c *Consumer) Status() Status {
	c.mu.Lock()
	status := Status{Stopping: c.shutdownAsked || c.life != nil && c.life.leaving.Err() != nil, BufferedBytes: c.budget.Used()}
	c.mu.Unlock()

	member, held := c.board.read()
	status.Joined = member != nil && member.trusted()
	status.Leader = status.Joined && member.leading.Load()
	for _, shard := range held {
		status.Shards = append(status.Shards, Shard(shard.describe()))
	}
	slices.SortFunc(status.Shards, func(a, b Shard) int {
		return cmp.Or(cmp.Compare(a.StreamID, b.StreamID), cmp.Compare(a.ShardID, b.ShardID))
	})
	return status
}

// statusBoard is where a run shows Status its membership and the shards that it holds.
type statusBoard struct {
	mu     sync.Mutex
	member *membership
	held   map[*shardStatus]bool
}

func (b *statusBoard) read() (*membership, []*shardStatus) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.member, slices.Collect(maps.Keys(b.held))
}

// setMember is called while no shard is held.
func (b *statusBoard) setMember(m *membership) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.member, b.held = m, map[*shardStatus]bool{}
}

func (b *statusBoard) add(shard *shardStatus) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held[shard] = true
}

func (b *statusBoard) remove(shard *shardStatus) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.held, shard)
}

// shardStatus is what any goroutine may know of a shard that has a goroutine.
type shardStatus struct {
	key    model.LeaseKey
	stream model.Stream // as planned
	entry  *catalog.Entry

	mu        sync.Mutex
	epoch     int64                  // 0 until the lease is claimed
	progress  func() ledger.Progress // set with epoch
	meter     plan.LoadMeter
	lag       time.Duration // of the last page
	lastFetch time.Time
	offering  bool // a page waits for the handler
}

// String is for errors.
func (s *shardStatus) String() string {
	return fmt.Sprintf("%s of stream %q", s.key.ShardID, s.stream.Name)
}

func (s *shardStatus) begin(lease model.Lease, progress func() ledger.Progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.epoch, s.progress, s.meter = lease.Epoch, progress, plan.NewLoadMeter(lease.Load, time.Now())
}

func (s *shardStatus) claimed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.epoch > 0
}

func (s *shardStatus) fetched(page *source.Page) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lag, s.lastFetch = page.Lag, time.Now()
	s.meter.Add(page.Bytes)
}

func (s *shardStatus) setOffering(offering bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offering = offering
}

func (s *shardStatus) measureLoad() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.meter.Measure(time.Now())
}

func (s *shardStatus) load() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.meter.Load()
}

func (s *shardStatus) describe() health.Subject {
	s.mu.Lock()
	defer s.mu.Unlock()
	shard := health.Subject{
		Stream: s.stream.Name, StreamID: s.key.StreamID, ShardID: s.key.ShardID,
		LeaseEpoch: s.epoch, Lag: s.lag, LastFetch: s.lastFetch,
	}
	if s.epoch == 0 {
		return shard
	}
	if progress := s.progress(); !progress.OldestArrival.IsZero() {
		shard.Lag = max(shard.Lag, s.entry.Source.Clock().Now().Sub(progress.OldestArrival))
	} else if progress.Outstanding || s.offering { // a call may hang on a record that has its answer
		shard.Lag += time.Since(shard.LastFetch)
	}
	return shard
}
