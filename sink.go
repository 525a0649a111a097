package kinlease

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/remedy"
)

// sinkInquiry finds where a lease's reading begins when the application's sink keeps the position.
type sinkInquiry struct {
	// ask calls the sink about a shard: the one that was claimed, or an ancestor.
	ask       func(context.Context, model.Lease, model.Shard) (Checkpoint, error)
	readLease func(context.Context, model.LeaseKey) (model.Lease, error)
	entry     *catalog.Entry
	stream    model.Stream
	unpack    bool
	commands  remedy.App
	began     time.Time

	// These are of the last call of resume.
	fromStart bool // the sink has nothing of the shard
	visited   map[string]bool
	// expired has the shards of which the sink lacks records that Kinesis may no longer have.
	expired []string
}

// sinkMismatch is a sink's position that reading must not begin from.
type sinkMismatch struct {
	error
	short []string // the ancestors whose last records it lacks, if that is why
}

// resume returns the lease with the sink's position in place of its own.
func (s *sinkInquiry) resume(ctx context.Context, lease model.Lease, shard model.Shard) (model.Lease, error) {
	s.visited, s.expired = map[string]bool{}, nil
	answer, err := s.ask(ctx, lease, shard)
	if s.fromStart = answer.IsZero(); err == nil && s.fromStart {
		err = s.checkAncestors(ctx, lease, shard)
	}
	switch {
	case err != nil, answer == checkpointAt(lease.Checkpoint):
		return lease, err
	case !answer.IsZero() && !shard.Spans(answer.sequence):
		return lease, &sinkMismatch{error: fmt.Errorf("the sink's position, %s, is outside the shard's sequence numbers: "+
			"correct it in the sink, which must keep one for each StreamID and ShardID", answer)}
	}
	// What the lease says of idle stretches holds only after its own checkpoint.
	lease.Progress = model.Progress{Checkpoint: s.placeOf(answer)}
	return lease, nil
}

// describe returns only the ID of a shard that has been unlisted for so long that it must have expired.
func (s *sinkInquiry) describe(ctx context.Context, shardID string) (model.Shard, error) {
	shard, err := s.entry.Shard(ctx, shardID)
	if errors.Is(err, catalog.ErrUnlisted) && time.Since(s.began) >= catalog.SettleAfter {
		return model.Shard{ID: shardID}, nil
	}
	return shard, err
}

// placeOf has reading begin at the record itself, since a Checkpoint does not say whether its aggregate goes on.
func (s *sinkInquiry) placeOf(c Checkpoint) model.Checkpoint {
	place := c.place()
	place.Partial = !c.IsZero() && (s.unpack || c.index > 0)
	return place
}

// checkAncestors is for a shard of which the sink has nothing, so that it may have been restored to before a reshard.
func (s *sinkInquiry) checkAncestors(ctx context.Context, lease model.Lease, shard model.Shard) error {
	short, err := s.shortAncestors(ctx, lease, shard)
	if err != nil || len(short) == 0 {
		return err
	}
	var ids []string
	start := short[0].StartIn(s.stream)
	for _, ancestor := range short {
		if ids = append(ids, ancestor.ShardID); ancestor.StartIn(s.stream).Before(start) {
			start = ancestor.StartIn(s.stream)
		}
	}
	return &sinkMismatch{short: ids, error: fmt.Errorf(
		"the sink lacks the last records of %s, which came before it, as after a restore: stop the application's clients, run `%s`, and start them again",
		strings.Join(ids, " and "), s.commands.Reopen(s.entry.Ref, strings.Join(ids, ","), start))}
}

// shortAncestors returns the earliest finished ancestors whose last record the sink does not have.
// Their leases say which there are, since a listing may leave one out.
func (s *sinkInquiry) shortAncestors(ctx context.Context, of model.Lease, shard model.Shard) (short []model.Lease, err error) {
	hasParent := false
	for _, id := range shard.Parents {
		parent, err := s.readLease(ctx, model.LeaseKey{StreamID: of.StreamID, ShardID: id})
		if err != nil {
			return nil, err
		}
		if hasParent = hasParent || parent.Finished; !parent.Finished || s.visited[id] {
			continue
		}
		s.visited[id] = true
		found, err := s.shortAt(ctx, parent)
		if err != nil {
			return nil, err
		}
		short = append(short, found...)
	}
	begins := model.Later(of.StartIn(s.stream), s.stream.Created)
	if unlisted := shard.FirstKey == ""; unlisted || !hasParent && !of.LastKnown().IsZero() && s.outOfReach(begins) {
		s.expired = append(s.expired, of.ShardID)
	}
	return short, nil
}

// shortAt is shortAncestors for one finished shard and those before it.
func (s *sinkInquiry) shortAt(ctx context.Context, finished model.Lease) ([]model.Lease, error) {
	shard, err := s.describe(ctx, finished.ShardID)
	if err != nil {
		return nil, err
	}
	answer, err := s.ask(ctx, finished, shard)
	if err != nil {
		return nil, err
	}
	if answer.IsZero() {
		if earlier, err := s.shortAncestors(ctx, finished, shard); err != nil || len(earlier) > 0 {
			return earlier, err
		}
	}
	if s.placeOf(answer).Covers(finished.LastKnown()) && (answer.IsZero() || shard.Spans(answer.sequence)) {
		return nil, nil
	} else if shard.FirstKey == "" { // reopening it would bring nothing
		s.expired = append(s.expired, finished.ShardID)
		return nil, nil
	}
	return []model.Lease{finished}, nil
}

// vanished reports whether the last inquiry, which had to look at the ancestors, no longer found one.
func (s *sinkInquiry) vanished(shardID string) bool { return s.fromStart && !s.visited[shardID] }

func (s *sinkInquiry) outOfReach(t time.Time) bool {
	retention := s.entry.Stream().Retention
	return retention > 0 && s.entry.Source.Clock().Now().Sub(t) > retention
}
