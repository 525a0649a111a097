package operate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/lineage"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

// Status is an application at one moment. Its JSON is what `status --json` prints.
type Status struct {
	App     string         `json:"app"`
	Clients []ClientStatus `json:"clients"`
	Streams []StreamStatus `json:"streams"`
	// Trouble has the text of each of the Problems.
	Trouble  []string  `json:"trouble"`
	Problems []Problem `json:"problems"`

	stalled map[string]bool // by the name that a client's row gives a shard
}

// ClientStatus is one member of the fleet.
type ClientStatus struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	State   Life   `json:"state"`
	Leader  bool   `json:"leader"`
	Leaving bool   `json:"leaving"`
	Shards  int    `json:"shards"`
}

// StreamStatus is one stream, at a Time of Kinesis's clock.
type StreamStatus struct {
	Name   string        `json:"name"`
	ARN    string        `json:"arn"`
	Time   time.Time     `json:"time"`
	Shards []ShardStatus `json:"shards"`
	Pauses []PauseStatus `json:"pauses"`
}

// ShardState says why a shard is or is not being read.
type ShardState string

const (
	reading  ShardState = "reading"
	waiting  ShardState = "waiting" // for a parent
	unowned  ShardState = "unowned"
	parked   ShardState = "parked"
	paused   ShardState = "paused"
	finished ShardState = "finished"
)

// ShardStatus is one shard. A figure that is not known is nil.
type ShardStatus struct {
	ID       string     `json:"id"`
	State    ShardState `json:"state"`
	Owner    string     `json:"owner,omitempty"` // a client's ID
	Parents  []string   `json:"parents,omitempty"`
	Epoch    int64      `json:"epoch"`
	Sequence string     `json:"sequence_number,omitempty"`
	Sub      int        `json:"sub_sequence_number,omitempty"`
	// CheckpointAge is that of the checkpoint's record, and Lag that of the next one.
	CheckpointAge *float64 `json:"checkpoint_age_seconds"`
	Lag           *float64 `json:"lag_seconds"`
	// Paused is how long a pause has held the shard up.
	Paused  *float64       `json:"paused_seconds,omitempty"`
	Trouble bool           `json:"trouble"`
	Failure *FailureStatus `json:"failure,omitempty"`
}

// FailureStatus is the record that has stopped a shard.
type FailureStatus struct {
	Record   string    `json:"record"` // as skip takes it
	Sequence string    `json:"sequence_number"`
	Sub      int       `json:"sub_sequence_number"`
	Time     time.Time `json:"time"`
	Error    string    `json:"error"`
	Sink     bool      `json:"sink"`
}

// Inspector reads an application's Status, and writes nothing. It keeps watching
// the clients from one call to the next.
type Inspector struct {
	App     *App
	Streams []*Stream
	// Wait bounds how long the first call watches clients that have not beaten,
	// and how long measuring one stream's lag may take.
	Wait time.Duration
	// DemandBeats makes trouble of a client that has not beaten by then. AwaitBeats
	// prolongs the watch until each has missed two beats.
	DemandBeats, AwaitBeats bool
	// SkipLag leaves the shards' read quotas alone. A lag above MaxLag is trouble.
	SkipLag bool
	MaxLag  time.Duration

	fleet *fleetWatch
	plan  model.Plan
}

// NewInspector returns one with the default limits, and as yet no App and no Streams.
func NewInspector() *Inspector { return &Inspector{MaxLag: time.Minute, Wait: 15 * time.Second} }

// Inspect returns a Status even with an error, if the error spoils only part of it.
func (in *Inspector) Inspect(ctx context.Context) (*Status, error) {
	if in.fleet == nil {
		in.fleet = in.App.watchFleet()
		in.fleet.only = func(c model.Client) bool { return !isSeat(c) }
		began := time.Now()
		if err := in.fleet.settle(ctx, func() bool { return time.Since(began) >= in.patience() }); err != nil {
			return nil, err
		}
	}
	var failures []error
	tables, causes := map[*Stream]rows{}, map[*Stream]error{}
	for _, s := range in.Streams {
		err := in.App.refresh(ctx, s)
		if err == nil {
			tables[s], err = in.App.read(ctx, s)
		}
		if err != nil {
			delete(tables, s)
			failures, causes[s] = append(failures, err), err
		}
	}
	in.plan, _ = in.App.Store.Plan(ctx) // without it, quiet shards only take longer to measure
	// Only in this order: an owner that is absent after its lease was read is gone.
	if err := in.fleet.read(ctx); err != nil {
		return nil, err
	}
	status := &Status{
		App: in.App.Name, Clients: []ClientStatus{}, Streams: []StreamStatus{}, Trouble: []string{}, Problems: []Problem{}, stalled: map[string]bool{},
	}
	in.addClients(status)
	in.addFleetTrouble(status)
	for _, s := range in.Streams {
		if r, ok := tables[s]; ok {
			failures = append(failures, in.addStream(ctx, status, s, r))
		} else {
			status.add(Problem{Code: Code(health.ReasonOf(causes[s])), Stream: s.Name}, "Stream %q could not be inspected.", s.Name)
		}
	}
	return status, errors.Join(failures...)
}

