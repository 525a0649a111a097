package metrics

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const manualFile = "../../../docs/metrics.md"

// epochLabel is that of the first shard's latest lease.
func (p process) epochLabel() string {
	return fmt.Sprintf(`epoch="%d"`, p.Lease(rig.Shard0).Int("epoch"))
}

func TestCountsTraffic(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.start("a", nil)
		for range 3 {
			_, _, err := p.Kinesis.Put(rig.Stream, "k", []byte("four"))
			require.NoError(t, err)
		}
		time.Sleep(2 * time.Second)
		labels := `consumer="a",` + p.epochLabel() + `,shard="shardId-000000000000",stream="orders"`
		for name, want := range map[string]float64{"records_total": 3, "fetched_bytes_total": 15, "checkpoints_total": 1} {
			assert.Equal(t, want, p.value(name, ""), name)
			assert.Equal(t, want, p.value("shard_"+name, labels), name)
		}
		for _, name := range []string{"joined", "leader", "shards", "leases_gained_total"} {
			assert.Equal(t, 1.0, p.value(name, ""), name)
		}
		assert.Equal(t, []float64{0, 0, 0, 0}, p.scrape("leases_released_total", ""))
		assert.Equal(t, []float64{0, 0, 0}, p.scrape("errors_total", ""))
		assert.Equal(t, []float64{0, 0}, p.scrape("throttles_total", ""))
	})
}

func TestAReleasedShardDisappearsAndTotalsStay(t *testing.T) {
	run(t, 2, func(t *testing.T, p process) {
		a, registration := p.start("a", nil)
		p.Put(100)
		p.AwaitAll(time.Minute)
		assert.Len(t, p.scrape("shard_records_total", `consumer="a"`), 2)

		p.start("b", nil)
		p.Settle(2)
		assert.Len(t, p.scrape("shard_[a-z_]+", `consumer="a"`), 6, "one shard's series")
		assert.Len(t, p.scrape("shard_[a-z_]+", `consumer="b"`), 6)
		assert.Zero(t, p.value("leader", `consumer="b"`))

		require.NoError(t, a.Stop())
		assert.Empty(t, p.scrape("shard_[a-z_]+", `consumer="a"`))
		assert.Equal(t, 100.0, p.value("records_total", `consumer="a"`))
		assert.Equal(t, 2.0, p.value("leases_released_total", `consumer="a",reason="handed_over"`))
		assert.Zero(t, p.value("joined", `consumer="a"`))

		require.NoError(t, registration.Unregister())
		for line := range strings.Lines(p.page()) {
			if !strings.HasPrefix(line, "kinlease_handler_seconds") { // OpenTelemetry cannot take a histogram back
				assert.NotContains(t, line, `consumer="a"`)
			}
		}
		assert.Equal(t, 1.0, p.value("joined", `consumer="b"`))
	})
}

func TestAStuckHandlerShowsAsLagAndThenAsADrainTimeout(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.Put(10)
		a, _ := p.start("a", func(ctx context.Context, _ *kinlease.Record) error { <-ctx.Done(); return ctx.Err() },
			kinlease.WithDrainTimeout(time.Second))
		time.Sleep(10 * time.Second)
		assert.InDelta(t, 10, p.value("shard_lag_seconds", ""), 1)
		assert.Positive(t, p.value("buffered_bytes", ""))

		require.ErrorIs(t, a.Stop(), kinlease.ErrDrainTimeout)
		assert.Equal(t, 1.0, p.value("leases_released_total", `reason="drain_timeout"`))
	})
}

func TestThrottlesAreCountedByService(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		throttled := p.Calls(fake.Result.Throttled)
		throttle := func(operation, table string) {
			defer p.Break(fake.Fault{Error: fake.Error{Code: "ProvisionedThroughputExceededException"}},
				func(c fake.Call) bool { return c.Operation == operation && c.Table == table })()
			time.Sleep(3 * time.Second)
		}
		p.start("a", nil)
		throttle("GetRecords", "")
		assert.InDelta(t, 3, p.value("shard_fetch_age_seconds", ""), 0.5, "counted from the claim")
		time.Sleep(time.Second)
		assert.Less(t, p.value("shard_fetch_age_seconds", ""), 1.0)
		reads := len(throttled())
		require.Positive(t, reads)

		p.Put(1)
		throttle("UpdateItem", rig.App+"-leases")
		time.Sleep(time.Second)
		require.Greater(t, len(throttled()), reads)
		assert.EqualValues(t, reads, p.value("throttles_total", `service="kinesis"`))
		assert.EqualValues(t, reads, p.value("shard_throttles_total", ""))
		assert.EqualValues(t, len(throttled())-reads, p.value("throttles_total", `service="dynamodb"`))
		assert.Equal(t, []float64{0, 0, 0}, p.scrape("errors_total", ""))
	})
}

