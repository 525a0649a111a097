package otelmetrics

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/kinlease/kinlease/internal/tally"
)

var outcomes = map[string]tally.Outcome{"acked": tally.Acked, "retried": tally.Retried, "skipped": tally.Skipped}

// handlerBuckets are in seconds. The SDK's own suit milliseconds.
var handlerBuckets = []float64{
	0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60,
}

// callTimer puts the times of handler calls in a histogram.
type callTimer struct {
	histogram metric.Float64Histogram
	options   []metric.RecordOption // made once, so that a call allocates nothing
}

func newCallTimer(meter metric.Meter, consumer string) (*callTimer, error) {
	histogram, err := meter.Float64Histogram("kinlease.handler", metric.WithUnit("s"),
		metric.WithDescription("How long each call of the handler took."),
		metric.WithExplicitBucketBoundaries(handlerBuckets...))
	attributes := metric.WithAttributeSet(attribute.NewSet(attribute.String("consumer", consumer)))
	return &callTimer{histogram: histogram, options: []metric.RecordOption{attributes}}, err
}

func (t *callTimer) Called(took time.Duration) {
	t.histogram.Record(context.Background(), took.Seconds(), t.options...)
}

// registration also ends the counting of records and calls.
type registration struct {
	metric.Registration
	stopWatching func()
}

func (r registration) Unregister() error {
	r.stopWatching()
	return r.Registration.Unregister()
}