func (in *Inspector) patience() time.Duration {
	wait := in.Wait
	for _, c := range in.fleet.clients {
		if in.AwaitBeats {
			wait = max(wait, c.MaxAge/2)
		}
	}
	return wait
}

func (in *Inspector) addClients(status *Status) {
	w := in.fleet
	slices.SortStableFunc(w.clients, func(a, b model.Client) int { return cmp.Compare(a.Name, b.Name) })
	for _, c := range w.clients {
		status.Clients = append(status.Clients, ClientStatus{
			ID: c.ID, Name: c.Name, State: w.life[c.ID], Leader: c.ID == w.leader.Holder, Leaving: c.Leaving,
		})
	}
}

// isParked goes by the clients' rows, which name only so many shards. Beyond those, a failure is the sign.
func (in *Inspector) isParked(stream string, lease model.Lease) bool {
	return slices.ContainsFunc(in.fleet.clients, func(c model.Client) bool {
		named := c.Progress.Parked
		return in.fleet.life[c.ID] != Silent && c.Reads(stream) &&
			(slices.Contains(named, model.QualifiedShardID(stream, lease.ShardID)) || len(named) > 0 && !lease.Failure.Record.IsZero())
	})
}

// untouched reports whether no client has had a lease, and it has no position. A restore may leave such a row.
func untouched(lease model.Lease) bool {
	return lease.Epoch == 0 || !placed(lease) && lease.Owner == "" && lease.ReadUntil.IsZero() && lease.ReleasedEpoch != lease.Epoch
}

func (in *Inspector) addStream(ctx context.Context, status *Status, s *Stream, r rows) error {
	pauses := in.fleet.inForce.Streams[s.Name].InForce(s.identity.ID())
	status.addStreamTrouble(s, r, pauses)
	now := s.Clock().Now()
	stream := StreamStatus{
		Name: s.Name, ARN: s.identity.FullARN(), Time: now.UTC().Truncate(time.Second),
		Shards: make([]ShardStatus, len(s.shards)), Pauses: []PauseStatus{},
	}
	in.addPauses(status, &stream, s, pauses, now)
	holds := model.NewHolds(pauses, s.shards)
	// A shard that closed before the start position never gets a lease.
	skipped := map[string]bool{}
	for id, lease := range r.leases {
		if !untouched(lease) && !r.current.Start.IsZero() && !skipped[id] {
			maps.Copy(skipped, s.ancestors(id))
		}
	}
	isFinished := func(id string) bool { return r.leases[id].Finished || untouched(r.leases[id]) && skipped[id] }
	readable := lineage.Readable(s.lineage(func(shard model.Shard) bool { return isFinished(shard.ID) }))
	var open []*openShard
	for i, id := range s.shardIDs() {
		lease, shard := r.leases[id], &stream.Shards[i]
		at := position.Current(lease).Checkpoint
		*shard = ShardStatus{ID: id, State: unowned, Parents: s.shards[id].Parents, Epoch: lease.Epoch, Sequence: at.Sequence, Sub: at.Sub}
		shard.Trouble = status.stalled[model.QualifiedShardID(s.Name, id)]
		if !at.Arrival.IsZero() {
			shard.CheckpointAge = seconds(now.Sub(at.Arrival))
		}
		owner := slices.IndexFunc(status.Clients, func(c ClientStatus) bool { return c.ID == lease.Owner })
		if owner >= 0 {
			shard.Owner = lease.Owner
			status.Clients[owner].Shards++
		}
		switch _, isReadable := slices.BinarySearch(readable, id); {
		case isFinished(id):
			shard.State = finished
		case in.isParked(s.Name, lease):
			shard.State = parked
		case owner >= 0 && status.Clients[owner].State != Silent:
			shard.State = reading
		case !isReadable:
			shard.State = waiting
		}
		if shard.State != finished {
			shard.notePause(s, holds, now)
			open = append(open, in.open(r, shard))
		}
	}
	var err error
	if !in.SkipLag {
		err = in.measure(ctx, status, s, open)
	}
	for _, shard := range open {
		in.addFailure(status, s, shard, now)
	}
	in.addShardTrouble(status, s, r, open)
	if s.closed && len(open) == 0 {
		status.add(Problem{Code: streamEnded, Stream: s.Name}, "The %v.", s.Ended())
	}
	status.Streams = append(status.Streams, stream)
	return err
}
