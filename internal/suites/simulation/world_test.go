package simulation

import (
	"errors"
	"fmt"
	"path"
	"regexp"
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
	app, clientsTable, leasesTable = "sim", "sim-clients", "sim-leases"
	leastKeys                      = 12
	mostStarts                     = 40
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
	// whims is for the schedule's choices about operators.
	whims *dice

	agenda     []appointment // soonest first
	clients    []*client
	known      map[shardName]bool
	away       int // how many causes keep the fleet down
	operations int // that operators have begun
	resetting  bool
	retention  time.Duration
	produced   int
	rolledAt   time.Duration // by rollIfDue
	counts     map[string]int
	dead       sync.Map     // of client names
	busy       atomic.Int64 // goroutines of the applications
	// incarnations names streams as shardName does, by stream id and, for the latest, by name.
	incarnations sync.Map
	trap         atomic.Pointer[trap]
	refusesUntil atomic.Int64 // handlers hand every record back until then
	failsUntil   atomic.Int64 // some records fail until then
	isCalm       atomic.Bool
	restoring    atomic.Bool // the tables
	sink         sink
	afflictions  afflictions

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
		scenario: s, plot: newDice(s.seed, 1), chance: newDice(s.seed, 2), checker: newChecker(s.rules(), counts),
		known: map[shardName]bool{}, counts: counts, spoiled: map[string]time.Time{}, largestReply: map[string]int64{},
		sink: sink{rows: map[shardName]sinkRow{}}, retention: s.aws.Kinesis.Retention, whims: newDice(s.seed, 21),
	}
}

func (w *world) play(t *testing.T) {
	w.t, w.began = t, time.Now()
	w.server = fake.New(w.aws)
	defer w.server.Close()
	w.arrange()
	w.followAgenda()
	for tries := 0; tries < 3 && w.endPauses(); tries++ {
		w.followAgenda()
	}
	w.calm()
	calmAt := w.server.Now()
	w.rolledAt = w.now()

	done := w.await(func() bool {
		w.ensureRoom()
		if w.stopAt.IsZero() {
			return w.checker.caughtUp()
		}
		w.rollIfDue()
		return w.backfillIsOver()
	})
	if done {
		w.awaitReports()
	}
	if done && w.stopAt.IsZero() {
		w.awaitWatermarks(calmAt)
	}
	w.checker.checkLastWatermarks(w.stopAt)
	w.checker.conclude(w.now())
	if !w.stopAt.IsZero() && !done {
		w.checker.blame("stop position", "", "Run has not returned %s after the last fault", w.patience())
	}
	for _, c := range w.clients {
		c.stop()
	}
	if !w.await(func() bool { return w.allEnded() && w.busy.Load() == 0 }) {
		w.checker.blame("goroutine left", "", "Run has not returned %s after its context was cancelled", w.patience())
	}
	w.checker.judgeRepeats()
	w.counts["virtual seconds"] += int((w.now() - w.absence).Seconds())
}

func (w *world) followAgenda() {
	for len(w.agenda) > 0 {
		next := w.agenda[0]
		w.agenda = w.agenda[1:]
		time.Sleep(next.at - w.now())
		w.sampleWatermarks()
		next.do()
	}
}

// patience is how long a fleet gets to catch up, or to stop, once faults are over.
func (w *world) patience() time.Duration {
	if w.hasTables { // see rollIfDue
		return 3 * w.usualPatience()
	}
	return w.usualPatience()
}

func (w *world) usualPatience() time.Duration {
	if w.long { // ten records, or one empty stretch, a minute is the slowest that a profile reads
		var stretches time.Duration
		if k := w.aws.Kinesis; k.EmptySpan > 0 {
			stretches = w.longestGap() / k.EmptySpan
		}
		return (5+stretches)*time.Minute + time.Duration(w.produced)*6*time.Second
	}
	return 3 * time.Minute
}

// awaitReports gives the clients time to report what was passed over, and to clear their trouble.
func (w *world) awaitReports() {
	var left []event
	w.await(func() bool {
		left = nil
		for _, c := range w.staying() {
			for _, e := range c.Status().Trouble {
				if !c.ended.Load() {
					left = append(left, c.describe(lingered, e))
				}
			}
		}
		return len(left) == 0 && w.checker.firstUnaccounted() == nil
	})
	w.atomically(func() []event { return left })
	w.checker.read(w.since(w.checker.seen))
}

