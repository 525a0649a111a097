package kinlease_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

const (
	ordersARN = "arn:aws:kinesis:us-east-1:000000000000:stream/orders"
	readerARN = ordersARN + "/consumer/reader:1700000000"
)

// badOptions are each just past a bound, with the name and the bound that New must give.
var badOptions = []struct {
	option      kinlease.Option
	name, bound string
}{
	{nil, "option 1", "nil"},
	{kinlease.WithKinesisClient(nil), "WithKinesisClient", "not be nil"},
	{kinlease.WithDynamoDBClient(nil), "WithDynamoDBClient", "not be nil"},
	{kinlease.WithClientName(""), "WithClientName", "1 to 255"},
	{kinlease.WithClientName(strings.Repeat("n", 256)), "WithClientName", "1 to 255"},
	{kinlease.WithTables("ab", "leases"), "WithTables", "3 to 255"},
	{kinlease.WithClientRecordMaxAge(99 * time.Millisecond), "WithClientRecordMaxAge", "at least 100ms"},
	{kinlease.WithShardCheckFrequency(9 * time.Millisecond), "WithShardCheckFrequency", "at least 10ms"},
	{kinlease.WithCommitFrequency(0), "WithCommitFrequency", "at least 1ms"},
	{kinlease.WithScanInterval(199 * time.Millisecond), "WithScanInterval", "at least 200ms"},
	{kinlease.WithMaxRecords(0), "WithMaxRecords", "1 to 10000"},
	{kinlease.WithMaxRecords(10_001), "WithMaxRecords", "1 to 10000"},
	{kinlease.WithStartPosition(kinlease.AtTime(time.Time{})), "WithStartPosition", "1970 to 9999"},
	{kinlease.WithStopPosition(kinlease.AtTime(time.Unix(1_700_000_000_000, 0))), "WithStopPosition", "1970 to 9999"},
	{kinlease.WithStopPosition(kinlease.Oldest()), "WithStopPosition", "Latest() or AtTime(t)"},
	{kinlease.WithDrainTimeout(0), "WithDrainTimeout", "at least 1ms"},
	{kinlease.WithAckTimeout(-time.Second), "WithAckTimeout", "at least 1ms"},
	{kinlease.WithRetries(-1, 0), "WithRetries: n", "at least 0"},
	{kinlease.WithRetries(1, -1), "WithRetries: backoff", "at least 0"},
	{kinlease.WithFailureHandler(nil), "WithFailureHandler", "not be nil"},
	{kinlease.WithFailureTolerance(0, 0), "WithFailureTolerance", "at least 1"},
	{kinlease.WithFailureTolerance(-1, 5), "WithFailureTolerance", "0 to window"},
	{kinlease.WithFailureTolerance(6, 5), "WithFailureTolerance", "0 to window"},
	{kinlease.WithOutageLimit(0), "WithOutageLimit", "at least 1ms"},
	{kinlease.WithLogger(nil), "WithLogger", "not be nil"},
	{kinlease.WithMaxBufferedBytes(0), "WithMaxBufferedBytes", "at least 1"},
	{kinlease.WithKeyConcurrency(0), "WithKeyConcurrency", "at least 1"},
	{kinlease.WithBatch(0, 1, 0), "WithBatch: maxRecords", "at least 1"},
	{kinlease.WithBatch(1, 0, 0), "WithBatch: maxBytes", "at least 1"},
	{kinlease.WithBatch(1, 1, -1), "WithBatch: maxWait", "at least 0"},
	{kinlease.WithMaxShards(0), "WithMaxShards", "at least 1"},
	{kinlease.WithStreams("two words"), "WithStreams", "1 to 128"},
	{kinlease.WithEnhancedFanOut(""), "WithEnhancedFanOut", "1 to 128"},
}

func TestNewGivesEachBadOptionsNameAndBound(t *testing.T) {
	all := make([]kinlease.Option, 0, len(badOptions))
	var lines []string
	for _, bad := range badOptions {
		c, err := kinlease.New("billing", "orders", bad.option)
		require.Error(t, err, bad.name)
		assert.Nil(t, c)
		problems := strings.Split(err.Error(), "\n")[1:]
		require.Len(t, problems, 1)
		assert.Contains(t, problems[0], bad.name)
		assert.Contains(t, problems[0], bad.bound)
		all, lines = append(all, bad.option), append(lines, problems[0])
	}

	_, err := kinlease.New("", "", all...)
	for _, line := range append(lines, "app: ", "stream: ") {
		assert.ErrorContains(t, err, line, "all are reported at once")
	}
}

