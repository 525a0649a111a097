package dynamo

import (
	"context"
	"fmt"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
)

const leasePrefix = "lease#"

func leaseID(k model.LeaseKey) string { return leasePrefix + k.StreamID + "#" + k.ShardID }

// Lease reads one lease.
func (s *Store) Lease(ctx context.Context, key model.LeaseKey) (model.Lease, error) {
	row, err := s.leases.get(ctx, leaseID(key))
	if row == nil {
		return model.Lease{LeaseKey: key}, err
	}
	return s.decodeLease(row)
}

// Leases reads every lease of the application.
func (s *Store) Leases(ctx context.Context) (map[model.LeaseKey]model.Lease, error) {
	rows, err := s.leases.query(ctx, leasePrefix)
	if err != nil {
		return nil, err
	}
	leases := make(map[model.LeaseKey]model.Lease, len(rows))
	for _, row := range rows {
		lease, err := s.decodeLease(row)
		if err != nil {
			return nil, err
		}
		leases[lease.LeaseKey] = lease
	}
	return leases, nil
}

// TryLeases makes the call that Leases does, but finds nothing: a client learns at
// its start, not at its election, whether it is allowed to.
func (s *Store) TryLeases(ctx context.Context) error {
	_, err := s.leases.query(ctx, "none#")
	return err
}

// Claim makes one attempt to take a lease at want's epoch, for want's owner, if its epoch
// is still the one seen. It may be repeated, with that epoch or a higher one. The lease returned has
// the epoch of the attempt that landed, and the checkpoint to resume from, which may be later than the one seen.
func (s *Store) Claim(ctx context.Context, seen, want model.Lease, failures int) (model.Lease, error) {
	e := expression{returns: wholeRow}
	e.raiseEpoch(seen, want.Epoch)
	e.set("writes", number(0))
	e.set("owner", text(want.Owner))
	e.setIf(want.Sink, "sink", flag(true))
	e.requireAbsent("finished")
	row, err := s.leases.afterFailures(failures).update(ctx, leaseID(seen.LeaseKey), &e)
	if refused(err) {
		if row, err = s.leases.get(ctx, leaseID(seen.LeaseKey)); err != nil {
			// Not wrapped: whatever the read's fault, the claim's outcome is unknown.
			err = fmt.Errorf("settle a refused claim: %s", err.Error())
		}
	} else if unansweredAgain(err, failures) {
		// Once the epoch has moved, by this claim or another, no attempt can land any more.
		if now, readErr := s.leases.once().get(ctx, leaseID(seen.LeaseKey)); readErr == nil && s.leases.fields(now).number("epoch") != seen.Epoch {
			row, err = now, nil
		}
	}
	if err != nil {
		return model.Lease{}, err
	}
	held, err := s.decodeLease(row)
	byEarlierAttempt := failures > 0 && held.Writes == 0 && held.Epoch > seen.Epoch && held.Epoch < want.Epoch
	if err == nil && (held.Owner != want.Owner || held.Epoch != want.Epoch && !byEarlierAttempt) {
		return model.Lease{}, model.ErrFenced
	}
	return held, err
}

// Reopen frees a lease, and has its shard read from a detour although it may be finished. It also stores
// next's start and its marks for a sink. It does nothing if the epoch is no longer the one seen.
func (s *Store) Reopen(ctx context.Context, seen, next model.Lease) error {
	var e expression
	e.raiseEpoch(seen, seen.Epoch+1, "detour")
	e.set("writes", number(0))
	e.remove("owner", "finished", "last")
	e.set("detour", detourAttribute(*next.Detour))
	e.setIf(next.HasStart, "start", start(next.Start))
	e.setIf(next.Sink, "sink", flag(true))
	e.setIf(next.Reopened, "reopened_at", text(next.ReopenedAt.String()))
	_, err := s.leases.update(ctx, leaseID(seen.LeaseKey), &e)
	return unlessRefused(err)
}

// ClearReopened notes that the sink has all of a shard that was reopened for it.
func (s *Store) ClearReopened(ctx context.Context, seen model.Lease) error {
	var e expression
	e.remove("reopened_at")
	e.require("epoch", "=", number(seen.Epoch))
	_, err := s.leases.update(ctx, leaseID(seen.LeaseKey), &e)
	return unlessRefused(err)
}

// Save makes one attempt to store a held lease's Progress, and with release to
// free the lease in the same write. The caller raises Writes for every attempt,
// so that one which lands late cannot undo a later one.
func (s *Store) Save(ctx context.Context, held model.Lease, release bool, failures int) error {
	var e expression
	e.set("writes", number(held.Writes))
	e.setProgress(held)
	if release {
		e.remove("owner")
		e.set("released_epoch", number(held.Epoch))
	}
	e.require("epoch", "=", number(held.Epoch))
	e.require("owner", "=", text(held.Owner))
	e.require("writes", "<", number(held.Writes))
	_, err := s.leases.afterFailures(failures).update(ctx, leaseID(held.LeaseKey), &e)
	if release && unansweredAgain(err, failures) {
		if now, readErr := s.leases.once().get(ctx, leaseID(held.LeaseKey)); readErr == nil && s.leases.fields(now).number("released_epoch") == held.Epoch {
			return nil
		}
	}
	if !refused(err) {
		return err
	}
	now, readErr := s.Lease(ctx, held.LeaseKey)
	switch {
	case readErr != nil:
		return readErr
	case release && now.ReleasedEpoch == held.Epoch:
		return nil
	case now.Epoch != held.Epoch || now.Owner != held.Owner:
		return model.ErrFenced
	case now.Writes == held.Writes:
		return nil
	}
	return err
}

// unansweredAgain is true of a write whose outcome a read should settle, since it may never get an answer.
func unansweredAgain(err error, failures int) bool {
	return err != nil && failures > 1 && awscall.KindOf(err) != awscall.Throttled && !refused(err)
}

// DeleteLease removes the row of a shard that is gone, unless it was claimed meanwhile.
func (s *Store) DeleteLease(ctx context.Context, seen model.Lease) error {
	var e expression
	e.requireCounter("epoch", seen.Epoch)
	return unlessRefused(s.leases.delete(ctx, leaseID(seen.LeaseKey), &e))
}
