// Package plan decides which client holds which shard. [Next] is the leader's
// side, and [Reconcile] every client's. Everything here is pure.
package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// loadEvery is how often a fleet that balances by load, and has any, is reviewed.
	loadEvery = 30 * time.Second
	// loadSettles is how long after a change the loads are evened out once more. The first
	// measurements are rough, and may leave a fleet so near the threshold that noise moves a shard.
	loadSettles = 2 * time.Minute
)

// Snapshot is what the leader knows in one pass.
type Snapshot struct {
	Clients  []model.Client           // those that are not evicted
	Listings map[string]model.Listing // by stream name, of every stream that a client reads
	Plan     model.Plan
	Pauses   model.Pauses
	// Leases is for Next only. They are read only if Review asks, so that an idle fleet costs no more.
	Leases     map[model.LeaseKey]model.Lease
	CheckEvery time.Duration
	// Silence is how long each client's beat has stood still, by id.
	Silence map[string]time.Duration
}

// LeaderState is what a leader remembers between passes. A term starts with the zero value.
type LeaderState struct {
	inputs      string    // of the last plan; see fingerprint
	plannedAt   time.Time // when that was made
	unevenSince time.Time // the last change of plan or start of load
	evenedOut   bool
	// evacuateAt is when the clients that cannot read a stream lose its shards.
	evacuateAt map[string]time.Time
	// gainers were given shards by a plan, and have not been heard from since.
	gainers   map[string]gain
	streams   streamChanges
	probation probation
	// rewindingSince is set while shards wait for their descendants to be released.
	rewindingSince time.Time
}

type gain struct {
	beat int64
	at   time.Time
}

// Decision is what the leader is to do.
type Decision struct {
	// Plan has no version yet. It is to be written if it has Changed.
	Plan    model.Plan
	Changed bool
	// NoRoom has the shards that some client would take if it had room.
	NoRoom map[model.LeaseKey]bool
	Paused []Paused
	// Incomplete has, by name, the streams that seem to have shards which cannot be planned, and why.
	Incomplete map[string]error
	// Stored has, by name, the streams of which no shard can be missing from the plan. It is for [Watermarks].
	Stored map[string]Stored
	Ends   map[string]model.Ends // by stream name
	Cleanup

	// fresh and described count the shards that the Plan describes, where listings are cheap and where they are scarce.
	fresh, described int
	whole            map[string]bool // by stream name: no shard can be missing
}

// Review moves the leader's timers on, and reports whether Next might change anything.
func Review(s Snapshot, state LeaderState, now time.Time) (due bool, next LeaderState) {
	state.evacuateAt = evacuations(s, state.evacuateAt, now)
	state.streams = state.streams.next(s.active(), now)
	state.probation = state.probation.next(s, now)
	// The first review by load waits until every shard has been measured.
	weighed := s.byLoad() && slices.ContainsFunc(s.Clients, func(c model.Client) bool { return c.Load > 0 })
	if !weighed || state.unevenSince.IsZero() {
		state.plannedAt = now
		state.unevenSince = now
		state.evenedOut = false
	}
	return fingerprint(s, state, now) != state.inputs || now.Sub(state.plannedAt) >= loadEvery, state
}

