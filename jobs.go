package kinlease

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/backoff"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

// This file finds out which jobs a client cannot do, and when it can again: reading a stream, claiming, and listing.

// reviewJobs tells the backoff table how reading and claiming have gone.
func (s *shardSet) reviewJobs() {
	now := time.Now()
	reading := map[string]bool{}
	var claimsFail, claimed bool
	for _, shard := range s.running {
		phase := shard.run.current()
		if !phase.claimed() {
			claimsFail = claimsFail || phase.blockedFor() >= s.row.MaxAge
			continue
		}
		claimed = claimed || !shard.countedClaim
		shard.countedClaim = true
		if now.Sub(phase.lease.scanner.current().lastAt) < s.row.MaxAge {
			reading[shard.run.stream.Name] = true
		}
	}
	s.backoffs.NoteJob(backoff.Claiming, claimsFail, claimed, now)
	for _, name := range s.streams.Names() {
		readsFail := s.consumer.events.problems.ReadsFailingFor(name) >= s.row.MaxAge
		s.backoffs.NoteJob(backoff.Job(name), readsFail, reading[name], now)
	}
}

// forgetRemoved drops what is kept for those of the streams that have been removed.
func (s *shardSet) forgetRemoved(streams []string) {
	for _, stream := range streams {
		name := model.StreamName(stream)
		if !s.streams.Reads(name) {
			s.backoffs.ForgetJob(backoff.Job(name))
		}
	}
	maps.DeleteFunc(s.probes, func(name string, p probe) bool { return p.done.Ended() && s.streams.Find(name) == nil })
}

type probe struct {
	began time.Time
	done  syncx.Done
}

// probe keeps trying a stream that this client could not read, once it has no shard left whose reader would find out.
func (s *shardSet) probe(ctx context.Context, name string, planned model.StreamPlan) {
	entry := s.streams.Find(name)
	last, probed := s.probes[name]
	if entry == nil || probed && (!last.done.Ended() || time.Since(last.began) < s.member.config.probeEvery()) {
		return
	}
	for _, shard := range s.running {
		if shard.run.entry == entry && shard.run.current().claimed() {
			return
		}
	}
	for shardID := range planned.Shards { // any one, and not always the same
		done := syncx.Go(func() {
			err := entry.Source.Probe(ctx, shardID)
			if ctx.Err() == nil {
				s.consumer.events.problems.Observe(health.Subject{Stream: name}, health.Reading, err)
			}
		})
		s.probes[name] = probe{began: time.Now(), done: done}
		return
	}
}

// listProbeFor bounds the calls for a stream that nobody may be reading any more.
const listProbeFor = time.Hour

// listProbe keeps trying the streams that a client could not list when it resigned, so
// that the next leaders know whether that client would do better than they.
type listProbe struct {
	stop    context.CancelFunc
	stopped syncx.Done

	mu      sync.Mutex
	failing map[string]*catalog.Entry
}

func startListProbe(ctx context.Context, failing map[string]*catalog.Entry, period time.Duration) *listProbe {
	p := &listProbe{failing: maps.Clone(failing)}
	ctx, p.stop = context.WithTimeout(ctx, listProbeFor)
	p.stopped = syncx.Go(func() {
		for len(failing) > 0 && retry.Sleep(ctx, period) == nil {
			maps.DeleteFunc(failing, func(_ string, entry *catalog.Entry) bool {
				err := entry.TryListing(ctx)
				return err == nil || awscall.KindOf(err) == awscall.Missing
			})
			p.set(maps.Clone(failing))
		}
		p.set(nil)
	})
	return p
}

func (p *listProbe) set(failing map[string]*catalog.Entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failing = failing
}

// streams returns those that still cannot be listed. A nil listProbe has none.
func (p *listProbe) streams() []string {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.failing))
}

func (p *listProbe) close() {
	if p != nil {
		p.stop()
		<-p.stopped
	}
}
