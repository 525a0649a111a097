package kinlease

import (
	"context"
	"errors"
	"fmt"

	"github.com/kinlease/kinlease/internal/ledger"
)

// judge decides the fate of one lease's failed records, as the options say.
type judge struct {
	*shardConsumer
	tolerance ledger.Tolerance
}

func (j *judge) decideAll() {
	for failure, ok := j.ledger.NextFailure(); ok; failure, ok = j.ledger.NextFailure() {
		j.decide(failure)
	}
}

func (j *judge) decide(failure ledger.Failure[*Record]) {
	verdict := errGoexit
	defer func() {
		switch {
		case verdict == nil:
		case errors.Is(verdict, ErrLeaseLost):
			j.refused.Store(true)
			j.drain()
		default:
			j.fail(fmt.Errorf("kinlease: %w", j.about(failure.Item, verdict)))
		}
		j.ledger.Judge(verdict == nil)
	}()
	verdict = j.verdict(failure)
}

// verdict is nil to skip the record, ErrLeaseLost to hand it back, or why Run must stop.
func (j *judge) verdict(failure ledger.Failure[*Record]) error {
	tolerant := j.tolerance.Window > 0
	switch {
	case errors.Is(failure.Err, ErrLeaseLost), !j.trusted(j.now()), j.leased.Err() != nil:
		return ErrLeaseLost
	case tolerant && !j.tolerance.Admit(failure.Ordinal(), j.ledger.Progress().Records):
		return fmt.Errorf("%w (more than %d of the shard's last %d records have failed)",
			failure.Err, j.tolerance.Failed, j.tolerance.Window)
	case j.failureHandler != nil:
		ctx, cancel := context.WithTimeoutCause(j.leased, j.ackTimeout, ErrAckTimeout)
		defer cancel()
		err := protect(func() error { return j.failureHandler(ctx, failure.Item, failure.Err) })
		switch {
		case err != nil && j.leased.Err() != nil:
			return ErrLeaseLost
		case err != nil && !errors.Is(err, failure.Err):
			return fmt.Errorf("%w; then the failure handler: %w", failure.Err, err)
		case err != nil:
			return err
		}
	case !tolerant:
		return fmt.Errorf("%w (it will be delivered again; to go past it, see WithFailureHandler)", failure.Err)
	}
	j.report("a failed record was skipped", j.describe(), j.about(failure.Item, failure.Err))
	return nil
}
