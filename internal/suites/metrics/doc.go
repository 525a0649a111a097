// Package metrics tests otelmetrics as Prometheus sees it. It is a module of its
// own, so that the library does not require Prometheus or the OpenTelemetry SDK.
package metrics
