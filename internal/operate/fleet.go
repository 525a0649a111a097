package operate

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/retry"
)

// Life is what watching a client's beat has shown.
type Life string

// A client is silent once its beat has stood still for its max age and check period.
const (
	Live    Life = "live"
	Silent  Life = "silent"
	Unknown Life = "unknown"
)

// fleetWatch judges clients as they judge each other: by change, never by a clock.
type fleetWatch struct {
	app      *App
	observer plan.Observer
	first    map[string]int64 // beats at the first reading
	// only, if set, chooses the clients to watch.
	only func(model.Client) bool

	leader  model.Leader
	clients []model.Client
	life    map[string]Life
	longest time.Duration // until no client is Unknown
}

func (a *App) watchFleet() *fleetWatch {
	// A long gap between readings is harmless: an eviction is conditional on the beat.
	return &fleetWatch{app: a, observer: plan.Observer{MaxGap: math.MaxInt64}}
}

func (w *fleetWatch) read(ctx context.Context) error {
	var sent time.Time
	err := patiently(ctx, func() (err error) {
		sent = time.Now()
		if w.leader, w.clients, err = w.app.Store.Fleet(ctx); err != nil {
			w.observer.Failed()
		}
		return err
	})
	if err != nil {
		return err
	}
	w.observer.Read(sent, time.Now())
	if w.only != nil {
		w.clients = slices.DeleteFunc(w.clients, func(c model.Client) bool { return !w.only(c) })
	}
	if w.first == nil {
		w.first = map[string]int64{}
		for _, c := range w.clients {
			w.first[c.ID] = c.Beat
		}
	}
	w.life, w.longest = map[string]Life{}, 0
	for _, c := range w.clients {
		left := c.MaxAge + c.CheckEvery - w.observer.Silence(c.ID, c.Beat)
		switch beat, known := w.first[c.ID]; {
		case left <= 0:
			w.life[c.ID] = Silent
		case !known || beat != c.Beat:
			w.life[c.ID] = Live
		default:
			w.life[c.ID], w.longest = Unknown, max(w.longest, left)
		}
	}
	w.observer.Keep(func(id string) bool { return w.life[id] != "" })
	return nil
}

func (w *fleetWatch) find(life Life) int {
	return slices.IndexFunc(w.clients, func(c model.Client) bool { return w.life[c.ID] == life })
}

// settle reads until every client is judged, or enough returns true.
func (w *fleetWatch) settle(ctx context.Context, enough func() bool) error {
	const period = 500 * time.Millisecond
	for began, explained := time.Now(), false; ; {
		if err := w.read(ctx); err != nil || w.find(Unknown) < 0 || enough() {
			return err
		}
		if !explained && time.Since(began) >= explainAfter {
			explained = true
			w.app.Progress(fmt.Sprintf("A client has not beaten yet; it counts as silent in %s.", w.longest.Round(time.Second)))
		}
		if err := retry.Sleep(ctx, period); err != nil {
			return err
		}
	}
}

// AwaitSilence fails if any client is live, and returns those that have left a row behind.
func (a *App) AwaitSilence(ctx context.Context) ([]model.Client, error) {
	w := a.watchFleet()
	if err := w.settle(ctx, func() bool { return w.find(Live) >= 0 }); err != nil && !missing(err) {
		return nil, err
	}
	if i := w.find(Live); i >= 0 {
		return nil, a.stillLive(w.clients[i].Name)
	}
	return w.clients, nil
}

// evict removes the rows of silent clients. If one has beaten after all, it returns live's error.
func (a *App) evict(ctx context.Context, silent []model.Client, live func(name string) error) error {
	for _, client := range silent {
		err := patiently(ctx, func() error {
			gone, err := a.Store.Evict(ctx, client)
			if err == nil && !gone {
				return live(client.Name)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *App) stillLive(client string) error {
	return fmt.Errorf("client %q is live, so no position was changed: stop every client of application %q first", client, a.Name)
}
