package kinlease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/model"
)

const (
	// loadEvery is how often a fleet that balances by load, and has any, is reviewed.
	loadEvery = 30 * time.Second
	// loadSettles is how long after a change the loads are evened out once more. The
	// first measurements are rough, and may leave a fleet where noise would tip it over.
	loadSettles = 2 * time.Minute
)

// leadership is one term as leader. The leader only gives advice: two at once,
// or none, can delay work but cannot lose, repeat or reorder a record.
type leadership struct {
	term     int64
	listers  map[string]*lister // by stream name
	planRead bool

	// What the plan was last made from, so that an idle fleet costs no more reads.
	basis, changes string
	planned        time.Time
	planning       dependency
	unevenSince    time.Time // the last change of plan or start of load; zero once evened out

	evacuateAt map[string]time.Time    // stream -> when clients that cannot read it lose its shards
	reported   map[model.LeaseKey]bool // gaps
	homeless   int                     // shards without room
	homelessAt time.Time               // when that was last reported
}

// elect takes the leader's seat if it is empty, and starts or ends this client's term.
func (c *coordinator) elect(ctx context.Context, clients []model.Client) error {
	if slices.ContainsFunc(clients, func(client model.Client) bool { return client.ID == c.seat.Holder }) {
		c.vacant = time.Time{}
	} else if c.vacant.IsZero() {
		c.vacant = time.Now()
	}
	// A client that has trouble with Kinesis lets the others go first.
	unfit := time.Since(c.resigned) < c.resignEvery() || len(c.currentState().CannotRead) > 0
	elected := false
	if !c.vacant.IsZero() && c.seat.Holder != c.id && (!unfit || time.Since(c.vacant) >= 3*c.checkEvery) {
		seat, err := c.store.Elect(ctx, c.id, c.seat)
		if err != nil {
			return err
		}
		c.seat, elected = seat, seat.Holder == c.id
	}
	if c.leadership != nil && (c.seat.Holder != c.id || c.seat.Term != c.leadership.term) {
		c.stepDown()
	}
	if elected {
		c.passNow.ring() // the term starts with a reading of the whole fleet
	} else if c.seat.Holder == c.id && c.leadership == nil {
		c.log.DebugContext(c.base, "kinlease: leading", "term", c.seat.Term)
		c.leading.Store(true)
		c.leadership = &leadership{
			term: c.seat.Term, listers: map[string]*lister{}, unevenSince: time.Now(),
			evacuateAt: map[string]time.Time{}, reported: map[model.LeaseKey]bool{},
		}
	}
	return nil
}

// resignEvery keeps the seat from going round and round when no client can list.
func (c *coordinator) resignEvery() time.Duration { return 6 * (c.maxAge + c.checkEvery) }

func (c *coordinator) stepDown() {
	if c.leadership == nil {
		return
	}
	for _, l := range c.leadership.listers {
		l.close()
	}
	c.leadership = nil
	c.leading.Store(false)
}

// lead keeps the plan true to the fleet and the shards.
func (c *coordinator) lead(ctx context.Context, fleet []model.Client) error {
	l := c.leadership
	clients := slices.DeleteFunc(slices.Clone(fleet), func(client model.Client) bool {
		if client.Unusable != nil {
			c.report("a client is given no shards", Shard{}, client.Unusable)
		}
		return client.Unusable != nil
	})
	c.refreshListers(clients)
	if len(clients) > 1 && time.Since(c.resigned) >= c.resignEvery() && l.unable(c.maxAge+c.checkEvery) {
		c.resigned = time.Now()
		c.stepDown()
		return c.store.Resign(ctx, l.term)
	}
	if !l.planRead {
		if err := c.readPlan(ctx); err != nil {
			return err
		}
		l.planRead = true
	}

	view := c.survey(clients)
	weighed := view.byLoad && view.loaded()
	if !weighed { // the first review waits until every shard has been measured
		l.planned, l.unevenSince = time.Now(), time.Now()
	}
	view.evenOut = !l.unevenSince.IsZero() && time.Since(l.unevenSince) >= loadSettles
	if basis := view.basis(); basis != l.basis || weighed && time.Since(l.planned) >= loadEvery {
		if err := c.replan(ctx, view); errors.Is(err, model.ErrPlanChanged) {
			l.planRead = false
			return nil
		} else if err != nil {
			l.planning.failed(err)
			return err
		}
		if !view.unsettled {
			l.basis = basis
		}
	}
	l.planning.succeeded()
	if l.homeless > 0 && time.Since(l.homelessAt) >= repeatAfter {
		l.homelessAt = time.Now()
		c.report("shards are going unread", Shard{},
			fmt.Errorf("no client has room for %d shards: add clients, or raise WithMaxShards", l.homeless))
	}
	return c.announce(ctx)
}

