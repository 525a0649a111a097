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

	"github.com/kinlease/kinlease/internal/suites/account"
	"github.com/kinlease/kinlease/testutil"
)

// Names of backends.
const (
	embedded        = "testutil"
	localStack      = "localstack" // as `make test-localstack` pins it, with dynalite
	otherLocalStack = "other-localstack"
	realAccount     = "account"
)

// backend is one implementation of Kinesis and DynamoDB.
type backend struct {
	name   string
	config aws.Config
	// streams, tables and apps have the names that a real account's run will remove. They are nil for the others.
	streams, tables, apps *account.Names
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

// uniqueName returns a name that no other test or run uses.
func uniqueName(t *testing.T, names *account.Names) string {
	if names == nil {
		return "test-" + rand.Text()
	}
	name, err := names.Next()
	require.NoError(t, err)
	return name
}

// waitLimit and pollInterval are raised for a real account, which is slower and has quotas.
var waitLimit, pollInterval = time.Minute, 60 * time.Millisecond

// waitUntil polls, since an outside server announces no change of state.
func waitUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(waitLimit)
	for !done() {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
		time.Sleep(pollInterval)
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