// Next makes the plan. The state returned holds once the Decision has been carried out.
func Next(s Snapshot, state LeaderState, now time.Time) (Decision, LeaderState) {
	d := Decision{
		Plan:       model.Plan{Streams: map[string]model.StreamPlan{}, PausesVersion: s.Pauses.Version},
		Incomplete: map[string]error{}, Stored: map[string]Stored{}, Ends: map[string]model.Ends{},
		Cleanup: Cleanup{Check: map[string][]string{}}, whole: map[string]bool{},
	}
	in := Input{
		Clients: s.active(), ByLoad: s.byLoad(),
		EvenOut: !state.evenedOut && now.Sub(state.unevenSince) >= loadSettles,
	}
	var seats []seat
	for _, name := range slices.Sorted(maps.Keys(s.Listings)) {
		readable, streamSeats := s.addPauses(name, s.addReadable(name, &d), &d)
		seats = append(seats, streamSeats...)
		waiting := s.addRewinds(name, readable, now.Sub(cmp.Or(state.rewindingSince, now)), &d)
		for _, shard := range readable {
			if waiting[shard.ShardID] {
				d.Plan.Streams[name].Shards[shard.ShardID] = ""
				d.Unfinished = true
			} else {
				in.Shards = append(in.Shards, shard)
			}
		}
	}
	if d.Unfinished {
		state.rewindingSince = cmp.Or(state.rewindingSince, now)
	} else {
		state.rewindingSince = time.Time{}
	}
	s.place(in, seats, state, now, &d)
	d.Changed = !d.Plan.SameAs(s.Plan)
	for name := range d.Plan.Streams {
		s.addAccounts(name, &d)
	}
	state.gainers = s.gainers(d.Plan, state.gainers, now)

	state.plannedAt = now
	if in.EvenOut {
		state.evenedOut = true
	} else if d.Changed {
		state.unevenSince = now
		state.evenedOut = false
	}
	if !d.Unfinished {
		state.inputs = fingerprint(s, state, now)
	}
	return d, state
}

// fit returns how well each client of the input suits each of its shards.
func (s Snapshot) fit(in Input, state LeaderState, now time.Time) func(client, shard int) Fit {
	late := make([]bool, len(in.Clients))
	for i, client := range in.Clients {
		late[i] = state.isLate(client, s.Silence[client.ID], now)
	}
	ownFit := func(client, shard int) Fit {
		evacuate := state.evacuates(in.Shards[shard].Stream, now)
		return fitOf(&in.Clients[client], &in.Shards[shard], late[client], evacuate)
	}
	unreleased := s.unreleased(in.Shards)
	pinned := state.streams.pinned(in, ownFit)
	return func(client, shard int) Fit {
		favourite := in.Clients[client].ID
		if unreleased[shard] {
			favourite = in.Shards[shard].Owner
		} else if pinned[shard] {
			favourite = in.Shards[shard].Planned
		}
		if favourite != in.Clients[client].ID {
			return min(ownFit(client, shard), LastResort)
		}
		return ownFit(client, shard)
	}
}

// unreleased marks the shards that a client has declined while another, which is alive, has the
// lease. After a restore the owner may not know that it has, and only it can claim the shard.
func (s Snapshot) unreleased(shards []Candidate) []bool {
	decliners := map[string][]string{}
	for _, client := range s.Clients {
		for _, name := range client.Declined {
			decliners[name] = append(decliners[name], client.ID)
		}
	}
	marked := make([]bool, len(shards))
	for i := 0; i < len(shards) && len(decliners) > 0; i++ {
		by := decliners[model.QualifiedShardID(shards[i].Stream, shards[i].ShardID)]
		marked[i] = len(by) > 0 && !slices.Contains(by, shards[i].Owner) && s.isLive(shards[i].Owner)
	}
	return marked
}

// fingerprint differs whenever the plan might.
func fingerprint(s Snapshot, state LeaderState, now time.Time) string {
	var b strings.Builder
	for _, c := range s.Clients {
		late := state.isLate(c, s.Silence[c.ID], now)
		fmt.Fprintln(&b, c.ID, c.Leaving, c.CannotRead, c.Declined, c.Changes, c.CannotClaim, late)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Listings)) {
		fmt.Fprintln(&b, name, s.Listings[name].Version, state.evacuates(name, now), s.stopPassedByEnd(name).Unix())
	}
	fmt.Fprintln(&b, len(state.streams.changedAt), s.Pauses.Version)
	return b.String()
}

// HighestSeen returns the highest plan version that any client has seen.
func (s Snapshot) HighestSeen() (version int64) {
	for _, client := range s.Clients {
		version = max(version, client.PlanSeen)
	}
	return version
}

