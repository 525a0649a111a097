package delivery

import (
	"errors"
	"fmt"

	"github.com/kinlease/kinlease/internal/source"
)

// Condition says what a Delivery is waiting for.
type Condition struct {
	// Acknowledged counts the records up to the checkpoint, and Calls the handler calls that have returned.
	Acknowledged, Calls int64
	// Idle means that it waits for a page. Excused means that it waits as the
	// application has asked: for a batch to fill, or for an Ack that is not overdue.
	Idle, Excused bool
	// Queued means that it waits for its turn to be pulled.
	Queued bool
	// Cause is set if it waits for the application's code. Record is what that was given, if known.
	Cause    error
	Retrying bool
	Record   *source.Record
}

// Condition may be called from any goroutine.
func (d *Delivery[R]) Condition() Condition {
	oldest := d.ledger.Oldest()
	c := Condition{Acknowledged: d.ledger.Progress().Records, Calls: oldest.Finished}
	switch hook := d.inHook.Load(); {
	case hook != nil:
		c.Cause = fmt.Errorf("the %s hook has not returned", *hook)
	case oldest.Held:
		c.Excused = true
	case oldest.Failed:
		c.Cause, c.Record = errors.New("the failure handler has not returned"), oldest.Record
	case oldest.InCall && oldest.LastErr != nil:
		c.Cause, c.Retrying, c.Record = fmt.Errorf("the handler keeps failing: %w", oldest.LastErr), true, oldest.Record
	case oldest.InCall:
		c.Cause, c.Record = errors.New("the handler has not returned"), oldest.Record
	case oldest.Running > 0:
		c.Cause = errors.New("a handler call has not returned, though its record is answered")
	case d.intake.queued.Load():
		c.Cause, c.Queued, c.Record = errors.New("the application is not calling Next or NextBatch"), true, oldest.Record
	default:
		c.Idle, c.Excused = oldest.Record == nil, d.intake.gathering.Load()
	}
	return c
}