func (w *world) arrange() {
	w.server.SetClockOffset(w.clockOffset)
	w.server.DB.OnWrite(w.observeWrite)
	w.server.Observe(w.observeReply)
	w.server.Inject(func(call fake.Call) fake.Fault {
		if w.isDead(call.Caller) {
			return fake.Fault{Break: fake.Reset}
		}
		return fake.Fault{}
	})
	for _, answer := range w.answers {
		w.counts["answers: "+answer]++
	}
	for what, drawn := range map[string]bool{"minutes of time": w.long, string(w.damage): w.damage != ""} {
		if drawn {
			w.counts["seeds with "+what]++
		}
	}
	if w.stopAfter > 0 {
		w.stopAt = w.server.Now().Add(w.stopAfter)
		w.counts["seeds with a stop position"]++
	}
	for i, stream := range w.streams {
		w.reshard(stream, func() error { return w.createStream(stream, stream, w.shards[i]) })
	}
	for range w.founders {
		w.join()
	}
	for at := time.Duration(0); at < w.length; at += w.tick {
		if at < w.idleFrom || at >= w.idleUntil {
			w.after(w.stretch(at), w.produce)
		} else {
			w.after(w.stretch(at), func() {}) // the watermarks are sampled at every appointment
		}
	}
	w.after(w.stretch(w.length), func() {})
	if w.absence > 0 {
		w.arrangeAbsence()
	}
	for _, r := range w.retentions {
		w.after(r.from, func() { w.setRetention(r.period) })
	}
	for _, at := range w.resets {
		w.after(at, w.takeDownAndReset)
	}
	for _, e := range w.errands {
		w.after(e.at, func() { w.runErrand(e) })
	}
	for _, s := range w.steps {
		w.after(s.at, func() { w.take(s) })
	}
}

func (w *world) createStream(stream, incarnation string, shards int) error {
	table, isTable := tableOf(stream)
	if isTable {
		return errors.Join(w.server.CreateStreamedTable(table, shards), w.nameTableStream(table, incarnation))
	}
	if err := w.server.Kinesis.CreateStream(stream, shards); err != nil {
		return err
	}
	created, err := w.server.Kinesis.Created(stream)
	w.name(stream, created, incarnation)
	if err == nil && w.ignoresKeys {
		err = w.server.Kinesis.SetDistribution(stream, "AUTO")
	}
	return err
}

func (w *world) name(stream string, created time.Time, incarnation string) {
	w.incarnations.Store(fmt.Sprint(stream, "@", created.UnixMilli()), incarnation)
	w.incarnations.Store(stream, incarnation)
}

// tableStreamID matches the table and the creation time.
var tableStreamID = regexp.MustCompile(`^arn:.*:table/(\w+)/stream/.*(@\d+)$`)

// incarnation takes a stream id, or a name for the stream that has it now.
func (w *world) incarnation(stream string) string {
	known, _ := w.incarnations.Load(path.Base(tableStreamID.ReplaceAllString(stream, "dynamodb:$1$2")))
	incarnation, _ := known.(string)
	return incarnation
}

func (w *world) nameOf(stream, shardID string) shardName {
	return nameOf(w.incarnation(stream), shardID)
}

func (w *world) isDead(client string) bool {
	_, dead := w.dead.Load(client)
	return dead
}

func (w *world) after(wait time.Duration, do func()) {
	at := w.now() + wait
	i, _ := slices.BinarySearchFunc(w.agenda, at+1, func(a appointment, at time.Duration) int { return int(a.at - at) })
	w.agenda = slices.Insert(w.agenda, i, appointment{at, do})
}

func (w *world) staying() []*client {
	return slices.DeleteFunc(slices.Clone(w.clients), func(c *client) bool { return c.leaving || c.failed.Load() })
}

func (w *world) join() {
	if w.away == 0 && len(w.staying()) < mostClients {
		w.start(w.newProfile(len(w.clients)))
	}
}

func (w *world) take(s step) {
	if w.away > 0 {
		return
	}
	if len(w.staying()) == 0 {
		w.join()
	}
	c := pick(w.plot, w.staying()...)
	w.add(event{kind: noted, text: fmt.Sprintf("%q (client %s)", s.name, c.name), lasts: s.lasts, fault: s.climate > planned})
	w.counts["steps: "+s.name]++
	s.do(w, c, s.lasts)
}

// ensureRoom makes sure that some client can take every shard. Where an error from
// Run is excused, that may need a restart, but a fleet that always fails gets only a few.
func (w *world) ensureRoom() {
	if len(w.clients) >= mostStarts {
		return
	}
	if !slices.ContainsFunc(w.staying(), func(c *client) bool { return c.maxShards == 0 && c.readsAll && !c.changedStreams }) {
		w.startWithRoom()
	}
}

func (w *world) startWithRoom() {
	p := w.newProfile(len(w.clients))
	p.maxShards, p.streams = 0, w.streams
	w.start(p)
}

// backfillIsOver runs the backfill again if its last client did not reach the stop
// position. Others may have before a row was lost, and have left that client to read it anew.
func (w *world) backfillIsOver() bool {
	if !w.allEnded() {
		return false
	}
	if w.checker.lastEnded.completed || len(w.clients) >= mostStarts {
		return true
	}
	w.startWithRoom()
	return false
}

// calm ends the faults, and starts the clock on shards that have no owner.
func (w *world) calm() {
	w.isCalm.Store(true)
	w.ensureRoom()
	if w.stopAt.IsZero() {
		w.add(event{kind: calmed})
	}
}

