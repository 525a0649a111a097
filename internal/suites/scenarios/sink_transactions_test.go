package scenarios

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// internal/suites/sqlsink tests WithSink at length. These are for what a sink of another store may do differently.

// transactional has only the functions that a Sink must have.
func (s *sink) transactional() kinlease.Sink {
	position := func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
		stored, _ := s.positions.Load(e.ShardID)
		position, _ := stored.(kinlease.Checkpoint)
		return position, nil
	}
	return kinlease.Sink{Position: position, Skip: s.handle}
}

func TestWithSinkTakesOneRecordAtATimeToo(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		s := &sink{}
		r.Put(3)
		outage := 2
		c := r.New("a", kinlease.WithSink(s.transactional()), kinlease.WithFailureTolerance(1, 10))
		c.Go(func(ctx context.Context, record *kinlease.Record) error {
			switch {
			case rig.ID(record) == 2:
				return &kinlease.RecordError{Record: record, Err: rig.ErrBoom}
			case outage > 0:
				outage--
				return rig.ErrBoom
			}
			return s.handle(ctx, record)
		})
		time.Sleep(5 * time.Second)
		require.NoError(t, c.Stop())

		assert.Equal(t, []int{0, 0, 0, 1, 2}, r.IDs())
		assert.Equal(t, 3, r.Checkpointed(rig.Shard0))
		assert.Empty(t, runWith(r, s), "the skipped record's position is stored")
	})
}

func TestASinkWithoutAWayPastGetsTheLibrarysAdvice(t *testing.T) {
	ways := map[string]func(*kinlease.Record) string{
		"none": nil, "a panic": func(*kinlease.Record) string { panic("no way") },
	}
	rig.Each(t, ways, func(t *testing.T, wayPast func(*kinlease.Record) string) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			s := &sink{}
			functions := s.transactional()
			functions.WayPast = wayPast
			r.Put(3)
			bad := r.Records(rig.Shard0)[1].Sequence
			c := r.New("a", kinlease.WithSink(functions))
			c.GoBatch(func(ctx context.Context, records []*kinlease.Record) error {
				for _, record := range records {
					if record.SequenceNumber == bad {
						return &kinlease.RecordError{Record: record, Err: rig.ErrBoom}
					}
				}
				return s.handle(ctx, records[len(records)-1])
			})
			r.Until(5*time.Second, "the shard parks", func() bool { return len(c.Events("Released")) > 0 })

			assert.Equal(t, 1, r.Checkpointed(rig.Shard0))
			report := c.Errors("Error")[0].Error()
			assert.Regexp(t, "^record "+bad+" on [^:]*: "+rig.ErrBoom.Error()+".*store "+bad, report)
		})
	})
}

func TestGiveBackHasOneLeaseClaimedAgain(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		s := &sink{}
		r.PutTo(rig.Shard0, "0")
		c := r.New("a", s.option()).Go(s.handle)
		r.AwaitDeliveries(1, 5*time.Second)
		r.AwaitHolding(c, 2)
		first := c.Status().Shards[0]

		s.positions.Clear()
		c.GiveBack(first, errors.New("restored"))
		r.AwaitDeliveries(2, 15*time.Second) // Kinesis allows a new subscription only after 5 s
		c.GiveBack(first, nil)
		c.GiveBack(kinlease.Shard{}, nil)
		time.Sleep(5 * time.Second)

		released := c.Events("Released")
		require.Len(t, released, 1)
		assert.Equal(t, first.LeaseEpoch, released[0].LeaseEpoch)
		assert.Equal(t, rig.Shard0, released[0].ShardID)
		assert.ErrorIs(t, released[0].Err, kinlease.ErrLeaseLost)
	})
}

func TestWithSinkIsRefusedWithoutItsFunctionsOrAHandler(t *testing.T) {
	_, err := kinlease.New(rig.App, rig.Stream, kinlease.WithSink(kinlease.Sink{}))
	assert.ErrorContains(t, err, "Position and Skip must not be nil")

	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		_, err := r.New("a", kinlease.WithSink(new(sink).transactional())).Start(t.Context())
		assert.ErrorContains(t, err, "Start and WithSink")
	})
}
