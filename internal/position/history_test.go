package position_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
)

var histories = flag.Uint64("histories", 2000, "how many random histories to compare with the naive model")

// keeper is what keeps an application's position.
type keeper string

const (
	byTable keeper = "the table"
	bySink  keeper = "a sink"
	byEcho  keeper = "a sink that answers what it is offered"
)

// history is one stream and one application. The application decides by package position alone, and is judged by
// what has become of each record.
type history struct {
	stream
	t      *testing.T
	seed   uint64
	dice   *rand.Rand
	keeper keeper
	counts map[string]int
	notes  []func() string

	// The tables.
	row    model.Stream
	leases map[string]model.Lease
	stop   time.Time

	// What the application has been asked for, and has had the chance to see.
	firstStart       time.Time
	laterShardsStart time.Time
	seenRetention    time.Duration
	suspected        time.Time // how far the retentions that it has seen may have trimmed the stream
	backups          []map[*shard]int
}

func TestPositionsAgreeWithANaiveModel(t *testing.T) {
	counts := map[string]int{}
	for seed := range *histories {
		h := &history{t: t, seed: seed, dice: rand.New(rand.NewPCG(seed, 0)), counts: counts}
		h.play()
	}
	t.Log(counts)
	for _, what := range []string{
		"gaps with a loss", "young streams", "retentions raised in time", "witnesses", "quiet stretches that expired",
		"resumes by time", "stops reached", "parents reopened", "parents lost to a sink", "rewinds",
	} {
		assert.Positive(t, counts[what], "the histories have no %s", what)
	}
}

func pick[T any](h *history, from ...T) T { return from[h.dice.IntN(len(from))] }

func (h *history) percent(p int) bool { return h.dice.IntN(100) < p }

// upTo returns whole milliseconds, at least one, and less than a limit.
func (h *history) upTo(limit time.Duration) time.Duration {
	return time.Duration(1+h.dice.Int64N(limit.Milliseconds()-1)) * time.Millisecond
}

func (h *history) play() {
	h.created = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	h.now = h.created
	h.keeper = pick(h, byTable, byTable, bySink, bySink, byEcho)
	h.changeRetention()
	for range 1 + h.dice.IntN(2) {
		h.open()
	}
	steps := []func(){h.produce, h.produce, h.produce, h.pass, h.pass, h.reshard, h.changeRetention}
	for range h.dice.IntN(12) {
		h.take(steps)
	}
	h.begin()

	steps = append(steps, h.readOne, h.readOne, h.readOne, h.readOne, h.catchUp, h.observe, h.moveStop)
	steps = append(steps, h.reset, pick(h, h.importPositions, h.readOne), pick(h, h.dipRetention, h.keepUp))
	switch h.keeper {
	case bySink:
		steps = append(steps, h.backUp, h.restore, pick(h, h.begin, h.restore))
	case byTable:
		steps = append(steps, pick(h, h.reopenParent, h.readOne))
	}
	for range 10 + h.dice.IntN(50) {
		h.take(steps)
		h.checkTables()
	}
	h.stop = time.Time{}
	h.catchUp()
	h.checkNothingOwed()
}

func (h *history) take(steps []func()) {
	h.wait(h.upTo(5 * time.Second))
	pick(h, steps...)()
}

func (h *history) produce() {
	for range 1 + h.dice.IntN(4) {
		s := pick(h, h.where((*shard).isOpen)...)
		h.put(s, pick(h, 0, h.upTo(lateness)))
		r := s.records[len(s.records)-1]
		h.note("%s gets record %s of %s", s.id, r.Sequence, r.Arrival)
	}
}

// pass often stops where something is about to expire, or just has.
func (h *history) pass() {
	moments := []time.Time{h.now}
	for _, s := range h.shards {
		moments = append(moments, s.opened, s.known, s.checkpointAt(h.dice.IntN(len(s.records)+1)).Arrival)
	}
	edge := pick(h, moments...).Add(h.retention + pick(h, -1, time.Duration(1))*h.upTo(pick(h, lateness, 2*grace)))
	length := h.upTo(pick(h, time.Minute, time.Hour, day, day, 3*day, 10*day))
	if h.percent(30) && edge.After(h.now) {
		length = edge.Sub(h.now)
	}
	h.wait(length)
	h.note("%s pass", length)
}

func (h *history) reshard() {
	open := h.where((*shard).isOpen)
	first, second := pick(h, open...), pick(h, open...)
	born := len(h.shards)
	switch {
	case first != second:
		h.open(first, second)
		h.note("%s and %s merge", first.id, second.id)
	case len(open) < 3:
		h.open(first)
		h.open(first)
		h.note("%s splits", first.id)
	}
	for _, child := range h.shards[born:] {
		child.start = h.laterShardsStart
	}
}

func (h *history) changeRetention() {
	h.setRetention(pick(h, day, day, 2*day, 7*day))
	h.note("the retention is %s", h.retention)
}

// dipRetention lowers the retention and raises it again, with no client running.
func (h *history) dipRetention() {
	before := h.retention
	h.setRetention(day)
	h.wait(h.upTo(2 * day))
	h.setRetention(before)
	h.note("the retention has been a day, and is %s again", before)
}

// keepUp has the fleet run through a quiet day and a half.
func (h *history) keepUp() {
	for range 2 {
		h.catchUp()
		h.wait(18 * time.Hour)
	}
	h.catchUp()
}

// drawTime returns a time in the past, which is often near a record's.
func (h *history) drawTime() time.Time {
	s := pick(h, h.shards...)
	if len(s.records) == 0 || h.percent(50) {
		return h.now.Add(-h.upTo(pick(h, time.Minute, day, 8*day)))
	}
	near := pick(h, s.records...).Arrival.Add(pick(h, 0, h.upTo(lateness), -h.upTo(lateness)))
	return model.Earlier(near, h.now)
}

func (h *history) moveStop() {
	h.stop = pick(h, time.Time{}, h.now, h.drawTime(), h.now.Add(h.upTo(day)))
	if h.keeper != byTable { // the pair is refused
		h.stop = time.Time{}
	}
	h.note("the stop position is %s", h.stop)
}

// note keeps a line for a failure's message. Formatting it now would take most of the test's time.
func (h *history) note(format string, args ...any) {
	now := h.now
	h.notes = append(h.notes, func() string { return now.Format(time.StampMilli) + "  " + fmt.Sprintf(format, args...) })
}

func (h *history) require(holds bool, format string, args ...any) {
	if holds {
		return
	}
	var story strings.Builder
	for _, line := range h.notes {
		fmt.Fprintln(&story, line())
	}
	message := fmt.Sprintf(format, args...) + "\n" + story.String()
	shorten := strings.NewReplacer(time.Time{}.String(), "0", " +0000 UTC", "", "2025-", "")
	h.t.Fatalf("history %d, kept by %s: %s", h.seed, h.keeper, shorten.Replace(message))
}
