package simulation

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
	"github.com/kinlease/kinlease/testutil"
)

const (
	app, clientsTable = "sim", "sim-clients"
	producerTick      = 200 * ms
	keys              = 12
	// patience is how long a fleet gets to catch up, or to stop, once faults are over.
	patience = 3 * time.Minute
)

// world plays one scenario. One goroutine runs its schedule.
type world struct {
	scenario
	history
	t       *testing.T
	server  *fake.Server
	checker *checker
	stopAt  time.Time
	// plot is for the schedule's choices, which a seed repeats. chance is for
	// those of other goroutines, which it cannot.
	plot, chance *dice

	agenda   []appointment // soonest first
	clients  []*client
	known    map[shardName]bool
	produced int
	counts   map[string]int
	dead     sync.Map     // of client names
	busy     atomic.Int64 // goroutines of the applications

	calls        sync.Mutex
	spoiled      map[string]time.Time // by caller
	largestReply map[string]int64     // by caller
}

type appointment struct {
	at time.Duration
	do func()
}

func newWorld(s scenario) *world {
	counts := map[string]int{}
	return &world{
		scenario: s, plot: newDice(s.seed, 1), chance: newDice(s.seed, 2), checker: newChecker(s.climate, counts),
		known: map[shardName]bool{}, counts: counts, spoiled: map[string]time.Time{}, largestReply: map[string]int64{},
	}
}

func (w *world) play(t *testing.T) {
	w.t, w.began = t, time.Now()
	w.server = fake.New(fake.Options{KinesisLatency: w.kinesisLatency, DynamoLatency: w.dynamoLatency})
	defer w.server.Close()
	w.arrange()
	for len(w.agenda) > 0 {
		next := w.agenda[0]
		w.agenda = w.agenda[1:]
		time.Sleep(next.at - w.now())
		next.do()
	}
	w.calm()

	w.await(func() bool {
		if w.stopAt.IsZero() {
			return w.checker.caughtUp()
		}
		return w.allEnded()
	})
	w.checker.conclude(w.now())
	if !w.stopAt.IsZero() && !w.allEnded() {
		w.checker.blame("stop position", "", "Run has not returned %s after the last fault", patience)
	}
	for _, c := range w.clients {
		c.cancel()
	}
	if !w.await(func() bool { return w.allEnded() && w.busy.Load() == 0 }) {
		w.checker.blame("goroutine left", "", "Run has not returned %s after its context was cancelled", patience)
	}
	w.checker.judgeRepeats()
	w.counts["virtual seconds"] += int(w.now().Seconds())
}

func (w *world) arrange() {
	w.server.SetClockOffset(w.clockOffset)
	w.server.DB.OnWrite(w.observeWrite)
	w.server.Observe(w.observeReply)
	if w.stopAfter > 0 {
		w.stopAt = w.server.Now().Add(w.stopAfter)
		w.counts["seeds with a stop position"]++
	}
	for i, stream := range w.streams {
		w.reshard(stream, func() error { return w.server.Kinesis.CreateStream(stream, w.shards[i]) })
	}
	for range w.founders {
		w.join()
	}
	for at := time.Duration(0); at < w.length; at += producerTick {
		w.after(at, w.produce)
	}
	for _, s := range w.steps {
		w.after(s.at, func() { w.take(s) })
	}
}

func (w *world) after(wait time.Duration, do func()) {
	at := w.now() + wait
	i, _ := slices.BinarySearchFunc(w.agenda, at+1, func(a appointment, at time.Duration) int { return int(a.at - at) })
	w.agenda = slices.Insert(w.agenda, i, appointment{at, do})
}

func (w *world) staying() []*client {
	return slices.DeleteFunc(slices.Clone(w.clients), func(c *client) bool { return c.leaving })
}

func (w *world) join() {
	if len(w.staying()) < mostClients {
		w.start(w.newProfile(len(w.clients)))
	}
}

func (w *world) take(s step) {
	if len(w.staying()) == 0 {
		w.join()
	}
	c := pick(w.plot, w.staying()...)
	w.add(event{kind: noted, text: fmt.Sprintf("%q (client %s, %s)", s.name, c.name, s.lasts)})
	w.counts["steps: "+s.name]++
	s.do(w, c, s.lasts)
}

