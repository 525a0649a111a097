package metrics

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/otelmetrics"
)

// process is one MeterProvider, exported to Prometheus.
type process struct {
	*rig.Rig
	provider metric.MeterProvider
	endpoint http.Handler
}

func run(t *testing.T, shards int, test func(*testing.T, process)) {
	rig.Run(t, shards, func(t *testing.T, r *rig.Rig) {
		registry := prometheus.NewRegistry()
		exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
		require.NoError(t, err)
		test(t, process{r, sdk.NewMeterProvider(sdk.WithReader(exporter)), promhttp.HandlerFor(registry, promhttp.HandlerOpts{})})
	})
}

func (p process) start(name string, h kinlease.Handler, options ...kinlease.Option) (*rig.Client, metric.Registration) {
	metrics := otelmetrics.New(name)
	client := p.New(name, append(options, kinlease.WithHooks(metrics.Hooks()))...)
	registration, err := metrics.Register(p.provider, client.Consumer)
	require.NoError(p.T, err)
	return client.Go(h), registration
}

// startAfterAGap starts a Consumer whose next record has expired.
func (p process) startAfterAGap(name string) {
	require.NoError(p.T, p.Kinesis.SetRetention(rig.Stream, time.Hour))
	p.Put(1)
	first := p.Start("first")
	p.AwaitAll(time.Minute)
	require.NoError(p.T, first.Stop())
	p.Put(1)
	time.Sleep(3 * time.Hour)

	p.start(name, nil)
}

// startParked starts an application of its own, whose handler fails on every record until mended.
func (p process) startParked(name string) (mend func()) {
	var mended atomic.Bool
	p.start(name, func(context.Context, *kinlease.Record) error {
		if mended.Load() {
			return nil
		}
		return errors.New("a bad record")
	}, kinlease.WithParking(), kinlease.WithTables(name+"-clients", name+"-leases"))
	return func() { mended.Store(true) }
}

func (p process) page() string {
	reply := httptest.NewRecorder()
	p.endpoint.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(p.T, http.StatusOK, reply.Code, reply.Body.String())
	return reply.Body.String()
}

// scrape returns the values of the series with this name whose labels include the given text.
func (p process) scrape(name, labels string) (values []float64) {
	series := regexp.MustCompile(`(?m)^kinlease_` + name + `\{.*` + labels + `.*\} (.*)$`)
	for _, match := range series.FindAllStringSubmatch(p.page(), -1) {
		value, err := strconv.ParseFloat(match[1], 64)
		require.NoError(p.T, err)
		values = append(values, value)
	}
	return values
}

// value returns that of a series that must exist once.
func (p process) value(name, labels string) float64 {
	p.T.Helper()
	values := p.scrape(name, labels)
	require.Len(p.T, values, 1, "%s{%s} in\n%s", name, labels, p.page())
	return values[0]
}
