//go:build integration && unix

package localstack

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
)

// sink keeps the position of one shard.
type sink struct {
	mu       sync.Mutex
	position kinlease.Checkpoint
}

func (s *sink) set(position kinlease.Checkpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.position = position
}

func (s *sink) store(_ context.Context, r *kinlease.Record) error {
	s.set(r.Checkpoint())
	return nil
}

func (s *sink) resume(context.Context, kinlease.Event) (kinlease.Checkpoint, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.position, nil
}

// fill runs a client until the sink has the given payload.
func (s *sink) fill(a *app, last string) *client {
	c := a.startWith(s.store, kinlease.WithSinkCheckpoints(s.resume))
	c.await(last)
	c.stop()
	return c
}

func TestASinkThatWasRestoredGetsWhatItLost(t *testing.T) {
	eachTransport(t, 1, func(t *testing.T, a *app) {
		var s sink
		a.put(lowKey, "1", aggregate("2", "3"), "4")
		first := s.fill(a, "4")
		assert.Equal(t, []string{"1", "2", "3", "4"}, first.data())

		s.set(first.records()[1].Checkpoint())
		a.put(lowKey, "5")

		assert.Equal(t, []string{"3", "4", "5"}, s.fill(a, "5").data())
	})
}

func TestASinkThatIsAheadOfTheLeaseTableGetsNoRepeat(t *testing.T) {
	eachTransport(t, 1, func(t *testing.T, a *app) {
		var s sink
		a.put(lowKey, "1", "2", "3")
		// The sink stores the second record, but the client fails before it can acknowledge that.
		storeAndFail := func(ctx context.Context, r *kinlease.Record) error {
			s.set(r.Checkpoint())
			return failOn("2", errBadRecord)(ctx, r)
		}
		first := a.startWith(storeAndFail, kinlease.WithSinkCheckpoints(s.resume))
		assert.ErrorIs(t, first.wait(), errBadRecord)

		assert.Equal(t, []string{"3"}, s.fill(a, "3").data())
	})
}
