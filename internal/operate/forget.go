package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// Forgetting is the rows that a forget would delete.
type Forgetting struct {
	// Leases has an entry for each stream that has any row, by name.
	Leases map[string][]model.Lease
	// Fleet says that the plan, the leader row, the pauses or a client's row is deleted too.
	Fleet bool

	only    []model.StreamRef // none for the whole application
	clients []model.Client
}

// Empty reports whether there is nothing to delete.
func (f *Forgetting) Empty() bool { return len(f.Leases) == 0 && !f.Fleet }

func (f *Forgetting) covers(stream string) bool {
	return len(f.only) == 0 || slices.ContainsFunc(f.only, func(ref model.StreamRef) bool { return ref.Name == stream })
}

// concerns reports whether a client may use the rows. One that has dropped a stream may still be draining it.
func (f *Forgetting) concerns(c model.Client) bool {
	if len(f.only) == 0 || c.Unusable != nil || isSeat(c) {
		return true
	}
	return slices.ContainsFunc(f.only, func(ref model.StreamRef) bool {
		return c.Reads(ref.Name) || slices.ContainsFunc(f.Leases[ref.Name], func(lease model.Lease) bool { return lease.Owner == c.ID })
	})
}

func (f *Forgetting) allLeases() []model.Lease {
	return slices.Concat(slices.Collect(maps.Values(f.Leases))...)
}

func (f *Forgetting) change(stream string) model.Change {
	if len(f.only) == 0 {
		return model.Change{Command: "forget"}
	}
	return model.Change{Command: "forget --stream " + stream}
}

// PlanForget finds the rows of the given streams, or all the application's. It does
// not call Kinesis, since the streams may be gone.
func (a *App) PlanForget(ctx context.Context, only []model.StreamRef) (f *Forgetting, err error) {
	err = patiently(ctx, func() error { f, err = a.findRows(ctx, only); return err })
	return f, err
}

func (a *App) findRows(ctx context.Context, only []model.StreamRef) (*Forgetting, error) {
	streams, streamsErr := a.Store.Streams(ctx)
	names, changesErr := a.Store.ChangedStreams(ctx)
	plan, planErr := a.Store.Plan(ctx)
	fleet, fleetErr := a.Store.Fleet(ctx)
	leases, leasesErr := a.Store.Leases(ctx)
	if err := cmp.Or(streamsErr, changesErr, planErr, fleetErr, leasesErr); err != nil {
		return nil, err
	}
	f := &Forgetting{Leases: map[string][]model.Lease{}, only: only, clients: fleet.Clients}
	hasRows := plan.Version > 0 || fleet.Leader.Term > 0 || fleet.Pauses.Version > 0 || len(f.clients) > 0
	f.Fleet = len(only) == 0 && hasRows
	for _, stream := range streams {
		for _, ref := range only {
			if ref.Name == stream.Name && ref.ARN != "" && ref.ARN != stream.ARN {
				return nil, a.otherStream(stream.ARN, ref.ARN)
			}
		}
		names = append(names, stream.Name)
	}
	names = slices.AppendSeq(names, maps.Keys(fleet.Pauses.Streams))
	for _, name := range slices.AppendSeq(names, maps.Keys(plan.Streams)) {
		if f.covers(name) {
			f.Leases[name] = nil
		}
	}
	for key, lease := range leases { // those of a recreated stream's predecessors too
		arn, _, _ := strings.Cut(key.StreamID, "@")
		if name := model.StreamName(arn); f.covers(name) {
			f.Leases[name] = append(f.Leases[name], lease)
		}
	}
	return f, nil
}

// Forget deletes the rows, unless a client that may use them is live. The start position
// goes last, so that a client which meets an interrupted run repeats records and skips none.
func (a *App) Forget(ctx context.Context, f *Forgetting) error {
	w := a.watchFleet()
	w.only = f.concerns
	err := w.requireSilence(ctx, a.stillReading)
	if err == nil {
		err = w.evictAll(ctx, a.stillReading)
	}
	if err != nil {
		return err
	}
	if err := a.deleteRows(ctx, f.only); err != nil {
		return fmt.Errorf("%w; the forget is incomplete: run the same command again", err)
	}
	return nil
}

