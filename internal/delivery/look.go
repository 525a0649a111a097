package delivery

import (
	"errors"
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/guard"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/ledger"
)

// task is a hook, or the decision of a failure, that is under way.
type task struct {
	name  string
	began time.Time
}

// Look says what the delivery is waiting for. It may be called from any goroutine.
func (d *Delivery[R]) Look() health.Look {
	activity := d.ledger.Activity()
	look := health.Look{Steps: d.ledger.Progress().Records, Calls: activity.Finished, Excused: activity.Held}
	if activity.Call != nil {
		d.describeCall(&look, activity.Call)
	}
	decision := d.decision.Load()
	if decision != nil && activity.Failed != nil {
		decision.describe(&look)
		look.Record = activity.Failed
	}
	hook := d.hook.Load()
	if hook != nil {
		hook.describe(&look)
	}

	switch {
	case look.WaitsFor != nil, activity.Held:
	case d.intake.queued.Load():
		look.WaitsFor = errors.New("the application is not calling Next or NextBatch")
		look.Queued = true
		look.Record = activity.Oldest
	default:
		look.Idle = activity.Oldest == nil
		look.Excused = d.intake.gathering.Load()
	}
	return look
}

func (d *Delivery[R]) describeCall(look *health.Look, call *ledger.RunningCall) {
	look.BusyFor = d.caller.now() - call.Began
	look.InBatch = d.config.Batch != nil
	look.Record = call.Record
	switch {
	case call.Record == nil:
		look.WaitsFor = errors.New("a handler call has not returned, though its record is answered")
	case call.LastErr != nil:
		look.WaitsFor = guard.Quote("the handler keeps failing", call.LastErr)
		look.Retrying = true
	default:
		look.WaitsFor = errors.New("the handler has not returned")
	}
	if d.config.Transactions != nil { // a transaction's trouble is no record's
		look.Record = nil
	}
}

// describe takes the place of a handler call, which may be waiting for the task.
func (t *task) describe(look *health.Look) {
	busyFor := time.Since(t.began)
	if look.Retrying || look.InBatch || busyFor >= look.BusyFor {
		look.WaitsFor = fmt.Errorf("%s has not returned", t.name)
		look.BusyFor = busyFor
		look.Retrying = false
		look.InBatch = false
	}
}