func (s Snapshot) gainers(next model.Plan, before map[string]gain, now time.Time) map[string]gain {
	gained := map[string]bool{}
	for name, planned := range next.Streams {
		for shardID, holder := range planned.Shards {
			gained[holder] = gained[holder] || s.Plan.Streams[name].Shards[shardID] != holder
		}
	}
	gainers := map[string]gain{}
	for _, client := range s.Clients {
		g, gainedBefore := before[client.ID]
		if gainedBefore && g.beat == client.Beat {
			gainers[client.ID] = g
		} else if gained[client.ID] {
			gainers[client.ID] = gain{client.Beat, now}
		}
	}
	return gainers
}

// isLate reports whether a client may have crashed, long before it can be evicted: it has
// missed two heartbeats, or the one that it sends as soon as it learns of a new shard. A client
// on probation is treated alike.
func (s LeaderState) isLate(client model.Client, silence time.Duration, now time.Time) bool {
	if s.probation.holds(client, silence, now) {
		return true
	}
	g, gained := s.gainers[client.ID]
	answerWithin := client.CheckEvery + max(client.CheckEvery, time.Second)/2
	unanswered := gained && g.beat == client.Beat && now.Sub(g.at) >= answerWithin
	return silence > client.MaxAge/2 || unanswered
}

// evacuations delays taking shards from a client that cannot read until others have shown that they can.
func evacuations(s Snapshot, before map[string]time.Time, now time.Time) map[string]time.Time {
	// When Kinesis fails for all, they do not all notice at the same moment.
	delay := max(2*s.CheckEvery, 2*time.Second)
	at := map[string]time.Time{}
	active := s.active()
	for name := range s.Listings {
		var cannot, can int
		for _, client := range active {
			if slices.Contains(client.CannotRead, name) {
				cannot++
			} else if client.Reads(name) {
				can++
			}
		}
		switch {
		case cannot == 0:
		case can == 0 && cannot > 1: // they recover further apart, since each must wait out a silent call
			at[name] = now.Add(delay + source.SilenceLimit)
		case can == 0 || before[name].IsZero():
			at[name] = now.Add(delay)
		default:
			at[name] = before[name]
		}
	}
	return at
}

func (s LeaderState) evacuates(stream string, now time.Time) bool {
	at, due := s.evacuateAt[stream]
	return due && !now.Before(at)
}

func fitOf(client *model.Client, shard *Candidate, late, evacuate bool) Fit {
	cannotRead := slices.Contains(client.CannotRead, shard.Stream)
	switch {
	case !client.Reads(shard.Stream), position.Reached(position.Current(shard.Lease), client.StopAt):
		return Never
	case cannotRead && evacuate, declines(client, shard):
		return LastResort
	case (late || client.CannotClaim) && shard.Owner != client.ID:
		return LastResort
	case cannotRead, late, client.CannotClaim:
		return KeepOnly
	}
	return Good
}

func declines(client *model.Client, shard *Candidate) bool {
	if len(client.Declined) == 0 {
		return false
	}
	_, found := slices.BinarySearch(client.Declined, model.QualifiedShardID(shard.Stream, shard.ShardID))
	return found
}

// active returns the clients that may be given shards.
func (s Snapshot) active() []model.Client {
	return slices.DeleteFunc(slices.Clone(s.Clients), func(c model.Client) bool { return c.Leaving })
}

func (s Snapshot) byLoad() bool {
	return !slices.ContainsFunc(s.Clients, func(c model.Client) bool { return !c.Leaving && !c.BalanceByLoad })
}

func (s Snapshot) isLive(id string) bool {
	_, live := s.client(id)
	return live
}

func (s Snapshot) client(id string) (model.Client, bool) {
	for i := 0; id != "" && i < len(s.Clients); i++ {
		if s.Clients[i].ID == id {
			return s.Clients[i], true
		}
	}
	return model.Client{}, false
}
