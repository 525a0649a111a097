package faults

import (
	"context"
	"errors"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const (
	clientsTable = rig.App + "-clients"
	leasesTable  = rig.App + "-leases"

	// takeover is the longest that a crashed client's shards may go unowned.
	takeover = rig.MaxAge + 4*rig.Check
	// committed is long enough for what is acknowledged to be stored.
	committed = rig.Commit + 100*time.Millisecond
)

var (
	shard0, shard1 = kinesis.ShardID(0), kinesis.ShardID(1)

	manual = kinlease.WithManualCheckpointing()
	fanOut = kinlease.WithEnhancedFanOut("reader")
)

// scene is a Rig that also follows the tables, and checks in every test that no
// checkpoint or epoch goes back.
type scene struct {
	*rig.Rig
	// options go to every client.
	options []kinlease.Option
	clients []*rig.Client
	// over is closed when the test returns, to free handlers that block.
	over chan struct{}

	mu      sync.Mutex
	rows    map[string]dynamo.Item // of both tables, by sort key
	deleted []string
}

type script func(*testing.T, *scene)

// play runs a script beside other tests.
func play(t *testing.T, shards int, test script, tweaks ...func(*fake.Options)) {
	t.Helper()
	t.Parallel()
	rig.Run(t, shards, func(t *testing.T, r *rig.Rig) {
		s := &scene{Rig: r, over: make(chan struct{}), rows: map[string]dynamo.Item{}}
		defer close(s.over)
		r.DB.OnWrite(s.written)
		test(t, s)
		epochs := map[string]int64{}
		for _, d := range r.Deliveries() {
			shard := d.StreamID + d.ShardID
			require.GreaterOrEqual(t, d.LeaseEpoch, epochs[shard], "%s delivered from %s after its new owner", d.Client, d.ShardID)
			epochs[shard] = d.LeaseEpoch
		}
	}, tweaks...)
}

// playBoth runs a script once with polling and once with enhanced fan-out.
func playBoth(t *testing.T, shards int, test script, tweaks ...func(*fake.Options)) {
	t.Helper()
	each(t, map[string][]kinlease.Option{"polling": nil, "fan-out": {fanOut}}, func(t *testing.T, options []kinlease.Option) {
		play(t, shards, func(t *testing.T, s *scene) {
			s.options = options
			test(t, s)
		}, tweaks...)
	})
}

// each runs a subtest for every variant, beside other tests.
func each[V any](t *testing.T, variants map[string]V, test func(*testing.T, V)) {
	t.Helper()
	t.Parallel()
	for _, name := range slices.Sorted(maps.Keys(variants)) {
		t.Run(name, func(t *testing.T) { test(t, variants[name]) })
	}
}

// roles index what fleet returns.
var roles = map[string]int{"leader": 0, "follower": 1}

func (s *scene) written(_ string, before, after dynamo.Item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if after == nil {
		delete(s.rows, before.String("id"))
		s.deleted = append(s.deleted, before.String("id"))
		return
	}
	s.rows[after.String("id")] = after
	assert.GreaterOrEqual(s.T, model.CompareSequences(after.String("sequence"), before.String("sequence")), 0, "a checkpoint went back")
	assert.GreaterOrEqual(s.T, after.Int("epoch"), before.Int("epoch"), "an epoch went back")
}

// rowsOf returns the stored rows of one kind.
func (s *scene) rowsOf(kind string) []dynamo.Item {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(s.rows)), func(row dynamo.Item) bool { return row.String("kind") != kind })
}

// lease returns a shard's row, or nil.
func (s *scene) lease(shard string) dynamo.Item {
	for _, row := range s.rowsOf("lease") {
		if strings.HasSuffix(row.String("id"), shard) {
			return row
		}
	}
	return nil
}

// deletions returns the sort keys with a prefix of the rows deleted so far.
func (s *scene) deletions(prefix string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.deleted), func(id string) bool { return !strings.HasPrefix(id, prefix) })
}

// checkpoint returns how many of a shard's records its stored checkpoint covers.
func (s *scene) checkpoint(shard string) int {
	sequence := s.lease(shard).String("sequence")
	covered := 1 + slices.IndexFunc(s.records(shard), func(r kinesis.Record) bool { return r.Sequence == sequence })
	require.True(s.T, covered > 0 || sequence == "", "the checkpoint of %s is none of its records", shard)
	return covered
}

func (s *scene) client(name string, options ...kinlease.Option) *rig.Client {
	c := s.New(name, slices.Concat(s.options, options)...)
	s.clients = append(s.clients, c)
	return c
}

func (s *scene) start(name string, options ...kinlease.Option) *rig.Client {
	return s.client(name, options...).Go(nil)
}

// fleet starts n clients, of which the first leads, and waits until they share the shards.
func (s *scene) fleet(n, shards int, h kinlease.Handler, options ...kinlease.Option) []*rig.Client {
	s.T.Helper()
	var fleet []*rig.Client
	for i := range n {
		fleet = append(fleet, s.client(string(rune('a'+i)), options...).Go(h))
		s.Until(time.Second, "the first client leads", func() bool { return fleet[0].Status().Leader })
	}
	s.Settle(shards)
	return fleet
}

// busy is fleet with a producer, once every shard has been read for a while.
func (s *scene) busy(n, shards int, options ...kinlease.Option) (fleet []*rig.Client, stopProducing func()) {
	s.T.Helper()
	fleet = s.fleet(n, shards, nil, options...)
	stopProducing = s.Produce(3*shards, 100*time.Millisecond)
	s.flowing(10*time.Second, shards)
	return fleet, stopProducing
}

