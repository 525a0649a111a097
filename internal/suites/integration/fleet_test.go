//go:build integration

package integration

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

// fleetKeys is enough partition keys to reach each of four shards.
const fleetKeys = 12

// fleet is one application's Consumers on the outside servers, and what they have handled.
type fleet struct {
	testStream
	app      string
	stream   string // as Consumers are given it
	produced []string

	mu      sync.Mutex
	handled []*kinlease.Record
}

func newFleet(t *testing.T, shards int32) *fleet {
	t.Parallel()
	f := &fleet{testStream: newTestStream(t, outsideBackends[0], shards), app: uniqueName(t, outsideBackends[0].apps)}
	f.stream = *f.name
	t.Cleanup(func() {
		for _, table := range []string{f.app + "-clients", f.app + "-leases"} {
			// This only keeps a long-lived LocalStack tidy.
			_, _ = dynamodb.NewFromConfig(f.backend.config).DeleteTable(context.Background(), &dynamodb.DeleteTableInput{TableName: &table})
		}
	})
	return f
}

// member is a running Consumer, and its HTTP client.
type member struct {
	*kinlease.Consumer
	cancel      context.CancelFunc
	result      func() error
	crashed     atomic.Bool
	checkpoints atomic.Int64 // in records
}

func (m *member) Do(request *http.Request) (*http.Response, error) {
	if m.crashed.Load() {
		return nil, errors.New("the client has crashed")
	}
	return http.DefaultTransport.RoundTrip(request)
}

func (m *member) crash() {
	m.crashed.Store(true)
	m.cancel()
}

// start runs a Consumer. Its max age is so long that a slow server cannot look like a crash.
func (f *fleet) start(options ...kinlease.Option) *member {
	m := &member{}
	config := f.backend.config
	config.HTTPClient = m
	var err error
	m.Consumer, err = kinlease.New(f.app, f.stream, append([]kinlease.Option{
		kinlease.WithAWSConfig(config), kinlease.WithLogger(slog.New(slog.NewTextHandler(f.t.Output(), nil))),
		kinlease.WithClientRecordMaxAge(time.Minute), kinlease.WithShardCheckFrequency(300 * time.Millisecond),
		kinlease.WithScanInterval(400 * time.Millisecond), kinlease.WithCommitFrequency(time.Hour),
		kinlease.WithHooks(kinlease.Hooks{
			Checkpointed: func(_ context.Context, e kinlease.Event) { m.checkpoints.Add(int64(e.Records)) },
		}),
	}, options...)...)
	require.NoError(f.t, err)

	var ctx context.Context
	ctx, m.cancel = context.WithCancel(f.t.Context())
	m.result = sync.OnceValue(func() error {
		return m.Run(ctx, func(_ context.Context, r *kinlease.Record) error {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.handled = append(f.handled, r)
			return nil
		})
	})
	go m.result() //nolint:errcheck // the cleanup gets the same result
	f.t.Cleanup(func() {
		if err := m.result(); !m.crashed.Load() {
			assert.NoError(f.t, err)
		}
	})
	return m
}

func (f *fleet) shutdown(m *member) {
	require.NoError(f.t, m.Shutdown(f.t.Context()))
	require.NoError(f.t, m.result())
}

// produce writes one numbered record for each key.
func (f *fleet) produce() {
	in := &kinesis.PutRecordsInput{StreamName: f.name}
	for key := range fleetKeys {
		number := strconv.Itoa(len(f.produced))
		f.produced = append(f.produced, number)
		in.Records = append(in.Records, types.PutRecordsRequestEntry{PartitionKey: new(strconv.Itoa(key)), Data: []byte(number)})
	}
	out, err := f.client.PutRecords(f.t.Context(), in)
	require.NoError(f.t, err)
	require.Equal(f.t, new(int32(0)), out.FailedRecordCount)
}

// awaitHolding keeps producing until the members hold these numbers of shards, in any order.
func (f *fleet) awaitHolding(want []int, members ...*member) {
	f.t.Helper()
	var producedAt time.Time
	waitUntil(f.t, "the shards are shared", func() bool {
		if time.Since(producedAt) > 400*time.Millisecond {
			f.produce()
			producedAt = time.Now()
		}
		var held []int
		for _, m := range members {
			held = append(held, len(m.Status().Shards))
		}
		return slices.Equal(slices.Sorted(slices.Values(held)), slices.Sorted(slices.Values(want)))
	})
}

func (f *fleet) records() []*kinlease.Record {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.handled)
}

// data returns the payloads handled so far, in order.
func (f *fleet) data() (data []string) {
	for _, r := range f.records() {
		data = append(data, string(r.Data))
	}
	return data
}

func (f *fleet) awaitData(payloads ...string) {
	f.t.Helper()
	waitUntil(f.t, "every record is handled", func() bool {
		handled := f.data()
		return !slices.ContainsFunc(payloads, func(payload string) bool { return !slices.Contains(handled, payload) })
	})
}

// expectEachOnceInOrder waits for all that produce wrote, and stops the members.
func (f *fleet) expectEachOnceInOrder(members ...*member) {
	f.t.Helper()
	f.awaitData(f.produced...)
	for _, m := range members {
		m.cancel()
		require.NoError(f.t, m.result())
	}
	want, got := map[string][]string{}, map[string][]string{}
	for i, number := range f.produced {
		key := strconv.Itoa(i % fleetKeys)
		want[key] = append(want[key], number)
	}
	for _, r := range f.records() {
		got[r.PartitionKey] = append(got[r.PartitionKey], string(r.Data))
	}
	assert.Equal(f.t, want, got)
}
