package operate

import (
	"context"
	"fmt"
	"slices"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

const tableOnlyFlag = " --table-only"

// checkSink refuses to move the positions of an application whose sink decides where reading begins.
// The plan's command must be known, since an interrupted one may always be completed.
func (a *App) checkSink(ctx context.Context, p *Plan, tableOnly bool) error {
	var fleet model.Fleet
	err := patiently(ctx, func() (err error) {
		fleet, err = a.Store.Fleet(ctx)
		return err
	})
	if err != nil && !missing(err) {
		return err
	}
	p.hasSink = position.HasSink(p.rows.everyLease) ||
		slices.ContainsFunc(fleet.Clients, func(c model.Client) bool { return c.Sink })
	switch {
	case !p.hasSink:
	case tableOnly || p.rows.change.Command == p.change.Command:
		p.noteSink()
	default:
		return fmt.Errorf("application %q has a sink (WithSinkCheckpoints), which alone says where reading begins, "+
			"so nothing was changed. To rewind it, stop the clients and store earlier positions in the sink, "+
			"or delete them to read from the application's first start. If the sink's function answers the Event's "+
			"Checkpoint, or the application no longer has a sink, add%s", a.Name, tableOnlyFlag)
	}
	return nil
}

func (p *Plan) noteSink() {
	p.note("The application has a sink. Only the table is changed: " +
		"reading begins where the sink says, unless that answers the Event's Checkpoint.")
}

// withFlag spells out a command as it must be run again.
func withFlag(command, flag string, given bool) string {
	if given {
		return command + flag
	}
	return command
}
