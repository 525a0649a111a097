package fake_test

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
)

const tableName = "rows"

// table is a client of one table, which it has created.
type table struct {
	t      testing.TB
	client *dynamodb.Client
}

func (r *rig) newTable() table {
	client := dynamodb.NewFromConfig(r.config)
	must(client.CreateTable(r.t.Context(), &dynamodb.CreateTableInput{
		TableName: aws.String(tableName), BillingMode: types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: new("pk"), KeyType: "HASH"}, {AttributeName: new("sk"), KeyType: "RANGE"}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: new("pk"), AttributeType: "S"}, {AttributeName: new("sk"), AttributeType: "S"}},
	}))
	return table{r.t, client}
}

func texts(pairs ...string) map[string]types.AttributeValue {
	item := map[string]types.AttributeValue{}
	for i := 0; i < len(pairs); i += 2 {
		item[pairs[i]] = &types.AttributeValueMemberS{Value: pairs[i+1]}
	}
	return item
}

func (tb table) put(pk, sk, value string) error {
	return errOf(tb.client.PutItem(tb.t.Context(), &dynamodb.PutItemInput{TableName: aws.String(tableName), Item: texts("pk", pk, "sk", sk, "v", value)}))
}

func (tb table) query(pk string) (values []string, err error) {
	out, err := tb.client.Query(tb.t.Context(), &dynamodb.QueryInput{
		TableName: aws.String(tableName), KeyConditionExpression: new("pk = :p"), ExpressionAttributeValues: texts(":p", pk), ConsistentRead: new(true),
	})
	if err != nil {
		return nil, err
	}
	for _, item := range out.Items {
		values = append(values, item["v"].(*types.AttributeValueMemberS).Value)
	}
	return values, nil
}

func (tb table) describe() *types.TableDescription {
	return must(tb.client.DescribeTable(tb.t.Context(), &dynamodb.DescribeTableInput{TableName: aws.String(tableName)})).Table
}

func TestAnActiveTableCanBeMissingForAWhile(t *testing.T) {
	inVirtualTime(t, fake.Options{Dynamo: dynamo.Options{CreateDelay: time.Second, ItemDelay: 2 * time.Second}}, func(t *testing.T, r *rig) {
		tb := r.newTable()
		time.Sleep(2 * time.Second)
		assert.Equal(t, types.TableStatusActive, tb.describe().TableStatus)
		requireCode(t, notFound, tb.put("p", "a", "1"))
		time.Sleep(time.Second)
		assert.NoError(t, tb.put("p", "a", "1"))
	})
}

func TestEachPartitionKeyHasItsOwnLimits(t *testing.T) {
	limits := dynamo.Options{PartitionReadUnits: dynamo.PartitionReadUnits, PartitionWriteUnits: dynamo.PartitionWriteUnits}
	inVirtualTime(t, fake.Options{Dynamo: limits}, func(t *testing.T, r *rig) {
		tb, large := r.newTable(), strings.Repeat("x", 200<<10-100) // 200 write units, or 50 read units
		for range 5 {
			require.NoError(t, tb.put("hot", "a", large))
		}
		requireCode(t, throttled, tb.put("hot", "b", "refused"))
		require.NoError(t, tb.put("cold", "a", "1"))
		for range 60 {
			require.Len(t, must(tb.query("hot")), 1)
		}
		requireCode(t, throttled, errOf(tb.query("hot")))
		requireCode(t, throttled, errOf(tb.client.GetItem(t.Context(), &dynamodb.GetItemInput{TableName: aws.String(tableName), Key: texts("pk", "hot", "sk", "a")})))
		require.NoError(t, errOf(tb.query("cold")))
		time.Sleep(10 * time.Millisecond)
		require.NoError(t, tb.put("hot", "b", "accepted"))
		require.NoError(t, errOf(tb.query("hot")))
	})
}

func TestAGlobalTableShowsItsReplicas(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		tb := r.newTable()
		assert.Empty(t, tb.describe().Replicas)
		r.DB.SetReplicas(tableName, false, "eu-west-1")
		require.Len(t, tb.describe().Replicas, 1)
		assert.Equal(t, "eu-west-1", *tb.describe().Replicas[0].RegionName)
		assert.Empty(t, tb.describe().MultiRegionConsistency)
		r.DB.SetReplicas(tableName, true, "eu-west-1", "eu-west-2")
		assert.Equal(t, types.MultiRegionConsistencyStrong, tb.describe().MultiRegionConsistency)
	})
}

func TestRowsCanVanishAndGoBack(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		tb := r.newTable()
		for _, sk := range []string{"a", "b", "c"} {
			require.NoError(t, tb.put("p", sk, "old "+sk))
		}
		snapshot := r.DB.Snapshot(tableName)
		require.NoError(t, tb.put("p", "b", "new b"))
		require.NoError(t, tb.put("p", "d", "new d"))
		var changes []string
		r.DB.OnWrite(func(_ string, before, after dynamo.Item) {
			changes = append(changes, before.String("v")+">"+after.String("v"))
		})

		assert.True(t, r.DB.DeleteRow(tableName, "p", "a"))
		assert.False(t, r.DB.DeleteRow(tableName, "p", "a"))
		assert.Equal(t, []string{"new b", "old c", "new d"}, must(tb.query("p")))
		r.DB.Restore(snapshot)
		assert.Equal(t, []string{"old a", "old b", "old c"}, must(tb.query("p")))
		assert.Equal(t, []string{"old a>", "new d>", ">old a", "new b>old b"}, changes)
		assert.Len(t, snapshot.Items(), 3)
	})
}
