package kinlease

import (
	"cmp"
	"context"
	"fmt"
	"maps"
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
	config   fleetConfig
	member   *membership
	life     *lifecycle
	problems *health.Problems

	watcher *fleetWatcher
	leader  *leader
	shards  *shardSet
	marks   *watermarks
	beats   plan.Beats
	plan    model.Plan
	alone   bool // no other client was seen in the last pass
}

// run returns once the membership has stopped reading and holds no shard. It goes
// on during a stop's drain, since a leader must place the shards that it leaves.
func (c *coordinator) run() {
	// Calls are cancelled when they can no longer matter, so that a stop need not wait for them.
	ctx, cancel := context.WithCancel(c.member.memberCtx)
	finished := syncx.Go(func() {
		defer cancel()
		c.awaitLastShard()
	})
	c.loop(ctx)
	c.leader.close()
	why := c.member.lapseCause()
	if why != nil {
		if c.alone { // nobody else will answer for any shard
			c.shards.watch.Adopt(c.plan)
		} else {
			c.shards.watch.Follow(nil)
		}
		err := fmt.Errorf("%w, with all this client's others: %w", ErrLeaseLost, why)
		c.problems.Emit(health.Subject{}.Has(health.Lapse, err))
	}
	<-finished
	c.shards.wait()
}

// awaitLastShard returns once the membership has stopped reading and holds no
// shard. It also ends a Shutdown that has nothing left to hand over.
func (c *coordinator) awaitLastShard() {
	leaving := c.life.leaving.Done()
	reading := c.member.readCtx.Done()
	for {
		select {
		case <-leaving:
			leaving = nil
		case <-reading:
			reading = nil
		case <-c.shards.emptied:
		}
		empty := c.shards.empty()
		if c.life.leaving.Err() != nil && (empty || c.member.lapseCause() != nil) {
			c.life.stop()
		}
		if c.member.readCtx.Err() != nil && empty {
			return
		}
	}
}

// Following the plan takes time for each shard, so shards that end close together are collected at once.
// The gap grows with their number, which keeps the work for each shard constant.
const followGapPerShard, longestFollowGap = 250 * time.Microsecond, 500 * time.Millisecond

func (c *coordinator) loop(ctx context.Context) {
	// While it joins, leaves or changes its streams, a client expects a new plan sooner than the next tick.
	eagerUntil := time.Now().Add(c.config.eagerFor())
	leaving := c.life.leaving.Done()
	ended := c.shards.ended
	var gapOver <-chan time.Time
	var lastPass time.Time
	tick := time.NewTimer(0)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			continue
		case <-ended:
			c.shards.follow(ctx, c.plan)
			if c.awaitsChild() {
				tick.Reset(time.Until(lastPass.Add(c.config.watchEvery())))
			}
			ended = nil
			gapOver = time.After(min(time.Duration(c.shards.size())*followGapPerShard, longestFollowGap))
			continue
		case <-gapOver:
			ended = c.shards.ended
			continue
		case <-c.shards.streams.Changed:
			c.shards.follow(ctx, c.plan)
			eagerUntil = model.Later(eagerUntil, time.Now().Add(c.config.eagerFor()))
		case <-leaving:
			leaving = nil
			eagerUntil = time.Now().Add(c.config.maxAge)
		case <-c.leader.wake:
		case <-tick.C:
		}
		began := time.Now()
		lastPass = began
		nextEviction, err := c.pass(ctx)
		if ctx.Err() == nil {
			c.problems.Observe(health.Subject{}, health.Coordination, err)
		}
		period := c.config.checkEvery
		if began.Before(eagerUntil) || len(c.shards.successors()) > 0 || c.awaitsChild() {
			period = c.config.watchEvery()
		}
		wait := period - time.Since(began)
		if !nextEviction.IsZero() {
			wait = min(wait, max(time.Until(nextEviction), c.config.shortestGap()))
		}
		tick.Reset(wait)
	}
}

func (c *coordinator) awaitsChild() bool { return time.Since(c.shards.rolledAt) < c.config.eagerFor() }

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
	stopErr := c.stopIfReached(ctx)
	return fleet.nextEviction, cmp.Or(leadErr, err, stopErr)
}

// shareWatermarks takes the streams' watermarks from the leader's row, or puts them there if this client leads.
func (c *coordinator) shareWatermarks(fleet fleetView) {
	c.member.publishWatermarks(c.leader.watermarks)
	leader := c.beats.Beating(fleet.clients)[fleet.leader.Holder]
	said := maps.Clone(leader.Watermarks)
	// A heartbeat from before a reset may land after it.
	maps.DeleteFunc(said, func(name string, _ model.Watermark) bool {
		return leader.PausesSeen < c.plan.Streams[name].Rewind.Version
	})
	if c.leader.elected() {
		said = c.leader.watermarks
	}
	c.marks.rewind(c.plan)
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
	stop := c.shards.row.StopAt
	shards := c.shards.plannedToStop(c.plan)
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
