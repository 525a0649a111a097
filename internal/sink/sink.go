// Package sink finds where a lease's reading begins when the application's sink keeps the position.
package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/remedy"
	"github.com/kinlease/kinlease/internal/source"
)

// Inquiry is one lease's. It is for one goroutine.
type Inquiry struct {
	// Ask calls the sink about a shard: the one that was claimed, or an ancestor. The answer has only a Sequence and a Sub.
	Ask       func(model.Lease, model.Shard) (model.Checkpoint, error)
	ReadLease func(context.Context, model.LeaseKey) (model.Lease, error)
	Entry     *catalog.Entry
	Stream    model.Stream // as planned
	Unpack    bool
	Commands  remedy.App

	began time.Time
	// awaited has the ancestors that the sink was last found to be short of.
	awaited []string

	// These are of one call of Resume.
	visited map[string]bool
	expired []string
}

// ErrMismatch marks a position that reading must not begin from.
var ErrMismatch = errors.New("the sink's position cannot be resumed from")

// Start is where reading begins.
type Start struct {
	Lease model.Lease // with the sink's position in place of its own
	Shard model.Shard
	// Expired has the shards in or before which the sink may lack records that Kinesis no longer has.
	Expired []string
}

// Resume asks the sink. It may be repeated after an error. Expired is set with one too, since
// the remedy takes away the checkpoints that show it.
func (s *Inquiry) Resume(ctx context.Context, lease model.Lease) (Start, error) {
	s.began, s.visited, s.expired = cmp.Or(s.began, time.Now()), map[string]bool{}, nil
	shard, err := s.describe(ctx, lease.ShardID)
	if err != nil {
		return Start{}, err
	}
	answer, err := s.Ask(lease, shard)
	if err == nil && answer.IsZero() {
		err = s.checkAncestors(ctx, lease, shard)
	}
	switch {
	case err != nil:
		return Start{Expired: slices.Compact(s.expired)}, err
	case answer.Compare(lease.Checkpoint) == 0:
	case !answer.IsZero() && !shard.Spans(answer.Sequence):
		return Start{}, fmt.Errorf("%w: %s is outside the shard's sequence numbers; "+
			"correct it in the sink, which must keep one for each StreamID and ShardID", ErrMismatch, answer)
	default: // what the lease says of idle stretches holds only after its own checkpoint
		lease.Progress = model.Progress{Checkpoint: s.placeOf(answer)}
	}
	return Start{lease, shard, slices.Compact(s.expired)}, nil
}

// describe returns only the ID of a shard that has been unlisted for so long that it must have expired.
func (s *Inquiry) describe(ctx context.Context, shardID string) (model.Shard, error) {
	shard, err := s.Entry.Shard(ctx, shardID)
	if errors.Is(err, catalog.ErrUnlisted) && time.Since(s.began) >= catalog.SettleAfter {
		return model.Shard{ID: shardID}, nil
	}
	return shard, err
}

// placeOf has reading begin at the record itself, since an answer does not say whether its aggregate goes on.
func (s *Inquiry) placeOf(answer model.Checkpoint) model.Checkpoint {
	answer.Partial = !answer.IsZero() && (s.Unpack || answer.Sub > 0)
	return answer
}

// checkAncestors is for a shard of which the sink has nothing, so that it may have been restored to before a reshard.
func (s *Inquiry) checkAncestors(ctx context.Context, lease model.Lease, shard model.Shard) error {
	short, err := s.shortAncestors(ctx, lease, shard, false)
	if err != nil {
		return err
	} else if len(short) == 0 {
		s.expired = append(s.expired, slices.DeleteFunc(s.awaited, func(id string) bool { return s.visited[id] })...)
		return nil
	}
	s.awaited = nil
	start := short[0].StartIn(s.Stream)
	for _, ancestor := range short {
		if s.awaited = append(s.awaited, ancestor.ShardID); ancestor.StartIn(s.Stream).Before(start) {
			start = ancestor.StartIn(s.Stream)
		}
	}
	return fmt.Errorf("%w: it lacks the last records of %s, which came before this shard, as after a restore; "+
		"stop the application's clients, run `%s`, and start them again",
		ErrMismatch, strings.Join(s.awaited, " and "), s.Commands.Reopen(s.Entry.Ref, strings.Join(s.awaited, ","), start))
}

// shortAncestors returns the earliest finished ancestors whose last record the sink does not have.
// Their leases say which there are, since a listing may leave one out. restored says that
// the sink has lost records of a descendant.
func (s *Inquiry) shortAncestors(ctx context.Context, of model.Lease, shard model.Shard, restored bool) (short []model.Lease, err error) {
	lost, checked := !of.LastKnown().IsZero(), 0
	owedSince := model.Later(of.StartIn(s.Stream), s.Stream.Created)
	opened := owedSince // no record of the shard is older
	for _, id := range shard.Parents {
		parent, err := s.ReadLease(ctx, model.LeaseKey{StreamID: of.StreamID, ShardID: id})
		if err != nil {
			return nil, err
		} else if !parent.Finished {
			continue
		}
		if checked, opened = checked+1, model.Later(opened, parent.Covers()); s.visited[id] {
			continue
		}
		s.visited[id] = true
		found, err := s.shortAt(ctx, parent, restored || lost)
		if err != nil {
			return nil, err
		}
		short = append(short, found...)
	}
	ownMayHaveExpired := lost && s.beyondRetention(opened)
	// What came before a shard without a parent's lease cannot be checked.
	earlierMayHaveExpired := (restored || lost) && checked < len(shard.Parents) && s.beyondRetention(owedSince)
	if !shard.Described() || ownMayHaveExpired || earlierMayHaveExpired {
		s.expired = append(s.expired, of.ShardID)
	}
	return short, nil
}

// shortAt is shortAncestors for one finished shard and those before it.
func (s *Inquiry) shortAt(ctx context.Context, finished model.Lease, restored bool) ([]model.Lease, error) {
	shard, err := s.describe(ctx, finished.ShardID)
	if err != nil {
		return nil, err
	}
	answer, err := s.Ask(finished, shard)
	if err != nil {
		return nil, err
	}
	if answer.IsZero() {
		if earlier, err := s.shortAncestors(ctx, finished, shard, restored); err != nil || len(earlier) > 0 {
			return earlier, err
		}
	}
	if s.placeOf(answer).Covers(finished.LastKnown()) && (answer.IsZero() || shard.Spans(answer.Sequence)) {
		return nil, nil
	} else if !shard.Described() { // reopening it would bring nothing
		s.expired = append(s.expired, finished.ShardID)
		return nil, nil
	}
	return []model.Lease{finished}, nil
}

func (s *Inquiry) beyondRetention(t time.Time) bool {
	return source.Expired(t, s.Entry.Stream().Retention, s.Entry.Source.Clock().Now())
}
