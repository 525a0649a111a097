package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/health"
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
	refused  model.Checkpoint // by the tolerance, during an earlier lease
	timeout  time.Duration    // for the policy's handler; 0 for none
	caller   *caller[R]
	stopping func() bool
	ending   <-chan struct{}
}

var errLeftAtStop = errors.New("the record is left to the next owner")

// verdict is nil to skip the record, errLeftAtStop or ErrLeaseLost to leave it to the next
// owner, or why the shard cannot go on. refused says that the tolerance is the reason.
func (d *decider[R]) verdict(failure ledger.Failure[R]) (refused bool, verdict error) {
	switch {
	case errors.Is(failure.Err, model.ErrLeaseLost):
		return false, failure.Err
	case !d.caller.mayCall():
		return false, model.ErrLeaseLost
	case d.leaving():
		return false, errLeftAtStop
	}
	tolerance := d.policy.Tolerance
	admitted := d.count(failure)
	switch {
	case !admitted:
		return true, fmt.Errorf("%w (more than %d of the shard's last %d records have failed)",
			failure.Err, tolerance.Failed, tolerance.Window)
	case d.policy.Handler != nil:
		verdict = d.askHandler(failure)
	case tolerance.Window == 0:
		verdict = fmt.Errorf("%w (it will be delivered again; WithFailureHandler can skip such records)", failure.Err)
	}
	if verdict == nil {
		d.caller.app.Report(health.Skip, failure.Item, failure.Err)
	}
	return false, verdict
}

// count adds a failure to the tolerance's, and reports whether the record may be skipped.
func (d *decider[R]) count(failure ledger.Failure[R]) (admitted bool) {
	switch {
	case d.policy.Tolerance.Window == 0:
		return true
	case !d.refused.IsZero() && failure.Place().Compare(d.refused) == 0:
		return false
	}
	return d.policy.Tolerance.Admit(failure.Ordinal(), d.caller.ledger.Progress().Records)
}

// leaving reports whether a failure may be the effect of a stop, or would prolong a drain.
func (d *decider[R]) leaving() bool { return d.stopping() || d.caller.drainCtx.Err() != nil }

func (d *decider[R]) askHandler(failure ledger.Failure[R]) error {
	ctx := WithEnding(d.caller.leaseCtx, d.ending)
	ctx, cancel := context.WithTimeoutCause(ctx, cmp.Or(d.timeout, math.MaxInt64), model.ErrAckTimeout)
	defer cancel()
	err := guard.Isolate(func() error { return d.policy.Handler(ctx, failure.Item, failure.Err) })
	switch {
	case err != nil && d.caller.leaseCtx.Err() != nil:
		return model.ErrLeaseLost
	case errors.Is(err, context.Canceled) && d.leaving():
		return errLeftAtStop
	case err != nil && !errors.Is(err, failure.Err):
		return fmt.Errorf("%w; then the failure handler: %w", failure.Err, err)
	}
	return err
}
