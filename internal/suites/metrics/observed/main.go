//go:build linux

// Command observed is the benchmarks' worker with otelmetrics, which it scrapes every 15 s.
package main

import (
	"log"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/bench/worker"
	"github.com/kinlease/kinlease/otelmetrics"
)

func main() {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for range time.Tick(15 * time.Second) {
			_, err := registry.Gather()
			if err != nil {
				log.Fatal(err)
			}
		}
	}()
	metrics := otelmetrics.New("bench")
	worker.Main(worker.Wiring{
		Options: []kinlease.Option{kinlease.WithHooks(metrics.Hooks())},
		Made: func(c *kinlease.Consumer) error {
			_, err := metrics.Register(sdk.NewMeterProvider(sdk.WithReader(exporter)), c)
			return err
		},
	})
}
