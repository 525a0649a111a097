package main

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/admin"
	"github.com/kinlease/kinlease/internal/fake"
)

// These tests put the queries of the dashboard, the alerts and keda.yaml to a real Prometheus.
// It scrapes a fleet of one pod for each state that the queries must tell apart.

// backlog is the age of the oldest record of every stream. Such a fleet is behind, unless it can read them all.
const backlog = time.Hour

// bounds are the least and the most that a value may be.
type bounds [2]float64

var (
	zero     = bounds{0, 0}
	one      = bounds{1, 1}
	positive = bounds{math.SmallestNonzeroFloat64, math.Inf(1)}
	caughtUp = bounds{10, 30}
	behind   = bounds{backlog.Seconds() - 30, backlog.Seconds() + 600}
)

func (b bounds) require(t *assert.CollectT, value float64, what string) {
	require.True(t, b[0] <= value && value <= b[1], "%s is %v, outside %v", what, value, b)
}

// fleet is the example's service, alone on a stream of two shards whose first record is "old".
type fleet struct {
	*service
	server  *fake.Server
	handler kinlease.Handler
}

func newFleet(t *testing.T, app string, handler kinlease.Handler, options ...kinlease.Option) fleet {
	server := fake.New(fake.Options{})
	t.Cleanup(server.Close)
	server.SetClockOffset(-backlog)
	require.NoError(t, server.Kinesis.CreateStream("orders", 2))
	_, _, err := server.Kinesis.Put("orders", "key", []byte("old"))
	require.NoError(t, err)
	server.SetClockOffset(0)
	s, err := newService(app, "orders", append(options, kinlease.WithAWSConfig(server.Config(app)))...)
	require.NoError(t, err)
	return fleet{service: s, server: server, handler: handler}
}

// start puts ten records a second, and returns the address of the metrics.
func (f fleet) start(t *testing.T) string {
	listener := listen(t)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { assert.NoError(t, f.serve(t.Context(), listener, f.handler)) })
	running.Go(func() {
		for n := 0; t.Context().Err() == nil; n++ {
			_, _, err := f.server.Kinesis.Put("orders", strconv.Itoa(n), []byte("an order"))
			assert.NoError(t, err)
			time.Sleep(100 * time.Millisecond)
		}
	})
	return listener.Addr().String()
}

// pauseShardOfOld is an operator's pause, of the shard that has parked on the old record.
func (f fleet) pauseShardOfOld(t *testing.T) {
	require.Eventually(t, func() bool { return len(f.consumer.Status().Trouble) > 0 }, time.Minute, 100*time.Millisecond)
	operator, err := admin.New(f.server.Config("operator"), "held")
	require.NoError(t, err)
	require.NoError(t, operator.Pause(t.Context(), "orders", f.consumer.Status().Trouble[0].ShardID))
}

func throttleReads(call fake.Call) fake.Fault {
	if call.Operation != "GetRecords" {
		return fake.Fault{}
	}
	return fake.Fault{Error: fake.Error{Code: "ProvisionedThroughputExceededException"}}
}

func accept(context.Context, *kinlease.Record) error {
	time.Sleep(3 * time.Millisecond)
	return nil
}

func dawdle(context.Context, *kinlease.Record) error {
	time.Sleep(300 * time.Millisecond)
	return nil
}

func rejectOld(_ context.Context, r *kinlease.Record) error {
	if string(r.Data) == "old" {
		return errors.New("not an order")
	}
	return nil
}

func TestQueriesOnARealPrometheus(t *testing.T) {
	_, err := exec.LookPath("prometheus")
	if err != nil {
		t.Skip(err)
	}
	paused := newFleet(t, "paused", accept)
	paused.consumer.Pause()
	throttled := newFleet(t, "throttled", accept)
	throttled.server.Inject(throttleReads)
	held := newFleet(t, "held", rejectOld)
	var addresses []string
	for _, f := range []fleet{
		newFleet(t, "healthy", accept), newFleet(t, "short", accept, kinlease.WithMaxShards(1)),
		newFleet(t, "parked", rejectOld), newFleet(t, "skipping", rejectOld, kinlease.WithFailureTolerance(1, 10)),
		newFleet(t, "slow", dawdle), paused, throttled, held,
	} {
		addresses = append(addresses, f.start(t))
	}
	held.pauseShardOfOld(t)
	prometheus := startPrometheus(t, addresses)

	for name, check := range map[string]func(*testing.T) func(*assert.CollectT, prometheusServer){
		"dashboard": dashboardCheck, "KEDA": kedaCheck, "rules": rulesCheck,
	} {
		t.Run(name, func(t *testing.T) {
			holds := check(t)
			require.EventuallyWithT(t, func(t *assert.CollectT) { holds(t, prometheus) }, 3*time.Minute, time.Second)
		})
	}
}

