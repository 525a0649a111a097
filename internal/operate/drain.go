package operate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kinlease/kinlease/internal/model"
)

// drain is the wait for a stored pause to take effect.
//
// Free leases would not prove that, since a client with an older plan may be about to claim one. So each client must
// say that it follows a plan which obeys the pause, and has finished with the shards. With that plan it has also
// taken its watermark back for a reset.
type drain struct {
	watch  *fleetWatch
	stream string
	listed map[string]model.Shard
	// version is one of the row that has the pauses.
	version int64
	holds   *model.Holds
	// awaited has, by id, whether each client that may have an older plan has yet to say so.
	awaited map[string]bool
	// planned says that some client has the plan, so that one which joins from now on reads no older one.
	planned bool
}

func newDrain(watch *fleetWatch, s *Stream, version int64, pauses ...model.Pause) *drain {
	return &drain{
		watch: watch, stream: s.Name, listed: s.shards, version: version,
		holds: model.NewHolds(pauses, s.shards), awaited: map[string]bool{},
	}
}

var errEarlierRelease = errors.New("is of an earlier release, which knows no pauses")

func earlierRelease(c model.Client) error {
	return fmt.Errorf("client %q is live and %w: upgrade or stop every such client first", c.Name, errEarlierRelease)
}

// requirePausesKnown fails if a live client would ignore a pause.
func (w *fleetWatch) requirePausesKnown(ctx context.Context) error {
	return w.until(ctx, func() (waitsFor string, err error) {
		for _, c := range w.clients {
			switch {
			case c.KnowsPauses():
			case w.life[c.ID] == Live:
				return "", earlierRelease(c)
			case w.life[c.ID] == Unknown:
				waitsFor = w.silence(c)
			}
		}
		return waitsFor, nil
	})
}

// await returns once no client can deliver from the paused shards, and evicts those that are silent.
// inForce says whether the pauses still stand. It may be called again, to see that all this still holds.
func (d *drain) await(ctx context.Context, inForce func(model.StreamPauses) error) error {
	w := d.watch
	return w.until(ctx, func() (waitsFor string, err error) {
		err = inForce(w.pauses.Streams[d.stream])
		if err != nil {
			return "", err
		}
		d.update()
		for _, c := range w.clients {
			if !d.awaited[c.ID] && c.KnowsPauses() {
				continue
			}
			switch {
			case w.life[c.ID] == Silent:
				_, err = w.evict(ctx, c)
				waitsFor = w.silence(c) // the next reading shows whether the client is gone
			case w.life[c.ID] == Unknown:
				waitsFor = w.silence(c)
			case !c.KnowsPauses():
				err = earlierRelease(c)
			case waitsFor == "":
				waitsFor = d.explain(c)
			}
			if err != nil {
				return "", err
			}
		}
		return waitsFor, nil
	})
}

// update takes in the latest reading of the clients.
func (d *drain) update() {
	d.version = min(d.version, d.watch.pauses.Version) // the row may have been restored, and still have the pauses
	planned := false
	for _, c := range d.watch.clients {
		_, known := d.awaited[c.ID]
		if !known {
			d.awaited[c.ID] = !d.planned && !isSeat(c)
		}
		hasPlan := c.PausesSeen >= d.version
		if hasPlan && len(d.draining(c)) == 0 {
			d.awaited[c.ID] = false
		}
		planned = planned || hasPlan
	}
	d.planned = d.planned || planned
}

// draining returns the paused shards that a client has not finished with. An id is empty if the client gives none.
func (d *drain) draining(c model.Client) (ids []string) {
	for _, name := range c.Draining {
		stream, id, _ := strings.Cut(name, "/")
		_, listed := d.listed[id]
		if stream == d.stream && (!listed || d.holds.Has(id)) { // a shard that is not listed may be a new child
			ids = append(ids, id)
		}
	}
	return ids
}

func (d *drain) explain(c model.Client) string {
	ids := d.draining(c)
	switch {
	case c.PausesSeen < d.version:
		return fmt.Sprintf("Waiting for client %q to learn of the pause. If this lasts, see the leader's log.", c.Name)
	case slices.Contains(ids, ""):
		return fmt.Sprintf("Waiting up to %s for client %q to drain its shards.", c.DrainTimeout, c.Name)
	}
	return fmt.Sprintf("Waiting up to %s for client %q to drain %s.", c.DrainTimeout, c.Name, some(ids))
}