// await feeds the checker until done holds, and reports whether it came to that.
func (w *world) await(done func() bool) bool {
	for limit := w.now() + w.patience(); w.now() < limit; time.Sleep(w.tick) {
		synctest.Wait()
		w.sampleWatermarks()
		w.checker.read(w.since(w.checker.seen))
		w.checker.advance(w.now())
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
			e := event{kind: created, shard: w.nameOf(stream, shard.ID)}
			for _, parent := range shard.Parents {
				e.parents = append(e.parents, w.nameOf(stream, parent))
			}
			if !w.known[e.shard] {
				w.known[e.shard], events = true, append(events, e)
			}
		}
		return events
	})
}

// keys is enough for each shard to get some.
func (w *world) keys() int { return max(leastKeys, 3*w.shards[0]) }

func (w *world) produce() {
	for range w.recordsPerTick {
		stream, key := pick(w.plot, w.streams...), fmt.Sprint("key-", w.plot.below(w.keys()))
		table, isTable := tableOf(stream)
		if isTable {
			w.produceChange(table, key)
			continue
		}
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
			name := w.nameOf(stream, shard)
			ordered := name.incarnation() // where a key has an order
			if w.ignoresKeys {
				ordered = string(name)
			}
			for i, user := range users {
				events = append(events, event{kind: put, record: record{
					id: w.produced + i, key: ordered + "/" + user.Key, shard: name, sequence: sequence, sub: i,
					arrival:    w.server.Now().Truncate(ms),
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
	case id[0] == "lease" && after == nil:
		w.add(event{kind: dropped, shard: w.nameOf(id[1], id[2])})
	case id[0] == "lease":
		w.add(event{kind: wrote, shard: w.nameOf(id[1], id[2]), lease: w.readLease(before, after)})
	case id[0] == "stream" && after != nil:
		w.add(event{kind: met, stream: w.incarnation(fmt.Sprint(id[1], "@", timeOf(after, "created").UnixMilli()))})
	case row.String("kind") == "leader" && before.String("holder") != after.String("holder"):
		w.add(event{kind: elected, member: after.String("holder")})
	case row.String("id") == pausesRow:
		w.observePauses(before, after)
	case row.String("kind") == "plan":
		w.observePlan(before, after)
	case row.String("kind") != "client":
	case before == nil:
		w.add(event{kind: joined, member: id[len(id)-1], text: row.String("name")})
	case after == nil:
		w.add(event{kind: left, member: id[len(id)-1], text: row.String("name")})
	}
}

// observePlan notes the shards that a plan gives to another client, or to nobody.
func (w *world) observePlan(before, after dynamo.Item) {
	holders := func(plan dynamo.Item) map[shardName]string {
		found := map[shardName]string{}
		for stream := range plan.Map("streams") {
			shards := plan.Map("streams").Map(stream).Map("shards")
			for holder := range shards {
				for _, number := range strings.Fields(shards.String(holder)) {
					found[w.nameOf(stream, "0"+number)] = holder
				}
			}
		}
		return found
	}
	earlier := holders(before)
	for shard, holder := range holders(after) {
		if earlier[shard] != holder {
			w.add(event{kind: given, shard: shard, member: holder})
		}
	}
}

func (w *world) readLease(before, after dynamo.Item) leaseRow {
	row := leaseRow{
		owner: after.String("owner"), epoch: after.Int("epoch"), sequence: after.String("sequence"),
		sub: after.Int("sub_sequence"), insideAggregate: after.Bool("inside_aggregate"), finished: after.Bool("finished"),
	}
	row.start = timeOf(after, "start")
	row.rewound = after.Has("detour")
	row.restored = w.restoring.Load()
	if row.epoch != before.Int("epoch") && !row.restored {
		// A reset may also give a shard a row, or raise its epoch, and leave its place as it is.
		fenced := row.epoch == before.Int("epoch")+1 && row.owner == before.String("owner") &&
			after.Has("writes") && before.Has("writes") && after.Int("writes") == before.Int("writes")
		row.placed = !after.Has("writes") && after.Has("start")
		row.claimed = after.Has("owner") && !fenced
	}
	return row
}

// timeOf is zero for an attribute that is absent, or says "oldest".
func timeOf(row dynamo.Item, attribute string) time.Time {
	t, _ := time.Parse(time.RFC3339, row.String(attribute))
	return t
}

// observeReply keeps an upper bound on the size of a reply on the wire, with the
// room that is reserved around it, and notes the reads that met no fault.
func (w *world) observeReply(r fake.Result) {
	if r.Service == fake.DynamoDB {
		return
	}
	if r.Behind { // the checker knows what a table's reply does not say
		r.Lag = ms
	}
	if isRead := r.Operation == "GetRecords" || r.Operation == fake.SubscriptionEvent; isRead && !r.Ending && r.Applied && r.Code == "" && r.Fault == (fake.Fault{}) {
		w.add(event{kind: answered, shard: w.nameOf(r.Stream, r.Shard), text: r.Caller, lag: r.Lag, empty: r.Records == 0})
	}
	w.calls.Lock()
	defer w.calls.Unlock()
	w.largestReply[r.Caller] = max(w.largestReply[r.Caller], int64(r.Bytes*4/3+r.Records*256+5<<10))
}
