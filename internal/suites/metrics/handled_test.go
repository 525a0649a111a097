package metrics

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/otelmetrics"
	"github.com/kinlease/kinlease/testutil"
)

var errBad = errors.New("a bad record")

// handled returns the counts of acked, retried and skipped records.
func (p process) handled() []float64 { return p.scrape("handled_total", "") }

// putAggregate puts one record that holds a user record for each text.
func (p process) putAggregate(texts ...string) {
	var users []testutil.UserRecord
	for _, text := range texts {
		users = append(users, testutil.UserRecord{Key: "k", Data: []byte(text)})
	}
	_, _, err := p.Kinesis.Put(rig.Stream, "k", testutil.Aggregate(users...))
	require.NoError(p.T, err)
}

func (p process) newConsumer(options ...kinlease.Option) *kinlease.Consumer {
	metrics := otelmetrics.New("a")
	client := p.NewOf(rig.App, rig.Stream, "a", append(options, kinlease.WithHooks(metrics.Hooks()))...)
	_, err := metrics.Register(p.provider, client.Consumer)
	require.NoError(p.T, err)
	return client.Consumer
}

func TestUserRecordsAreCountedByOutcome(t *testing.T) {
	for name, concurrency := range map[string]int{"one by one": 1, "by key": 4} {
		t.Run(name, func(t *testing.T) {
			run(t, 1, func(t *testing.T, p process) {
				c := p.newConsumer(kinlease.WithKeyConcurrency(concurrency), kinlease.WithRetries(2, time.Second),
					kinlease.WithFailureTolerance(1, 10))
				assert.Equal(t, []float64{0, 0, 0}, p.handled())
				p.putAggregate("good", "bad", "good", "good")
				p.Background(func(ctx context.Context) {
					assert.NoError(t, c.Run(ctx, func(_ context.Context, r *kinlease.Record) error {
						time.Sleep(20 * time.Millisecond)
						if string(r.Data) == "bad" {
							return errBad
						}
						return nil
					}))
				})
				time.Sleep(10 * time.Second)
				assert.Equal(t, []float64{3, 2, 1}, p.handled())
				assert.Equal(t, 1.0, p.value("records_total", ""))
				assert.Equal(t, 6.0, p.value("handler_seconds_count", ""))
				assert.InDelta(t, 0.12, p.value("handler_seconds_sum", ""), 1e-9)
				assert.Zero(t, p.value("handler_seconds_bucket", `le="0.01"`))
				assert.Equal(t, 6.0, p.value("handler_seconds_bucket", `le="0.025"`))
			})
		})
	}
}

func TestABatchIsOneCallOfManyRecords(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.putAggregate("a", "b", "c")
		c := p.newConsumer(kinlease.WithRetries(1, time.Second))
		var calls atomic.Int64
		p.Background(func(ctx context.Context) {
			assert.NoError(t, c.RunBatch(ctx, func(context.Context, []*kinlease.Record) error {
				if calls.Add(1) == 1 {
					return errBad
				}
				return nil
			}))
		})
		time.Sleep(10 * time.Second)
		assert.Equal(t, []float64{3, 3, 0}, p.handled())
		assert.Equal(t, 2.0, p.value("handler_seconds_count", ""))
	})
}

func TestAPulledRecordCountsOnceItIsAnswered(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.putAggregate("a", "b")
		reader, err := p.newConsumer(kinlease.WithFailureTolerance(1, 10)).Start(t.Context())
		require.NoError(t, err)
		first, err := reader.Next(t.Context())
		require.NoError(t, err)
		second, err := reader.Next(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []float64{0, 0, 0}, p.handled())

		first.Ack()
		first.Ack()
		second.Fail(errBad)
		time.Sleep(time.Second)
		assert.Equal(t, []float64{1, 0, 1}, p.handled())
		assert.Empty(t, p.scrape("handler_seconds_count", ""))
		require.NoError(t, reader.Close(t.Context()))
	})
}

func TestEachAttemptOfAParkedShardIsARetry(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.Put(1)
		mend := p.startParked("a")
		time.Sleep(time.Minute)
		mend()
		time.Sleep(time.Minute)
		parkings := p.value("leases_released_total", `reason="parked"`)
		assert.Equal(t, []float64{1, parkings, 0}, p.handled())
	})
}

func TestUnregisterEndsTheTimingOfCalls(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		_, registration := p.start("a", nil)
		p.Put(2)
		p.AwaitAll(time.Minute)
		require.NoError(t, registration.Unregister())
		p.Put(2)
		p.AwaitAll(time.Minute)
		assert.Equal(t, 2.0, p.value("handler_seconds_count", ""))
	})
}

func TestASinksRecordsAreCountedByOutcome(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.putAggregate("good", "bad", "good")
		c := p.newConsumer(kinlease.WithFailureTolerance(1, 10), kinlease.WithSink(kinlease.Sink{
			Position: func(context.Context, kinlease.Event) (kinlease.Checkpoint, error) { return kinlease.Checkpoint{}, nil },
			Skip:     func(context.Context, *kinlease.Record) error { return nil },
		}))
		var calls atomic.Int64
		p.Background(func(ctx context.Context) {
			assert.NoError(t, c.RunBatch(ctx, func(_ context.Context, records []*kinlease.Record) error {
				switch calls.Add(1) {
				case 1:
					return errors.New("the store is down")
				case 2:
					return &kinlease.RecordError{Record: records[1], Err: errBad}
				}
				return nil
			}))
		})
		time.Sleep(10 * time.Second)
		assert.Equal(t, []float64{2, 3, 1}, p.handled())
		assert.Equal(t, 4.0, p.value("handler_seconds_count", ""))
	})
}
