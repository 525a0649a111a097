package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/position"
)

const leasePrefix = "lease#"

// ErrFenced means that a lease is no longer as its writer knew it.
var ErrFenced = errors.New("the lease has changed hands")

// LeaseKey names one shard of one incarnation of a stream.
type LeaseKey struct{ StreamID, ShardID string }

func (k LeaseKey) id() string { return leasePrefix + k.StreamID + "#" + k.ShardID }

// Lease is a row of the leases table. An absent row is a free lease at epoch 0.
type Lease struct {
	LeaseKey
	Owner string // a client id; the lease is free if that client has no row
	Epoch int64
	// Writes numbers the owner's writes within an epoch.
	Writes int64
	// Start, if HasStart, replaces the stream's start position for this shard.
	Start    time.Time
	HasStart bool
	Progress
	releasedEpoch int64
}

// Progress is the part of a lease that its owner writes.
type Progress struct {
	Checkpoint position.Position
	// ReadUntil says that every record that arrived before it, by Kinesis's
	// clock, is acknowledged. It is never a resume point.
	ReadUntil time.Time
	Finished  bool
	Load      int64 // bytes a second
}

// Lease reads one lease.
func (s *Store) Lease(ctx context.Context, key LeaseKey) (Lease, error) {
	row, err := s.leases.get(ctx, key.id())
	if row == nil {
		return Lease{LeaseKey: key}, err
	}
	return s.decodeLease(row)
}

// Leases reads every lease of the application.
func (s *Store) Leases(ctx context.Context) (map[LeaseKey]Lease, error) {
	rows, err := s.leases.query(ctx, leasePrefix)
	if err != nil {
		return nil, err
	}
	leases := make(map[LeaseKey]Lease, len(rows))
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

// Claim makes one attempt to take a lease, if its epoch is still the one seen.
// It may be repeated with the same arguments. The lease returned holds the
// checkpoint to resume from, which may be later than the one seen.
func (s *Store) Claim(ctx context.Context, seen Lease, owner string) (Lease, error) {
	e := expression{returns: wholeRow}
	e.stamp("lease")
	e.set("owner", text(owner))
	e.set("epoch", number(seen.Epoch+1))
	e.set("writes", number(0))
	e.requireCounter("epoch", seen.Epoch)
	e.requireAbsent("finished")
	row, err := s.leases.once().update(ctx, seen.id(), &e)
	if err == nil {
		return s.decodeLease(row)
	} else if !refused(err) {
		return Lease{}, err
	}
	now, err := s.Lease(ctx, seen.LeaseKey)
	if err != nil {
		// Not wrapped: whatever the read's fault, the claim's outcome is unknown.
		return Lease{}, fmt.Errorf("settle a refused claim: %s", err.Error())
	}
	if now.Owner != owner || now.Epoch != seen.Epoch+1 {
		return Lease{}, ErrFenced
	}
	return now, nil
}

// Save makes one attempt to store a held lease's Progress, and with release to
// free the lease in the same write. The caller raises Writes for every attempt,
// so that one which lands late cannot undo a later one.
func (s *Store) Save(ctx context.Context, held Lease, release bool) error {
	var e expression
	e.set("writes", number(held.Writes))
	e.setProgress(held.Progress)
	if release {
		e.remove("owner")
		e.set("released_epoch", number(held.Epoch))
	}
	e.require("epoch", "=", number(held.Epoch))
	e.require("owner", "=", text(held.Owner))
	e.require("writes", "<", number(held.Writes))
	_, err := s.leases.once().update(ctx, held.id(), &e)
	if !refused(err) {
		return err
	}
	now, readErr := s.Lease(ctx, held.LeaseKey)
	switch {
	case readErr != nil:
		return readErr
	case release && now.releasedEpoch == held.Epoch:
		return nil
	case now.Epoch != held.Epoch || now.Owner != held.Owner:
		return ErrFenced
	case now.Writes == held.Writes:
		return nil
	}
	return err
}

// DeleteLease removes the row of a shard that is gone, unless it was claimed meanwhile.
func (s *Store) DeleteLease(ctx context.Context, seen Lease) error {
	var e expression
	e.requireCounter("epoch", seen.Epoch)
	return unlessRefused(s.leases.delete(ctx, seen.id(), &e))
}

func (e *expression) setProgress(p Progress) {
	at := p.Checkpoint
	e.setIf(!at.IsZero(), "sequence", text(at.Sequence))
	e.setIf(at.Partial || at.Sub > 0, "sub_sequence", number(int64(at.Sub)))
	e.setIf(at.Partial, "inside_aggregate", flag(true))
	e.setIf(!at.Arrival.IsZero(), "arrival", moment(at.Arrival))
	e.setIf(!p.ReadUntil.IsZero(), "read_until", moment(p.ReadUntil))
	e.setIf(p.Finished, "finished", flag(true))
	e.setIf(p.Load > 0, "load", number(p.Load))
}

func (s *Store) decodeLease(row item) (Lease, error) {
	f := s.leases.fields(row)
	streamID, shardID, _ := strings.Cut(strings.TrimPrefix(f.text(SortKey), leasePrefix), "#")
	lease := Lease{
		LeaseKey: LeaseKey{StreamID: streamID, ShardID: shardID},
		Owner:    f.text("owner"), Epoch: f.number("epoch"), Writes: f.number("writes"),
		Start: f.moment("start"), HasStart: f.has("start"), releasedEpoch: f.number("released_epoch"),
		Progress: Progress{
			Checkpoint: position.Position{
				Sequence: f.text("sequence"), Sub: int(f.number("sub_sequence")),
				Partial: f.flag("inside_aggregate"), Arrival: f.moment("arrival"),
			},
			ReadUntil: f.moment("read_until"), Finished: f.flag("finished"), Load: f.number("load"),
		},
	}
	if strings.Trim(lease.Checkpoint.Sequence, "0123456789") != "" {
		f.malformed("sequence")
	}
	return lease, *f.err
}
