package operate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/remedy"
)

// Code names a kind of trouble, and never changes. Where a Reason of the library fits, it is that.
type Code string

const (
	stalled     = Code(health.Stalled)
	parkedCode  = Code(health.Parked)
	declined    = Code(health.Declined)
	pausedCode  = Code(health.Paused)
	noRoom      = Code(health.NoRoom)
	possibleGap = Code(health.PossibleGap)

	recordFailed  Code = "record_failed"
	noClient      Code = "no_client"
	noLeader      Code = "no_leader"
	silentClient  Code = "silent_client"
	unknownFormat Code = "unknown_format"
	cannotRead    Code = "cannot_read"
	cannotClaim   Code = "cannot_claim"
	unownedCode   Code = "unowned"
	lagging       Code = "lagging"
	nearRetention Code = "near_retention"
	lagUnknown    Code = "lag_unknown"
	neverRead     Code = "never_read"
	streamEnded   Code = "stream_ended"
	interrupted   Code = "interrupted"
	pauseIgnored  Code = "pause_ignored"
)

// Problem is one trouble, with what a program needs to act on it.
type Problem struct {
	Code   Code     `json:"code"`
	Text   string   `json:"text"`
	Client string   `json:"client,omitempty"` // its ID
	Stream string   `json:"stream,omitempty"`
	Shards []string `json:"shards,omitempty"`
	// Quoted, if set, is the end of Text: a client's or a handler's own words.
	Quoted string `json:"-"`
	// Command, if set, is for a shell.
	Command string `json:"command,omitempty"`
}

func (s *Status) add(p Problem, format string, args ...any) {
	p.Text = fmt.Sprintf(format, args...) + p.Quoted
	s.Trouble, s.Problems = append(s.Trouble, p.Text), append(s.Problems, p)
}

// addStalls repeats what a client reports, in its own words.
func (s *Status) addStalls(c model.Client) {
	for _, name := range slices.Sorted(maps.Keys(c.Progress.Stalls)) {
		s.stalled[name] = true
		stream, shardID, _ := strings.Cut(name, "/")
		s.add(Problem{Code: stalled, Client: c.ID, Stream: stream, Shards: strings.Fields(shardID), Quoted: c.Progress.Stalls[name]},
			"Client %q reports: ", c.Name)
	}
	if more := c.Progress.Stalled - len(c.Progress.Stalls); more > 0 {
		s.add(Problem{Code: stalled, Client: c.ID}, "Client %q reports %d more as stalled. Its log has them all.", c.Name, more)
	}
}

func (in *Inspector) addFleetTrouble(status *Status) {
	w := in.fleet
	for _, c := range w.clients {
		report := func(code Code, format string, args ...any) {
			status.add(Problem{Code: code, Client: c.ID}, "Client %q %s", c.Name, fmt.Sprintf(format, args...))
		}
		if w.life[c.ID] != Silent {
			status.addStalls(c)
		}
		switch {
		case w.life[c.ID] == Silent:
			report(silentClient, "has stopped beating. A live client evicts it and takes its shards.")
		case w.life[c.ID] == Unknown && in.DemandBeats:
			report(silentClient, "has not beaten while it was watched.")
		case c.Unusable != nil:
			report(unknownFormat, "is not understood: %v.", c.Unusable)
		case len(c.CannotRead) > 0:
			report(cannotRead, "cannot read %s. Its log has the cause.", strings.Join(c.CannotRead, ", "))
		case c.CannotClaim:
			report(cannotClaim, "cannot claim leases. Its log has the cause.")
		case len(c.Declined) > 0:
			report(declined, "declines %s: a handler is stuck or a hook refuses.", strings.Join(c.Declined, ", "))
		}
	}
	if w.find(Live) < 0 && w.find(Unknown) < 0 {
		status.add(Problem{Code: noClient}, "No client is running.")
	} else if life := w.life[w.leader.Holder]; life == "" || life == Silent {
		status.add(Problem{Code: noLeader}, "There is no leader, so no shard is being assigned.")
	}
}

func (s *Status) addStreamTrouble(stream *Stream, r rows, pauses []model.Pause) {
	switch {
	case r.stream.ARN == "":
		s.add(Problem{Code: neverRead, Stream: stream.Name}, "The application has never read stream %q.", stream.Name)
	case r.stream.ID() != stream.identity.ID():
		s.add(Problem{Code: possibleGap, Stream: stream.Name}, "Stream %q has been recreated. Clients will read it from its oldest record.", stream.Name)
	}
	if r.change.Command == "" {
		return
	}
	advice := "Unless it is under way, run it again."
	if slices.ContainsFunc(pauses, func(pause model.Pause) bool { return pause.ByReset() && !pause.Lapses }) {
		advice += " Its shards stay paused until then."
	}
	s.add(Problem{Code: interrupted, Stream: stream.Name},
		"`kinlease %s` on stream %q has not completed. %s", r.change.Command, stream.Name, advice)
}

