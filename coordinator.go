package kinlease

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/plan"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/syncx"
)

// coordinator is one membership's loop on the shard-check ticker: it watches the
// fleet, leads it if elected, and follows the plan. Its parts belong to its goroutine.
type coordinator struct {
	config  fleetConfig
	member  *membership
	life    *lifecycle
	monitor *health.Monitor

	watcher *fleetWatcher
	leader  *leader
	shards  *shardSet
	marks   *watermarks
	beats   plan.Beats
	plan    model.Plan
	alone   bool // no other client was seen in the last pass
}

// run returns once the membership has stopped working and holds no shard. It goes
// on during a stop's drain, since a leader must place the shards that it leaves.
func (c *coordinator) run() {
	// Calls are cancelled when they can no longer matter, so that a stop need not wait for them.
	ctx, cancel := context.WithCancel(c.member.alive)
	finished := syncx.Go(func() {
		defer cancel()
		c.awaitLastShard()
	})
	c.loop(ctx)
	c.leader.stepDown()
	if why := c.member.lapseCause(); why != nil {
		if c.alone { // nobody else will answer for any shard
			c.shards.watch.Adopt(c.plan)
		} else {
			c.shards.watch.Follow(nil)
		}
		c.monitor.Report("the membership lapsed", health.Subject{}, fmt.Errorf("%w, with all this client's others: %w", ErrLeaseLost, why))
	}
	<-finished
	c.shards.wait()
}

// awaitLastShard returns once the membership has stopped working and holds no
// shard. It also ends a Shutdown that has nothing left to hand over.
func (c *coordinator) awaitLastShard() {
	leaving, working := c.life.leaving.Done(), c.member.working.Done()
	for {
		select {
		case <-leaving:
			leaving = nil
		case <-working:
			working = nil
		case <-c.shards.emptied:
		}
		empty := c.shards.empty()
		if c.life.leaving.Err() != nil && (empty || c.member.lapseCause() != nil) {
			c.life.stop()
		}
		if c.member.working.Err() != nil && empty {
			return
		}
	}
}

func (c *coordinator) loop(ctx context.Context) {
	// While it joins, leaves or changes its streams, a client expects a new plan sooner than the next tick.
	eagerUntil, leaving := time.Now().Add(min(2*c.config.checkEvery, 2*time.Second)), c.life.leaving.Done()
	tick := time.NewTimer(0)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			continue
		case <-c.shards.ended:
			c.shards.follow(ctx, c.plan)
			continue
		case <-c.shards.streams.Changed:
			c.shards.follow(ctx, c.plan)
			eagerUntil = model.Later(eagerUntil, time.Now().Add(min(2*c.config.checkEvery, 2*time.Second)))
		case <-leaving:
			leaving, eagerUntil = nil, time.Now().Add(c.config.maxAge)
		case <-c.leader.wake:
		case <-tick.C:
		}
		began := time.Now()
		nextEviction, err := c.pass(ctx)
		if ctx.Err() == nil {
			c.monitor.Observe(health.Coordination, health.Subject{}, err)
		}
		wait := c.config.checkEvery
		if began.Before(eagerUntil) || len(c.shards.successors()) > 0 {
			wait = c.config.watchEvery()
		}
		if wait -= time.Since(began); !nextEviction.IsZero() {
			wait = min(wait, max(time.Until(nextEviction), c.config.watchEvery()/4))
		}
		tick.Reset(wait)
	}
}

// pass is one tick's work.
func (c *coordinator) pass(ctx context.Context) (nextEviction time.Time, err error) {
	fleet, err := c.watcher.watch(ctx, c.leader.elected())
	if err == nil {
		err = c.leader.elect(ctx, fleet)
	}
	if err == nil {
		c.plan, err = c.leader.latestPlan(ctx, c.plan)
	}
	if err != nil {
		return fleet.nextEviction, err
	}
	c.member.noteProgress()
	c.shards.askForLostPlan(c.leader.lostVersion)
	c.alone = c.leader.elected() && len(fleet.clients) == 1
	var leadErr error
	c.plan, leadErr = c.leader.lead(ctx, fleet, c.plan)
	c.shareWatermarks(fleet)
	c.shards.follow(ctx, c.plan)
	successors, err := c.watcher.lookUp(ctx, c.shards.successors())
	if err == nil {
		c.shards.handOver(successors)
	}
	if c.life.leaving.Err() != nil && c.shards.allDraining() { // a puller learns at once that no more will come
		c.life.stop()
	}
	return fleet.nextEviction, cmp.Or(leadErr, err, c.stopIfReached(ctx))
}

// shareWatermarks takes the streams' watermarks from the leader's row, or puts them there if this client leads.
func (c *coordinator) shareWatermarks(fleet fleetView) {
	c.member.publishWatermarks(c.leader.watermarks)
	said := c.beats.Beating(fleet.clients)[fleet.leader.Holder].Watermarks
	if c.leader.elected() {
		said = c.leader.watermarks
	}
	c.learnWatermarks(said)
}

func (c *coordinator) learnWatermarks(said map[string]model.Watermark) {
	reads := map[string]bool{}
	for _, entry := range c.shards.streams.Entries() {
		reads[entry.Ref.Name] = !entry.Leaving()
	}
	c.marks.learn(said, reads)
}

// stopIfReached ends the run at its stop position. The plan says when to look, but
// only the leases are proof: they may have been replaced since it was made.
func (c *coordinator) stopIfReached(ctx context.Context) error {
	stop, shards := c.shards.row.StopAt, c.shards.plannedToStop(c.plan)
	if len(shards) == 0 || c.life.stopping.Err() != nil {
		return nil
	}
	leases, err := c.leader.store.Leases(ctx)
	if err != nil {
		return err
	}
	last := map[string]model.Watermark{}
	for name, keys := range shards {
		until := stop
		for _, key := range keys {
			place := position.Current(leases[key])
			if !position.Reached(place, stop) {
				return nil
			}
			until = model.Earlier(until, position.ConsumedUntil(place))
		}
		last[name] = model.Watermark{Time: until}
	}
	c.learnWatermarks(last) // no heartbeat will bring the end of the last window
	c.life.complete()
	return nil
}
