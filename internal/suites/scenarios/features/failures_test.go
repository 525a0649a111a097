package features

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestAFailedRecordStopsRunAfterAnOrderlyRelease(t *testing.T) {
	type failure struct {
		opts options
		fail func(*kinlease.Record) error
		text string
	}
	var nowhere map[int]int
	scenarios(t, 1, map[string]failure{
		"error":          {nil, func(*kinlease.Record) error { return errBoom }, "boom"},
		"context error":  {nil, func(*kinlease.Record) error { return context.Canceled }, "context canceled"},
		"panic":          {nil, func(*kinlease.Record) error { panic("boom") }, "failures_test.go"},
		"panic with nil": {nil, func(*kinlease.Record) error { panic(nil) }, "failures_test.go"},
		"runtime panic":  {nil, func(*kinlease.Record) error { nowhere[0]++; return nil }, "nil map"},
		"Goexit":         {nil, func(*kinlease.Record) error { runtime.Goexit(); return nil }, "goroutine"},
		"manual, error":  {options{manual}, func(*kinlease.Record) error { return errBoom }, "boom"},
		"manual, Fail":   {options{manual}, func(r *kinlease.Record) error { r.Fail(errBoom); return nil }, "boom"},
		"manual, nil":    {options{manual}, func(r *kinlease.Record) error { r.Fail(nil); return nil }, "Fail"},
		"keyed, panic":   {options{kinlease.WithKeyConcurrency(4)}, func(*kinlease.Record) error { panic(errBoom) }, "boom"},
	}, func(t *testing.T, r *rig.Rig, f failure) {
		for id := range 5 {
			put(r, rig.Stream, "key", id)
		}
		c := r.New("a", f.opts...).Go(func(_ context.Context, record *kinlease.Record) error {
			if rig.ID(record) == 2 {
				return f.fail(record)
			}
			record.Ack()
			return nil
		})
		err := c.Wait(second)
		require.Equal(t, span(0, 3), r.IDs())
		for _, part := range []string{f.text, shard0, r.Deliveries()[2].SequenceNumber} {
			assert.ErrorContains(t, err, part)
		}
		began := time.Now()
		assert.Equal(t, span(2, 5), leftOver(r))
		assert.Less(t, time.Since(began), 2*second, "the lease was released")
	})
}

func TestAFailureOnOneShardDrainsTheOthers(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		putData(r, shard0, []byte("0"))
		putData(r, kinesis.ShardID(1), []byte("1"))
		c := r.New("a").Go(func(ctx context.Context, record *kinlease.Record) error {
			time.Sleep(time.Duration(1+rig.ID(record)) * second)
			assert.NoError(t, ctx.Err())
			return failing(0)(ctx, record)
		})
		require.ErrorIs(t, c.Wait(3*second), errBoom)
		assert.Equal(t, []int{0}, leftOver(r))
	})
}

func TestRetriesHappenInPlace(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead deadLetters
		r.Put(4)
		tries := 0
		c := r.New("a", kinlease.WithRetries(2, second), dead.option()).Go(func(ctx context.Context, record *kinlease.Record) error {
			if tries++; tries == 1 {
				panic("only once")
			}
			return failing(2)(ctx, record)
		})
		r.AwaitAll(5 * second)
		require.NoError(t, c.Stop())
		require.Equal(t, []int{0, 0, 1, 2, 2, 2, 3}, r.IDs())
		assert.Equal(t, 2*second, r.Deliveries()[5].At.Sub(r.Deliveries()[3].At))
		require.Equal(t, []int{2}, dead.ids.all())
		assert.ErrorIs(t, dead.errs.all()[0], errBoom)
		assert.Len(t, c.Events("Error"), 4, "three retries and a skip")
		assert.Empty(t, leftOver(r))
	})
}

func TestFailIsNeverRetried(t *testing.T) {
	scenarios(t, 1, map[string]kinlease.Handler{
		"in the call":      func(_ context.Context, r *kinlease.Record) error { r.Fail(errBoom); return nil },
		"and returned too": func(_ context.Context, r *kinlease.Record) error { r.Fail(errBoom); return errBoom },
		"later": func(_ context.Context, r *kinlease.Record) error {
			time.AfterFunc(100*ms, func() { r.Fail(errBoom) })
			return nil
		},
	}, func(t *testing.T, r *rig.Rig, h kinlease.Handler) {
		var dead deadLetters
		r.Put(3)
		c := r.New("a", manual, kinlease.WithRetries(5, 0), dead.option()).Go(h)
		time.Sleep(second)
		require.NoError(t, c.Stop())
		assert.Equal(t, span(0, 3), r.IDs())
		assert.ElementsMatch(t, span(0, 3), dead.ids.all())
		assert.Empty(t, leftOver(r))
	})
}