func (in *Inspector) addFailure(status *Status, s *Stream, shard *openShard, now time.Time) {
	failure, doubtful := shard.failure(now)
	record := failure.Record
	if record.IsZero() {
		return
	}
	shard.Trouble = true
	shard.Failure = &FailureStatus{
		Record: record.String(), Sequence: record.Sequence, Sub: record.Sub,
		Time: failure.At.UTC(), Error: failure.Text, Sink: failure.Sink,
	}
	p, verb := Problem{Code: recordFailed, Stream: s.Name, Shards: []string{shard.ID}, Quoted: failure.Text}, "stopped"
	if shard.State == parked {
		p.Code, verb = parkedCode, "parked"
	}
	// A way past the record is offered only if that record is at fault, and no other would go with it.
	var advice string
	switch {
	case failure.Batch:
		advice = "Mend the handler. The record may be sound: " + remedy.SingleOut + "."
	case failure.Preceded:
		advice = "Earlier records are not acknowledged yet, so it cannot be passed over before a client has handled those."
	case doubtful:
		advice = "It may have expired while the retention was shorter; with its lag measured, status can tell."
	case record.Arrival.IsZero(): // an earlier release stores neither that, nor whether a batch failed
		advice = "The lease does not say whether it failed alone. If it began a batch that failed, it may be sound. " +
			"If not, mend the handler, or pass over it with " + wayPast(shard.lease) + "."
	case position.KeptBySink(shard.lease):
		advice = fmt.Sprintf("The application's sink keeps the position: to pass over the record, store %s there.", record)
	default:
		advice = "Mend the handler, or skip the record."
		p.Command = in.App.Remedy.Skip(s.StreamRef, shard.ID, record) + in.App.AWSFlags
	}
	status.add(p, "Record %s %s %s of stream %q at %s. %s The error: ",
		record, verb, shard.ID, s.Name, Stamp(failure.At), advice)
}

func wayPast(lease model.Lease) string {
	if position.KeptBySink(lease) {
		return "the sink's position"
	}
	return "the verb skip"
}

// markTrouble marks the shards that a trouble applies to, and returns their IDs.
func markTrouble(shards []*openShard, applies func(*openShard) bool) (ids []string) {
	for _, shard := range shards {
		if applies(shard) {
			shard.Trouble = true
			ids = append(ids, shard.ID)
		}
	}
	return ids
}

func (in *Inspector) addShardTrouble(status *Status, s *Stream, r rows, shards []*openShard) {
	report := func(code Code, what string, applies func(*openShard) bool) {
		ids := markTrouble(shards, applies)
		if len(ids) > 0 {
			status.add(Problem{Code: code, Stream: s.Name, Shards: ids}, "%s: %s of stream %q.", what, some(ids), s.Name)
		}
	}
	behind := func(limit time.Duration) func(*openShard) bool {
		return func(shard *openShard) bool { return shard.Lag != nil && *shard.Lag > limit.Seconds() }
	}
	isUnowned := func(shard *openShard) bool { return shard.State == unowned }
	report(parkedCode, "Parked until its client tries it again", func(shard *openShard) bool {
		return shard.State == parked && shard.Failure == nil
	})
	if in.fleetIsFull(s, r) {
		report(noRoom, "WithMaxShards leaves no client with room", isUnowned)
	} else {
		report(unownedCode, "Nobody is reading", isUnowned)
	}
	report(lagging, "More than "+in.MaxLag.String()+" behind", func(shard *openShard) bool {
		return shard.Paused == nil && behind(in.MaxLag)(shard)
	})
	report(nearRetention, "Unread records have used over half of their retention", behind(s.identity.Retention/2))
	now := s.Clock().Now()
	report(possibleGap, "Unread for longer than the retention is or was, so records may have expired unread",
		func(shard *openShard) bool { return shard.mayHaveGap(now) })
}

// fleetIsFull reports whether the stream has clients, and each has as many shards as it may.
func (in *Inspector) fleetIsFull(s *Stream, r rows) (full bool) {
	for _, c := range in.fleet.clients {
		if in.fleet.life[c.ID] != Silent && !c.Leaving && c.Reads(s.Name) {
			if c.MaxShards == 0 || r.held(c.ID) < c.MaxShards {
				return false
			}
			full = true
		}
	}
	return full
}
