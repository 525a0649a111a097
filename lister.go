package kinlease

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
)

const (
	// describeEvery is how stale the leader lets a stream's retention and identity get.
	describeEvery = time.Minute
	// Shards that no listing shows are asked after this many at once, and in one refresh.
	parallelProbes, maxProbes = 16, 256
)

// lister refreshes one stream's shards for the leader, on the shard-check
// period. It has a goroutine of its own so that a silent Kinesis delays neither
// evictions nor other streams.
type lister struct {
	stream *stream
	close  func()

	// suspectSince is set while listings may be of a new stream of the same name.
	suspectSince time.Time

	mu       sync.Mutex
	current  listing
	suspects []string // shards that the tables name and no listing has
	doubted  time.Time
}

// listing is all that has been seen of a stream's shards. Its maps never change.
type listing struct {
	stream   model.Stream
	listed   map[string]model.Shard // nil until the first listing
	missing  map[string]bool        // unlisted, and Kinesis says they do not exist
	version  int
	now      time.Time // by Kinesis's clock
	answered time.Time
}

func startLister(ctx context.Context, s *stream, changed bell) *lister {
	l := &lister{stream: s, current: listing{answered: time.Now()}}
	ctx, cancel := context.WithCancel(ctx)
	ended := spawn(func() {
		ticker := time.NewTicker(s.run.checkEvery)
		defer ticker.Stop()
		for ctx.Err() == nil {
			if err := l.refresh(ctx, changed); ctx.Err() == nil {
				s.run.observe(&s.run.health.listing, Shard{Stream: s.Name}, err)
			}
			select {
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
	})
	l.close = func() { cancel(); <-ended }
	return l
}

func (l *lister) latest() listing {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current
}

func (l *lister) suspect(shardIDs []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.suspects = shardIDs
}

// doubt has the stream described again.
func (l *lister) doubt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.doubted = time.Now()
}

func (l *lister) refresh(ctx context.Context, changed bell) error {
	last := l.latest()
	next, err := l.list(ctx, last)
	switch {
	case awscall.KindOf(err) == awscall.Missing: // no other client would see more
		next, l.suspectSince = last, time.Now()
	case err != nil:
		return err
	case next.stream.ID() != last.stream.ID() || next.stream.Retention != last.stream.Retention ||
		!maps.Equal(next.missing, last.missing) || !maps.EqualFunc(next.listed, last.listed, sameLineage):
		next.version++
		defer changed.ring()
	}
	next.answered = time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current = next
	return err
}

func sameLineage(a, b model.Shard) bool { return slices.Equal(a.Parents, b.Parents) }

func (l *lister) list(ctx context.Context, last listing) (listing, error) {
	if err := l.identify(ctx); err != nil {
		return listing{}, err
	}
	next := listing{stream: l.stream.identity(), version: last.version, missing: map[string]bool{}}
	shards, err := l.stream.List(ctx)
	if err != nil {
		return listing{}, err
	}
	if next.stream.ID() != last.stream.ID() {
		last = listing{}
	}
	next.listed, next.now = make(map[string]model.Shard, len(shards)), l.stream.Clock().Now()
	for _, shard := range shards {
		seen, ok := last.listed[shard.ID]
		if ok && seen.FirstSequence != shard.FirstSequence && l.suspectSince.IsZero() {
			l.suspectSince = time.Now()
			return l.list(ctx, last)
		}
		if len(seen.Parents) > len(shard.Parents) {
			shard.Parents = seen.Parents
		}
		next.listed[shard.ID] = shard
	}
	l.suspectSince = time.Time{}
	l.accountForUnlisted(ctx, last, &next)
	return next, nil
}

// identify describes the stream when that is due. The account's quota may be
// used up, so a failure stops the listing only if its identity is in question.
func (l *lister) identify(ctx context.Context) error {
	if !l.suspectSince.IsZero() || l.stream.identity().ARN == "" {
		return l.stream.describe(ctx, l.suspectSince)
	}
	l.mu.Lock()
	since := l.doubted
	l.mu.Unlock()
	if stale := time.Now().Add(-describeEvery); since.Before(stale) {
		since = stale
	}
	ctx, cancel := context.WithTimeout(ctx, max(l.stream.run.checkEvery, time.Second))
	defer cancel()
	err := l.stream.describe(ctx, since)
	if awscall.KindOf(err) == awscall.Missing || errors.Is(err, model.ErrIncompatible) {
		return err
	} else if err != nil && ctx.Err() == nil && awscall.KindOf(err) != awscall.Throttled {
		l.stream.run.report(retrying, Shard{Stream: l.stream.Name}, err)
	}
	return nil
}

// accountForUnlisted asks Kinesis about each shard that is known of but was not
// listed. One that was listed before stays so until it is proved missing.
func (l *lister) accountForUnlisted(ctx context.Context, last listing, next *listing) {
	unlisted := map[string]bool{}
	note := func(shardIDs ...string) {
		for _, id := range shardIDs {
			if _, listed := next.listed[id]; !listed {
				unlisted[id] = true
			}
		}
	}
	for _, shard := range next.listed {
		note(shard.Parents...)
	}
	for id, shard := range last.listed {
		note(id)
		note(shard.Parents...)
	}
	l.mu.Lock()
	note(l.suspects...)
	l.mu.Unlock()

	var ask []string
	for id := range unlisted {
		if last.missing[id] {
			next.missing[id] = true
		} else if len(ask) < maxProbes {
			ask = append(ask, id)
		}
	}
	for batch := range slices.Chunk(ask, parallelProbes) {
		exists, errs := make([]bool, len(batch)), make([]error, len(batch))
		var probes sync.WaitGroup
		for i, id := range batch {
			probes.Go(func() { exists[i], errs[i] = l.stream.Exists(ctx, id) })
		}
		probes.Wait()
		for i, id := range batch {
			if !exists[i] && errs[i] == nil {
				next.missing[id] = true
			}
		}
		if err := cmp.Or(errs...); err != nil {
			if ctx.Err() == nil {
				l.stream.run.report(retrying, Shard{Stream: l.stream.Name}, err)
			}
			break
		}
	}
	for id := range unlisted {
		if shard, ok := last.listed[id]; ok && !next.missing[id] {
			next.listed[id] = shard
		}
	}
}

// startExpired reports whether a shard as old as the stream has never been read,
// and has lost some of the time since its start position.
func (l listing) startExpired(lease model.Lease) bool {
	start, horizon := l.stream.Start, l.now.Add(-l.stream.Retention)
	if lease.HasStart {
		start = lease.Start
	}
	return lease.Checkpoint.IsZero() && lease.ReadUntil.IsZero() &&
		!start.IsZero() && start.Before(horizon) && l.stream.Created.Before(horizon)
}
