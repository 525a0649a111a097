//go:build unix

package soak

import (
	"encoding/binary"
	"flag"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/testutil"
)

var records = flag.Int("records", 12_000, "how many records each scenario produces")

const (
	tick = 50 * time.Millisecond
	// patience bounds a wait for one event, or for the next record.
	patience = time.Minute
	// A small run is spread over leastTime, so that a third of it is far longer than repeatWindow.
	leastTime = 12 * time.Second
	// topRate, in records a second, is a little under what the library takes from one shard.
	topRate = 45_000
	// The producer waits rather than get further ahead of the consumers than this.
	longestBacklog = 10 * time.Second
	// A crash may repeat the work of one commit period, and of the time that a
	// checkpoint's write takes on a busy machine.
	repeatWindow = commitEvery + 1500*time.Millisecond
)

// scenario is a server, a producer and consumers. It belongs to the test's
// goroutine, which produces records and reads the journals whenever it waits.
type scenario struct {
	t         *testing.T
	server    *testutil.Server
	url       string
	shards    int
	processes []*process

	keys       []string
	rate       float64
	produced   int
	producedAt time.Time
	// Past fullRateUntil the producer only trickles, so that on a slow machine it
	// does not run out of records before the scenario has run out of steps.
	fullRateUntil int

	seen               []bool // by id
	distinct, repeated int
	lastInLease        map[lease]uint32
	misordered         int
	bound              int // on repeated
}

func newScenario(t *testing.T, shards int) *scenario {
	require.GreaterOrEqual(t, *records, 6000, "-records: too few to last through a scenario")
	s := &scenario{
		// The short retention keeps a long run's memory down.
		t: t, server: testutil.NewServer(testutil.WithoutQuotas(), testutil.WithRetention(patience+2*longestBacklog)),
		shards: shards, rate: min(topRate, float64(*records)/leastTime.Seconds()), producedAt: time.Now(),
		seen: make([]bool, *records), lastInLease: map[lease]uint32{},
	}
	t.Cleanup(s.server.Close)
	require.NoError(t, s.server.CreateStream(stream, shards))
	var err error
	s.url, err = s.server.Listen()
	require.NoError(t, err)
	for key := range 1000 {
		s.keys = append(s.keys, strconv.Itoa(key))
	}
	return s
}

func (s *scenario) produce() {
	due := int(s.rate * min(time.Since(s.producedAt), 5*tick).Seconds())
	s.producedAt = time.Now()
	upTo := min(s.produced+due, s.fullRateUntil, s.distinct+int(s.rate*longestBacklog.Seconds()))
	upTo = min(max(upTo, s.produced+1), *records)
	var data [4]byte
	for ; s.produced < upTo; s.produced++ {
		binary.BigEndian.PutUint32(data[:], uint32(s.produced))
		if _, _, err := s.server.Put(stream, s.keys[s.produced%len(s.keys)], data[:]); err != nil {
			require.NoError(s.t, err)
		}
	}
}

// tally counts what the consumers have written since the last call.
func (s *scenario) tally() {
	for _, p := range s.processes {
		require.True(s.t, p.running() || p.signalled, "%s exited by itself", p.name)
		for _, e := range p.journal.entries()[p.handled:] {
			p.handled++
			if int(e.id) >= s.produced {
				require.FailNow(s.t, "a record was invented", "%s handled %d of %d", p.name, e.id, s.produced)
			}
			if s.seen[e.id] {
				s.repeated++
			} else {
				s.seen[e.id], s.distinct = true, s.distinct+1
			}
			if e.id < s.lastInLease[e.lease] {
				s.misordered++
			}
			s.lastInLease[e.lease] = e.id
		}
	}
}

func (s *scenario) until(what string, done func() bool) {
	s.t.Helper()
	for began := time.Now(); !done(); time.Sleep(tick) {
		require.Less(s.t, time.Since(began), patience, "waiting until %s, with %d records produced and %d handled", what, s.produced, s.distinct)
		s.produce()
		s.tally()
	}
}

// reach returns when a share of all records has been handled, with the producer still at its full rate.
func (s *scenario) reach(share float64) {
	s.t.Helper()
	target := int(share * float64(*records))
	s.fullRateUntil = target + *records/4
	for s.distinct < target {
		before := s.distinct
		s.until("another record is handled", func() bool { return s.distinct > before })
	}
}

// gap lets the producer write on for a while.
func (s *scenario) gap() {
	began := time.Now()
	s.until("the gap is over", func() bool { return time.Since(began) > 2*time.Second })
}

// working waits until the processes share all shards evenly, and each has handled something since.
func (s *scenario) working(processes ...*process) {
	s.t.Helper()
	s.until("the shards are shared", func() bool {
		held := make([]int, len(processes))
		total := 0
		for i, p := range processes {
			held[i] = p.state().Held
			total += held[i]
		}
		return total == s.shards && slices.Max(held)-slices.Min(held) <= 1
	})
	before := make([]int, len(processes))
	for i, p := range processes {
		before[i] = p.handled
	}
	for i, p := range processes {
		s.until(p.name+" handles a record", func() bool { return p.handled > before[i] })
	}
}

// allowRepeats raises the bound by what a process did last before it was killed or frozen.
func (s *scenario) allowRepeats(p *process) {
	entries := p.journal.entries()
	for _, e := range slices.Backward(entries) {
		if entries[len(entries)-1].at-e.at > repeatWindow {
			break
		}
		s.bound++
	}
}

// finish waits for the last record, stops the consumers, and judges their journals.
func (s *scenario) finish() {
	defer func() {
		s.t.Logf("produced %d, lost %d, repeated %d (bound %d)", s.produced, s.produced-s.distinct, s.repeated, s.bound)
	}()
	s.reach(1) // fails if a record is lost
	s.end(syscall.SIGINT, slices.DeleteFunc(slices.Clone(s.processes), func(p *process) bool { return p.signalled })...)
	assert.LessOrEqual(s.t, s.repeated, s.bound, "records repeated")
	assert.Zero(s.t, s.misordered, "records out of order within a lease")
}
