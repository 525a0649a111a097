package operate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/lineage"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// tailPolling takes one of a shard's five calls a second, once it has caught up.
var tailPolling = source.Config{Interval: time.Second, Rescan: true, MaxRecords: 10_000}

// Tail says what Stream.Tail reads.
type Tail struct {
	From   When
	Shards []string // none for all, those made later too; one if From is a record
	// NoFollow ends the reading at the moment it began.
	NoFollow bool
	// Visit gets one page at a time, a parent's before its children's. An error ends the reading.
	Visit func(shardID string, page *source.Page) error
}

type tailEvent struct {
	shardID string
	page    *source.Page
	err     error
}

// Tail reads the stream without any table.
func (s *Stream) Tail(ctx context.Context, t Tail) error {
	if err := s.relist(ctx); err != nil {
		return err
	}
	chosen, err := s.choose(t.Shards)
	if err != nil {
		return err
	}
	from := source.ReadSpec{Unpack: true, Budget: s.budget.Account()}
	if from.Start, err = t.From.resolve(s); err != nil {
		return err
	}
	if t.From.IsRecord() {
		record, err := s.locate(ctx, chosen[0], t.From.record)
		if err != nil {
			return err
		}
		if from.Checkpoint = record.Checkpoint; !t.From.after {
			from.Checkpoint = justBefore(record.Checkpoint)
		}
	}
	if t.NoFollow {
		_, from.Stop = s.Clock().At(time.Now())
		from.Stop = s.Traits().RoundUp(from.Stop)
	}

	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events, relist := make(chan tailEvent), time.NewTicker(time.Second)
	defer relist.Stop()
	started, ended, running := map[string]bool{}, map[string]bool{}, 0
	startReadable := func() (whole bool) {
		known := s.lineage(func(shard model.Shard) bool {
			return ended[shard.ID] || len(t.Shards) > 0 && !slices.Contains(chosen, shard.ID)
		})
		for _, id := range lineage.Readable(known) {
			if !started[id] {
				shard := from
				shard.ShardID, started[id] = id, true
				running++
				hints := source.Hints{Closed: s.shards[id].ClosedByListing()}
				readers.Go(func() { s.tailShard(ctx, shard, hints, events) })
			}
		}
		return len(t.Shards) > 0 || lineage.Whole(known)
	}
	for whole := startReadable(); running > 0 || !whole; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-relist.C:
			if !whole { // a shard has ended, and its children have not been listed
				if err := s.relist(ctx); err != nil {
					return err
				}
				whole = startReadable()
			}
		case e := <-events:
			if e.err != nil {
				return e.err
			}
			err := t.Visit(e.shardID, e.page)
			if e.page.Done(); err != nil {
				return err
			}
			if e.page.Ended || e.page.Stopped {
				ended[e.shardID] = e.page.Ended
				running--
				whole = startReadable()
			}
		}
	}
	if s.closed && !t.NoFollow && len(t.Shards) == 0 {
		return fmt.Errorf("stream %q has been turned off, and is printed to its end", s.StreamRef)
	}
	return nil
}

// relist also finds out whether a stream that lingers has been turned off, since its last shards get no children.
func (s *Stream) relist(ctx context.Context) error {
	if s.Traits().Lingers {
		return s.refresh(ctx, s.identity)
	}
	return s.list(ctx)
}

func (s *Stream) tailShard(ctx context.Context, shard source.ReadSpec, hints source.Hints, events chan<- tailEvent) {
	polling := tailPolling
	quiet := s.newQuietRun()
	stopsWhenQuiet := quiet.guessing && !shard.Stop.IsZero() // an idle shard would never prove the stop
	if stopsWhenQuiet {
		polling = peeking(polling.MaxRecords)
	}
	reader := s.WithConfig(polling).Open(shard)
	defer reader.Close()
	for last := false; !last; {
		e := tailEvent{shardID: shard.ShardID}
		e.page, e.err = nextPage(ctx, reader, hints)
		if e.err == nil && stopsWhenQuiet && quiet.endsWith(e.page) {
			e.page.Stopped = true
		}
		if errors.Is(e.err, source.ErrGone) || awscall.KindOf(e.err) == awscall.Missing {
			e.err = fmt.Errorf("%s has expired, or its stream was deleted: %w", shard.ShardID, e.err)
		}
		last = e.err != nil || e.page.Ended || e.page.Stopped
		select {
		case events <- e:
		case <-ctx.Done():
			return
		}
	}
}
