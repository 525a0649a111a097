package testutil_test

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

func TestStaleReadSparesConsistentReads(t *testing.T) {
	server, _ := start(t)
	consumer, err := kinlease.New("app", "orders", kinlease.WithAWSConfig(server.Config()))
	require.NoError(t, err)
	require.NoError(t, consumer.CreateTables(t.Context()))
	client, table := dynamodb.NewFromConfig(server.Config()), aws.String("app-leases")
	key := map[string]types.AttributeValue{"app": &types.AttributeValueMemberS{Value: "a"}, "id": &types.AttributeValueMemberS{Value: "b"}}
	_, err = client.PutItem(t.Context(), &dynamodb.PutItemInput{TableName: table, Item: key})
	require.NoError(t, err)

	server.Inject(func(testutil.Call) testutil.Fault { return testutil.StaleRead() })
	for _, consistent := range []bool{false, true} {
		out, err := client.GetItem(t.Context(), &dynamodb.GetItemInput{TableName: table, Key: key, ConsistentRead: &consistent})
		require.NoError(t, err)
		assert.Equal(t, consistent, len(out.Item) > 0)
	}
}