// flowing waits until so many shards have delivered a further record, and returns how long that took.
func (s *scene) flowing(limit time.Duration, shards int) time.Duration {
	s.T.Helper()
	seen, from := map[string]bool{}, len(s.Deliveries())
	return s.Until(limit, "the shards deliver", func() bool {
		for _, d := range s.Deliveries()[from:] {
			seen[d.ShardID] = true
			from++
		}
		return len(seen) >= shards
	})
}

func (s *scene) awaitDeliveries(n int, limit time.Duration) time.Duration {
	s.T.Helper()
	return s.Until(limit, "enough records are delivered", func() bool { return len(s.Deliveries()) >= n })
}

// exactlyOnce requires that what Put wrote arrives, in key order and without repeats.
func (s *scene) exactlyOnce(limit time.Duration) {
	s.T.Helper()
	s.AwaitAll(limit)
	time.Sleep(2 * rig.Scan)
	_, repeated, _ := s.Tally()
	assert.Zero(s.T, repeated, "repeated records")
}

// data returns the payloads that one client, or with "" any, has delivered.
func (s *scene) data(client string) (payloads []string) {
	for _, d := range s.Deliveries() {
		if client == "" || d.Client == client {
			payloads = append(payloads, string(d.Data))
		}
	}
	return payloads
}

func (s *scene) deliveredFrom(shard string) []rig.Delivery {
	return slices.DeleteFunc(slices.Clone(s.Deliveries()), func(d rig.Delivery) bool { return d.ShardID != shard })
}

// events returns the calls of one hook on all clients.
func (s *scene) events(hook string) (events []rig.Event) {
	for _, c := range s.clients {
		events = append(events, c.Events(hook)...)
	}
	return events
}

// troubles returns the text of what went to the Error hooks and has the given text in it.
func (s *scene) troubles(containing string) (texts []string) {
	for _, e := range s.events("Error") {
		if strings.Contains(e.Err.Error(), containing) {
			texts = append(texts, e.Err.Error())
		}
	}
	return texts
}

func (s *scene) gaps() []string { return s.troubles(kinlease.ErrPossibleGap.Error()) }

func (s *scene) lostLeases() []rig.Event {
	return slices.DeleteFunc(s.events("Released"), func(e rig.Event) bool { return !errors.Is(e.Err, kinlease.ErrLeaseLost) })
}

func (s *scene) owner(shard string) *rig.Client {
	for _, c := range s.clients {
		if !c.Killed() && slices.ContainsFunc(c.Status().Shards, func(held kinlease.Shard) bool { return held.ShardID == shard }) {
			return c
		}
	}
	return nil
}

func (s *scene) putTo(shard string, payloads ...string) {
	s.T.Helper()
	for _, payload := range payloads {
		s.putRecord(shard, kinesis.Record{Key: "key", Data: []byte(payload)})
	}
}

func (s *scene) putRecord(shard string, record kinesis.Record) {
	s.T.Helper()
	_, err := s.Kinesis.PutToShard(rig.Stream, shard, record)
	require.NoError(s.T, err)
}

func (s *scene) records(shard string) []kinesis.Record {
	s.T.Helper()
	records, err := s.Kinesis.Records(rig.Stream, shard)
	require.NoError(s.T, err)
	return records
}

func (s *scene) split(shard string) (low, high string) {
	s.T.Helper()
	children, err := s.Kinesis.Split(rig.Stream, shard)
	require.NoError(s.T, err)
	return children[0], children[1]
}

func (s *scene) merge(low, high string) string {
	s.T.Helper()
	child, err := s.Kinesis.Merge(rig.Stream, low, high)
	require.NoError(s.T, err)
	return child
}

// gate is a handler that blocks on the chosen records until open is called, whatever its context says.
func (s *scene) gate(blocks func(*kinlease.Record) bool) (h kinlease.Handler, open func()) {
	opened := make(chan struct{})
	return func(_ context.Context, r *kinlease.Record) error {
		if blocks(r) {
			select {
			case <-opened:
			case <-s.over:
			}
		}
		return nil
	}, func() { close(opened) }
}

func anyRecord(*kinlease.Record) bool { return true }

func onShard(shard string) func(*kinlease.Record) bool {
	return func(r *kinlease.Record) bool { return r.ShardID == shard }
}

// ackIf is a handler for manual checkpointing.
func ackIf(wanted func(*kinlease.Record) bool) kinlease.Handler {
	return func(_ context.Context, r *kinlease.Record) error {
		if wanted(r) {
			r.Ack()
		}
		return nil
	}
}

// unhurried settings make hours of virtual time cheap.
func unhurried(period time.Duration) []kinlease.Option {
	return []kinlease.Option{
		kinlease.WithClientRecordMaxAge(4 * period), kinlease.WithShardCheckFrequency(period),
		kinlease.WithScanInterval(period), kinlease.WithCommitFrequency(period),
	}
}

// racing reports whether the race detector is on, which makes each call cost five times as much.
func racing() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func skipIfRacing(t *testing.T) {
	t.Helper()
	if racing() {
		t.Skip("too large for the race detector: run it without -race")
	}
}

// span returns the numbers from first up to, but without, end.
func span(first, end int) (ids []int) {
	for id := first; id < end; id++ {
		ids = append(ids, id)
	}
	return ids
}
