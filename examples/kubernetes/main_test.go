package main

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

func TestPrometheusCanScrapeIt(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	terminated, terminate := context.WithCancel(t.Context())
	defer terminate()
	result := make(chan error, 1)
	go func() { result <- run(terminated, "", listener) }()

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		reply, err := http.Get("http://" + listener.Addr().String() + "/metrics")
		require.NoError(t, err)
		page, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		require.NoError(t, reply.Body.Close())
		assert.Regexp(t, `kinlease_shard_records_total\{consumer="billing",.*shard="shardId-000000000001",stream="orders"\} [1-9]`, string(page))
	}, time.Minute, 100*time.Millisecond)
	terminate()
	assert.NoError(t, <-result)
}

type pod struct {
	*service
	terminate context.CancelFunc
	result    chan error
}

func newPod(t *testing.T, server *testutil.Server) *pod {
	s, err := newService("billing", "orders", kinlease.WithAWSConfig(server.Config()))
	require.NoError(t, err)
	return &pod{service: s, result: make(chan error, 1)}
}

func (p *pod) start(t *testing.T, handler kinlease.Handler) *pod {
	var terminated context.Context
	terminated, p.terminate = context.WithCancel(t.Context())
	go func() { p.result <- p.consume(terminated, handler) }()
	return p
}

func (p *pod) get(path string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	p.endpoints.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply
}

// probes returns the statuses of readiness and liveness.
func (p *pod) probes() [2]int { return [2]int{p.get("/readyz").Code, p.get("/livez").Code} }

var ready, onlyAlive = [2]int{200, 200}, [2]int{503, 200}

func newServer(t *testing.T) *testutil.Server {
	server := testutil.NewServer(testutil.WithLatency(10*time.Millisecond, 4*time.Millisecond))
	t.Cleanup(server.Close)
	require.NoError(t, server.CreateStream("orders", 1))
	return server
}

func TestAnOutageCostsReadinessButNotLiveness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(t)
		p := newPod(t, server)
		assert.Equal(t, onlyAlive, p.probes())
		p.start(t, func(context.Context, *kinlease.Record) error { return nil })
		time.Sleep(time.Second)
		assert.Equal(t, ready, p.probes())

		heal := server.Inject(func(testutil.Call) testutil.Fault { return testutil.Silence() })
		time.Sleep(15 * time.Second)
		assert.Equal(t, onlyAlive, p.probes())
		heal()
		time.Sleep(10 * time.Second)
		assert.Equal(t, ready, p.probes())
		p.terminate()
		assert.NoError(t, <-p.result)
	})
}

func TestABadRecordStopsOnlyItsShardUntilADeployMendsTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(t)
		_, err := server.Split("orders", "shardId-000000000000")
		require.NoError(t, err)
		badShard, _, err := server.Put("orders", "key", []byte("bad"))
		require.NoError(t, err)
		written := map[string]int{badShard: 1}
		for n := range 20 {
			shard, _, err := server.Put("orders", strconv.Itoa(n), []byte("good"))
			require.NoError(t, err)
			written[shard]++
		}
		require.Len(t, written, 2)

		var mu sync.Mutex
		handled := map[string]int{}
		mended := func(_ context.Context, r *kinlease.Record) error {
			mu.Lock()
			defer mu.Unlock()
			handled[r.ShardID]++
			return nil
		}
		expectHandled := func(want map[string]int) {
			mu.Lock()
			defer mu.Unlock()
			assert.Equal(t, want, handled)
		}
		old := newPod(t, server).start(t, func(ctx context.Context, r *kinlease.Record) error {
			if string(r.Data) == "bad" {
				return errors.New("not an order")
			}
			return mended(ctx, r)
		})
		time.Sleep(20 * time.Second)
		others := maps.Clone(written)
		delete(others, badShard)
		expectHandled(others)
		assert.Equal(t, ready, old.probes())
		trouble := old.consumer.Status().Trouble
		require.Len(t, trouble, 1)
		assert.Equal(t, kinlease.ReasonParked, trouble[0].Reason)
		assert.Equal(t, badShard, trouble[0].ShardID)
		assert.Equal(t, "bad", string(trouble[0].Record.Data))
		assert.Regexp(t, `kinlease_trouble\{.*reason="parked".*\} 1`, old.get("/metrics").Body.String())

		successor := newPod(t, server).start(t, mended)
		time.Sleep(2 * time.Second)
		old.terminate()
		require.NoError(t, <-old.result)
		time.Sleep(2 * time.Second)
		expectHandled(written)
		assert.Empty(t, successor.consumer.Status().Trouble)
		successor.terminate()
		assert.NoError(t, <-successor.result)
	})
}

func TestARollingDeployBarelyPausesAndRepeatsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(t)
		go produce(t.Context(), server, "orders")
		t.Cleanup(func() { time.Sleep(time.Second) }) // for the producer to end

		var mu sync.Mutex
		var last string
		var slowest time.Duration
		handle := func(_ context.Context, r *kinlease.Record) error {
			mu.Lock()
			defer mu.Unlock()
			assert.Greater(t, r.SequenceNumber, last)
			last, slowest = r.SequenceNumber, max(slowest, time.Since(r.ArrivalTime))
			return nil
		}
		old := newPod(t, server).start(t, handle)
		time.Sleep(2 * time.Second)
		successor := newPod(t, server).start(t, handle)
		time.Sleep(2 * time.Second)
		require.Equal(t, ready, successor.probes())

		old.terminate()
		synctest.Wait()
		assert.Equal(t, onlyAlive, old.probes())
		require.NoError(t, <-old.result)
		time.Sleep(time.Second)
		assert.Len(t, successor.consumer.Status().Shards, 1)
		successor.terminate()
		require.NoError(t, <-successor.result)
		assert.NotEmpty(t, last)
		assert.Less(t, slowest, 600*time.Millisecond)
	})
}