// calm makes sure that some client can take every shard, and starts the clock on that.
func (w *world) calm() {
	if !slices.ContainsFunc(w.staying(), func(c *client) bool { return c.maxShards == 0 && len(c.streams) == len(w.streams) }) {
		p := w.newProfile(len(w.clients))
		p.maxShards, p.streams = 0, w.streams
		w.start(p)
	}
	var maxAge, check time.Duration
	for _, c := range w.clients {
		maxAge, check = max(maxAge, c.maxAge), max(check, c.check)
	}
	if w.stopAt.IsZero() {
		w.add(event{kind: calmed, lasts: coverageBound(w.climate, maxAge, check)})
	}
}

// await feeds the checker until done holds, and reports whether it came to that.
func (w *world) await(done func() bool) bool {
	for limit := w.now() + patience; w.now() < limit; time.Sleep(250 * ms) {
		synctest.Wait()
		w.checker.read(w.since(w.checker.seen))
		if done() {
			return true
		}
	}
	return false
}

func (w *world) allEnded() bool {
	return !slices.ContainsFunc(w.clients, func(c *client) bool { return !c.ended.Load() })
}

func (w *world) reshard(stream string, change func() error) {
	w.atomically(func() (events []event) {
		require.NoError(w.t, change())
		for _, shard := range w.listing(stream) {
			e := event{kind: created, shard: nameOf(stream, shard.ID)}
			for _, parent := range shard.Parents {
				e.parents = append(e.parents, nameOf(stream, parent))
			}
			if !w.known[e.shard] {
				w.known[e.shard], events = true, append(events, e)
			}
		}
		return events
	})
}

func (w *world) produce() {
	for range w.recordsPerTick {
		stream, key := pick(w.plot, w.streams...), fmt.Sprint("key-", w.plot.below(keys))
		users := make([]testutil.UserRecord, 1)
		aggregate := w.aggregates && w.plot.percent(40)
		if aggregate {
			users = make([]testutil.UserRecord, 1+w.plot.below(5))
			w.counts["KPL aggregates"]++
		}
		for i := range users {
			// A user key always travels under the same outer key, and so has an order to keep.
			users[i] = testutil.UserRecord{Key: key, Data: fmt.Appendf(nil, "%-*d", w.padding, w.produced+i)}
			if aggregate {
				users[i].Key += pick(w.plot, "", "x", "y")
			}
		}
		data := users[0].Data
		if aggregate {
			data = testutil.Aggregate(users...)
		}
		w.atomically(func() (events []event) {
			shard, sequence, err := w.server.Kinesis.Put(stream, key, data)
			require.NoError(w.t, err)
			for i, user := range users {
				events = append(events, event{kind: put, record: record{
					id: w.produced + i, key: stream + "/" + user.Key, shard: nameOf(stream, shard), sequence: sequence, sub: i,
					beyondStop: !w.stopAt.IsZero() && !w.server.Now().Before(w.stopAt),
				}})
			}
			return events
		})
		w.produced += len(users)
	}
}

// observeWrite reads the tables' format by itself, so that a fault in the library's reading cannot hide.
func (w *world) observeWrite(_ string, before, after dynamo.Item) {
	row := after
	if row == nil {
		row = before
	}
	id := strings.Split(row.String("id"), "#")
	switch {
	case id[0] == "lease":
		stream, _, _ := strings.Cut(path.Base(id[1]), "@")
		w.add(event{kind: wrote, shard: nameOf(stream, id[len(id)-1]), lease: leaseRow{
			owner: after.String("owner"), epoch: after.Int("epoch"), sequence: after.String("sequence"),
			sub: after.Int("sub_sequence"), insideAggregate: after.Bool("inside_aggregate"), finished: after.Bool("finished"),
		}})
	case row.String("kind") != "client":
	case before == nil:
		w.add(event{kind: joined, member: id[len(id)-1], text: row.String("name")})
	case after == nil:
		w.add(event{kind: left, member: id[len(id)-1], text: row.String("name")})
	}
}

// observeReply keeps an upper bound on the size of a reply on the wire, with the
// room that is reserved around it.
func (w *world) observeReply(r fake.Result) {
	w.calls.Lock()
	defer w.calls.Unlock()
	w.largestReply[r.Caller] = max(w.largestReply[r.Caller], int64(r.Bytes*4/3+r.Records*256+5<<10))
}
