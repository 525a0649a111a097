package operate

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// rows is what the tables hold about one stream.
type rows struct {
	// stream is as it is stored, and zero if the application has never read a stream of this name.
	stream model.Stream
	// current is what a client that started now would make of that row.
	current model.Stream
	leases  map[string]model.Lease // by shard, for every listed one and any other with a row
	family  *position.Family
	pauses  model.StreamPauses
	change  model.Change
	// everyLease has those of the application's other streams too.
	everyLease []model.Lease
}

// read returns rows that can be used even with an error: what could not be read is absent.
func (a *App) read(ctx context.Context, s *Stream) (rows, error) {
	var r rows
	err := patiently(ctx, func() error {
		leases, err := a.Store.Leases(ctx)
		if err != nil {
			return err
		}
		r.everyLease = slices.Collect(maps.Values(leases))
		r.stream, _, err = a.Store.Stream(ctx, s.Name)
		if err != nil {
			return err
		}
		r.pauses, r.change, err = a.unfinished(ctx, s.Name)
		return err
	})
	if r.stream.ARN != "" && r.stream.ARN != s.identity.ARN {
		return r, a.otherStream(r.stream.ARN, s.identity.ARN)
	}
	id := s.identity.ID()
	r.leases = map[string]model.Lease{}
	for shardID := range s.shards {
		r.leases[shardID] = model.Lease{LeaseKey: model.LeaseKey{StreamID: id, ShardID: shardID}}
	}
	for _, lease := range r.everyLease {
		if lease.StreamID == id {
			r.leases[lease.ShardID] = lease
		}
	}
	r.current = s.asFound(r.stream)
	r.family = position.NewFamily(s.shards, func(shardID string) model.Lease { return r.leases[shardID] })
	return r, err
}

// unfinished reads a stream's pauses, and the change that has begun and not ended.
func (a *App) unfinished(ctx context.Context, stream string) (model.StreamPauses, model.Change, error) {
	all, err := a.Store.Pauses(ctx)
	pauses := all.Streams[stream]
	switch {
	case err != nil:
		return pauses, model.Change{}, err
	case a.changeAsFound != nil:
		return pauses, *a.changeAsFound, nil
	case pauses.Reset().ByReset():
		return pauses, pauses.Reset().Change, nil
	}
	change, err := a.Store.Change(ctx, stream)
	return pauses, change, err
}

// asFound brings a stored row up to date. A stream that is new or recreated is read from its oldest record.
func (s *Stream) asFound(stored model.Stream) model.Stream {
	now := s.Clock().Now().Truncate(time.Millisecond)
	if stored.ID() != s.identity.ID() {
		return s.identity.BegunAt(time.Time{}, now)
	}
	return position.WithRetention(stored, s.identity.Retention, now)
}

// lease returns a shard's, with Start set to where it begins without a checkpoint.
func (r rows) lease(shardID string) model.Lease {
	lease := r.leases[shardID]
	lease.Start = lease.StartIn(r.current)
	return lease
}

// lookout returns where a client would resume a shard.
func (r rows) lookout(shardID string) lookout {
	lease := r.leases[shardID]
	return lookout{
		shardID: shardID, Account: r.family.Account(r.current, shardID), retention: position.RetentionOf(r.current),
		whole: lease.Failure.Whole, fromSink: position.KeptBySink(lease),
	}
}

// held counts a client's leases in every stream.
func (r rows) held(clientID string) (n int) {
	for _, lease := range r.everyLease {
		if lease.Owner == clientID {
			n++
		}
	}
	return n
}

// Standing returns where the lease of a [Step] or a [Disagreement] stands, on its detour if it has one.
func Standing(lease model.Lease) position.Account {
	account := position.Of(model.Stream{Start: lease.Start}, lease, time.Time{})
	account.Place = position.Current(lease)
	return account
}

// placed reports whether a lease has a position that the stream's start does not decide.
func placed(lease model.Lease) bool { return lease.Finished || position.Begun(lease) }
