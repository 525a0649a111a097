// Package otelmetrics reports what a kinlease Consumer does as OpenTelemetry metrics.
//
//	metrics := otelmetrics.New("billing")
//	consumer, err := kinlease.New("billing", "orders", kinlease.WithHooks(metrics.Hooks()))
//	...
//	registration, err := metrics.Register(provider, consumer)
//	...
//	defer registration.Unregister()
//
// A shard's series exist only while the Consumer holds it. The Consumer's totals
// start at zero and last until Unregister. The repository's docs/metrics.md lists
// the series.
package otelmetrics

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/awscall"
)

// Metrics counts for one Consumer. It is safe for concurrent use.
type Metrics struct {
	name string

	mu     sync.Mutex
	total  traffic
	leases map[leaseKey]*lease
	gained int64
	// Every label is there from the start, since a rate cannot see a series's first value.
	released, throttles, errors map[string]int64
}

type traffic struct{ records, bytes, checkpoints int64 }

type leaseKey struct {
	streamID, shardID string
	epoch             int64
}

func keyOf(s kinlease.Shard) leaseKey { return leaseKey{s.StreamID, s.ShardID, s.LeaseEpoch} }

type lease struct {
	traffic
	throttles int64
	acquired  time.Time
}

// New returns Metrics whose series all have name as their "consumer" attribute.
// Give each Consumer of a process its own Metrics and name.
func New(name string) *Metrics {
	return &Metrics{
		name: name, leases: map[leaseKey]*lease{},
		released:  map[string]int64{"handed_over": 0, "shard_ended": 0, "lost": 0, "drain_timeout": 0},
		throttles: map[string]int64{"kinesis": 0, "dynamodb": 0},
		errors:    map[string]int64{"aws": 0, "possible_gap": 0, "other": 0},
	}
}

// Hooks returns the hooks that do the counting, for [kinlease.WithHooks].
func (m *Metrics) Hooks() kinlease.Hooks {
	locked := func(count func(kinlease.Event)) func(context.Context, kinlease.Event) {
		return func(_ context.Context, e kinlease.Event) {
			m.mu.Lock()
			defer m.mu.Unlock()
			count(e)
		}
	}
	acquired := locked(func(e kinlease.Event) { m.lease(e.Shard) })
	return kinlease.Hooks{
		Acquired: func(ctx context.Context, e kinlease.Event) error { acquired(ctx, e); return nil },
		Released: locked(m.countRelease),
		Fetched: locked(func(e kinlease.Event) {
			for _, t := range []*traffic{&m.total, &m.lease(e.Shard).traffic} {
				t.records += int64(e.Records)
				t.bytes += int64(e.Bytes)
			}
		}),
		Checkpointed: locked(func(e kinlease.Event) {
			m.total.checkpoints++
			m.lease(e.Shard).checkpoints++
		}),
		Error: locked(m.countError),
	}
}

// lease returns a lease's counts. The first event of any kind makes them, because
// our Acquired hook is skipped if an earlier one refuses the shard.
func (m *Metrics) lease(s kinlease.Shard) *lease {
	l := m.leases[keyOf(s)]
	if l == nil {
		l = &lease{acquired: time.Now()}
		m.leases[keyOf(s)] = l
		m.gained++
	}
	return l
}

func (m *Metrics) countRelease(e kinlease.Event) {
	m.lease(e.Shard)
	delete(m.leases, keyOf(e.Shard))
	switch {
	// These series begin with their first use, since most Consumers have none.
	case e.Reason == kinlease.ReasonParked, e.Reason == kinlease.ReasonPaused:
		m.released[string(e.Reason)]++
	case e.Err == nil:
		m.released["handed_over"]++
	case errors.Is(e.Err, kinlease.ErrShardEnded):
		m.released["shard_ended"]++
	case errors.Is(e.Err, kinlease.ErrDrainTimeout):
		m.released["drain_timeout"]++
	default:
		m.released["lost"]++
	}
}

func (m *Metrics) countError(e kinlease.Event) {
	// Only the library's own calls have this type: a handler's throttle is not ours.
	call, isCall := errors.AsType[*awscall.Error](e.Err)
	switch {
	case e.Reason == kinlease.ReasonStalled: // its cause has been counted already
		m.errors["other"]++
	case e.Reason == kinlease.ReasonParked: // the handler's error might wrap anything
		m.errors["other"]++
	case errors.Is(e.Err, kinlease.ErrPossibleGap):
		m.errors["possible_gap"]++
	case !isCall:
		m.errors["other"]++
	case call.Kind != awscall.Throttled:
		m.errors["aws"]++
	default:
		service, _, _ := strings.Cut(call.Action, ":")
		m.throttles[service]++
		if l := m.leases[keyOf(e.Shard)]; l != nil && service == "kinesis" {
			l.throttles++
		}
	}
}
