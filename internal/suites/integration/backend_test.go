package integration

import (
	"crypto/rand"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/testutil"
)

// Names of backends.
const (
	embedded    = "testutil"
	nodeServers = "kinesis-local+dynalite"
	localStack  = "localstack"
)

// backend is one implementation of Kinesis and DynamoDB.
type backend struct {
	name   string
	config aws.Config
}

// outsideBackends is filled by TestMain, which exists only under the integration tag.
var outsideBackends []backend

// conform runs a test against every backend: testutil in virtual time, the others in real time.
func conform(t *testing.T, test func(*testing.T, backend)) {
	t.Run(embedded, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			server := testutil.NewServer()
			t.Cleanup(server.Close)
			test(t, backend{name: embedded, config: server.Config()})
		})
	})
	for _, b := range outsideBackends {
		t.Run(b.name, func(t *testing.T) { test(t, b) })
	}
}

// uniqueName returns a name for a stream or table that no other test or run uses.
func uniqueName() string { return "test-" + rand.Text() }

// waitUntil polls, since an outside server announces no change of state.
func waitUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for !done() {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
		time.Sleep(60 * time.Millisecond)
	}
}

const succeeded = "success"

// errorCode returns the service's name for the outcome of a call.
func errorCode(err error) string {
	if err == nil {
		return succeeded
	}
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		return apiErr.ErrorCode()
	}
	return err.Error()
}
