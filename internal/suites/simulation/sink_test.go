package simulation

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/kinlease/kinlease"
)

// sink is a database that stores each shard's position with its records, and fences by epoch.
type sink struct {
	mu   sync.Mutex
	rows map[shardName]sinkRow
}

type sinkRow struct {
	epoch    int64
	position kinlease.Checkpoint
	last     int // the id of the record at position
}

var errFenced = errors.New("a later owner has written to the sink")

// locate is the function of WithSinkCheckpoints.
func (c *client) locate(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
	c.work(min(c.callTime, 200*ms))
	w := c.world
	w.sink.mu.Lock()
	defer w.sink.mu.Unlock()
	name := w.nameOf(e.StreamID, e.ShardID)
	row := w.sink.rows[name]
	switch {
	case e.LeaseEpoch == 0:
	case w.isDead(c.name), e.LeaseEpoch < row.epoch:
		return kinlease.Checkpoint{}, errFenced
	default:
		row.epoch = e.LeaseEpoch
		w.sink.rows[name] = row
		c.note(event{kind: located, shard: name, epoch: e.LeaseEpoch})
	}
	return row.position, nil
}

// store trusts the library: it does not drop a record that it has already.
func (c *client) store(records []*kinlease.Record) error {
	w, last := c.world, records[len(records)-1]
	w.sink.mu.Lock()
	defer w.sink.mu.Unlock()
	name := w.nameOf(last.StreamID, last.ShardID)
	if w.isDead(c.name) || w.sink.rows[name].epoch != last.LeaseEpoch {
		return kinlease.ErrLeaseLost
	}
	w.sink.rows[name] = sinkRow{last.LeaseEpoch, last.Checkpoint(), idOf(last)}
	c.noteAbout(stored, nil, records...)
	return nil
}

// restoreSink takes a backup. Later it takes the fleet down, puts the backup back, and starts another.
func restoreSink(w *world, _ *client, lasts time.Duration) {
	w.sink.mu.Lock()
	backup := maps.Clone(w.sink.rows)
	w.sink.mu.Unlock()
	w.after(lasts, func() {
		synctest.Wait()
		for _, c := range w.clients {
			if !c.ended.Load() && !w.isDead(c.name) {
				crash(w, c, 0)
			}
		}
		e := event{kind: restored}
		for _, row := range backup {
			if !row.position.IsZero() {
				e.kept = append(e.kept, row.last)
			}
		}
		w.sink.mu.Lock()
		w.sink.rows = backup
		w.add(e)
		w.sink.mu.Unlock()
		w.join()
	})
}

// checkStored requires each record to reach the sink exactly once, in order.
func (c *checker) checkStored(e *event) {
	s := c.shards[e.shard]
	for _, id := range e.ids {
		r := c.record(id)
		if r == nil || r.shard != e.shard {
			continue // the call has been blamed
		}
		if r.index < s.inSink {
			c.blame("repeat", e.shard, "the sink was given record %d again", r.id)
		} else if i := slices.IndexFunc(s.records[s.inSink:r.index], func(r *fate) bool { return !c.isGone(r) }); i >= 0 {
			c.blame("unreported loss", e.shard, "the sink was given record %d without %d", r.id, s.records[s.inSink+i].id)
		}
		if before := r.previous; before != nil && before.lostBySink && !c.isGone(before) {
			c.blame("key order", e.shard, "the sink was given record %d, and has lost %d", r.id, before.id)
		}
		r.lostBySink, r.inSink, s.inSink = false, true, r.index+1
		c.counts["records stored in a sink"]++
	}
}

// noteLocated makes the sink's position the start of a lease. What the sink has needs no acknowledgement.
func (c *checker) noteLocated(e *event) {
	s := c.shards[e.shard]
	for _, r := range s.records[:s.inSink] {
		r.acked = r.acked || r.inSink
	}
	if t := s.tenures[e.epoch]; t != nil {
		t.from = s.inSink
	}
	switch {
	case s.inSink < s.stored:
		c.counts["sinks behind the lease table"]++
	case s.inSink > s.stored:
		c.counts["sinks ahead of the lease table"]++
	}
}

func (c *checker) noteRestored(e *event) {
	for _, s := range c.shards {
		s.inSink, s.watch.settled, s.watch.waitingSince = 0, 0, c.now
	}
	for _, id := range e.kept {
		c.shards[c.records[id].shard].inSink = c.records[id].index + 1
	}
	for _, s := range c.shards {
		for _, r := range s.records[:s.inSink] { // a backup may be later than the last restore
			r.inSink, r.lostBySink = r.inSink || r.lostBySink, false
		}
		for _, r := range s.records[s.inSink:] {
			if r.inSink {
				r.inSink, r.lostBySink, r.tenure, r.gapReported = false, true, nil, false
			}
		}
	}
	clear(c.lastGiven) // the application now has what the backup has, whatever it was given since
	for _, r := range c.records {
		if r.inSink {
			c.lastGiven[r.key] = r
		}
	}
	c.sinkRestored = true
}