func (c *coordinator) replan(ctx context.Context, view *survey) error {
	leases, err := c.store.Leases(ctx)
	if err != nil {
		return err
	}
	c.gotThrough()
	l := c.leadership
	next, homeless := view.makePlan(c.plan, leases)
	if !next.SameAs(c.plan) {
		next.Version = max(c.plan.Version, c.seat.PlanVersion) + 1
		if err := c.store.WritePlan(ctx, next, c.plan.Version, l.term); err != nil {
			return err
		}
		c.plan, l.unevenSince = next, time.Now()
		c.gotThrough()
	}
	if view.evenOut {
		l.unevenSince = time.Time{}
	}
	if homeless > 0 && l.homeless == 0 {
		// A fleet that is starting has too little room for a moment.
		l.homelessAt = time.Now().Add(2*c.checkEvery - repeatAfter)
	}
	l.homeless, l.planned = homeless, time.Now()
	if err := c.announce(ctx); err != nil {
		return err
	}
	return c.tidy(ctx, view, leases)
}

func (c *coordinator) announce(ctx context.Context) error {
	if c.seat.PlanVersion >= c.plan.Version {
		return nil
	}
	err := c.store.Announce(ctx, c.seat, c.plan.Version)
	if err == nil {
		c.seat.PlanVersion = c.plan.Version // the next pass reads whether that is so
	}
	return err
}

// refreshListers lists every stream that some client reads, whether or not this one does.
func (c *coordinator) refreshListers(clients []model.Client) {
	l := c.leadership
	wanted := map[string]bool{}
	var changes strings.Builder
	for _, client := range clients {
		if client.Changes > 0 {
			fmt.Fprintln(&changes, client.ID, client.Changes)
		}
		for _, nameOrARN := range client.Streams {
			name := streamName(nameOrARN)
			if wanted[name] = true; l.listers[name] != nil {
				continue
			}
			if s := c.reads[name]; s != nil {
				l.listers[name] = startLister(c.alive, s, c.passNow)
			} else if ref, err := model.ParseStreamRef(nameOrARN); err == nil {
				l.listers[name] = startLister(c.alive, newStream(c.run, ref), c.passNow)
			}
		}
	}
	for name, lister := range l.listers {
		if !wanted[name] {
			lister.close()
			delete(l.listers, name)
		} else if changes.String() != l.changes {
			lister.doubt() // what a reader found may be that the stream was recreated
		}
	}
	l.changes = changes.String()
}

func streamName(nameOrARN string) string { return nameOrARN[strings.LastIndexByte(nameOrARN, '/')+1:] }

// unable reports whether listing or planning has failed for so long that another client should try.
func (l *leadership) unable(patience time.Duration) bool {
	for _, lister := range l.listers {
		if time.Since(lister.latest().answered) > patience {
			return true
		}
	}
	return l.planning.failingFor() > patience
}

// maxDeletions keeps one pass short.
const maxDeletions = 16

// tidy deletes the rows of shards that are gone, and reports what expired unread.
func (c *coordinator) tidy(ctx context.Context, view *survey, leases map[model.LeaseKey]model.Lease) error {
	l, deletions := c.leadership, 0
	gap := func(v streamView, key model.LeaseKey, what string) {
		if !l.reported[key] {
			l.reported[key] = true
			c.report("records may have expired unread", Shard{Stream: v.stream.Name, StreamID: key.StreamID, ShardID: key.ShardID},
				fmt.Errorf("%w: %s of stream %q %s; raise the retention, or read sooner", ErrPossibleGap, key.ShardID, v.stream.Name, what))
		}
	}
	for name, v := range view.streams {
		id := v.stream.ID()
		var unlisted []string
		for key, lease := range leases {
			_, listed := v.listed[key.ShardID]
			switch {
			case v.listed == nil || key.StreamID == id && listed:
				continue
			case key.StreamID == id:
				if unlisted = append(unlisted, key.ShardID); !v.missing[key.ShardID] {
					continue
				}
			case !v.stream.Replaces(key.StreamID):
				continue
			}
			if view.isLive(lease.Owner) {
				continue
			}
			if deletions++; deletions > maxDeletions {
				view.unsettled = true
				continue
			}
			if key.StreamID == id && !lease.Finished {
				gap(v, key, "expired before it was read to its end")
			}
			if err := c.store.DeleteLease(ctx, lease); err != nil {
				return err
			}
			c.gotThrough()
		}
		for shardID := range c.plan.Streams[name].Shards {
			key := model.LeaseKey{StreamID: id, ShardID: shardID}
			if shard, listed := v.listed[shardID]; !listed {
				unlisted = append(unlisted, shardID)
			} else if lease := leases[key]; len(shard.Parents) == 0 && v.startExpired(lease) {
				gap(v, key, "no longer reaches back to its start position")
			}
		}
		l.listers[name].suspect(unlisted)
	}
	return nil
}