func TestAFailureHandlerThatFailsStopsRun(t *testing.T) {
	errFull := errors.New("the queue is full")
	scenarios(t, 1, map[string]func() error{
		"error": func() error { return errFull }, "panic": func() error { panic(errFull) },
	}, func(t *testing.T, r *rig.Rig, verdict func() error) {
		r.Put(3)
		c := r.New("a", kinlease.WithFailureHandler(func(context.Context, *kinlease.Record, error) error { return verdict() }))
		err := c.Go(failing(1)).Wait(second)
		assert.ErrorIs(t, err, errFull)
		assert.ErrorIs(t, err, errBoom)
		assert.Equal(t, []int{1, 2}, leftOver(r))
	})
}

func TestFailureTolerance(t *testing.T) {
	type run struct {
		failed  []int
		stopsAt int
	}
	scenarios(t, 1, map[string]run{
		"just outside the window": {[]int{1, 2, 6, 7, 11}, -1},
		"just inside it":          {[]int{1, 2, 5}, 5},
		"in a row":                {[]int{0, 1, 2}, 2},
	}, func(t *testing.T, r *rig.Rig, want run) {
		r.Put(12)
		c := r.New("a", kinlease.WithFailureTolerance(2, 5)).Go(failing(want.failed...))
		time.Sleep(second)
		err := c.Stop()
		if want.stopsAt < 0 {
			require.NoError(t, err)
			assert.Len(t, c.Events("Error"), len(want.failed), "no skip is silent")
			assert.Empty(t, leftOver(r))
			return
		}
		require.ErrorIs(t, err, errBoom)
		assert.Len(t, c.Events("Error"), 2)
		assert.Equal(t, span(want.stopsAt, 12), leftOver(r))
	})
}

func TestToleranceCountsUnacknowledgedRecords(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(5)
		c := r.New("a", manual, kinlease.WithAckTimeout(second), kinlease.WithFailureTolerance(1, 10))
		c.Go(func(_ context.Context, record *kinlease.Record) error {
			if id := rig.ID(record); id != 1 && id != 6 {
				record.Ack()
			}
			return nil
		})
		time.Sleep(2 * second)
		assert.ErrorIs(t, errors.Join(errorsOf(c, "Error")...), kinlease.ErrAckTimeout)
		r.Put(3)
		require.ErrorIs(t, c.Wait(2*second), kinlease.ErrAckTimeout)
		assert.Equal(t, []int{6, 7}, leftOver(r))
	})
}

func TestTheAckTimeoutCancelsTheCallAndIsNotRetried(t *testing.T) {
	scenarios(t, 1, map[string]options{"automatic": nil, "manual": {manual}, "keyed": {kinlease.WithKeyConcurrency(2)}},
		func(t *testing.T, r *rig.Rig, opts options) {
			var causes list[error]
			r.Put(1)
			c := r.New("a", with(opts, kinlease.WithAckTimeout(2*second), kinlease.WithRetries(3, 0))...).Go(blocking(&causes))
			require.ErrorIs(t, c.Wait(3*second), kinlease.ErrAckTimeout)
			assert.GreaterOrEqual(t, time.Since(r.Deliveries()[0].At), 2*second)
			assert.Equal(t, []error{kinlease.ErrAckTimeout}, causes.all())
			assert.Equal(t, []int{0}, leftOver(r))
		})
}

func TestTheAckTimeoutRunsFromDeliveryNotFromTheFetch(t *testing.T) {
	scenarios(t, 1, map[string]options{"sequential": nil, "keyed": {kinlease.WithKeyConcurrency(2)}},
		func(t *testing.T, r *rig.Rig, opts options) {
			for id := range 5 {
				put(r, rig.Stream, "key", id)
			}
			c := r.New("a", with(opts, kinlease.WithAckTimeout(second))...).Go(taking(900 * ms))
			awaitDeliveries(r, 5)
			assert.NoError(t, c.Stop())
		})
}

func TestATimedOutRecordDoesNotSpoilTheNext(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead deadLetters
		r.Put(3)
		c := r.New("a", kinlease.WithAckTimeout(second), dead.option()).Go(func(ctx context.Context, record *kinlease.Record) error {
			if rig.ID(record) == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		r.AwaitAll(2 * second)
		require.NoError(t, c.Stop())
		require.Equal(t, []int{1}, dead.ids.all())
		assert.ErrorIs(t, dead.errs.all()[0], kinlease.ErrAckTimeout)
	})
}

