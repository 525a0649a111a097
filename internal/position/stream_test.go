package position_test

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

// This file is a Kinesis that forgets nothing. Its figures are not the package's, so that a change to those shows.

const (
	day          = 24 * time.Hour
	lateness     = 10 * time.Second // a record's arrival time is less than this before its put
	grace        = 2 * time.Minute  // what expires so soon after a start at the oldest record is not owed
	resumeMargin = 15 * time.Minute
)

type record struct {
	model.Checkpoint
	// age is the latest arrival time up to this record. A shard is trimmed from its beginning, by age.
	age time.Time

	delivered bool // since the last reset, or left behind by it
	reported  bool
	forgiven  bool // a documented limit lets it expire unreported
}

type shard struct {
	id             string
	parents        []*shard
	opened, closed time.Time
	records        []*record

	// start is the arrival time from which the table is owed records.
	start time.Time
	// stored is how many records the table's position covers, and inSink how many the sink's does.
	stored, inSink int
	// known is a time before which the tables have been told that nothing is owed.
	known time.Time
	// idleUntil is the part of known that an empty reply has proved.
	idleUntil time.Time
	// cutAt is the latest stop position at which reading has met a record.
	cutAt time.Time
}

func (s *shard) isOpen() bool { return s.closed.IsZero() }

// checkpointAt returns the checkpoint that covers so many records.
func (s *shard) checkpointAt(count int) model.Checkpoint {
	if count == 0 {
		return model.Checkpoint{}
	}
	return s.records[count-1].Checkpoint
}

// covered counts the records up to a checkpoint.
func (s *shard) covered(checkpoint model.Checkpoint) int {
	return 1 + slices.IndexFunc(s.records, func(r *record) bool { return r.Sequence == checkpoint.Sequence })
}

func (s *shard) descendsFrom(ancestor *shard) bool {
	return slices.ContainsFunc(s.parents, func(p *shard) bool { return p == ancestor || p.descendsFrom(ancestor) })
}

type stream struct {
	created, now time.Time
	retention    time.Duration
	trimmed      time.Time // what is older is gone
	shards       []*shard  // parents first
	sequence     int
}

func (k *stream) wait(d time.Duration) {
	k.now = k.now.Add(d)
	k.trimmed = model.Later(k.trimmed, k.now.Add(-k.retention))
}

func (k *stream) setRetention(period time.Duration) {
	k.retention = period
	k.wait(0)
}

func (k *stream) put(s *shard, late time.Duration) {
	k.sequence++
	arrival := model.Later(k.now.Add(-late), s.opened)
	r := &record{age: arrival}
	r.Checkpoint = model.Checkpoint{Sequence: strconv.Itoa(k.sequence), Arrival: arrival}
	if len(s.records) > 0 {
		r.age = model.Later(arrival, s.records[len(s.records)-1].age)
	}
	s.records = append(s.records, r)
}

// open adds a shard, and closes its parents.
func (k *stream) open(parents ...*shard) {
	for _, parent := range parents {
		parent.closed = k.now
	}
	k.shards = append(k.shards, &shard{id: fmt.Sprint("shard-", len(k.shards)), parents: parents, opened: k.now})
}

func (k *stream) isGone(r *record) bool { return r.age.Before(k.trimmed) }

func (k *stream) isListed(s *shard) bool { return s.isOpen() || !s.closed.Before(k.trimmed) }

func (k *stream) where(keep func(*shard) bool) []*shard {
	return slices.DeleteFunc(slices.Clone(k.shards), func(s *shard) bool { return !keep(s) })
}

func (k *stream) listing() map[string]model.Shard {
	listing := map[string]model.Shard{}
	for _, s := range k.where(k.isListed) {
		listed := model.Shard{ID: s.id}
		for _, parent := range s.parents {
			listed.Parents = append(listed.Parents, parent.id)
		}
		listing[s.id] = listed
	}
	return listing
}

// seek returns the index of the first record that is retained, follows a checkpoint, and is not before a time.
func (k *stream) seek(s *shard, after model.Checkpoint, from time.Time) int {
	i := s.covered(after)
	for i < len(s.records) && (k.isGone(s.records[i]) || s.records[i].Arrival.Before(from)) {
		i++
	}
	return i
}

// hasWitness reports whether a shard retains its checkpoint's record or, without one, a record of a time or before.
func (k *stream) hasWitness(s *shard, checkpoint model.Checkpoint, since time.Time) bool {
	oldest := k.seek(s, model.Checkpoint{}, time.Time{})
	if !checkpoint.IsZero() {
		return oldest < s.covered(checkpoint)
	}
	return oldest < len(s.records) && !s.records[oldest].Arrival.After(since)
}
