package features

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/source/kpl"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const (
	ms     = time.Millisecond
	second = time.Second
)

type options = []kinlease.Option

var (
	errBoom = errors.New("boom")
	shard0  = kinesis.ShardID(0)
	manual  = kinlease.WithManualCheckpointing()
	fanOut  = kinlease.WithEnhancedFanOut("reader")

	denied = fake.Fault{Error: fake.Error{Code: "AccessDeniedException", Message: "not authorized"}}
	reset  = fake.Fault{Break: fake.Reset}
	silent = fake.Fault{Break: fake.Silence}
)

// transports are the two ways of reading a shard.
var transports = map[string]options{"polling": nil, "fan-out": {fanOut}}

// slowly makes long stretches of virtual time cheap.
var slowly = options{
	kinlease.WithScanInterval(10 * second), kinlease.WithShardCheckFrequency(10 * second),
	kinlease.WithClientRecordMaxAge(time.Minute),
}

func with(base options, more ...kinlease.Option) options { return slices.Concat(base, more) }

func scenario(t *testing.T, shards int, test func(*testing.T, *rig.Rig), tweaks ...func(*fake.Options)) {
	t.Parallel()
	rig.Run(t, shards, test, tweaks...)
}

func scenarios[C any](t *testing.T, shards int, cases map[string]C, test func(*testing.T, *rig.Rig, C), tweaks ...func(*fake.Options)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			scenario(t, shards, func(t *testing.T, r *rig.Rig) { test(t, r, c) }, tweaks...)
		})
	}
}

// list is a slice that is safe for concurrent use.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(items ...T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, items...)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

func (l *list[T]) len() int { return len(l.all()) }

// span returns the numbers from first up to, but without, end.
func span(first, end int) []int {
	var ids []int
	for id := first; id < end; id++ {
		ids = append(ids, id)
	}
	return ids
}

func idsOf(records []*kinlease.Record) []int {
	var ids []int
	for _, record := range records {
		ids = append(ids, rig.ID(record))
	}
	return ids
}

func deliveredTo(r *rig.Rig, client string) []int {
	var ids []int
	for _, d := range r.Deliveries() {
		if d.Client == client {
			ids = append(ids, rig.ID(d.Record))
		}
	}
	return ids
}

func awaitDeliveries(r *rig.Rig, n int) time.Duration {
	r.T.Helper()
	return r.Until(30*second, fmt.Sprint(n, " records are delivered"), func() bool { return len(r.Deliveries()) >= n })
}

func awaitHolding(r *rig.Rig, c *rig.Client, shards int) time.Duration {
	r.T.Helper()
	return r.Until(30*second, fmt.Sprint(c.Name, " holds ", shards), func() bool { return c.Holds() == shards })
}

// leftOver returns what a successor is given: all that no stored checkpoint covers.
func leftOver(r *rig.Rig, opts ...kinlease.Option) []int {
	r.T.Helper()
	next := r.Start("successor", opts...)
	r.Until(30*second, "the successor holds a shard", func() bool { return next.Holds() > 0 })
	time.Sleep(second)
	require.NoError(r.T, next.Stop())
	return deliveredTo(r, next.Name)
}

func put(r *rig.Rig, stream, key string, id int) {
	_, _, err := r.Kinesis.Put(stream, key, []byte(strconv.Itoa(id)))
	assert.NoError(r.T, err)
}

func putData(r *rig.Rig, shard string, data []byte) {
	_, err := r.Kinesis.PutToShard(rig.Stream, shard, kinesis.Record{Key: "outer", Data: data})
	assert.NoError(r.T, err)
}

// aggregate packs numbered records over seven keys.
func aggregate(ids []int) []byte {
	var records []kpl.Record
	for _, id := range ids {
		records = append(records, kpl.Record{Key: fmt.Sprint("key-", id%7), Data: []byte(strconv.Itoa(id))})
	}
	return kpl.Pack(records)
}

func split(r *rig.Rig, shard string) [2]string {
	children, err := r.Kinesis.Split(rig.Stream, shard)
	require.NoError(r.T, err)
	return children
}

func operation(names ...string) func(fake.Call) bool {
	return func(c fake.Call) bool { return slices.Contains(names, c.Operation) }
}

func service(s fake.Service) func(fake.Call) bool {
	return func(c fake.Call) bool { return c.Service == s }
}

func anyCall(fake.Call) bool { return true }

func callsTo(r *rig.Rig, names ...string) func() []fake.Result {
	return r.Calls(func(c fake.Result) bool { return slices.Contains(names, c.Operation) })
}

func taking(d time.Duration) kinlease.Handler {
	return func(context.Context, *kinlease.Record) error { time.Sleep(d); return nil }
}

func failing(ids ...int) kinlease.Handler {
	return func(_ context.Context, record *kinlease.Record) error {
		if slices.Contains(ids, rig.ID(record)) {
			return errBoom
		}
		return nil
	}
}

func ackingAfter(d time.Duration) kinlease.Handler {
	return func(_ context.Context, record *kinlease.Record) error {
		// Unlike a sleeping goroutine, a timer may outlive the test.
		time.AfterFunc(d, record.Ack)
		return nil
	}
}

// blocking returns when its context ends, and notes the cause.
func blocking(causes *list[error]) kinlease.Handler {
	return func(ctx context.Context, _ *kinlease.Record) error {
		<-ctx.Done()
		causes.add(context.Cause(ctx))
		return ctx.Err()
	}
}

// deadLetters is a failure handler that skips every record.
type deadLetters struct {
	ids  list[int]
	errs list[error]
}

func (d *deadLetters) option() kinlease.Option {
	return kinlease.WithFailureHandler(func(_ context.Context, record *kinlease.Record, err error) error {
		d.ids.add(rig.ID(record))
		d.errs.add(err)
		return nil
	})
}

func errorsOf(c *rig.Client, hook string) []error {
	var errs []error
	for _, e := range c.Events(hook) {
		errs = append(errs, e.Err)
	}
	return errs
}

func shutDown(t *testing.T, c *rig.Client) (took time.Duration) {
	t.Helper()
	began := time.Now()
	require.NoError(t, stops["Shutdown"](c))
	return time.Since(began)
}

// gauge remembers the most calls that were under way at once.
type gauge struct {
	mu        sync.Mutex
	now, most int
}

func (g *gauge) enter() (leave func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now++
	g.most = max(g.most, g.now)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.now--
	}
}

func (g *gauge) peak() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.most
}
