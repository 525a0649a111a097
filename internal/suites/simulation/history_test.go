package simulation

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
)

// shardName is "stream/number". The stream has a ' for each time that it has been recreated.
type shardName string

func nameOf(stream, shardID string) shardName {
	return shardName(stream + "/" + shardID[len(shardID)-2:])
}

func (n shardName) incarnation() string {
	incarnation, _, _ := strings.Cut(string(n), "/")
	return incarnation
}

func (n shardName) stream() string { return strings.TrimRight(n.incarnation(), "'") }

// record is a user record as the producer wrote it.
type record struct {
	id       int
	key      string // with its stream
	shard    shardName
	sequence string
	sub      int
	arrival  time.Time // by Kinesis's clock
	// beyondStop says that it arrived after the stop position.
	beyondStop bool
}

// leaseRow is what the checker reads of a row of the leases table.
type leaseRow struct {
	owner, sequence           string
	epoch, sub                int64
	insideAggregate, finished bool
	start                     time.Time // that a reset gave it
	// placed says that a reset wrote the row, and claimed that this write is a claim.
	placed, claimed bool
	// rewound says that reading stands behind the checkpoint, and restored that the row is from a backup.
	rewound, restored bool
}

func (l leaseRow) String() string {
	return fmt.Sprintf("{owner %q, epoch %d, at %s/%d, finished %t, start %s}",
		l.owner, l.epoch, l.sequence, l.sub, l.finished, stamp(l.start))
}

type kind string

const (
	noted     kind = "fault"
	put       kind = "put"
	created   kind = "shard created"
	wrote     kind = "lease written"
	joined    kind = "client row added"
	left      kind = "client row deleted"
	called    kind = "handler called"
	returned  kind = "handler returned"
	failed    kind = "handler failed"
	acked     kind = "acknowledged"
	released  kind = "released"
	crashed   kind = "crashed"
	cutOff    kind = "kept from DynamoDB"
	paused    kind = "Pause"
	resumed   kind = "Resume"
	exited    kind = "Run returned"
	calmed    kind = "faults are over"
	inspected kind = "inspected"

	started   kind = "started"
	stopping  kind = "told to stop"
	rejected  kind = "Fail called"
	answered  kind = "Kinesis answered"
	reported  kind = "Error hook"
	lingered  kind = "still in Status.Trouble"
	dropped   kind = "lease deleted"
	deleted   kind = "stream deleted"
	turnedOff kind = "stream turned off"
	tampered  kind = "leases or client rows changed from outside"
	mislaid   kind = "other row deleted from outside"
	isolated  kind = "kept from Kinesis"
	hindered  kind = "hooks, handlers or lease writes may fail"
	hookHung  kind = "hook hangs"
	hookEnded kind = "hook ended its goroutine"

	elected  kind = "the leader changed"
	given    kind = "given by the plan to"
	located  kind = "sink asked"
	stored   kind = "stored in the sink"
	restored kind = "sink restored"
	adding   kind = "AddStream called"
	added    kind = "AddStream returned"
	removing kind = "RemoveStream called"
	removed  kind = "RemoveStream returned"

	met      kind = "stream row written"
	retained kind = "retention changed"
	marked   kind = "watermark"

	pausing      kind = "an operator calls Pause"
	pauseHolds   kind = "an operator's Pause returned nil"
	resuming     kind = "an operator calls Resume"
	resumeEnded  kind = "an operator's Resume returned"
	pausesStored kind = "pauses written"
	resetBegan   kind = "a reset stored its pause"
	resetEnded   kind = "a reset returned nil"
	stuck        kind = "an operator gave up"
)

// event is one thing that happened. Which fields are set depends on its kind.
type event struct {
	kind                           kind
	at                             time.Duration
	client                         *profile
	shard                          shardName
	epoch                          int64
	ids                            []int
	kept                           []int // the last record of each shard in a restored sink
	err                            error
	text                           string
	record                         record
	parents                        []shardName
	lease                          leaseRow
	member                         string // the id of a client row, whose name is in text
	lasts                          time.Duration
	buffered, inHand, largestReply int64
	stream                         string // of a report, or the incarnation that was deleted
	reason                         kinlease.Reason
	lag                            time.Duration       // of an answer
	empty                          bool                // the answer had no records
	mark, clock                    time.Time           // a watermark, and Kinesis's time as it was read
	paused                         map[string][]string // see readPauses
	fault                          bool                // the step is no planned change
}

func (e *event) String() string {
	parts := []string{fmt.Sprintf("%8.3fs", e.at.Seconds())}
	if e.client != nil {
		parts = append(parts, e.client.name)
	}
	parts = append(parts, string(e.kind), string(e.shard), e.text, e.member, string(e.reason))
	add := func(wanted bool, format string, value any) {
		if wanted {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(e.epoch > 0, "epoch %d", e.epoch)
	add(len(e.ids) > 0, "%v", e.ids)
	add(e.kind == restored, "to %v", e.kept)
	add(e.kind == wrote, "%s", e.lease)
	add(e.kind == marked, "%s", stamp(e.mark))
	add(e.kind == put, "%+v", e.record)
	add(e.shard == "", "%s", e.stream)
	add(e.kind == answered && e.empty, "%s", "with no records")
	add(e.lag > 0, "%s behind", e.lag)
	add(len(e.parents) > 0, "from %v", e.parents)
	add(e.lasts > 0, "for %s", e.lasts)
	add(e.err != nil, "(%v)", e.err)
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), " ")
}

// history is every event, in an order that agrees with cause and effect.
type history struct {
	began  time.Time
	mu     sync.Mutex
	events []*event
}

func (h *history) now() time.Duration { return time.Since(h.began) }

func (h *history) add(e event) { h.atomically(func() []event { return []event{e} }) }

// atomically records what change did before anything that it causes.
func (h *history) atomically(change func() []event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range change() {
		e.at = h.now()
		h.events = append(h.events, &e)
	}
}

func (h *history) since(n int) []*event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.events[n:])
}

// timeline shows what led to a violation: all that happened to the fleet, and
// the last events of the shard concerned.
func (h *history) timeline(v violation, shardEvents int) string {
	var lines []string
	fleetReports := 8
	for _, e := range slices.Backward(h.since(0)[:v.after]) {
		switch {
		case e.kind == put || e.kind == inspected || e.kind == answered || e.reason == kinlease.ReasonAWS:
		case e.kind == marked, e.kind == reported && e.shard == "":
			if fleetReports--; fleetReports >= 0 {
				lines = append(lines, e.String())
			}
		case e.shard == "" || e.kind == created:
			lines = append(lines, e.String())
		case e.shard == v.shard && shardEvents > 0:
			lines = append(lines, e.String())
			shardEvents--
		}
	}
	slices.Reverse(lines)
	return strings.Join(lines, "\n")
}

func (h *history) String() string {
	var b strings.Builder
	for _, e := range h.since(0) {
		if e.kind != inspected {
			fmt.Fprintln(&b, e)
		}
	}
	return b.String()
}
