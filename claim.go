package kinlease

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// watchCost stretches the watch period when many leases are watched at once, to
// keep a client to about 250 reads a second.
const watchCost = 4 * time.Millisecond

// acquire watches the lease until it can be claimed. It gives up when the shard
// is no longer wanted, or has nothing left to read.
func (s *shardConsumer) acquire(watchers *atomic.Int64) (model.Lease, bool) {
	began, pace := time.Now(), retryPace()
	var ownerChecked time.Time
	for s.draining.Err() == nil {
		lease, err := s.store.Lease(s.draining, s.key)
		if err == nil && (lease.Finished || !s.stopAt.IsZero() && !lease.ReadUntil.Before(s.stopAt)) {
			s.outcome = interrupted
			s.leasesChanged() // the plan is behind
			break
		}
		free := lease.Owner == "" || lease.Owner == s.id
		if err == nil && !free && time.Since(ownerChecked) >= s.checkEvery {
			// Only in this order: an owner that is absent after its lease was read can never be back.
			var present bool
			if _, present, err = s.store.Client(s.draining, lease.Owner); err == nil {
				free, ownerChecked = !present, time.Now()
			}
		}
		if s.draining.Err() != nil {
			break
		}
		s.observe(&s.health.leaseReads, s.describe(), err)
		wait := min(max(s.watchEvery(), time.Duration(watchers.Load())*watchCost), s.checkEvery)
		switch {
		case err != nil:
			wait = pace.Next()
		case free:
			if held, ok := s.claim(lease); ok {
				return held, true
			}
			ownerChecked = time.Time{}
		case time.Since(began) > s.drainTimeout+4*s.checkEvery: // no handover takes this long
			wait = s.checkEvery
		}
		_ = retry.Sleep(s.draining, wait)
	}
	return model.Lease{}, false
}

// claim is repeated until it is answered, even if the shard is no longer wanted:
// a claim that landed unknown to us would strand the lease under a live client.
// When the membership is ending, deleting its row frees such a lease instead.
func (s *shardConsumer) claim(seen model.Lease) (model.Lease, bool) {
	for pace, failures := retryPace(), 0; s.trusted(s.now()); failures++ {
		held, err := s.store.Patient(failures).Claim(s.alive, seen, s.id)
		if err == nil || errors.Is(err, model.ErrFenced) {
			s.health.leaseWrites.succeeded()
			return held, err == nil
		}
		if s.alive.Err() == nil {
			s.observe(&s.health.leaseWrites, s.describe(), err)
		}
		if retry.Sleep(s.working, pace.Next()) != nil {
			break
		}
	}
	return model.Lease{}, false
}
