package admin

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/bridge"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/screen"
)

// Plan is a change of positions that has been checked and not yet made. Making one writes nothing.
type Plan struct {
	text     string
	session  *session
	apply    func(context.Context) error
	applying atomic.Bool
}

// PlanReset plans to move the given shards to a position, back or forward. With no shards, as from an
// empty slice, it moves the whole stream, its future shards too. [kinlease.Latest] is the moment of this call.
//
// A finished shard that may hold records after the position is reopened. Descendants are rewound too if they
// have read past it, so that each key is repeated in order. An application with a sink is refused, since
// the sink says where reading begins.
func (c *Client) PlanReset(ctx context.Context, stream string, to kinlease.Position, shards ...string) (*Plan, error) {
	s, err := c.open(ctx, stream)
	if err != nil {
		return nil, err
	}
	defer s.close()
	planned, err := s.app.PlanReset(ctx, s.stream, &operate.Reset{To: when(to), Shards: slices.Clone(shards)})
	if err != nil {
		return nil, failure(ctx, err)
	}
	return newPlan(s, planned.Show, func(ctx context.Context) error {
		fresh, err := s.app.Replan(ctx, planned)
		if err == nil && !fresh.Empty() {
			_, err = s.app.Apply(ctx, fresh)
		}
		return err
	}), nil
}

func when(to kinlease.Position) operate.When {
	position := bridge.Position(to).(catalog.Position)
	switch position.Kind {
	case catalog.Latest:
		return operate.Latest()
	case catalog.AtTime:
		return operate.At(position.Time)
	}
	return operate.Oldest()
}

// PlanSkip plans to pass over the one record that stops a shard, so that it is never delivered. The record
// is named by its [kinlease.Record.Checkpoint], and must be the next after the stored checkpoint, so that no
// other is lost. If the shard is past it already, the plan changes nothing. An application with a sink is refused.
func (c *Client) PlanSkip(ctx context.Context, stream, shard string, record kinlease.Checkpoint) (*Plan, error) {
	if record.IsZero() {
		return nil, wrap(errors.New("the record to skip is the zero Checkpoint: give that of Record.Checkpoint"))
	}
	place, err := model.ParseCheckpoint(record.String())
	if err != nil {
		return nil, wrap(err)
	}
	s, err := c.open(ctx, stream)
	if err != nil {
		return nil, err
	}
	defer s.close()
	planned, err := s.app.PlanSkip(ctx, s.stream, operate.Skip{Shard: shard, Record: place})
	if err != nil {
		return nil, failure(ctx, err)
	}
	return newPlan(s, planned.Show, func(ctx context.Context) error {
		fresh, err := s.app.ReplanSkip(ctx, planned)
		if err == nil && !fresh.Empty() {
			_, err = s.app.ApplySkip(ctx, fresh)
		}
		return err
	}), nil
}

func newPlan(s *session, show func(*screen.Screen), apply func(context.Context) error) *Plan {
	var out screen.Screen
	show(&out)
	return &Plan{text: out.String(), session: s, apply: apply}
}

// String says what Apply would do, as of when the plan was made. It is for people, and its form may change.
func (p *Plan) String() string { return p.text }

// Apply carries the plan out, although clients may have read on since it was made.
//
// A reset pauses the shards that it moves and their descendants, waits as [Client.Pause] does, moves them and
// resumes them. No handler call under an earlier lease begins after it has returned. Shards that an operator had
// paused stay paused. It refuses while another reset of the stream is under way, or a live client knows no pauses.
//
// If a reset of a running fleet is interrupted, its shards stay paused and [Client.Status] says so. To
// complete it, call Apply again, or make and apply the same plan. A reset that was complete is made once more.
//
// A skip is one write, and pauses nothing.
func (p *Plan) Apply(ctx context.Context) error {
	if p.apply == nil {
		return wrap(errors.New("the Plan is empty: make one with PlanReset or PlanSkip"))
	}
	busy := p.applying.Swap(true)
	if busy {
		return wrap(errors.New("the Plan is being applied by another call"))
	}
	defer p.applying.Store(false)
	defer p.session.close()
	return failure(ctx, p.apply(ctx))
}
