package otelmetrics_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/otelmetrics"
)

// The series are tested in internal/suites/metrics, which may require an SDK and an exporter.

func TestRegisterNeedsAProviderAndAConsumer(t *testing.T) {
	metrics := otelmetrics.New("billing")
	consumer, err := kinlease.New("billing", "orders", kinlease.WithHooks(metrics.Hooks()))
	require.NoError(t, err)

	_, err = metrics.Register(noop.NewMeterProvider(), nil)
	assert.ErrorContains(t, err, "needs a MeterProvider and a Consumer")
	_, err = metrics.Register(nil, consumer)
	assert.ErrorContains(t, err, "needs a MeterProvider and a Consumer")

	registration, err := metrics.Register(noop.NewMeterProvider(), consumer)
	require.NoError(t, err)
	assert.NoError(t, registration.Unregister())
}
