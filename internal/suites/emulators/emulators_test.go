//go:build integration

package emulators

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLocalStackEndpointServesBothServices(t *testing.T) {
	const endpoint = "http://127.0.0.1:4566"
	t.Setenv("LOCALSTACK_ENDPOINT", endpoint)

	servers, err := Start(t.Context())
	require.NoError(t, err)

	assert.Empty(t, servers.processes)
	assert.Equal(t, endpoint, aws.ToString(kinesis.NewFromConfig(servers.Config()).Options().BaseEndpoint))
	assert.Equal(t, endpoint, aws.ToString(dynamodb.NewFromConfig(servers.Config()).Options().BaseEndpoint))
}