func TestAHandlersOwnThrottleIsAnotherError(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.Put(1)
		p.start("a", func(context.Context, *kinlease.Record) error {
			return &smithy.GenericAPIError{Code: "ThrottlingException"}
		}, kinlease.WithFailureTolerance(1, 10))
		time.Sleep(time.Second)
		assert.Equal(t, []float64{0, 0}, p.scrape("throttles_total", ""))
		assert.Equal(t, 1.0, p.value("errors_total", `kind="other"`))
	})
}

func TestLostAndEndedLeases(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.start("a", nil)
		p.Settle(1)
		heal := p.Break(fake.Fault{Break: fake.Reset}, func(c fake.Call) bool { return c.Service == fake.DynamoDB })
		time.Sleep(2 * rig.MaxAge)
		assert.Zero(t, p.value("joined", ""))
		assert.Positive(t, p.value("errors_total", `kind="aws"`))
		heal()
		time.Sleep(rig.MaxAge)
		assert.Equal(t, 1.0, p.value("leases_released_total", `reason="lost"`))
		assert.Len(t, p.scrape("shard_records_total", ""), 1)
		assert.Len(t, p.scrape("shard_records_total", p.epochLabel()), 1)

		_, err := p.Kinesis.Split(rig.Stream, "shardId-000000000000")
		require.NoError(t, err)
		p.Settle(2)
		time.Sleep(time.Second)
		assert.Equal(t, 1.0, p.value("leases_released_total", `reason="shard_ended"`))
		assert.Equal(t, 4.0, p.value("leases_gained_total", ""))
		assert.NotContains(t, p.page(), "shardId-000000000000")
	})
}

func TestExpiredRecordsAreAPossibleGap(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.startAfterAGap("a")
		time.Sleep(2 * time.Second)
		assert.Equal(t, 1.0, p.value("errors_total", `kind="possible_gap"`))
	})
}

func TestAShardRefusedByAnEarlierHookIsGainedAndReleased(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		a, _ := p.start("a", nil, kinlease.WithHooks(kinlease.Hooks{
			Acquired: func(context.Context, kinlease.Event) error { return errors.New("not now") },
		}))
		time.Sleep(time.Second)
		require.NoError(t, a.Stop())
		require.NotEmpty(t, a.Events("Released"))
		assert.EqualValues(t, len(a.Events("Released")), p.value("leases_gained_total", ""))
	})
}

func TestTheManualListsEverySeries(t *testing.T) {
	manual, err := os.ReadFile(manualFile)
	require.NoError(t, err)
	var listed []string
	for _, match := range regexp.MustCompile("(?m)^\\| `kinlease\\.[a-z_.]+` \\| `(\\w+)` \\| (\\w+) ").FindAllStringSubmatch(string(manual), -1) {
		listed = append(listed, match[1]+" "+match[2])
	}
	run(t, 1, func(t *testing.T, p process) {
		p.Put(1)
		p.start("a", nil)
		p.startParked("b")
		time.Sleep(10 * time.Second)
		var served []string
		for line := range strings.Lines(p.page()) {
			if series, ok := strings.CutPrefix(strings.TrimSpace(line), "# TYPE "); ok {
				served = append(served, series)
			}
		}
		assert.ElementsMatch(t, served, listed)
	})
}

func TestAStallIsAGaugeThatClears(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.Put(1)
		blocked, unblock := p.Blocking(rig.AnyRecord)
		p.start("a", blocked)
		assert.Zero(t, p.value("trouble", `reason="stalled"`))
		time.Sleep(rig.MaxAge + 33*time.Second)
		assert.Equal(t, 1.0, p.value("trouble", `reason="stalled"`))
		unblock()
		time.Sleep(2 * time.Second)
		assert.Zero(t, p.value("trouble", `reason="stalled"`))
	})
}

func TestAParkedShardShowsItsRecordsAgeUntilItIsMended(t *testing.T) {
	run(t, 1, func(t *testing.T, p process) {
		p.Put(1)
		mend := p.startParked("a")
		time.Sleep(time.Minute)
		assert.Equal(t, 1.0, p.value("trouble", `reason="parked"`))
		assert.InDelta(t, 60, p.value("parked_age_seconds", `shard="shardId-000000000000",stream="orders"`), 1)
		assert.Positive(t, p.value("leases_released_total", `reason="parked"`))
		assert.Zero(t, p.value("leases_released_total", `reason="lost"`))
		assert.Zero(t, p.value("leases_released_total", `reason="handed_over"`))
		assert.Positive(t, p.value("errors_total", `kind="other"`))

		mend()
		time.Sleep(time.Minute)
		assert.Zero(t, p.value("trouble", `reason="parked"`))
		assert.Empty(t, p.scrape("parked_age_seconds", ""))
	})
}
