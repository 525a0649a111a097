package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/lineage"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// Status is an application at one moment. Its JSON is what `status --json` prints.
type Status struct {
	App     string         `json:"app"`
	Clients []ClientStatus `json:"clients"`
	Streams []StreamStatus `json:"streams"`
	Trouble []string       `json:"trouble"`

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
}

// ShardState says why a shard is or is not being read.
type ShardState string

const (
	reading  ShardState = "reading"
	waiting  ShardState = "waiting" // for a parent
	unowned  ShardState = "unowned"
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
	Trouble       bool     `json:"trouble"`
}

// Inspector reads an application's Status, and writes nothing. It keeps watching
// the clients from one call to the next.
type Inspector struct {
	App     *App
	Streams []*Stream
	// Wait bounds how long the first call watches clients that have not beaten,
	// and how long measuring one stream's lag may take.
	Wait time.Duration
	// SkipLag leaves the shards' read quotas alone. A lag above MaxLag is trouble.
	SkipLag bool
	MaxLag  time.Duration

	fleet *fleetWatch
}

// Inspect returns a Status even with an error, if the error spoils only part of it.
func (in *Inspector) Inspect(ctx context.Context) (*Status, error) {
	if in.fleet == nil {
		in.fleet = in.App.watchFleet()
		began := time.Now()
		if err := in.fleet.settle(ctx, func() bool { return time.Since(began) >= in.Wait }); err != nil {
			return nil, err
		}
	}
	var failures []error
	tables := map[*Stream]rows{}
	for _, s := range in.Streams {
		err := s.refresh(ctx)
		if err == nil {
			tables[s], err = in.App.read(ctx, s)
		}
		if err != nil {
			delete(tables, s)
			failures = append(failures, err)
		}
	}
	// Only in this order: an owner that is absent after its lease was read is gone.
	if err := in.fleet.read(ctx); err != nil {
		return nil, err
	}
	status := &Status{App: in.App.Name, Clients: []ClientStatus{}, Streams: []StreamStatus{}, Trouble: []string{}, stalled: map[string]bool{}}
	in.addClients(status)
	for _, s := range in.Streams {
		if r, ok := tables[s]; ok {
			failures = append(failures, in.addStream(ctx, status, s, r))
		} else {
			status.trouble("Stream %q could not be inspected.", s.Name)
		}
	}
	return status, errors.Join(failures...)
}

func (s *Status) trouble(format string, args ...any) {
	s.Trouble = append(s.Trouble, fmt.Sprintf(format, args...))
}

// addStalls repeats what a client reports, in its own words.
func (s *Status) addStalls(c model.Client) {
	for _, name := range slices.Sorted(maps.Keys(c.Progress.Stalls)) {
		s.stalled[name] = true
		s.trouble("Client %q reports: %s", c.Name, c.Progress.Stalls[name])
	}
	if more := c.Progress.Stalled - len(c.Progress.Stalls); more > 0 {
		s.trouble("Client %q reports %d more as stalled. Its log has them all.", c.Name, more)
	}
}

func (in *Inspector) addClients(status *Status) {
	w := in.fleet
	slices.SortStableFunc(w.clients, func(a, b model.Client) int { return cmp.Compare(a.Name, b.Name) })
	for _, c := range w.clients {
		status.Clients = append(status.Clients, ClientStatus{
			ID: c.ID, Name: c.Name, State: w.life[c.ID], Leader: c.ID == w.leader.Holder, Leaving: c.Leaving,
		})
		if w.life[c.ID] != Silent {
			status.addStalls(c)
		}
		switch {
		case w.life[c.ID] == Silent:
			status.trouble("Client %q has stopped beating. A live client evicts it and takes its shards.", c.Name)
		case c.Unusable != nil:
			status.trouble("Client %q is not understood: %v.", c.Name, c.Unusable)
		case len(c.CannotRead) > 0:
			status.trouble("Client %q cannot read %s. Its log has the cause.", c.Name, strings.Join(c.CannotRead, ", "))
		case c.CannotClaim:
			status.trouble("Client %q cannot claim leases. Its log has the cause.", c.Name)
		case len(c.Declined) > 0:
			status.trouble("Client %q declines %s: a handler is stuck or a hook refuses.", c.Name, strings.Join(c.Declined, ", "))
		}
	}
	if w.find(Live) < 0 && w.find(Unknown) < 0 {
		status.trouble("No client is running.")
	} else if life := w.life[w.leader.Holder]; life == "" || life == Silent {
		status.trouble("There is no leader, so no shard is being assigned.")
	}
}

