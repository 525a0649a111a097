package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
)

// FailurePolicy says what becomes of a record that has failed. With the zero value it ends the run.
type FailurePolicy[R any] struct {
	Handler   func(context.Context, R, error) error
	Tolerance ledger.Tolerance // none if it has no Window
	// Park has a failure that would end the run end only the lease.
	Park bool
}

// decider applies a FailurePolicy to one lease's failures, one at a time.
type decider[R any] struct {
	policy   FailurePolicy[R]
	timeout  time.Duration // for the policy's handler; 0 for none
	caller   *caller[R]
	stopping func() bool
	ending   <-chan struct{}
}

var errLeftAtStop = errors.New("the record is left to the next owner")

// verdict is nil to skip the record, errLeftAtStop or ErrLeaseLost to leave it to the
// next owner, or why the shard cannot go on.
func (d *decider[R]) verdict(failure ledger.Failure[R]) error {
	tolerance := &d.policy.Tolerance
	switch {
	case errors.Is(failure.Err, model.ErrLeaseLost):
		return failure.Err
	case !d.caller.mayCall():
		return model.ErrLeaseLost
	case d.leaving():
		return errLeftAtStop
	case tolerance.Window > 0 && !tolerance.Admit(failure.Ordinal(), d.caller.ledger.Progress().Records):
		return fmt.Errorf("%w (more than %d of the shard's last %d records have failed)",
			failure.Err, tolerance.Failed, tolerance.Window)
	case d.policy.Handler != nil:
		if err := d.askHandler(failure); err != nil {
			return err
		}
	case tolerance.Window == 0:
		return fmt.Errorf("%w (it will be delivered again; WithFailureHandler can skip such records)", failure.Err)
	}
	d.caller.app.Report(Skipped, failure.Item, failure.Err)
	return nil
}

// leaving reports whether a failure may be the effect of a stop, or would prolong a drain.
func (d *decider[R]) leaving() bool { return d.stopping() || d.caller.wanted.Err() != nil }

func (d *decider[R]) askHandler(failure ledger.Failure[R]) error {
	ctx, cancel := context.WithTimeoutCause(WithEnding(d.caller.held, d.ending), cmp.Or(d.timeout, math.MaxInt64), model.ErrAckTimeout)
	defer cancel()
	err := guard.Isolate(func() error { return d.policy.Handler(ctx, failure.Item, failure.Err) })
	switch {
	case err != nil && d.caller.held.Err() != nil:
		return model.ErrLeaseLost
	case errors.Is(err, context.Canceled) && d.leaving():
		return errLeftAtStop
	case err != nil && !errors.Is(err, failure.Err):
		return fmt.Errorf("%w; then the failure handler: %w", failure.Err, err)
	}
	return err
}