func TestNewAcceptsEachBound(t *testing.T) {
	const forever = time.Duration(math.MaxInt64)
	for name, options := range map[string][]kinlease.Option{
		"lower": {
			kinlease.WithClientName("n"), kinlease.WithTables("abc", "def"), kinlease.WithScanInterval(200 * time.Millisecond),
			kinlease.WithClientRecordMaxAge(100 * time.Millisecond), kinlease.WithShardCheckFrequency(10 * time.Millisecond),
			kinlease.WithCommitFrequency(time.Millisecond), kinlease.WithDrainTimeout(time.Millisecond),
			kinlease.WithAckTimeout(time.Millisecond), kinlease.WithOutageLimit(time.Millisecond), kinlease.WithMaxRecords(1),
			kinlease.WithRetries(0, 0), kinlease.WithFailureTolerance(0, 1), kinlease.WithMaxBufferedBytes(1),
			kinlease.WithKeyConcurrency(1), kinlease.WithBatch(1, 1, 0), kinlease.WithMaxShards(1), kinlease.WithStreams(),
			kinlease.WithStartPosition(kinlease.Position{}),
		},
		"upper": {
			kinlease.WithClientName(strings.Repeat("n", 255)), kinlease.WithMaxRecords(10_000), kinlease.WithFailureTolerance(5, 5),
			kinlease.WithDrainTimeout(forever), kinlease.WithAckTimeout(forever), kinlease.WithBatch(math.MaxInt, math.MaxInt, forever),
		},
		"a check slower than the max age": {kinlease.WithClientRecordMaxAge(time.Second), kinlease.WithShardCheckFrequency(time.Hour)},
		"a consumer ARN":                  {kinlease.WithEnhancedFanOut(readerARN)},
		"a consumer name and two streams": {kinlease.WithEnhancedFanOut("reader"), kinlease.WithStreams("refunds")},
	} {
		for _, stream := range []string{"orders", ordersARN} {
			_, err := kinlease.New("billing", stream, options...)
			assert.NoError(t, err, name)
		}
	}
}

func TestNewChecksTheApplicationAndStream(t *testing.T) {
	for _, stream := range []string{"", "two words", strings.Repeat("s", 129), readerARN, "arn:aws:sqs:us-east-1:000000000000:orders"} {
		_, err := kinlease.New("billing", stream)
		assert.ErrorContains(t, err, "neither a stream name", stream)
	}
	_, err := kinlease.New("billing/eu", "orders")
	require.ErrorContains(t, err, "WithTables")
	_, err = kinlease.New("billing/eu", "orders", kinlease.WithTables("clients", "leases"))
	assert.NoError(t, err)
}

func TestNewRefusesCombinationsThatCannotWork(t *testing.T) {
	noon := kinlease.AtTime(time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC))
	for reason, options := range map[string][]kinlease.Option{
		"cannot be divided by key":        {kinlease.WithKeyConcurrency(2), kinlease.WithBatch(1, 1, 0)},
		"belongs to one stream":           {kinlease.WithEnhancedFanOut(readerARN), kinlease.WithStreams("refunds")},
		"is not a consumer of stream":     {kinlease.WithEnhancedFanOut(strings.Replace(readerARN, "orders", "refunds", 1))},
		"must be after WithStartPosition": {kinlease.WithStopPosition(noon), kinlease.WithStartPosition(noon)},
		"have the same name":              {kinlease.WithStreams("orders")},
		"a Consumer for each region":      {kinlease.WithStreams("arn:aws:kinesis:eu-west-1:000000000000:stream/refunds")},
	} {
		_, err := kinlease.New("billing", ordersARN, options...)
		assert.ErrorContains(t, err, reason)
	}
}

func TestRunRefusesAHandlerThatDoesNotFit(t *testing.T) {
	// Should a refusal be missing, the Consumer still contacts nothing.
	stopped := func(option kinlease.Option) *kinlease.Consumer {
		c, err := kinlease.New("billing", "orders", option)
		require.NoError(t, err)
		require.NoError(t, c.Shutdown(t.Context()))
		return c
	}
	batched, keyed := stopped(kinlease.WithBatch(1, 1, 0)), stopped(kinlease.WithKeyConcurrency(2))
	assert.ErrorContains(t, keyed.Run(t.Context(), nil), "needs a handler")
	assert.ErrorContains(t, batched.RunBatch(t.Context(), nil), "needs a handler")
	assert.ErrorContains(t, batched.Run(t.Context(), func(context.Context, *kinlease.Record) error { return nil }), "RunBatch")
	assert.ErrorContains(t, keyed.RunBatch(t.Context(), func(context.Context, []*kinlease.Record) error { return nil }), "WithKeyConcurrency")
}