func (a *App) stillReading(client string) error {
	return fmt.Errorf("client %q is live and may read what is to be forgotten: stop it, and any other of application %q that does", client, a.Name)
}

func (a *App) deleteRows(ctx context.Context, only []model.StreamRef) error {
	f, err := a.findUnused(ctx, only) // the last clients may have written during the wait
	if err != nil {
		return err
	}
	eachStream := func(write func(context.Context, string) error) error {
		return inParallel(ctx, slices.Collect(maps.Keys(f.Leases)), func(ctx context.Context, name string) error {
			return patiently(ctx, func() error { return write(ctx, name) })
		})
	}
	if err := eachStream(func(ctx context.Context, name string) error { return a.Store.BeginChange(ctx, name, f.change(name)) }); err != nil {
		return err
	}
	if err := outlastEpochs(ctx, f); err != nil {
		return err
	}
	if err := a.deleteLeases(ctx, f); err != nil {
		return err
	}
	err = a.unplan(ctx, f)
	if err == nil {
		err = eachStream(a.Store.DeleteStream)
	}
	if err == nil {
		err = a.unpause(ctx, f)
	}
	if err != nil {
		return err
	}
	return eachStream(a.Store.EndChange)
}

// findUnused is PlanForget that fails if a client which may use the rows has one of its own.
func (a *App) findUnused(ctx context.Context, only []model.StreamRef) (*Forgetting, error) {
	f, err := a.PlanForget(ctx, only)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(f.clients, f.concerns); i >= 0 {
		return nil, fmt.Errorf("client %q has started meanwhile, and must be stopped", f.clients[i].Name)
	}
	return f, nil
}

// outlastEpochs keeps LeaseEpoch from falling. A claim on a shard without a row takes its
// epoch from DynamoDB's clock, which a client that has just started knows only to the second.
func outlastEpochs(ctx context.Context, f *Forgetting) error {
	const clockError = 2 * time.Second
	if len(f.allLeases()) == 0 {
		return nil
	}
	return retry.Sleep(ctx, clockError)
}

func (a *App) deleteLeases(ctx context.Context, f *Forgetting) error {
	leases := f.allLeases()
	// Children first, since a client would read a parent without a row after a child that has one.
	slices.SortFunc(leases, func(a, b model.Lease) int { return cmp.Compare(b.ShardID, a.ShardID) })
	if err := inParallel(ctx, leases, func(ctx context.Context, lease model.Lease) error {
		return patiently(ctx, func() error { return a.Store.DeleteLease(ctx, lease) })
	}); err != nil {
		return err
	}
	// A lease that was claimed after it was read is still there.
	left, err := a.findUnused(ctx, f.only)
	if err == nil && len(left.allLeases()) > 0 {
		return errors.New("a client has run meanwhile, and must be kept from starting")
	}
	return err
}

// unplan takes the streams out of the plan, from which a client would recover their start positions.
func (a *App) unplan(ctx context.Context, f *Forgetting) error {
	if len(f.only) == 0 {
		return patiently(ctx, func() error { return a.Store.DeleteLeadership(ctx) })
	}
	return a.editPlan(ctx, func(plan *model.Plan) bool {
		planned := len(plan.Streams)
		maps.DeleteFunc(plan.Streams, func(name string, _ model.StreamPlan) bool { return f.covers(name) })
		return len(plan.Streams) < planned
	})
}

// unpause ends the streams' pauses, an interrupted reset's too.
func (a *App) unpause(ctx context.Context, f *Forgetting) error {
	if len(f.only) == 0 {
		return patiently(ctx, func() error { return a.Store.DeletePauses(ctx) })
	}
	for _, ref := range f.only {
		_, err := a.editPauses(ctx, ref.Name, func(stored *model.StreamPauses, _ int64) error {
			*stored = model.StreamPauses{}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