func (in *Inspector) addStream(ctx context.Context, status *Status, s *Stream, r rows) error {
	switch {
	case r.stream.ARN == "":
		status.trouble("The application has never read stream %q.", s.Name)
	case r.stream.ID() != s.identity.ID():
		status.trouble("Stream %q has been recreated. Clients will read it from its oldest record.", s.Name)
	}
	if r.change.Command != "" {
		status.trouble("`kinlease %s` on stream %q has not completed. Unless it is under way, run it again.", r.change.Command, s.Name)
	}
	now := s.Clock().Now()
	stream := StreamStatus{Name: s.Name, ARN: s.identity.ARN, Time: now.UTC().Truncate(time.Second), Shards: make([]ShardStatus, len(s.shards))}
	// A shard that closed before the start position never gets a lease.
	skipped := map[string]bool{}
	for id, lease := range r.leases {
		if lease.Epoch > 0 && !r.stream.Start.IsZero() && !skipped[id] {
			maps.Copy(skipped, s.ancestors(id))
		}
	}
	isFinished := func(id string) bool { return r.leases[id].Finished || r.leases[id].Epoch == 0 && skipped[id] }
	readable := lineage.Readable(s.lineage(func(shard model.Shard) bool { return isFinished(shard.ID) }))
	var active []*ShardStatus
	for i, id := range s.shardIDs() {
		lease, shard := r.leases[id], &stream.Shards[i]
		at := lease.Checkpoint
		*shard = ShardStatus{ID: id, State: unowned, Parents: s.shards[id].Parents, Epoch: lease.Epoch, Sequence: at.Sequence, Sub: at.Sub}
		shard.Trouble = status.stalled[model.DeclinedName(s.Name, id)]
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
			continue
		case owner >= 0 && status.Clients[owner].State != Silent:
			shard.State = reading
		case !isReadable:
			shard.State = waiting
			continue
		}
		active = append(active, shard)
	}
	var err error
	if !in.SkipLag {
		peeking, cancel := context.WithTimeout(ctx, in.Wait)
		defer cancel()
		err = inParallel(peeking, active, func(ctx context.Context, shard *ShardStatus) (err error) {
			shard.Lag, err = s.lag(ctx, r, shard.ID, now)
			return err
		})
		if peeking.Err() != nil && ctx.Err() == nil {
			status.trouble("Not every lag of stream %q was measured within %s: Kinesis is slow, or its read quota is used up.", s.Name, in.Wait)
			err = nil
		}
	}
	in.addShardTrouble(status, s, active)
	status.Streams = append(status.Streams, stream)
	return err
}

func (in *Inspector) addShardTrouble(status *Status, s *Stream, shards []*ShardStatus) {
	report := func(what string, applies func(*ShardStatus) bool) {
		var ids []string
		for _, shard := range shards {
			if applies(shard) {
				shard.Trouble, ids = true, append(ids, shard.ID)
			}
		}
		if len(ids) > 0 {
			status.trouble("%s: %s of stream %q.", what, some(ids), s.Name)
		}
	}
	behind := func(limit time.Duration) func(*ShardStatus) bool {
		return func(shard *ShardStatus) bool { return shard.Lag != nil && *shard.Lag > limit.Seconds() }
	}
	report("Nobody is reading", func(shard *ShardStatus) bool { return shard.State == unowned })
	report("More than "+in.MaxLag.String()+" behind", behind(in.MaxLag))
	report("Unread records have used over half of their retention", behind(s.identity.Retention/2))
}

// lag is the age of the first record after the stored position. Only Kinesis
// can tell a shard that is idle from one that is stuck.
func (s *Stream) lag(ctx context.Context, r rows, shardID string, now time.Time) (*float64, error) {
	lease := r.leases[shardID]
	from := source.ReadSpec{ShardID: shardID, Unpack: true, Checkpoint: lease.Checkpoint, Start: r.start(lease)}
	if lease.ReadUntil.After(lease.Checkpoint.Arrival) && lease.ReadUntil.After(from.Start) {
		from = source.ReadSpec{ShardID: shardID, Unpack: true, Start: lease.ReadUntil} // saves crossing a long idle stretch
	}
	var lag time.Duration
	settled, err := s.peek(ctx, from, source.Hints{Retention: s.identity.Retention}, func(page *source.Page) bool {
		for first := range page.Records {
			if lag = page.Lag; !first.Arrival.IsZero() {
				lag = now.Sub(first.Arrival)
			}
			return true
		}
		return false
	})
	if !settled {
		return nil, err
	}
	return seconds(lag), nil
}

func seconds(d time.Duration) *float64 { return new(max(d, 0).Round(time.Millisecond).Seconds()) }
