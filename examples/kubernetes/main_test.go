package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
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

// probes returns the statuses of readiness and liveness.
func (p *pod) probes() (statuses [2]int) {
	for i, path := range []string{"/readyz", "/livez"} {
		reply := httptest.NewRecorder()
		p.endpoints.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
		statuses[i] = reply.Code
	}
	return statuses
}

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
