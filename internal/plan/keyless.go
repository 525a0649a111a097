package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/lineage"
	"github.com/kinlease/kinlease/internal/model"
)

// This file makes up for what a source may lack. See [model.Traits].

// maxDescribed keeps the descriptions to about a third of a plan's row. Beyond it, clients list for themselves.
const maxDescribed = 1200

// heir returns the client that has just finished a shard's parent, and so is watching for the next plan.
func heir(listing model.Listing, before model.StreamPlan, shardID string) string {
	parents := listing.Shards[shardID].Parents
	if !listing.Traits.RollsOver || len(parents) == 0 {
		return ""
	}
	return before.Shards[parents[0]]
}

// describeAll spares clients any listing. If there is not room for all, shards that have never been claimed come first.
func describeAll(listing model.Listing, before model.StreamPlan, readable []Candidate, d *Decision) []model.Shard {
	if listing.Shards == nil {
		d.described += len(before.Fresh)
		return before.Fresh
	}
	readable = slices.Clone(readable)
	slices.SortStableFunc(readable, func(a, b Candidate) int { return cmp.Compare(min(a.Epoch, 1), min(b.Epoch, 1)) })
	var described []model.Shard
	for _, candidate := range readable {
		shard := listing.Shards[candidate.ShardID]
		if shard.Described() && d.described < maxDescribed {
			described = append(described, shard)
			d.described++
		}
	}
	return described
}

// addEnds finds the shards whose children are awaited, or that the stream is drained.
func (s Snapshot) addEnds(listing model.Listing, known lineage.Stream, readable int, planned *model.StreamPlan,
	d *Decision,
) {
	name := planned.Name
	// A pause may be a reset's, which is about to reopen shards.
	isPaused := slices.ContainsFunc(s.Pauses.Streams[name].InForce(planned.ID()), model.Pause.ByReset)
	switch {
	case !listing.Closed:
		d.Ends[name] = model.Ends{Childless: lineage.Childless(known)}
	case readable == 0 && d.whole[name] && listing.DoubtedFrom.IsZero() && !isPaused:
		d.Ends[name] = model.Ends{Drained: planned.ID()}
		planned.ReadUntil = s.stopPassedByEnd(name)
	}
}

// stopPassedByEnd returns the latest stop position that has passed while a stream had ended. It is zero if none has.
func (s Snapshot) stopPassedByEnd(name string) (stop time.Time) {
	listing := s.Listings[name]
	for _, client := range s.Clients {
		if listing.Ended && client.StopAt.Before(settledUntil(listing)) {
			stop = model.Later(stop, client.StopAt)
		}
	}
	return stop
}

func whyChildless(shardIDs []string) error {
	if len(shardIDs) == 0 {
		return errors.New("no unfinished shard is listed, although the stream is on")
	}
	return fmt.Errorf("%s has ended, and no child of it is listed, although the stream is on", shardIDs[0])
}
