package testutil_test

import (
	"context"
	"log/slog"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

func listShards(t *testing.T, config aws.Config) error {
	config.RetryMaxAttempts = 1
	_, err := kinesis.NewFromConfig(config).ListShards(t.Context(), &kinesis.ListShardsInput{StreamName: aws.String("orders")})
	return err
}

func TestAClientHasAnyNameAndIsCutOffAlone(t *testing.T) {
	for _, name := range []string{"A", "", "test", "pod/1, é"} {
		server, _ := start(t)
		var callers []string
		server.Inject(func(call testutil.Call) testutil.Fault {
			callers = append(callers, call.Caller)
			return testutil.Fault{}
		})
		client, namesake := server.Client(name), server.Client(name)
		client.CutOff()
		assert.ErrorIs(t, listShards(t, client.Config()), syscall.ECONNRESET)
		assert.NoError(t, listShards(t, namesake.Config()))
		assert.NoError(t, listShards(t, server.Config()))
		assert.Equal(t, []string{name, name, "test"}, callers)
	}
}

func TestAClientIsCutOffUntilEveryCutIsUndone(t *testing.T) {
	server, _ := start(t)
	client := server.Client("A")
	first, second := client.CutOff(), client.CutOff()
	first()
	first()
	require.Error(t, listShards(t, client.Config()))
	second()
	require.NoError(t, listShards(t, client.Config()))

	reconnect := client.CutOff()
	client.Crash(func() { assert.Error(t, listShards(t, client.Config())) })
	reconnect()
	assert.Error(t, listShards(t, client.Config()))
}

func newConsumer(t *testing.T, client *testutil.Client, options ...kinlease.Option) *kinlease.Consumer {
	consumer, err := kinlease.New("app", "orders", append(options,
		kinlease.WithAWSConfig(client.Config()), kinlease.WithLogger(slog.New(slog.DiscardHandler)))...)
	require.NoError(t, err)
	return consumer
}

func put(t *testing.T, server *testutil.Server, data string) {
	_, _, err := server.Put("orders", "key", []byte(data))
	require.NoError(t, err)
}

func TestACutOffClientLosesItsLeaseAndGetsItBack(t *testing.T) {
	for name, options := range map[string][]kinlease.Option{"polling": nil, "fan-out": {kinlease.WithEnhancedFanOut("app")}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, _ := start(t)
				client := server.Client("A")
				reader, err := newConsumer(t, client, options...).Start(t.Context())
				require.NoError(t, err)
				put(t, server, "before")
				held, err := reader.Next(t.Context())
				require.NoError(t, err)

				reconnect := client.CutOff()
				put(t, server, "during")
				pastMaxAge, cancel := context.WithTimeout(t.Context(), 11*time.Second)
				defer cancel()
				_, err = reader.Next(pastMaxAge)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.ErrorIs(t, context.Cause(held.Context()), kinlease.ErrLeaseLost)

				reconnect()
				again, err := reader.Next(t.Context())
				require.NoError(t, err)
				assert.Equal(t, "before", string(again.Data))
				assert.Greater(t, again.LeaseEpoch, held.LeaseEpoch)
				again.Ack()
				assert.NoError(t, reader.Close(t.Context()))
			})
		})
	}
}

func TestACrashStoresAndReleasesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := start(t)
		put(t, server, "handled")
		client := server.Client("A")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_ = newConsumer(t, client).Run(ctx, func(context.Context, *kinlease.Record) error {
			client.Crash(cancel)
			return nil
		})
		began := time.Now()

		reader, err := newConsumer(t, server.Client("A")).Start(t.Context())
		require.NoError(t, err)
		minute, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		again, err := reader.Next(minute)
		require.NoError(t, err)
		assert.Equal(t, "handled", string(again.Data))
		assert.GreaterOrEqual(t, time.Since(began), 10*time.Second, "the lease had to expire")
		again.Ack()
		assert.NoError(t, reader.Close(t.Context()))
	})
}
