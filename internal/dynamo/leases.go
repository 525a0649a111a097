package dynamo

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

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

// Claim makes one attempt to take a lease, if its epoch is still the one seen.
// It may be repeated with the same arguments. The lease returned holds the
// checkpoint to resume from, which may be later than the one seen.
func (s *Store) Claim(ctx context.Context, seen model.Lease, owner string, failures int) (model.Lease, error) {
	e := expression{returns: wholeRow}
	e.stamp("lease")
	e.set("owner", text(owner))
	e.set("epoch", number(seen.Epoch+1))
	e.set("writes", number(0))
	e.requireCounter("epoch", seen.Epoch)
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
	if err == nil && (held.Owner != owner || held.Epoch != seen.Epoch+1) {
		return model.Lease{}, model.ErrFenced
	}
	// An earlier release, or an operator, may move the checkpoint back and leave the resume point as it is.
	if f := s.leases.fields(row); f.number("resume_epoch") == seen.Epoch && f.text("resume_after") == held.Checkpoint.Sequence {
		held.ResumeAt = f.moment("resume_at")
	}
	return held, err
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

func (e *expression) setProgress(p model.Lease) {
	at := p.Checkpoint
	e.setIf(!at.IsZero(), "sequence", text(at.Sequence))
	e.setIf(at.Partial || at.Sub > 0, "sub_sequence", number(int64(at.Sub)))
	e.setIf(at.Partial, "inside_aggregate", flag(true))
	e.setIf(!at.Arrival.IsZero(), "arrival", moment(at.Arrival))
	e.setIf(!p.ReadUntil.IsZero(), "read_until", moment(p.ReadUntil))
	e.setIf(!p.ResumeAt.IsZero(), "resume_at", moment(p.ResumeAt))
	e.setIf(!p.ResumeAt.IsZero(), "resume_epoch", number(p.Epoch))
	e.setIf(!p.ResumeAt.IsZero() && !at.IsZero(), "resume_after", text(at.Sequence))
	e.setIf(p.Finished, "finished", flag(true))
	e.setIf(p.Finished && !p.Last.IsZero(), "last", text(p.Last.String()))
	e.setIf(p.Load > 0, "load", number(p.Load))
	e.setIf(!p.Failure.Record.IsZero(), "failure", failureAttribute(p.Failure))
}

func (s *Store) decodeLease(row item) (model.Lease, error) {
	f := s.leases.fields(row)
	streamID, shardID, _ := strings.Cut(strings.TrimPrefix(f.text(SortKey), leasePrefix), "#")
	lease := model.Lease{
		LeaseKey: model.LeaseKey{StreamID: streamID, ShardID: shardID},
		Owner:    f.text("owner"), Epoch: f.number("epoch"), Writes: f.number("writes"),
		Start: f.moment("start"), HasStart: f.has("start"), ReleasedEpoch: f.number("released_epoch"),
		Progress: model.Progress{
			Checkpoint: model.Checkpoint{
				Sequence: f.text("sequence"), Sub: int(f.number("sub_sequence")),
				Partial: f.flag("inside_aggregate"), Arrival: f.moment("arrival"),
			},
			ReadUntil: f.moment("read_until"), Finished: f.flag("finished"), Load: f.number("load"),
		},
	}
	if strings.Trim(lease.Checkpoint.Sequence, "0123456789") != "" {
		f.malformed("sequence")
	}
	if last, err := model.ParseCheckpoint(f.text("last")); err != nil {
		f.malformed("last")
	} else if lease.Finished { // an earlier release's reset leaves it in the row
		lease.Last = last
	}
	// A release that does not know the attribute leaves it in the row when it gets past the record.
	if failure := decodeFailure(f.nested("failure")); !lease.Finished && (failure.Sink || !failure.PassedBy(lease.Checkpoint)) {
		lease.Failure = failure
	}
	return lease, *f.err
}

func failureAttribute(f model.Failure) types.AttributeValue {
	return &types.AttributeValueMemberM{Value: item{
		"sequence": text(f.Record.Sequence), "sub_sequence": number(int64(f.Record.Sub)),
		"at": moment(f.At), "error": text(f.Text), "sink": flag(f.Sink), "whole": flag(f.Whole),
	}}
}

func decodeFailure(f fields) model.Failure {
	return model.Failure{
		Record: model.Checkpoint{Sequence: f.text("sequence"), Sub: int(f.number("sub_sequence"))},
		At:     f.moment("at"), Text: f.text("error"), Sink: f.flag("sink"), Whole: f.flag("whole"),
	}
}