// shown has what each panel must show, by fleet and legend. Every panel needs an entry.
var shown = map[string]map[string]map[string]bounds{
	"Clients":           {"healthy": {"": one}},
	"Leaders":           {"healthy": {"": one}},
	"Shards held":       {"healthy": {"": {2, 2}}, "short": {"": one}},
	"Stalled or parked": {"healthy": {"": zero}, "parked": {"": one}},
	"Behind":            {"healthy": {"orders": caughtUp}, "short": {"orders": behind}, "paused": {"orders": behind}},
	"Retention used":    {"short": {"orders": {0.04, 0.05}}},
	"Paused": {
		"paused": {"orders, by application": one, "orders, by operator": zero},
		"held":   {"orders, by application": zero, "orders, by operator": one},
	},
	"Records handled":  {"healthy": {"acked": {1, 20}, "retried": zero, "skipped": zero}, "parked": {"retried": positive}},
	"Handler time":     {"healthy": {"median": {0.0025, 1}, "p99": {0.0025, 60}}},
	"Bytes fetched":    {"healthy": {"fetched": {10, 250}}},
	"Slowest shards":   {"healthy": {"orders shardId-000000000000": {0, 10}, "orders shardId-000000000001": {0, 10}}},
	"Shards by client": {"healthy": {"the pod": {2, 2}}},
	"Buffered":         {"slow": {"the pod": positive}},
	"Trouble":          {"parked": {"parked": one, "stalled": zero}},
	"Leases ended":     {"parked": {"parked": positive, "lost": zero}},
	"Throttles":        {"healthy": {"dynamodb": zero}, "throttled": {"kinesis": positive}},
}

func dashboardCheck(t *testing.T) func(*assert.CollectT, prometheusServer) {
	text, err := os.ReadFile("../../deploy/dashboard.json")
	require.NoError(t, err)
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal(text, &dashboard))
	require.Len(t, dashboard.Panels, len(shown))
	return func(t *assert.CollectT, prometheus prometheusServer) {
		for _, panel := range dashboard.Panels {
			require.NotEmpty(t, shown[panel.Title], panel.Title)
			for fleet, want := range shown[panel.Title] {
				variables := strings.NewReplacer("$consumer", fleet, "$namespace", ".*", "$__rate_interval", "1m")
				lines := map[string]float64{}
				for _, target := range panel.Targets {
					samples := prometheus.query(t, variables.Replace(target.Expr))
					require.NotEmpty(t, samples, target.Expr)
					for _, s := range samples {
						lines[legend(target.LegendFormat, s.labels)] = s.value
					}
				}
				for line, b := range want {
					require.Contains(t, lines, line, panel.Title)
					b.require(t, lines[line], panel.Title+" of "+fleet+": "+line)
				}
			}
		}
	}
}

func legend(format string, labels map[string]string) string {
	if labels["instance"] != "" {
		labels["instance"] = "the pod"
	}
	for name, value := range labels {
		format = strings.ReplaceAll(format, "{{"+name+"}}", value)
	}
	return format
}

// needsPods has the seconds of backlog that more pods could work off, by fleet.
var needsPods = map[string]bounds{
	"healthy": caughtUp, "short": behind, "throttled": behind, "parked": {0, 10}, "paused": zero, "held": {0, 10},
}

func kedaCheck(t *testing.T) func(*assert.CollectT, prometheusServer) {
	text, err := os.ReadFile("keda.yaml")
	require.NoError(t, err)
	var object struct {
		Spec struct {
			Triggers []struct{ Metadata map[string]string }
		}
	}
	require.NoError(t, yaml.Unmarshal(text, &object))
	query := object.Spec.Triggers[0].Metadata["query"]
	return func(t *assert.CollectT, prometheus prometheusServer) {
		for fleet, want := range needsPods {
			if fleet != "healthy" { // or the query would have nothing to see past
				stream := prometheus.query(t, `kinlease_behind_seconds{consumer="`+fleet+`"}`)
				require.Len(t, stream, 1)
				behind.require(t, stream[0].value, fleet)
			}
			samples := prometheus.query(t, strings.ReplaceAll(query, "billing", fleet))
			require.Len(t, samples, 1, "KEDA takes exactly one value")
			want.require(t, samples[0].value, fleet)
		}
		require.Empty(t, prometheus.query(t, query), "a fleet that is not scraped")
	}
}

// rulesCheck sees the alerts become pending. deploy/alerts_test.yml has those that take longer to set up.
func rulesCheck(*testing.T) func(*assert.CollectT, prometheusServer) {
	return func(t *assert.CollectT, prometheus prometheusServer) {
		var alerts []string
		for _, s := range prometheus.query(t, `ALERTS{alertname!~"KinleaseStalled|KinleaseFleetDown"}`) {
			alerts = append(alerts, s.labels["consumer"]+" "+s.labels["alertname"])
		}
		require.ElementsMatch(t, []string{
			"short KinleaseFallingBehind", "throttled KinleaseFallingBehind",
			"parked KinleaseShardParked", "skipping KinleaseRecordsSkipped",
		}, alerts)
		unread := prometheus.query(t, `kinlease:unread_age_seconds:max{consumer="paused"}`)
		require.Len(t, unread, 1)
		behind.require(t, unread[0].value, "the age of what is unread")
	}
}
