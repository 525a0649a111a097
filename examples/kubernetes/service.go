package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/otelmetrics"
)

// service is a Consumer with the endpoints that Kubernetes and Prometheus ask for.
type service struct {
	consumer  *kinlease.Consumer
	endpoints *http.ServeMux
}

func newService(app, stream string, options ...kinlease.Option) (*service, error) {
	metrics := otelmetrics.New(app)
	// Without parking, one bad record would end each pod that claimed its shard. With it, only
	// that shard stops, and is tried again until a deploy mends the handler. deploy/alerts.yml has the alert.
	consumer, err := kinlease.New(app, stream, append(options, kinlease.WithParking(), kinlease.WithHooks(metrics.Hooks()))...)
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return nil, err
	}
	if _, err := metrics.Register(metric.NewMeterProvider(metric.WithReader(exporter)), consumer); err != nil {
		return nil, err
	}

	endpoints := http.NewServeMux()
	endpoints.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	// A pod is ready once it can take shards, so a rolling deploy stops an old pod
	// only when a successor is there. A pod may well be ready and hold none.
	endpoints.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if status := consumer.Status(); !status.Joined || status.Stopping {
			http.Error(w, "not in the fleet", http.StatusServiceUnavailable)
		}
	})
	// Neither probe depends on a parked shard, since the pod's other shards are fine. Liveness
	// does not depend on AWS either: a restart cannot mend an outage, and would repeat records.
	endpoints.HandleFunc("GET /livez", func(http.ResponseWriter, *http.Request) {})
	return &service{consumer, endpoints}, nil
}

// consume runs until terminated ends and the shards have been handed over.
func (s *service) consume(terminated context.Context, handler kinlease.Handler) error {
	// Unlike cancelling Run's context, Shutdown goes on delivering until other pods stand ready.
	ctx := context.WithoutCancel(terminated)
	defer context.AfterFunc(terminated, func() { _ = s.consumer.Shutdown(ctx) })() // Run has the result
	return s.consumer.Run(ctx, handler)
}

// serve is consume with the endpoints, which answer until the very end.
func (s *service) serve(terminated context.Context, listener net.Listener, handler kinlease.Handler) error {
	server := &http.Server{Handler: s.endpoints, ReadHeaderTimeout: 5 * time.Second}
	go func() { _ = server.Serve(listener) }() // if this fails, so does the liveness probe
	err := s.consume(terminated, handler)
	return errors.Join(err, server.Close())
}
