package kinlease

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/liveness"
	"github.com/kinlease/kinlease/internal/model"
)

// coordinator is a membership's loop on the shard-check ticker: it watches the
// fleet, leads it if elected, and follows the plan. One goroutine owns all its state.
type coordinator struct {
	*membership
	observer liveness.Observer
	seat     model.Leader
	plan     model.Plan
	holdings *holdings
	passNow  bell

	// watchAll is set when the leader is late, so that if others died with it
	// their silence is timed already.
	watchAll   bool
	nextEvict  time.Time // zero if nobody is silent
	leadership *leadership
	resigned   time.Time
	vacant     time.Time // since when the seat has been seen empty
}

func newCoordinator(m *membership) *coordinator {
	c := &coordinator{membership: m, passNow: newBell(), watchAll: true, holdings: newHoldings(m)}
	c.observer.MaxGap = m.checkEvery + max(m.checkEvery, m.maxAge/4)
	return c
}

// coordinate returns once the membership has stopped working and holds nothing.
// It goes on through a stop's drain, since a leader must place the shards it leaves.
func (c *coordinator) coordinate() {
	// Calls are cut short when they can no longer matter, so that a stop need not wait for them.
	ctx, cancel := context.WithCancel(c.alive)
	defer cancel()
	c.holdings.emptied = cancel
	defer context.AfterFunc(c.working, c.holdings.checkEmptied)()
	defer context.AfterFunc(c.leaving, func() { c.beatNow.ring(); c.stopIfHandedOver() })()

	// While it joins or leaves, a client expects news sooner than the ticker brings it.
	eagerFor := min(2*c.checkEvery, 2*time.Second)
	eagerUntil, leaving := time.Now().Add(eagerFor), c.leaving.Done()
	next := time.NewTimer(0)
	defer next.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			continue
		case <-c.holdings.ended:
			c.follow(ctx)
			continue
		case <-leaving:
			leaving, eagerUntil = nil, time.Now().Add(c.maxAge)
		case <-c.passNow:
		case <-next.C:
		}
		began := time.Now()
		if err := c.pass(ctx); ctx.Err() == nil {
			c.observe(&c.health.coordination, Shard{}, err)
		}
		wait := c.checkEvery
		if began.Before(eagerUntil) || c.holdings.handingOver() {
			wait = c.watchEvery()
		}
		if wait -= time.Since(began); !c.nextEvict.IsZero() {
			wait = min(wait, max(time.Until(c.nextEvict), c.watchEvery()/4))
		}
		next.Reset(wait)
	}
	c.stopIfHandedOver()
	c.stepDown()
	if why := c.lapsed.Load(); why != nil {
		c.report("the membership lapsed", Shard{}, fmt.Errorf("%w, with all this client's others: %w", ErrLeaseLost, *why))
	}
	c.holdings.finish()
}

func (c *coordinator) pass(ctx context.Context) error {
	clients, err := c.watch(ctx)
	if err == nil {
		err = c.elect(ctx, clients)
	}
	if err == nil && c.seat.PlanVersion > c.plan.Version {
		err = c.readPlan(ctx)
	}
	if err != nil {
		return err
	}
	c.gotThrough()
	if c.leadership != nil {
		err = c.lead(ctx, clients)
	}
	c.follow(ctx)
	if handOverErr := c.holdings.handOver(ctx); err == nil {
		err = handOverErr
	}
	return err
}

// gotThrough tells the heartbeat that the loop is not stuck, however slow DynamoDB may be.
func (c *coordinator) gotThrough() { c.coordinated.Store(int64(c.now())) }

func (c *coordinator) readPlan(ctx context.Context) error {
	plan, err := c.store.Plan(ctx)
	if err == nil {
		c.plan = plan
	}
	return err
}

// watch reads the leader row and the clients that this one watches, evicts those
// that have been silent for too long, and returns the rest.
func (c *coordinator) watch(ctx context.Context) ([]model.Client, error) {
	sent, all := time.Now(), c.watchAll || c.seat.Holder == c.id
	clients, err := c.readFleet(ctx, all)
	c.nextEvict = time.Time{}
	if err != nil {
		c.observer.Failed()
		return nil, err
	}
	c.observer.Read(sent, time.Now())
	c.watchAll = false
	present := map[string]bool{}
	var live []model.Client
	for _, client := range clients {
		present[client.ID] = true
		silence := c.observer.Silence(client.ID, client.Beat)
		c.watchAll = c.watchAll || client.ID == c.seat.Holder && silence >= client.MaxAge/3
		left := client.MaxAge + client.CheckEvery - silence
		if client.ID != c.id && left <= 0 {
			if evicted, err := c.store.Evict(ctx, client); err != nil {
				return nil, err
			} else if evicted {
				c.log.WarnContext(c.base, "kinlease: evicted a silent client", "evicted", client.Name, "id", client.ID)
				continue
			}
		} else if due := time.Now().Add(left); client.ID != c.id && silence > 0 && (c.nextEvict.IsZero() || due.Before(c.nextEvict)) {
			c.nextEvict = due
		}
		live = append(live, client)
	}
	if all {
		c.observer.Keep(func(id string) bool { return present[id] })
	}
	if c.seat.Holder == c.id && !all { // an election whose reply was lost
		return c.watch(ctx)
	}
	return live, nil
}

// readFleet costs a follower two rows, however large the fleet.
func (c *coordinator) readFleet(ctx context.Context, all bool) (clients []model.Client, err error) {
	var seat model.Leader
	if all {
		seat, clients, err = c.store.Fleet(ctx)
	} else if seat, err = c.store.Leader(ctx); err == nil && seat.Holder != "" {
		var leader model.Client
		var present bool
		if leader, present, err = c.store.Client(ctx, seat.Holder); present {
			clients = append(clients, leader)
		}
	}
	if err == nil {
		c.seat = seat
	}
	return clients, err
}

// follow brings the shards held into line with the plan, and ends the run when
// there is no more for it to do. It makes no call.
func (c *coordinator) follow(ctx context.Context) {
	c.holdings.follow(ctx, c.plan)
	c.stopIfHandedOver()
	unread := func(ref model.StreamRef) bool {
		planned, ok := c.plan.Streams[ref.Name]
		return !ok || planned.ReadUntil.Before(c.stopAt) || !c.reads[ref.Name].adopt(planned.Stream)
	}
	if !c.stopAt.IsZero() && !slices.ContainsFunc(c.streams, unread) {
		c.stop()
	}
}

// stopIfHandedOver ends a Shutdown that has nothing left to wait for. Any goroutine may call it.
func (c *coordinator) stopIfHandedOver() {
	if c.leaving.Err() != nil && (c.holdings.active.Load() == 0 || c.lapsed.Load() != nil) {
		c.stop()
	}
}