func TestAFailureDuringADrainHandsTheRecordBack(t *testing.T) {
	scenarios(t, 1, map[string]bool{"error": false, "Fail": true}, func(t *testing.T, r *rig.Rig, byFail bool) {
		var dead deadLetters
		r.Put(4)
		c := r.New("a", manual, dead.option(), kinlease.WithRetries(3, 0)).Go(func(_ context.Context, record *kinlease.Record) error {
			switch {
			case rig.ID(record) != 1:
				record.Ack()
			case byFail:
				time.AfterFunc(second, func() { record.Fail(errBoom) })
			default:
				time.Sleep(second)
				return errBoom
			}
			return nil
		})
		awaitDeliveries(r, 2)
		began := time.Now()
		require.NoError(t, c.Stop())
		assert.Less(t, time.Since(began), 1200*ms)
		_, repeated, _ := r.Tally()
		assert.Zero(t, repeated)
		assert.Empty(t, dead.ids.all())
		assert.Equal(t, span(1, 4), leftOver(r))
	})
}

func TestReturningErrLeaseLostHandsTheRecordBack(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead deadLetters
		var refused atomic.Bool
		r.Put(3)
		c := r.New("a", dead.option(), kinlease.WithRetries(3, 0)).Go(func(_ context.Context, record *kinlease.Record) error {
			if rig.ID(record) == 1 && !refused.Swap(true) {
				return fmt.Errorf("the sink has seen a later epoch: %w", kinlease.ErrLeaseLost)
			}
			return nil
		})
		r.AwaitAll(10 * second)
		require.Equal(t, []int{0, 1, 1, 2}, r.IDs())
		assert.Greater(t, r.Deliveries()[2].LeaseEpoch, r.Deliveries()[1].LeaseEpoch)
		assert.Equal(t, []error{kinlease.ErrLeaseLost}, errorsOf(c, "Released"))
		assert.Empty(t, dead.ids.all())
		assert.NoError(t, c.Stop())
	})
}

var outages = map[string]func(fake.Call) bool{
	"Kinesis": service(fake.Kinesis), "DynamoDB": service(fake.DynamoDB), "both": anyCall,
	"only fetches":     operation("GetRecords"),
	"only checkpoints": func(c fake.Call) bool { return c.Table == "app-leases" && c.Operation == "UpdateItem" },
}

func TestTheOutageLimitEndsRun(t *testing.T) {
	scenarios(t, 1, outages, func(t *testing.T, r *rig.Rig, affected func(fake.Call) bool) {
		r.Produce(1, 200*ms)
		c := r.Start("a", kinlease.WithOutageLimit(6*second), kinlease.WithDrainTimeout(second))
		time.Sleep(second)
		r.Break(reset, affected)
		began := time.Now()
		require.ErrorIs(t, c.Wait(15*second), kinlease.ErrOutage)
		assert.GreaterOrEqual(t, time.Since(began), 6*second-10*ms)
	})
}

func TestShortOutagesDoNotAddUpToTheLimit(t *testing.T) {
	scenarios(t, 1, outages, func(t *testing.T, r *rig.Rig, affected func(fake.Call) bool) {
		stop := r.Produce(1, 200*ms)
		c := r.Start("a", kinlease.WithOutageLimit(6*second))
		for range 2 {
			time.Sleep(4 * second)
			heal := r.Break(reset, affected)
			time.Sleep(4 * second)
			heal()
		}
		time.Sleep(4 * second)
		stop()
		r.AwaitAll(10 * second)
		assert.NoError(t, c.Stop())
	})
}

func TestTheOutageLimitAppliesAtTheStart(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Break(reset, anyCall)
		assert.ErrorIs(t, r.Start("a", kinlease.WithOutageLimit(5*second)).Wait(7*second), kinlease.ErrOutage)
	})
}

func TestWithoutALimitAnOutageIsSatOut(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.Start("a", slowly...)
		r.AwaitAll(second)
		heal := r.Break(silent, anyCall)
		time.Sleep(10 * time.Minute)
		heal()
		r.Put(3)
		assert.Zero(t, r.AwaitAll(time.Minute))
		assert.NoError(t, c.Stop())
	})
}

func TestCallsStaySequentialWhenOneOutlivesItsAckTimeout(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead deadLetters
		var calls gauge
		r.Put(2)
		c := r.New("a", kinlease.WithAckTimeout(second), dead.option()).Go(func(_ context.Context, record *kinlease.Record) error {
			defer calls.enter()()
			if rig.ID(record) == 0 {
				time.Sleep(3 * second)
			}
			return nil
		})
		r.AwaitAll(4 * second)
		require.NoError(t, c.Stop())
		assert.Equal(t, 1, calls.peak())
		assert.Equal(t, []int{0}, dead.ids.all())
	})
}

func TestFailWorksInAutomaticModeToo(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var dead deadLetters
		r.Put(3)
		c := r.New("a", dead.option(), kinlease.WithRetries(3, 0)).GoBatch(func(_ context.Context, records []*kinlease.Record) error {
			records[1].Fail(errBoom)
			return nil
		})
		time.Sleep(second)
		require.NoError(t, c.Stop())
		assert.Equal(t, []int{1}, dead.ids.all())
		assert.Empty(t, leftOver(r))
	})
}
